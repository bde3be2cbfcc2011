//! The ops that read image files. As in TensorFlow, the content tells the format, not the op's name.

#[cfg(feature = "image")]
use super::decode::{jpeg_shape, kernel};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Spec};
use crate::ops::array::known::{scalar, unranked};
use crate::{Context, DType, Handle, Operand, PartialShape, Result};

const CONTENTS: &[Arg] = &[Arg::fixed("contents", DType::String)];
const CHANNELS: AttrDef = AttrDef::int("channels").or(|| 0_i64.into());

pub(super) static DECODE_IMAGE: OpDef =
    OpDef::new("DecodeImage", any_shape, |attrs, inputs| kernel(Decoder::Image, attrs, inputs))
        .with_inputs(CONTENTS)
        .with_outputs(&[Arg::typed("image", "dtype")])
        .with_attrs(&[
            CHANNELS,
            AttrDef::dtype("dtype", &[DType::U8, DType::U16, DType::F32]).or(|| DType::U8.into()),
            AttrDef::flag("expand_animations").or(|| true.into()),
        ]);

pub(super) static DECODE_PNG: OpDef =
    OpDef::new("DecodePng", still_shape, |attrs, inputs| kernel(Decoder::Still, attrs, inputs))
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

pub(super) static DECODE_JPEG: OpDef =
    OpDef::new("DecodeJpeg", still_shape, |attrs, inputs| kernel(Decoder::Still, attrs, inputs))
        .with_inputs(CONTENTS)
        .with_outputs(&[Arg::fixed("image", DType::U8)])
        .with_attrs(JPEG_ATTRS);

pub(super) static DECODE_AND_CROP_JPEG: OpDef =
    OpDef::new("DecodeAndCropJpeg", still_shape, |attrs, inputs| kernel(Decoder::CroppedJpeg, attrs, inputs))
        .with_inputs(&[Arg::fixed("contents", DType::String), Arg::fixed("crop_window", DType::I32)])
        .with_outputs(&[Arg::fixed("image", DType::U8)])
        .with_attrs(JPEG_ATTRS);

pub(super) static DECODE_BMP: OpDef =
    OpDef::new("DecodeBmp", still_shape, |attrs, inputs| kernel(Decoder::Bmp, attrs, inputs))
        .with_inputs(CONTENTS)
        .with_outputs(&[Arg::fixed("image", DType::U8)])
        .with_attrs(&[CHANNELS]);

pub(super) static DECODE_GIF: OpDef =
    OpDef::new("DecodeGif", frames_shape, |attrs, inputs| kernel(Decoder::Frames, attrs, inputs))
        .with_inputs(CONTENTS)
        .with_outputs(&[Arg::fixed("image", DType::U8)]);

pub(super) static DECODE_WEBP: OpDef =
    OpDef::new("DecodeWebP", frames_shape, |attrs, inputs| kernel(Decoder::Frames, attrs, inputs))
        .with_inputs(CONTENTS)
        .with_outputs(&[Arg::typed("image", "dtype")])
        .with_attrs(&[CHANNELS, AttrDef::dtype("dtype", &[DType::U8]).or(|| DType::U8.into())]);

pub(super) static EXTRACT_JPEG_SHAPE: OpDef = OpDef::new(
    "ExtractJpegShape",
    |_, inputs| scalar(&inputs[0], "contents").map(|()| vec![PartialShape::new([Some(3)])]),
    jpeg_shape,
)
.with_inputs(CONTENTS)
.with_outputs(&[Arg::typed("image_shape", "output_type")])
.with_attrs(&[AttrDef::index("output_type")]);

/// How the ops differ in the files that they take and the axes that they give.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Decoder {
    /// Any format. GIF and WebP get an axis of frames, or else only their first frame is read.
    Image,
    /// Any format but BMP, with one frame.
    Still,
    /// Any format but BMP, always with an axis of frames.
    Frames,
    CroppedJpeg,
    Bmp,
}

impl Context {
    /// Decodes one PNG, JPEG, GIF, BMP or WebP file to `[height, width, channels]`. Of an animation it gives
    /// the first frame. Needs the cargo feature `image`.
    ///
    /// `channels` is 1 for grey, 3 for RGB, 4 for RGBA or 0 for those of the file. Only PNG allows them all.
    /// `dtype` is `U8`, `U16`, or `F32` for values from 0 to 1.
    pub fn decode_image(&self, contents: impl Operand, channels: u8, dtype: DType) -> Result<Handle> {
        let attrs = Attrs::new().with("channels", i64::from(channels)).with("dtype", dtype);
        let attrs = attrs.with("expand_animations", false);
        self.execute_one(DECODE_IMAGE.name(), &[&*contents.to_handle(self, None)?], attrs)
    }
}

/// The channels asked for, if not those of the file.
pub(super) fn channels(attrs: &Attrs) -> Result<Option<usize>> {
    // `DecodeGif` lacks the attribute.
    match attrs.int("channels").unwrap_or(3) {
        0 => Ok(None),
        count @ (1 | 3 | 4) => Ok(Some(count as usize)),
        other => Err(invalid!("`channels` must be 0, 1, 3 or 4, not {other}")),
    }
}

fn still_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[0], "contents")?;
    Ok(vec![PartialShape::new([None, None, channels(attrs)?])])
}

fn frames_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[0], "contents")?;
    Ok(vec![PartialShape::new([None, None, None, channels(attrs)?])])
}

fn any_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let still = still_shape(attrs, inputs)?;
    if attrs.bool("expand_animations")? { unranked() } else { Ok(still) }
}

/// The ops stay defined, so that a graph that holds them loads and a remote worker can run them.
#[cfg(not(feature = "image"))]
fn kernel(_: Decoder, attrs: &Attrs, inputs: &[&crate::Tensor]) -> Result<crate::op::Outputs<crate::Tensor>> {
    jpeg_shape(attrs, inputs)
}

#[cfg(not(feature = "image"))]
fn jpeg_shape(_: &Attrs, _: &[&crate::Tensor]) -> Result<crate::op::Outputs<crate::Tensor>> {
    Err(invalid!("decoding images needs the cargo feature `image`"))
}
