//! Convolution of each channel apart, for gradients and `f64`. The usual forward pass is in the kernels' crate.

use std::borrow::Cow;
use std::iter;

use super::Plan;
use crate::kernel::in_parallel;
use crate::tensor::{Real, allocate, filled};
use crate::{Result, Shape};

/// The shape of the images once each channel is repeated for each of its outputs.
fn widened_shape(plan: &Plan) -> Shape {
    let [batch, height, width, _] = plan.geometry.input();
    [batch, height, width, plan.outputs].into()
}

/// Repeats channels, so that inputs, weights and outputs line up.
pub(super) fn widened<'a, T: Real>(plan: &Plan, images: &'a [T]) -> Result<Cow<'a, [T]>> {
    let multiplier = plan.outputs / plan.geometry.channels;
    if multiplier == 1 {
        return Ok(images.into());
    }
    let mut wide = allocate(&widened_shape(plan))?;
    wide.extend(images.iter().flat_map(|&value| iter::repeat_n(value, multiplier)));
    Ok(wide.into())
}

pub(super) fn forward<T: Real>(plan: &Plan, images: &[T], filter: &[T]) -> Result<Vec<T>> {
    let (geometry, channels, images) = (&plan.geometry, plan.outputs, widened(plan, images)?);
    let mut out = filled(&geometry.output(channels).into(), T::zero())?;
    in_parallel(&mut out, channels, geometry.area(), |offset, part| {
        for (sums, patch) in part.chunks_exact_mut(channels).zip(geometry.patches(offset / channels)) {
            geometry.taps(&patch, |tap, pixel| {
                add_products(sums, &images[pixel * channels..], &filter[tap * channels..])
            });
        }
    });
    Ok(out)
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
