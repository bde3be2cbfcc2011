//! WebP. As in TensorFlow, channels are not converted, and an animation is always RGBA.

mod animation;

use std::io::Cursor;

use image_webp::WebPDecoder;

use super::decode::{Frames, undecodable};
use crate::error::invalid;
use crate::tensor::filled;
use crate::{Result, Shape, Tensor};

type Decoder<'a> = WebPDecoder<Cursor<&'a [u8]>>;

/// Gives `[frames, height, width, channels]`.
pub(super) fn decode(file: &[u8], channels: Option<usize>, frames: Frames) -> Result<Tensor> {
    let decoder = open(file)?;
    let own = if decoder.has_alpha() || decoder.is_animated() { 4 } else { 3 };
    if let Some(channels) = channels.filter(|&channels| channels != own) {
        return Err(invalid!("`channels` is {channels}, but the WebP image has {own}"));
    }
    if decoder.is_animated() { animation::decode(file, size(&decoder), frames) } else { read_still(file) }
}

fn open(file: &[u8]) -> Result<Decoder<'_>> {
    WebPDecoder::new(Cursor::new(file)).map_err(|error| undecodable("WebP", error))
}

/// The height and the width.
fn size(decoder: &Decoder<'_>) -> [usize; 2] {
    let (width, height) = decoder.dimensions();
    [height as usize, width as usize]
}

/// Takes the name and the content of a RIFF chunk from the front of `rest`.
fn next_chunk<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (name, length) = (rest.split_off(..4)?, u32::from_le_bytes(*rest.split_off(..4)?.first_chunk()?));
    let content = rest.split_off(..length as usize)?;
    if length % 2 == 1 {
        rest.split_off_first();
    }
    Some((name, content))
}

/// The decoder learns that lossy data is larger than the canvas only after it has decoded all of it.
fn check_lossy_size(file: &[u8], size: [usize; 2]) -> Result<()> {
    let mut rest = file.get(12..).unwrap_or_default();
    while let Some(header) = rest.first_chunk::<18>() {
        // In a chunk of lossy data, each length is 14 bits of the frame's header.
        let length = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]) & 0x3fff);
        if header.starts_with(b"ANMF") || (header.starts_with(b"VP8 ") && [length(16), length(14)] != size) {
            return Err(undecodable("WebP", "the image data does not fit the canvas"));
        }
        if next_chunk(&mut rest).is_none() {
            break;
        }
    }
    Ok(())
}

fn read_still(file: &[u8]) -> Result<Tensor> {
    let mut decoder = open(file)?;
    let [height, width] = size(&decoder);
    // A canvas may claim more, but neither kind of image data can fill it.
    if height.max(width) > 1 << 14 {
        return Err(undecodable("WebP", format!("no image can be {width} by {height}")));
    }
    check_lossy_size(file, [height, width])?;
    let shape = Shape::from([1, height, width, if decoder.has_alpha() { 4 } else { 3 }]);
    let mut samples = filled(&shape, 0_u8)?;
    decoder.read_image(&mut samples).map_err(|error| undecodable("WebP", error))?;
    Tensor::new(shape, samples)
}
