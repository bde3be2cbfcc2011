//! Convolution of each channel apart, with the channels in the lanes of vectors.

use std::borrow::Cow;
use std::iter;

use super::Plan;
use crate::kernel::in_parallel;
use crate::ops::linalg::Epilogue;
use crate::ops::nn::window::Patch;
use crate::tensor::{Real, allocate, filled};
use crate::{Result, Shape};

/// The shape of the images once each channel is repeated for each of its outputs.
fn widened_shape(plan: &Plan) -> Shape {
    let [batch, height, width, _] = plan.geometry.input();
    [batch, height, width, plan.outputs].into()
}

/// Repeats channels, so that inputs, weights and outputs line up.
fn widened<'a, T: Real>(plan: &Plan, images: &'a [T]) -> Result<Cow<'a, [T]>> {
    let multiplier = plan.outputs / plan.geometry.channels;
    if multiplier == 1 {
        return Ok(images.into());
    }
    let mut wide = allocate(&widened_shape(plan))?;
    wide.extend(images.iter().flat_map(|&value| iter::repeat_n(value, multiplier)));
    Ok(wide.into())
}

pub(super) fn forward<T: Real>(
    plan: &Plan,
    images: &[T],
    filter: &[T],
    epilogue: Epilogue<'_, T>,
) -> Result<Vec<T>> {
    let (geometry, channels, images) = (&plan.geometry, plan.outputs, widened(plan, images)?);
    let mut out = filled(&geometry.output(channels).into(), T::zero())?;
    let row = geometry.across.output.saturating_mul(channels);
    in_parallel(
        &mut out,
        row,
        geometry.area() / 4 + 1,
        #[inline(always)]
        |offset, part| {
            // Each tap's offset from the patch's origin, and its weights. They change only near an edge.
            let (mut taps, mut known) = (Vec::new(), (0..0, 0..0));
            let mut patches = geometry.patches(offset / channels);
            for row in part.chunks_mut(row) {
                for (out, patch) in row.chunks_exact_mut(channels).zip(&mut patches) {
                    if patch.rows != known.0 || patch.columns != known.1 {
                        taps.clear();
                        geometry.taps(&Patch { origin: 0, ..patch.clone() }, |tap, pixel| {
                            taps.push((pixel * channels, &filter[tap * channels..][..channels]));
                        });
                        known = (patch.rows, patch.columns);
                    }
                    if !taps.is_empty() {
                        let images = &images[patch.origin * channels..];
                        let done = blocks::<T, 64>(out, 0, images, &taps);
                        let done = blocks::<T, 32>(out, done, images, &taps);
                        let done = blocks::<T, 8>(out, done, images, &taps);
                        blocks::<T, 1>(out, done, images, &taps);
                    }
                }
                epilogue.apply(row);
            }
        },
    );
    Ok(out)
}

/// Computes a pixel's channels from `at` on, `LANES` at a time with the sums in registers. Returns how far it got.
#[inline(always)]
fn blocks<T: Real, const LANES: usize>(
    out: &mut [T],
    mut at: usize,
    images: &[T],
    taps: &[(usize, &[T])],
) -> usize {
    while let Some(out) = out[at..].first_chunk_mut::<LANES>() {
        let mut sums = [T::zero(); LANES];
        for &(offset, weights) in taps {
            let (values, weights) = (&images[offset + at..][..LANES], &weights[at..][..LANES]);
            for lane in 0..LANES {
                sums[lane] += values[lane] * weights[lane];
            }
        }
        *out = sums;
        at += LANES;
    }
    at
}

#[inline(always)]
fn add_products<T: Real>(sums: &mut [T], a: &[T], b: &[T]) {
    for ((sum, &a), &b) in sums.iter_mut().zip(a).zip(b) {
        *sum += a * b;
    }
}

pub(super) fn input_gradient<T: Real>(plan: &Plan, filter: &[T], dy: &[T]) -> Result<Vec<T>> {
    let (geometry, channels) = (&plan.geometry, plan.outputs);
    let mut dx = filled(&widened_shape(plan), T::zero())?;
    let image = geometry.down.input * geometry.across.input * channels;
    // Patches overlap, so a thread takes whole images.
    in_parallel(
        &mut dx,
        image,
        geometry.area(),
        #[inline(always)]
        |offset, part| {
            let [first, end] =
                [offset, offset + part.len()].map(|at| at / image * (plan.pixels / geometry.batch));
            for (dy, patch) in
                dy[first * channels..end * channels].chunks(channels).zip(geometry.patches(first))
            {
                geometry.taps(
                    &patch,
                    #[inline(always)]
                    |tap, pixel| {
                        add_products(&mut part[pixel * channels - offset..], &filter[tap * channels..], dy)
                    },
                );
            }
        },
    );
    Ok(match channels / geometry.channels {
        1 => dx,
        multiplier => dx.chunks(multiplier).map(|copies| copies.iter().copied().sum()).collect(),
    })
}

pub(super) fn filter_gradient<T: Real>(plan: &Plan, images: &[T], dy: &[T]) -> Result<Vec<T>> {
    let (geometry, channels, images) = (&plan.geometry, plan.outputs, widened(plan, images)?);
    plan.summed(
        #[inline(always)]
        |pixels, sum| {
            for (pixel, patch) in pixels.clone().zip(geometry.patches(pixels.start)) {
                let dy = &dy[pixel * channels..][..channels];
                geometry.taps(
                    &patch,
                    #[inline(always)]
                    |tap, pixel| add_products(&mut sum[tap * channels..], &images[pixel * channels..], dy),
                );
            }
        },
    )
}
