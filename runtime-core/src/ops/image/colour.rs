//! Hue, saturation and contrast. Hues go from 0 to 1, from red through green and blue back to red.

use crate::error::invalid;
use crate::kernel::{in_parallel, through_f32};
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{planned, scalar};
use crate::tensor::{Primitive, Real, allocate, dispatch, overwritable};
use crate::{DType, PartialShape, Result, Tensor};

const IMAGES: Arg = Arg::typed("images", "T");
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const ANY_FLOAT: &[AttrDef] = &[AttrDef::dtype("T", DType::FLOATS).or(|| DType::F32.into())];
const SHORT_FLOAT: &[AttrDef] = &[AttrDef::dtype("T", &[DType::F16, DType::F32]).or(|| DType::F32.into())];

pub(super) static RGB_TO_HSV: OpDef = OpDef::new("RGBToHSV", pixels_shape, |attrs, inputs| {
    planned(pixels_shape, attrs, inputs)?;
    through_f32(inputs, |inputs| dispatch!(real inputs[0].dtype(), T => map(inputs[0], to_hsv::<T>)))
})
.with_inputs(&[IMAGES])
.with_outputs(OUTPUT)
.with_attrs(ANY_FLOAT);

pub(super) static HSV_TO_RGB: OpDef = OpDef::new("HSVToRGB", pixels_shape, |attrs, inputs| {
    planned(pixels_shape, attrs, inputs)?;
    through_f32(inputs, |inputs| dispatch!(real inputs[0].dtype(), T => map(inputs[0], to_rgb::<T>)))
})
.with_inputs(&[IMAGES])
.with_outputs(OUTPUT)
.with_attrs(ANY_FLOAT);

pub(super) static ADJUST_HUE: OpDef =
    OpDef::new("AdjustHue", adjusted_shape, |attrs, inputs| adjust(attrs, inputs, turn_hue))
        .with_inputs(&[IMAGES, Arg::fixed("delta", DType::F32)])
        .with_outputs(OUTPUT)
        .with_attrs(SHORT_FLOAT);

pub(super) static ADJUST_SATURATION: OpDef =
    OpDef::new("AdjustSaturation", adjusted_shape, |attrs, inputs| adjust(attrs, inputs, scale_saturation))
        .with_inputs(&[IMAGES, Arg::fixed("scale", DType::F32)])
        .with_outputs(OUTPUT)
        .with_attrs(SHORT_FLOAT);

pub(super) static ADJUST_CONTRAST: OpDef = OpDef::new("AdjustContrastv2", images_shape, contrast)
    .with_inputs(&[IMAGES, Arg::fixed("contrast_factor", DType::F32)])
    .with_outputs(OUTPUT)
    .with_attrs(SHORT_FLOAT);

fn pixels_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    match inputs[0].shape.dims() {
        None | Some([.., None | Some(3)]) => Ok(vec![inputs[0].shape.clone()]),
        _ => Err(invalid!("`images` must have 3 channels, but has shape {}", inputs[0].shape)),
    }
}

fn images_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    if inputs[0].shape.rank().is_some_and(|rank| rank < 3) {
        return Err(invalid!("`images` must have at least 3 axes, but has shape {}", inputs[0].shape));
    }
    scalar(&inputs[1], "the adjustment")?;
    Ok(vec![inputs[0].shape.clone()])
}

fn adjusted_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    images_shape(attrs, inputs).and_then(|_| pixels_shape(attrs, inputs))
}

fn map<T: Real>(images: &Tensor, convert: impl Fn([T; 3]) -> [T; 3] + Sync) -> Result<Outputs<Tensor>> {
    let (values, mut out) = (images.as_slice::<T>()?, overwritable::<T>(images.shape())?);
    in_parallel(&mut out, 3, 8, |offset, part| {
        let pixels = part.as_chunks_mut::<3>().0.iter_mut().zip(values[offset..].as_chunks::<3>().0);
        pixels.for_each(|(out, &pixel)| *out = convert(pixel));
    });
    Ok([Tensor::new(images.shape().clone(), out)?].into())
}

fn adjust(
    attrs: &Attrs,
    inputs: &[&Tensor],
    change: impl Fn([f32; 3], f32) -> [f32; 3] + Sync,
) -> Result<Outputs<Tensor>> {
    planned(adjusted_shape, attrs, inputs)?;
    let amount = inputs[1].to_scalar::<f32>()?;
    through_f32(inputs, |inputs| map(inputs[0], |pixel| change(pixel, amount)))
}

/// A pixel's hue, its greatest channel, and how far below that the least is.
fn split<T: Real>([red, green, blue]: [T; 3]) -> [T; 3] {
    let value = red.max(green).max(blue);
    let (chroma, third) = (value - red.min(green).min(blue), (1.0_f64 / 3.0).cast::<T>());
    let turn = |difference: T| difference / (chroma * 6_i64.cast());
    let hue = match value {
        _ if chroma == T::zero() => T::zero(),
        _ if value == red => turn(green - blue),
        _ if value == green => turn(blue - red) + third,
        _ => turn(red - green) + third + third,
    };
    [if hue < T::zero() { hue + T::one() } else { hue }, value, chroma]
}

/// The brightest and purest colour of a hue.
fn pure<T: Real>(hue: T) -> [T; 3] {
    let distance = |sixths: i64| (hue * 6_i64.cast() - sixths.cast()).abs();
    let two = 2_i64.cast::<T>();
    [distance(3) - T::one(), two - distance(2), two - distance(4)].map(|x| x.max(T::zero()).min(T::one()))
}

fn to_hsv<T: Real>(rgb: [T; 3]) -> [T; 3] {
    let [hue, value, chroma] = split(rgb);
    [hue, if value > T::zero() { chroma / value } else { T::zero() }, value]
}

fn to_rgb<T: Real>([hue, saturation, value]: [T; 3]) -> [T; 3] {
    pure(hue).map(|x| (T::one() - saturation + saturation * x) * value)
}

/// It avoids the saturation, so that negative samples keep their meaning.
fn turn_hue(rgb: [f32; 3], delta: f32) -> [f32; 3] {
    let [hue, value, chroma] = split(rgb);
    pure((hue + delta).rem_euclid(1.0)).map(|x| value - chroma * (1.0 - x))
}

fn scale_saturation(rgb: [f32; 3], scale: f32) -> [f32; 3] {
    let [hue, saturation, value] = to_hsv(rgb);
    to_rgb([hue, (saturation * scale).clamp(0.0, 1.0), value])
}

/// Scales each sample's distance from the mean of its channel in its image.
fn contrast(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, factor) = (planned(images_shape, attrs, inputs)?, inputs[1].to_scalar::<f32>()?);
    if inputs[0].is_empty() {
        return Ok([inputs[0].clone()].into());
    }
    let image_dims = &shape.dims()[shape.rank() - 3..];
    let (pixels, channels) = (image_dims[0] * image_dims[1], image_dims[2]);
    through_f32(inputs, |inputs| {
        let mut out = allocate::<f32>(&shape)?;
        for image in inputs[0].as_slice::<f32>()?.chunks_exact(pixels * channels) {
            // In f64, or the sum of a large image would stop growing.
            let sum = |channel: usize| {
                image[channel..].iter().step_by(channels).map(|&x| f64::from(x)).sum::<f64>()
            };
            let means: Vec<f32> =
                (0..channels).map(|channel| (sum(channel) / pixels as f64) as f32).collect();
            out.extend(image.iter().zip(means.iter().cycle()).map(|(x, mean)| (x - mean) * factor + mean));
        }
        Ok([Tensor::new(shape.clone(), out)?].into())
    })
}
