//! The kernel of the decoding ops.

use super::{channels, jpeg, png};
use crate::error::invalid;
use crate::op::{Attrs, Outputs};
use crate::tensor::{Element, allocate};
use crate::{Bytes, DType, Error, ErrorKind, Result, Tensor};

pub(super) fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    if inputs[0].shape().rank() != 0 {
        return Err(invalid!("`contents` must be a scalar, but has shape {}", inputs[0].shape()));
    }
    let (contents, channels) = (inputs[0].to_scalar::<Bytes>()?, channels(attrs)?);
    // Each op has only some of the attributes.
    let (dtype, options) = (attrs.dtype("dtype").unwrap_or(DType::U8), jpeg::Options::new(attrs)?);
    let crop = inputs.get(1).copied();
    let image = match contents[..] {
        [0x89, b'P', b'N', b'G', ..] if crop.is_some() => Err(invalid!("only JPEG can be cropped, not PNG")),
        [0x89, b'P', b'N', b'G', ..] => match dtype {
            DType::U8 => png::decode(&contents, channels, |sample| (sample >> 8) as u8),
            DType::U16 => png::decode(&contents, channels, |sample| sample),
            _ => png::decode(&contents, channels, |sample| f32::from(sample) * (1.0 / 65535.0)),
        },
        [0xff, 0xd8, 0xff, ..] => {
            jpeg::decode(&contents, channels, crop, &options).and_then(|image| match dtype {
                DType::U8 => Ok(image),
                DType::U16 => widen(&image, |sample| u16::from(sample) << 8),
                _ => widen(&image, |sample| f32::from(sample) * (1.0 / 255.0)),
            })
        }
        _ => {
            let start = contents[..contents.len().min(8)].escape_ascii();
            Err(invalid!("the {} bytes are neither PNG nor JPEG: they start \"{start}\"", contents.len()))
        }
    };
    Ok([image?].into())
}

fn widen<T: Element>(image: &Tensor, convert: impl Fn(u8) -> T) -> Result<Tensor> {
    let mut values = allocate(image.shape())?;
    values.extend(image.as_slice::<u8>()?.iter().map(|&sample| convert(sample)));
    Tensor::new(image.shape().clone(), values)
}

pub(super) fn undecodable(format: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("cannot decode the {format} image: {}", cause.to_string().trim()))
}
