//! `ImageProjectiveTransformV2` and `V3`, which rotate, shift, zoom and shear images.

use super::output_size;
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{planned, scalar};
use crate::tensor::{Primitive, dispatch, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const INPUTS: &[Arg] = &[
    Arg::typed("images", "dtype"),
    Arg::fixed("transforms", DType::F32),
    Arg::fixed("output_shape", DType::I32),
    Arg::fixed("fill_value", DType::F32),
];
const OUTPUT: &[Arg] = &[Arg::typed("transformed_images", "dtype")];
const ATTRS: &[AttrDef] = &[
    AttrDef::dtype("dtype", DType::NUMBERS),
    AttrDef::choice("interpolation", &["NEAREST", "BILINEAR"]),
    AttrDef::choice("fill_mode", &["CONSTANT", "NEAREST", "REFLECT", "WRAP"]).or(|| "CONSTANT".into()),
];

pub(super) static V2: OpDef = OpDef::new("ImageProjectiveTransformV2", shape, kernel)
    .with_inputs(INPUTS.split_at(3).0)
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS);

pub(super) static V3: OpDef = OpDef::new("ImageProjectiveTransformV3", shape, kernel)
    .with_inputs(INPUTS)
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS);

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (dims, transforms) = (inputs[0].shape.with_rank(4)?, &inputs[1].shape);
    let fits = |count| transforms.merge(&PartialShape::new([count, Some(8)])).is_ok();
    if !fits(Some(1)) && !fits(dims[0]) {
        return Err(invalid!(
            "`transforms` must have one row of 8, or one for each image, not shape {transforms}"
        ));
    }
    inputs.get(3).map_or(Ok(()), |fill| scalar(fill, "fill_value"))?;
    let [height, width] = output_size(&inputs[2], "output_shape")?;
    Ok(vec![PartialShape::new([dims[0], height, width, dims[3]])])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(shape, attrs, inputs)?;
    Ok([dispatch!(number inputs[0].dtype(), T => transform::<T>(attrs, inputs, shape))?].into())
}

/// What lies outside an image.
#[derive(Clone, Copy)]
enum Fill {
    Constant,
    /// `aaaa|abcd|dddd`
    Nearest,
    /// `dcba|abcd|dcba`
    Reflect,
    /// `abcd|abcd|abcd`
    Wrap,
}

impl Fill {
    /// The position in the image that stands for this one.
    fn fold(self, position: f32, length: usize) -> f32 {
        let (length, last) = (length as f32, length as f32 - 1.0);
        let folded = match self {
            Self::Constant => return position,
            _ if (0.0..=last).contains(&position) => position,
            _ if last <= 0.0 => 0.0,
            Self::Nearest => position,
            Self::Reflect => match position % (2.0 * length) {
                rest if rest < -length => rest + 2.0 * length,
                rest if position < 0.0 => -rest - 1.0,
                rest if rest >= length => 2.0 * length - rest - 1.0,
                rest => rest,
            },
            // TensorFlow counts the periods by the last position, though it then shifts by the length.
            Self::Wrap if position < 0.0 => position + length * ((-position / last).trunc() + 1.0),
            Self::Wrap => position - length * (position / last).trunc(),
        };
        folded.min(last).max(0.0)
    }
}

/// Where in the input a pixel of the output comes from, as `[y, x]`. `None` stands for infinity.
fn project(&[a0, a1, a2, b0, b1, b2, c0, c1]: &[f32; 8], y: f32, x: f32) -> Option<[f32; 2]> {
    let depth = c0 * x + c1 * y + 1.0;
    (depth != 0.0).then(|| [(b0 * x + b1 * y + b2) / depth, (a0 * x + a1 * y + a2) / depth])
}

fn transform<T: Primitive>(attrs: &Attrs, inputs: &[&Tensor], shape: Shape) -> Result<Tensor> {
    let fill = match attrs.string("fill_mode")? {
        "NEAREST" => Fill::Nearest,
        "REFLECT" => Fill::Reflect,
        "WRAP" => Fill::Wrap,
        _ => Fill::Constant,
    };
    let is_nearest = attrs.string("interpolation")? == "NEAREST";
    let outside: T = inputs.get(3).map_or(Ok(0.0), |value| value.to_scalar::<f32>())?.cast();
    let (values, transforms) = (inputs[0].as_slice::<T>()?, inputs[1].as_slice::<f32>()?.as_chunks::<8>().0);
    let [height, width, channels] = [1, 2, 3].map(|axis| inputs[0].shape().dims()[axis]);
    let (rows, columns, mut out) = (shape.dims()[1], shape.dims()[2], filled(&shape, outside)?);
    in_parallel(&mut out, channels, 16, |offset, part| {
        for (number, out) in (offset / channels..).zip(part.chunks_exact_mut(channels)) {
            let (image, y, x) = (number / columns / rows, number / columns % rows, number % columns);
            let Some([y, x]) = project(&transforms[image % transforms.len()], y as f32, x as f32) else {
                continue;
            };
            let (y, x) = (fill.fold(y, height), fill.fold(x, width));
            let pixel = |y: f32, x: f32| {
                let is_inside = y >= 0.0 && x >= 0.0 && (y as usize) < height && (x as usize) < width;
                is_inside.then(|| {
                    &values[((image * height + y as usize) * width + x as usize) * channels..][..channels]
                })
            };
            if is_nearest {
                if let Some(pixel) = pixel(y.round(), x.round()) {
                    out.copy_from_slice(pixel);
                }
                continue;
            }
            let (top, left) = (y.floor(), x.floor());
            let corners = [top, top + 1.0].map(|y| [pixel(y, left), pixel(y, left + 1.0)]);
            for (channel, out) in out.iter_mut().enumerate() {
                let read = |pixel: Option<&[T]>| pixel.map_or(outside, |pixel| pixel[channel]).cast::<f32>();
                let [above, below] = corners.map(|[a, b]| (left + 1.0 - x) * read(a) + (x - left) * read(b));
                *out = ((top + 1.0 - y) * above + (y - top) * below).cast();
            }
        }
    });
    Tensor::new(shape, out)
}
