//! `DecodeWav`: 16-bit PCM, the one encoding that TensorFlow reads.

use bytes::{Buf, Bytes};

use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::scalar;
use crate::tensor::filled;
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) static DECODE_WAV: OpDef = OpDef::new("DecodeWav", shape, kernel)
    .with_inputs(&[Arg::fixed("contents", DType::String)])
    .with_outputs(&[Arg::fixed("audio", DType::F32), Arg::fixed("sample_rate", DType::I32)])
    .with_attrs(&[
        AttrDef::int("desired_channels").or(|| (-1_i64).into()),
        AttrDef::int("desired_samples").or(|| (-1_i64).into()),
    ]);

/// `None` stands for as many as the file has.
fn desired(attrs: &Attrs, name: &str) -> Result<Option<usize>> {
    match attrs.int(name)? {
        -1 => Ok(None),
        count => count.try_into().map(Some).map_err(|_| invalid!("`{name}` cannot be {count}")),
    }
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[0], "contents")?;
    let audio = [desired(attrs, "desired_samples")?, desired(attrs, "desired_channels")?];
    Ok(vec![PartialShape::new(audio), PartialShape::scalar()])
}

/// The body of the first chunk called `name`.
fn chunk<'a>(file: &'a [u8], name: &str) -> Result<&'a [u8]> {
    let [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'A', b'V', b'E', chunks @ ..] = file else {
        return Err(invalid!("this is not a WAV file"));
    };
    let mut rest = chunks;
    while let Some(header) = rest.split_off(..8) {
        let (id, mut size) = header.split_at(4);
        let size = size.get_u32_le() as usize;
        let body = rest.split_off(..size).ok_or_else(|| invalid!("the WAV file is cut"))?;
        if id == name.as_bytes() {
            return Ok(body);
        }
        // Chunks start at even offsets.
        rest = rest.get(size % 2..).unwrap_or_default();
    }
    Err(invalid!("the WAV file has no {name:?} chunk"))
}

/// The number of channels and the sample rate.
fn format(file: &[u8]) -> Result<(usize, i32)> {
    const PCM: u16 = 1;
    let mut fields = chunk(file, "fmt ")?.get(..16).ok_or_else(|| invalid!("the WAV format is cut"))?;
    let (encoding, channels, rate) = (fields.get_u16_le(), fields.get_u16_le(), fields.get_i32_le());
    let (_bytes_per_second, frame_size, bits) =
        (fields.get_u32_le(), fields.get_u16_le(), fields.get_u16_le());
    if (encoding, bits) != (PCM, 16) {
        return Err(invalid!("a WAV file must be 16-bit PCM, but has format {encoding} with {bits} bits"));
    }
    if channels == 0 || u32::from(frame_size) != 2 * u32::from(channels) {
        return Err(invalid!("the WAV file claims {channels} channels in frames of {frame_size} bytes"));
    }
    Ok((channels.into(), rate))
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    scalar(&inputs[0].clone().into(), "contents")?;
    let file = inputs[0].to_scalar::<Bytes>()?;
    let (channels, rate) = format(&file)?;
    let frames = chunk(&file, "data")?.as_chunks::<2>().0.chunks_exact(channels);
    let width = desired(attrs, "desired_channels")?.unwrap_or(channels);
    let shape = Shape::from([desired(attrs, "desired_samples")?.unwrap_or(frames.len()), width]);
    // Missing samples are silence, and missing channels repeat the last one.
    let mut audio = filled(&shape, 0_f32)?;
    for (row, frame) in audio.chunks_exact_mut(width.max(1)).zip(frames) {
        for (channel, value) in row.iter_mut().enumerate() {
            *value = f32::from(i16::from_le_bytes(frame[channel.min(channels - 1)])) / 32768.0;
        }
    }
    Ok([Tensor::new(shape, audio)?, Tensor::scalar(rate)].into_iter().collect())
}
