//! BMP as TensorFlow reads it: uncompressed, with each byte of a pixel a channel.

use std::io::Cursor;

use image::ImageDecoder;
use image::codecs::bmp::BmpDecoder;

use super::decode::undecodable;
use crate::error::invalid;
use crate::tensor::{allocate, filled};
use crate::{Result, Shape, Tensor};

/// The parts of the header that the decoder keeps to itself.
struct Header {
    pixels_at: usize,
    is_top_down: bool,
    channels: usize,
}

impl Header {
    fn of(file: &[u8]) -> Result<Self> {
        let header = file.first_chunk::<34>().ok_or_else(|| undecodable("BMP", "the header is cut short"))?;
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| header[at + byte]));
        let (header_size, bits, compression) = (word(14), word(26) >> 16, word(30));
        // The header of OS/2 is shorter, and methods 1 and 2 are run lengths.
        if header_size < 40 || !matches!(bits, 8 | 24 | 32) || matches!(compression, 1 | 2) {
            return Err(undecodable("BMP", "only uncompressed Windows bitmaps of 8, 24 or 32 bits are read"));
        }
        Ok(Self {
            pixels_at: word(10) as usize,
            is_top_down: (word(22) as i32) < 0,
            channels: bits as usize / 8,
        })
    }
}

pub(super) fn decode(file: &[u8], channels: Option<usize>) -> Result<Tensor> {
    if channels == Some(1) {
        return Err(invalid!("`channels` must be 0, 3 or 4 for a BMP image, not 1"));
    }
    let (header, failed) = (Header::of(file)?, |error| undecodable("BMP", error));
    let mut decoder = BmpDecoder::new(Cursor::new(file)).map_err(failed)?;
    // TensorFlow ignores a palette, and takes its indices for shades of grey.
    decoder.set_indexed_color(header.channels == 1);
    let [width, height] = <[u32; 2]>::from(decoder.dimensions()).map(|length| length as usize);
    let stride = (width * header.channels).next_multiple_of(4);
    let stored = file.get(header.pixels_at..).and_then(|rest| rest.get(..stride.checked_mul(height)?));
    let stored = stored.ok_or_else(|| undecodable("BMP", "the file is cut short"))?;

    let (channels, decoded) =
        (channels.unwrap_or(header.channels), decoder.color_type().channel_count().into());
    let shape = Shape::from([height, width, channels]);
    let (mut samples, mut pixels) =
        (allocate::<u8>(&shape)?, filled(&[height, width, decoded].into(), 0_u8)?);
    decoder.read_image(&mut pixels).map_err(failed)?;
    for (at, pixel) in pixels.chunks_exact(decoded).enumerate() {
        let alpha = match *pixel {
            [_, _, _, alpha] => alpha,
            // The decoder drops a fourth byte that the header does not call alpha, and TensorFlow keeps it.
            _ if header.channels == 4 => {
                let row = if header.is_top_down { at / width } else { height - 1 - at / width };
                stored[row * stride + at % width * 4 + 3]
            }
            _ => u8::MAX,
        };
        let [red, green, blue] = pixel.first_chunk().copied().unwrap_or([pixel[0]; 3]);
        samples.extend_from_slice(&[red, green, blue, alpha][..channels]);
    }
    Tensor::new(shape, samples)
}
