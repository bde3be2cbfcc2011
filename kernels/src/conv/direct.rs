//! Convolution as a product whose left rows are the patches, read where they lie in the images.

use std::ops::Range;

use super::Geometry;
use crate::product::{Left, Rows, multiply_rows};
use crate::scratch::with_scratch;
use crate::{Cpu, Epilogue, Matrix, Weights, multiply};

/// Makes `out` the convolution of `images`. `filter` has a row for each channel of each tap, and a column for each
/// output channel.
pub fn convolve(
    cpu: Cpu,
    geometry: &Geometry,
    images: &[f32],
    filter: Weights<'_>,
    epilogue: Epilogue<'_>,
    out: &mut Vec<f32>,
) {
    let (pixels, channels) = (geometry.pixels(), geometry.channels);
    assert_eq!(filter.dims()[0], geometry.area() * channels);
    if geometry.is_pointwise() {
        return multiply(cpu, Matrix::new(images, [pixels, channels]), filter, epilogue, out);
    }
    // A tap of few channels is too short a segment, and then a whole row of the window is one.
    let by_rows = channels < 32 && geometry.across.dilation == 1;
    let patches = if by_rows { patches_by_rows } else { patches_by_taps };
    let with_rows = &|pixels, work: &mut dyn FnMut(&Rows<'_>)| patches(geometry, images, pixels, work);
    multiply_rows(cpu, Left { rows: pixels, is_copied: by_rows, with_rows }, filter, epilogue, out);
}

fn patches_by_taps(
    geometry: &Geometry,
    images: &[f32],
    pixels: Range<usize>,
    work: &mut dyn FnMut(&Rows<'_>),
) {
    let (Geometry { channels, down, across, .. }, zeros) = (*geometry, vec![0.0; geometry.channels]);
    let mut rows = Rows::new(pixels.len(), geometry.area(), channels);
    for patch in geometry.patches(pixels.start).take(pixels.len()) {
        for row in 0..down.size {
            for column in 0..across.size {
                rows.push(if patch.rows.contains(&row) && patch.columns.contains(&column) {
                    let (row, column) = (row - patch.rows.start, column - patch.columns.start);
                    &images[(patch.origin + row * down.dilation * across.input + column * across.dilation)
                        * channels..]
                } else {
                    &zeros
                });
            }
        }
    }
    work(&rows);
}

/// Only the rows that cross the left or right edge are copied, to put the padding beside them.
fn patches_by_rows(
    geometry: &Geometry,
    images: &[f32],
    pixels: Range<usize>,
    work: &mut dyn FnMut(&Rows<'_>),
) {
    let Geometry { channels, down, across, .. } = *geometry;
    let length = across.size * channels;
    with_scratch((pixels.len() * down.size + 1) * length, |room| {
        let (zeros, mut room) = room.split_at_mut(length);
        zeros.fill(0.0);
        let mut rows = Rows::new(pixels.len(), down.size, length);
        for patch in geometry.patches(pixels.start).take(pixels.len()) {
            for row in 0..down.size {
                if !patch.rows.contains(&row) || patch.columns.is_empty() {
                    rows.push(zeros);
                    continue;
                }
                let values = &images
                    [(patch.origin + (row - patch.rows.start) * down.dilation * across.input) * channels..];
                if patch.columns.len() == across.size {
                    rows.push(values);
                    continue;
                }
                let (copy, rest) = std::mem::take(&mut room).split_at_mut(length);
                let inside = patch.columns.start * channels..patch.columns.end * channels;
                copy.fill(0.0);
                copy[inside.clone()].copy_from_slice(&values[..inside.len()]);
                rows.push(copy);
                room = rest;
            }
        }
        work(&rows);
    });
}
