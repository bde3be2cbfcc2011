//! `CropAndResize`. Positions are worked out in f32, so that a box's edge falls as in TensorFlow.

use super::fitted;
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::planned;
use crate::ops::image::{output_size, to_f32};
use crate::tensor::filled;
use crate::{DType, PartialShape, Result, Tensor};

pub(super) static CROP_AND_RESIZE: OpDef = OpDef::new("CropAndResize", shape, kernel)
    .with_inputs(&[
        Arg::typed("image", "T"),
        Arg::fixed("boxes", DType::F32),
        Arg::fixed("box_ind", DType::I32),
        Arg::fixed("crop_size", DType::I32),
    ])
    .with_outputs(&[Arg::fixed("crops", DType::F32)])
    .with_attrs(&[
        AttrDef::dtype("T", DType::NUMBERS),
        AttrDef::choice("method", &["bilinear", "nearest"]).or(|| "bilinear".into()),
        AttrDef::float("extrapolation_value").or(|| 0_f32.into()),
    ]);

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let [_, height, width, channels] = fitted(&inputs[0], "image", [None; 4])?;
    if height == Some(0) || width == Some(0) {
        return Err(invalid!("`image` cannot be empty, but has shape {}", inputs[0].shape));
    }
    let [boxes, _] = fitted(&inputs[1], "boxes", [None, Some(4)])?;
    let [boxes] = fitted(&inputs[2], "box_ind", [boxes])?;
    let [height, width] = output_size(&inputs[3], "crop_size")?;
    Ok(vec![PartialShape::new([boxes, height, width, channels])])
}

/// One axis of the image and of the crops.
struct Axis {
    input: usize,
    output: usize,
    is_nearest: bool,
}

impl Axis {
    /// The pixels on both sides of a step from one edge of a box to the other, and the weight of the second.
    /// `None` outside the image.
    #[inline(always)]
    fn sample(&self, from: f32, to: f32, step: usize) -> Option<(usize, usize, f32)> {
        let last = (self.input - 1) as f32;
        let position = match self.output {
            1 => 0.5 * (from + to) * last,
            steps => from * last + step as f32 * ((to - from) * last / (steps - 1) as f32),
        };
        if !(0.0..=last).contains(&position) {
            return None;
        }
        let position = if self.is_nearest { position.round() } else { position };
        let pixel = |position: f32| (position as usize).min(self.input - 1);
        Some((pixel(position), pixel(position.ceil()), position.fract()))
    }
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, dims) = (planned(shape, attrs, inputs)?, inputs[0].shape().dims());
    let (boxes, sources) = (inputs[1].as_slice::<f32>()?, inputs[2].as_slice::<i32>()?);
    if let Some(side) = boxes.iter().find(|side| !side.is_finite()) {
        return Err(invalid!("`boxes` must be finite, but holds {side}"));
    }
    if let Some(source) =
        sources.iter().find(|&&source| !usize::try_from(source).is_ok_and(|at| at < dims[0]))
    {
        return Err(invalid!("`box_ind` holds {source}, but there are {} images", dims[0]));
    }
    let is_nearest = attrs.string("method")? == "nearest";
    let [down, across] = [1, 2].map(|at| Axis { input: dims[at], output: shape.dims()[at], is_nearest });
    let (images, mut out) = (to_f32(inputs[0])?, filled(&shape, attrs.float("extrapolation_value")?)?);
    let (values, boxes, channels) = (images.as_slice::<f32>()?, boxes.as_chunks::<4>().0, dims[3]);
    let width = across.output.saturating_mul(channels);
    in_parallel(
        &mut out,
        width,
        8,
        #[inline(always)]
        |offset, rows| {
            for (number, row) in (offset / width..).zip(rows.chunks_exact_mut(width)) {
                let ([y1, x1, y2, x2], image) = (boxes[number / down.output], sources[number / down.output]);
                let Some((top, bottom, lower)) = down.sample(y1, y2, number % down.output) else { continue };
                let pixel = |y: usize, x: usize| {
                    &values[((image as usize * down.input + y) * across.input + x) * channels..][..channels]
                };
                for (step, out) in row.chunks_exact_mut(channels).enumerate() {
                    let Some((left, right, further)) = across.sample(x1, x2, step) else { continue };
                    if is_nearest {
                        out.copy_from_slice(pixel(top, left));
                        continue;
                    }
                    let [above, below] = [top, bottom].map(|y| pixel(y, left).iter().zip(pixel(y, right)));
                    for ((out, (&a, &b)), (&c, &d)) in out.iter_mut().zip(above).zip(below) {
                        *out = lerp(lerp(a, b, further), lerp(c, d, further), lower);
                    }
                }
            }
        },
    );
    Ok([Tensor::new(shape, out)?].into())
}

#[inline(always)]
fn lerp(from: f32, to: f32, part: f32) -> f32 {
    from + (to - from) * part
}
