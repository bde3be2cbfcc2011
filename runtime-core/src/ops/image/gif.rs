//! GIF, composed as TensorFlow does: each frame is drawn over the one before, and nothing is ever disposed of.

use gif::{DecodeOptions, Decoder, DecodingError, Frame};

use super::decode::{Frames, undecodable};
use crate::error::invalid;
use crate::tensor::{allocate, filled};
use crate::{Error, Result, Shape, Tensor};

/// No byte of LZW data stands for more pixels than this, since a code of 12 bits stands for at most 4096.
const MAX_PIXELS_PER_BYTE: usize = 4096;

fn failed(error: DecodingError) -> Error {
    undecodable("GIF", error)
}

fn open(file: &[u8]) -> Result<Decoder<&[u8]>> {
    DecodeOptions::new().read_info(file).map_err(failed)
}

/// Gives `[frames, height, width, 3]`.
pub(super) fn decode(file: &[u8], channels: Option<usize>, frames: Frames) -> Result<Tensor> {
    if let Some(other @ (1 | 4)) = channels {
        return Err(invalid!("a GIF image cannot have {other} channels"));
    }
    let [stored, height, width] = measure(file)?;
    let (count, frame_size) = (frames.count(stored)?, height * width * 3);
    let shape = Shape::from([count, height, width, 3]);
    let (mut decoder, mut samples) = (open(file)?, allocate::<u8>(&shape)?);
    for number in 0..count {
        match number {
            0 => samples.resize(frame_size, 0),
            _ => samples.extend_from_within((number - 1) * frame_size..),
        }
        draw_next(&mut decoder, &mut samples[number * frame_size..], width)?;
    }
    Tensor::new(shape, samples)
}

/// The number of frames, and their greatest height and width. TensorFlow ignores the size in the header.
fn measure(file: &[u8]) -> Result<[usize; 3]> {
    let (mut decoder, mut count, mut height, mut width) = (open(file)?, 0, 0, 0);
    loop {
        let (rows, columns) = match decoder.next_frame_info() {
            Ok(Some(frame)) => (usize::from(frame.height), usize::from(frame.width)),
            Ok(None) if count == 0 => return Err(undecodable("GIF", "it has no frame")),
            Err(error) if count == 0 => return Err(failed(error)),
            // Files that lack the trailer are common. A frame that is cut short fails when it is drawn.
            Ok(None) | Err(_) => return Ok([count, height, width]),
        };
        if !(1..=file.len().saturating_mul(MAX_PIXELS_PER_BYTE)).contains(&(rows * columns)) {
            let cause = format!("{} bytes cannot hold a frame of {columns} by {rows}", file.len());
            return Err(undecodable("GIF", cause));
        }
        (count, height, width) = (count + 1, height.max(rows), width.max(columns));
    }
}

/// Draws the next frame on an RGB canvas, without what lies past the canvas's edges.
fn draw_next(decoder: &mut Decoder<&[u8]>, canvas: &mut [u8], canvas_width: usize) -> Result<()> {
    let frame = decoder.next_frame_info().map_err(failed)?;
    let &Frame { top, left, height, width, transparent, .. } =
        frame.ok_or_else(|| undecodable("GIF", "a frame is missing"))?;
    let mut indices = filled(&[usize::from(height), usize::from(width)].into(), 0_u8)?;
    decoder.read_into_buffer(&mut indices).map_err(failed)?;
    let palette = decoder.palette().map_err(failed)?.as_chunks::<3>().0;

    let rows = canvas.as_chunks_mut::<3>().0.chunks_exact_mut(canvas_width).skip(top.into());
    for (row, indices) in rows.zip(indices.chunks_exact(width.into())) {
        for (pixel, &index) in row.iter_mut().skip(left.into()).zip(indices) {
            if Some(index) != transparent {
                let missing = || undecodable("GIF", format!("colour {index} is not in the palette"));
                *pixel = *palette.get(usize::from(index)).ok_or_else(missing)?;
            }
        }
    }
    Ok(())
}
