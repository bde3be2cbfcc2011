//! PNG, with the conversions that TensorFlow asks of libpng.
//!
//! This follows TensorFlow even where it is odd: the alpha channel that it adds to a file of 1, 2 or 4 bits
//! is 1, 3 or 15, not 255. A file's gamma matters only when colour is turned into grey.

use std::io::Cursor;

use png::{BitDepth, ColorType, Decoder, Transformations};

use super::decode::undecodable;
use super::grey::Grey;
use crate::tensor::{Element, allocate, filled};
use crate::{DType, Result, Shape, Tensor};

/// `convert` is given each sample at 16 bits.
pub(super) fn decode<T: Element>(
    file: &[u8],
    channels: Option<usize>,
    convert: impl Fn(u16) -> T,
) -> Result<Tensor> {
    let failed = |error| undecodable("PNG", error);
    let mut decoder = Decoder::new(Cursor::new(file));
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let mut reader = decoder.read_info().map_err(failed)?;

    let (info, (color, depth)) = (reader.info(), reader.output_color_type());
    let (height, width, stored) = (info.height as usize, info.width as usize, color.samples());
    // A transparent colour makes a channel only in a palette, or when one is asked for.
    let own = if info.color_type == ColorType::Indexed { stored } else { info.color_type.samples() };
    let (channels, wide) = (channels.unwrap_or(own), depth == BitDepth::Sixteen);
    // TensorFlow makes up alpha from the file's depth, though it stretches shallow samples to 8 bits.
    let opaque = stretch(u8::MAX >> 8_u8.saturating_sub(info.bit_depth as u8));
    let grey = (stored >= 3 && channels < 3).then(|| Grey::new(info, T::DTYPE == DType::U8));
    let shape = Shape::from([height, width, channels]);
    let mut values = allocate::<T>(&shape)?;
    let pixel_bytes = stored * if wide { 2 } else { 1 };
    let mut bytes = filled(&[height, width, pixel_bytes].into(), 0_u8)?;
    reader.next_frame(&mut bytes).map_err(failed)?;

    if channels == stored && !wide {
        values.extend(bytes.iter().map(|&byte| convert(stretch(byte))));
    } else {
        for pixel in bytes.chunks_exact(pixel_bytes) {
            let samples = remix(pixel, wide, channels, opaque, grey.as_ref());
            values.extend(samples[..channels].iter().map(|&sample| convert(sample)));
        }
    }
    Tensor::new(shape, values)
}

fn stretch(byte: u8) -> u16 {
    u16::from(byte) * 0x101
}

/// A pixel as grey and alpha if fewer than three channels are wanted, and otherwise as RGBA.
/// `grey` is there if colour has to become grey.
#[inline]
fn remix(pixel: &[u8], wide: bool, channels: usize, opaque: u16, grey: Option<&Grey>) -> [u16; 4] {
    let at = |index: usize| match wide {
        true => u16::from_be_bytes([pixel[2 * index], pixel[2 * index + 1]]),
        false => stretch(pixel[index]),
    };
    let [red, green, blue, alpha] = match pixel.len() / if wide { 2 } else { 1 } {
        1 => [at(0), at(0), at(0), opaque],
        2 => [at(0), at(0), at(0), at(1)],
        3 => [at(0), at(1), at(2), opaque],
        _ => [at(0), at(1), at(2), at(3)],
    };
    if channels >= 3 {
        return [red, green, blue, alpha];
    }
    let grey = match grey {
        None => red,
        Some(grey) if wide => grey.of([red, green, blue]),
        Some(grey) => stretch(grey.of([red >> 8, green >> 8, blue >> 8]) as u8),
    };
    [grey, alpha, 0, 0]
}
