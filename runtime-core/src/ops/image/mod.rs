//! `DecodePng`, `DecodeJpeg`, `DecodeAndCropJpeg`, `DecodeImage`, and resizing. They have no gradients.
//!
//! As in TensorFlow, the content tells the format, whichever of the ops is called.

#[cfg(feature = "image")]
mod decode;
#[cfg(feature = "image")]
mod grey;
#[cfg(feature = "image")]
mod jpeg;
#[cfg(feature = "image")]
mod png;
mod resize;

#[cfg(feature = "image")]
use self::decode::kernel;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Spec};
use crate::{Context, DType, Handle, Operand, PartialShape, Result};

pub(super) static OPS: &[&OpDef] = &[
    &DECODE_AND_CROP_JPEG,
    &DECODE_IMAGE,
    &DECODE_JPEG,
    &DECODE_PNG,
    &resize::NEAREST,
    &resize::BILINEAR,
    &resize::BICUBIC,
];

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

const JPEG_ATTRS: &[AttrDef] = &[
    CHANNELS,
    AttrDef::int("ratio").or(|| 1_i64.into()),
    AttrDef::flag("fancy_upscaling").or(|| true.into()),
    AttrDef::flag("try_recover_truncated"),
    AttrDef::float("acceptable_fraction").or(|| 1.0_f32.into()),
    AttrDef::choice("dct_method", &["", "INTEGER_FAST", "INTEGER_ACCURATE"]).or(|| "".into()),
];

static DECODE_JPEG: OpDef = OpDef::new("DecodeJpeg", shape, kernel)
    .with_inputs(CONTENTS)
    .with_outputs(&[Arg::fixed("image", DType::U8)])
    .with_attrs(JPEG_ATTRS);

static DECODE_AND_CROP_JPEG: OpDef = OpDef::new("DecodeAndCropJpeg", shape, kernel)
    .with_inputs(&[Arg::fixed("contents", DType::String), Arg::fixed("crop_window", DType::I32)])
    .with_outputs(&[Arg::fixed("image", DType::U8)])
    .with_attrs(JPEG_ATTRS);

impl Context {
    /// Decodes one PNG or JPEG file to `[height, width, channels]`. Needs the cargo feature `image`.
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

/// The ops stay defined, so that a graph that holds them loads and a remote worker can run them.
#[cfg(not(feature = "image"))]
fn kernel(_: &Attrs, _: &[&crate::Tensor]) -> Result<crate::op::Outputs<crate::Tensor>> {
    Err(invalid!("decoding images needs the cargo feature `image`"))
}
