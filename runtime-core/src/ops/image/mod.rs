//! `DecodePng`, `DecodeJpeg`, `DecodeImage`, and resizing. They have no gradients.
//!
//! As in TensorFlow, the content tells the format, whichever of the ops is called.

mod jpeg;
mod png;
mod resize;

use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::tensor::{Element, allocate};
use crate::{Bytes, Context, DType, Error, ErrorKind, Handle, Operand, PartialShape, Result, Tensor};

pub(super) static OPS: &[&OpDef] =
    &[&DECODE_IMAGE, &DECODE_JPEG, &DECODE_PNG, &resize::NEAREST, &resize::BILINEAR, &resize::BICUBIC];

const CONTENTS: &[Arg] = &[Arg::fixed("contents", DType::String)];
const CHANNELS: AttrDef = AttrDef::int("channels").or(|| 0_i64.into());

static DECODE_IMAGE: OpDef = OpDef::new("DecodeImage", shape, kernel)
    .with_inputs(CONTENTS)
    .with_outputs(&[Arg::typed("image", "dtype")])
    .with_attrs(&[
        CHANNELS,
        AttrDef::dtype("dtype", &[DType::U8, DType::U16, DType::F32]).or(|| DType::U8.into()),
        AttrDef::flag("expand_animations").or(|| true.into()),
    ]);

static DECODE_PNG: OpDef = OpDef::new("DecodePng", shape, kernel)
    .with_inputs(CONTENTS)
    .with_outputs(&[Arg::typed("image", "dtype")])
    .with_attrs(&[CHANNELS, AttrDef::dtype("dtype", &[DType::U8, DType::U16]).or(|| DType::U8.into())]);

/// The attributes after `ratio` tune libjpeg. They are accepted so that graphs load, and change nothing.
static DECODE_JPEG: OpDef = OpDef::new("DecodeJpeg", shape, kernel)
    .with_inputs(CONTENTS)
    .with_outputs(&[Arg::fixed("image", DType::U8)])
    .with_attrs(&[
        CHANNELS,
        AttrDef::int("ratio").or(|| 1_i64.into()),
        AttrDef::flag("fancy_upscaling").or(|| true.into()),
        AttrDef::flag("try_recover_truncated"),
        AttrDef::float("acceptable_fraction").or(|| 1.0_f32.into()),
        AttrDef::choice("dct_method", &["", "INTEGER_FAST", "INTEGER_ACCURATE"]).or(|| "".into()),
    ]);

impl Context {
    /// Decodes one PNG or JPEG file to `[height, width, channels]`.
    ///
    /// `channels` is 1 for grey, 3 for RGB, 4 for RGBA (PNG only) or 0 for those of the file. `dtype`
    /// is `U8`, `U16`, or `F32` for values from 0 to 1.
    pub fn decode_image(&self, contents: impl Operand, channels: u8, dtype: DType) -> Result<Handle> {
        let attrs = Attrs::new().with("channels", i64::from(channels)).with("dtype", dtype);
        self.execute_one(DECODE_IMAGE.name(), &[&*contents.to_handle(self, None)?], attrs)
    }
}

/// The channels asked for, if not those of the file.
fn channels(attrs: &Attrs) -> Result<Option<usize>> {
    match attrs.int("channels")? {
        0 => Ok(None),
        count @ (1 | 3 | 4) => Ok(Some(count as usize)),
        other => Err(invalid!("`channels` must be 0, 1, 3 or 4, not {other}")),
    }
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    inputs[0].shape.with_rank(0)?;
    Ok(vec![PartialShape::new([None, None, channels(attrs)?])])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    if inputs[0].shape().rank() != 0 {
        return Err(invalid!("`contents` must be a scalar, but has shape {}", inputs[0].shape()));
    }
    let (contents, channels) = (inputs[0].to_scalar::<Bytes>()?, channels(attrs)?);
    // Each op has only some of the attributes.
    let (dtype, ratio) = (attrs.dtype("dtype").unwrap_or(DType::U8), attrs.int("ratio").unwrap_or(1));
    let scale = jpeg::scale(ratio)?;
    let image = match contents[..] {
        [0x89, b'P', b'N', b'G', ..] => match dtype {
            DType::U8 => png::decode(&contents, channels, |sample| (sample >> 8) as u8),
            DType::U16 => png::decode(&contents, channels, |sample| sample),
            _ => png::decode(&contents, channels, |sample| f32::from(sample) * (1.0 / 65535.0)),
        },
        [0xff, 0xd8, 0xff, ..] => jpeg::decode(&contents, channels, scale).and_then(|image| match dtype {
            DType::U8 => Ok(image),
            DType::U16 => widen(&image, |sample| u16::from(sample) << 8),
            _ => widen(&image, |sample| f32::from(sample) * (1.0 / 255.0)),
        }),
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

fn undecodable(format: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("cannot decode the {format} image: {}", cause.to_string().trim()))
}
