//! Composes the frames of an animation as libwebp does. The decoder's own blending rounds differently.

use std::ops::Range;

use super::{next_chunk, read_still};
use crate::ops::image::decode::{Frames, undecodable};
use crate::tensor::{allocate, filled};
use crate::{Result, Shape, Tensor};

type Pixel = [u8; 4];

/// An `ANMF` chunk.
struct Frame<'a> {
    rows: Range<usize>,
    columns: Range<usize>,
    blends: bool,
    /// Whether its area turns transparent before the next frame is drawn.
    is_disposed: bool,
    /// The width and the height, as they are stored.
    size: &'a [u8],
    image_chunks: &'a [u8],
}

impl<'a> Frame<'a> {
    fn parse(chunk: &'a [u8], [height, width]: [usize; 2]) -> Option<Self> {
        let (header, image_chunks) = chunk.split_first_chunk::<16>()?;
        let field = |at: usize| u32::from_le_bytes([header[at], header[at + 1], header[at + 2], 0]) as usize;
        // Offsets are stored halved, and lengths less one.
        let (left, top, flags) = (2 * field(0), 2 * field(3), header[15]);
        let (columns, rows) = (left..left + field(6) + 1, top..top + field(9) + 1);
        let (blends, is_disposed, size) = (flags & 2 == 0, flags & 1 == 1, &header[6..12]);
        (rows.end <= height && columns.end <= width).then_some(Self {
            rows,
            columns,
            blends,
            is_disposed,
            size,
            image_chunks,
        })
    }

    /// Decodes the frame as a still image, by giving it the header of one.
    fn image(&self) -> Result<Tensor> {
        let alpha_flag = if self.image_chunks.starts_with(b"VP8 ") { 0 } else { 0x10 };
        let length = (self.image_chunks.len() as u32).saturating_add(22).to_le_bytes();
        let flags = [alpha_flag, 0, 0, 0];
        let parts: [&[u8]; 6] =
            [b"RIFF", &length, b"WEBPVP8X\x0a\0\0\0", &flags, self.size, self.image_chunks];
        read_still(&parts.concat())
    }

    fn covers(&self, y: usize, x: usize) -> bool {
        self.rows.contains(&y) && self.columns.contains(&x)
    }
}

fn parse_frames(file: &[u8], canvas: [usize; 2]) -> Option<Vec<Frame<'_>>> {
    let (mut rest, mut frames) = (next_chunk(&mut &file[..])?.1.get(4..)?, Vec::new());
    while !rest.is_empty() {
        if let (b"ANMF", chunk) = next_chunk(&mut rest)? {
            frames.push(Frame::parse(chunk, canvas)?);
        }
    }
    (!frames.is_empty()).then_some(frames)
}

pub(super) fn decode(file: &[u8], size @ [height, width]: [usize; 2], wanted: Frames) -> Result<Tensor> {
    let damaged = || undecodable("WebP", "a frame is cut short or lies outside the canvas");
    let frames = parse_frames(file, size).ok_or_else(damaged)?;
    let frames = &frames[..wanted.count(frames.len())?];
    let shape = Shape::from([frames.len(), height, width, 4]);
    let (mut samples, mut canvas) = (allocate::<u8>(&shape)?, filled(&[height, width, 4].into(), 0_u8)?);
    let canvas: &mut [Pixel] = canvas.as_chunks_mut().0;
    // Where the canvas is known to be empty, pixels are copied, which keeps the colour of transparent ones.
    let (mut is_empty, mut cleared) = (true, None::<&Frame<'_>>);
    for frame in frames {
        let image = frame.image()?;
        let mut pixels = image.as_slice::<u8>()?.chunks_exact(image.shape().dims()[3]);
        for y in frame.rows.clone() {
            for (x, pixel) in frame.columns.clone().zip(&mut pixels) {
                let pixel = [pixel[0], pixel[1], pixel[2], pixel.get(3).copied().unwrap_or(u8::MAX)];
                let copies = !frame.blends || is_empty || cleared.is_some_and(|area| area.covers(y, x));
                canvas[y * width + x] = if copies { pixel } else { blend(pixel, canvas[y * width + x]) };
            }
        }
        samples.extend_from_slice(canvas.as_flattened());

        cleared = frame.is_disposed.then_some(frame);
        is_empty = frame.is_disposed && (is_empty || [frame.rows.len(), frame.columns.len()] == size);
        if frame.is_disposed {
            frame.rows.clone().for_each(|y| canvas[y * width..][frame.columns.clone()].fill([0; 4]));
        }
    }
    Tensor::new(shape, samples)
}

/// Puts one pixel over another. Neither has its colour multiplied by its alpha.
fn blend(over: Pixel, under: Pixel) -> Pixel {
    let over_weight = match over[3] {
        0 => return under,
        u8::MAX => return over,
        alpha => u32::from(alpha),
    };
    let under_weight = (u32::from(under[3]) * (256 - over_weight)) >> 8;
    let alpha = over_weight + under_weight;
    let mix = |at: usize| {
        let sum = u32::from(over[at]) * over_weight + u32::from(under[at]) * under_weight;
        ((sum * ((1 << 24) / alpha)) >> 24) as u8
    };
    [mix(0), mix(1), mix(2), alpha as u8]
}
