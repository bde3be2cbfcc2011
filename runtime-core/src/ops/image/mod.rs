//! Decoding, resizing, warping and recolouring images. None of these ops has a gradient.

#[cfg(feature = "image")]
mod bmp;
mod colour;
#[cfg(feature = "image")]
mod decode;
mod files;
mod filters;
#[cfg(feature = "image")]
mod gif;
#[cfg(feature = "image")]
mod grey;
#[cfg(feature = "image")]
mod jpeg;
#[cfg(feature = "image")]
mod png;
mod projective;
mod resample;
mod resize;
#[cfg(feature = "image")]
mod webp;

use crate::error::invalid;
use crate::op::{Attrs, OpDef, Spec};
use crate::tensor::{Primitive, allocate, dispatch};
use crate::{DType, PartialShape, Result, Tensor};

pub(super) static OPS: &[&OpDef] = &[
    &colour::ADJUST_CONTRAST,
    &colour::ADJUST_HUE,
    &colour::ADJUST_SATURATION,
    &colour::HSV_TO_RGB,
    &colour::RGB_TO_HSV,
    &files::DECODE_AND_CROP_JPEG,
    &files::DECODE_BMP,
    &files::DECODE_GIF,
    &files::DECODE_IMAGE,
    &files::DECODE_JPEG,
    &files::DECODE_PNG,
    &files::DECODE_WEBP,
    &files::EXTRACT_JPEG_SHAPE,
    &projective::V2,
    &projective::V3,
    &resample::AREA,
    &resample::SCALE_AND_TRANSLATE,
    &resize::NEAREST,
    &resize::BILINEAR,
    &resize::BICUBIC,
];

/// Fails unless the input may hold one value for the height and one for the width.
fn pair(input: &Spec, name: &str) -> Result<()> {
    let misfit = |_| invalid!("`{name}` must hold 2 values, but has shape {}", input.shape);
    input.shape.merge(&PartialShape::new([Some(2)])).map(drop).map_err(misfit)
}

/// The height and width that an input asks for.
pub(super) fn output_size(size: &Spec, name: &str) -> Result<[Option<usize>; 2]> {
    pair(size, name)?;
    match size.value.as_ref().map(Tensor::as_slice::<i32>).transpose()? {
        None => Ok([None; 2]),
        Some(&[height @ 1..=i32::MAX, width @ 1..=i32::MAX]) => {
            Ok([Some(height as usize), Some(width as usize)])
        }
        Some(other) => Err(invalid!("`{name}` must be positive, not {other:?}")),
    }
}

/// The shape function of an op whose first inputs are `images` and `size`.
fn resized_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (dims, [height, width]) = (inputs[0].shape.with_rank(4)?, output_size(&inputs[1], "size")?);
    if dims[1..].contains(&Some(0)) {
        return Err(invalid!("images cannot be empty, but have shape {}", inputs[0].shape));
    }
    Ok(vec![PartialShape::new([dims[0], height, width, dims[3]])])
}

pub(super) fn to_f32(x: &Tensor) -> Result<Tensor> {
    if x.dtype() == DType::F32 {
        return Ok(x.clone());
    }
    dispatch!(number x.dtype(), T => {
        let mut values = allocate::<f32>(x.shape())?;
        values.extend(x.as_slice::<T>()?.iter().map(|value| value.cast::<f32>()));
        Tensor::new(x.shape().clone(), values)
    })
}
