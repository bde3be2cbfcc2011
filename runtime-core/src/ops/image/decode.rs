//! The kernel of the decoding ops.

use super::files::{Decoder, channels};
use super::{bmp, gif, jpeg, png, webp};
use crate::error::invalid;
use crate::op::{Attrs, Outputs};
use crate::tensor::{Element, allocate};
use crate::{Bytes, DType, Error, ErrorKind, Result, Shape, Tensor};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Bmp,
    Gif,
    Jpeg,
    Png,
    WebP,
}

impl Format {
    fn of(file: &[u8]) -> Result<Self> {
        match file {
            [b'B', b'M', ..] => Ok(Self::Bmp),
            [b'G', b'I', b'F', b'8', ..] => Ok(Self::Gif),
            [0xff, 0xd8, 0xff, ..] => Ok(Self::Jpeg),
            [0x89, b'P', b'N', b'G', ..] => Ok(Self::Png),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Ok(Self::WebP),
            _ => {
                let start = file[..file.len().min(8)].escape_ascii();
                Err(invalid!(
                    "the {} bytes are not JPEG, PNG, GIF, BMP or WebP: they start \"{start}\"",
                    file.len()
                ))
            }
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Bmp => "BMP",
            Self::Gif => "GIF",
            Self::Jpeg => "JPEG",
            Self::Png => "PNG",
            Self::WebP => "WebP",
        }
    }

    fn check_suits(self, decoder: Decoder) -> Result<()> {
        let name = self.name();
        match (decoder, self) {
            (Decoder::CroppedJpeg, Self::Jpeg) | (Decoder::Bmp, Self::Bmp) => Ok(()),
            (Decoder::CroppedJpeg, _) => Err(invalid!("only JPEG can be cropped, not {name}")),
            (Decoder::Bmp, _) | (Decoder::Still | Decoder::Frames, Self::Bmp) => {
                Err(invalid!("this op does not read {name}; DecodeImage does"))
            }
            _ => Ok(()),
        }
    }
}

/// Which frames of a GIF or WebP file are decoded.
#[derive(Clone, Copy)]
pub(super) enum Frames {
    All,
    First,
    /// The file must have just one.
    Only,
}

impl Frames {
    /// How many to decode, of those that the file has.
    pub(super) fn count(self, stored: usize) -> Result<usize> {
        match self {
            Self::All => Ok(stored),
            Self::Only if stored > 1 => Err(invalid!(
                "the file has {stored} frames, and this op reads no animation; DecodeImage does"
            )),
            Self::First | Self::Only => Ok(1),
        }
    }
}

fn contents(input: &Tensor) -> Result<Bytes> {
    if input.shape().rank() != 0 {
        return Err(invalid!("`contents` must be a scalar, but has shape {}", input.shape()));
    }
    input.to_scalar()
}

pub(super) fn kernel(decoder: Decoder, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (file, channels) = (contents(inputs[0])?, channels(attrs)?);
    // Each op has only some of the attributes.
    let (dtype, options) = (attrs.dtype("dtype").unwrap_or(DType::U8), jpeg::Options::new(attrs)?);
    let format = Format::of(&file)?;
    format.check_suits(decoder)?;
    let frames = match decoder {
        Decoder::Frames => Frames::All,
        Decoder::Image if attrs.bool("expand_animations")? => Frames::All,
        Decoder::Image => Frames::First,
        _ => Frames::Only,
    };
    let image = match (format, dtype) {
        (Format::Png, DType::U8) => png::decode(&file, channels, |sample| (sample >> 8) as u8),
        (Format::Png, DType::U16) => png::decode(&file, channels, |sample| sample),
        (Format::Png, _) => png::decode(&file, channels, |sample| f32::from(sample) * (1.0 / 65535.0)),
        (Format::Jpeg, _) => jpeg::decode(&file, channels, inputs.get(1).copied(), &options),
        (Format::Bmp, _) => bmp::decode(&file, channels),
        (Format::Gif, _) => gif::decode(&file, channels, frames),
        (Format::WebP, _) => webp::decode(&file, channels, frames),
    }?;
    // GIF and WebP come with an axis of frames, and the other formats without.
    let image = match (image.shape().dims(), frames) {
        (dims @ [_, _, _], _) if decoder == Decoder::Frames => {
            image.reshape(Shape::from([1]).concat(dims))?
        }
        (&[_, height, width, channels], Frames::First | Frames::Only) => {
            image.reshape([height, width, channels])?
        }
        _ => image,
    };
    let image = match dtype {
        _ if image.dtype() == dtype => image,
        DType::U16 => widen(&image, |sample| u16::from(sample) << 8)?,
        _ => widen(&image, |sample| f32::from(sample) * (1.0 / 255.0))?,
    };
    Ok([image].into())
}

pub(super) fn jpeg_shape(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let dims = jpeg::dims(&contents(inputs[0])?)?;
    let shape = match attrs.dtype("output_type")? {
        DType::I32 => Tensor::vector(dims.map(|length| length as i32)),
        _ => Tensor::indices(dims),
    };
    Ok([shape].into())
}

fn widen<T: Element>(image: &Tensor, convert: impl Fn(u8) -> T) -> Result<Tensor> {
    let mut values = allocate(image.shape())?;
    values.extend(image.as_slice::<u8>()?.iter().map(|&sample| convert(sample)));
    Tensor::new(image.shape().clone(), values)
}

pub(super) fn undecodable(format: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("cannot decode the {format} image: {}", cause.to_string().trim()))
}
