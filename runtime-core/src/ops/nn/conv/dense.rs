//! Convolution as matrix products: a tile of patches, one a row, times the filter.
//!
//! Gradients, groups and `f64` are computed here. The usual forward pass is in the kernels' crate.

use std::ops::Range;

use tensorweir_kernels::Matrix;

use super::Plan;
use crate::Result;
use crate::kernel::in_parallel;
use crate::ops::linalg::{Write, multiply, product};
use crate::ops::nn::window::{Geometry, Patch};
use crate::tensor::{Real, filled, overwritable};

/// The elements of a tile, which fit the second-level cache.
const TILE: usize = 1 << 16;
/// With fewer rows than this, reading the filter costs more than multiplying by it.
const MIN_ROWS: usize = 32;
/// The most elements of a tile, unless one row has more.
const MAX_TILE: usize = 1 << 22;

/// The sizes of one group's product.
struct Tiling<'a> {
    geometry: &'a Geometry,
    groups: usize,
    inputs: usize,
    outputs: usize,
    /// The elements of a patch.
    depth: usize,
    /// The patches of a tile.
    rows: usize,
}

impl<'a> Tiling<'a> {
    fn new(plan: &'a Plan) -> Self {
        let (geometry, inputs) = (&plan.geometry, plan.filter.dims()[2]);
        let (groups, depth) = (geometry.channels / inputs, geometry.area() * inputs);
        let rows = (TILE / depth.max(plan.outputs)).max(2 * MIN_ROWS).min(MAX_TILE / depth).max(1);
        Self { geometry, groups, inputs, outputs: plan.outputs / groups, depth, rows }
    }

    fn is_one_product(&self) -> bool {
        self.groups == 1 && self.geometry.is_pointwise()
    }

    /// Calls `work` for each group and each tile of `pixels`, with room for the tile's patches.
    fn tiles<T: Real>(&self, pixels: Range<usize>, mut work: impl FnMut(usize, Range<usize>, &mut [T])) {
        let mut room = vec![T::zero(); self.rows.min(pixels.len()) * self.depth];
        for first in pixels.clone().step_by(self.rows) {
            let tile = first..pixels.end.min(first + self.rows);
            (0..self.groups)
                .for_each(|group| work(group, tile.clone(), &mut room[..tile.len() * self.depth]));
        }
    }

    /// A group's columns of a matrix that has a column for each output channel.
    fn columns<'v, T: Real>(&self, values: &'v [T], rows: Range<usize>, group: usize) -> Matrix<'v, T> {
        let stride = self.groups * self.outputs;
        Matrix::strided(
            &values[rows.start * stride + group * self.outputs..],
            [rows.len(), self.outputs],
            [stride, 1],
        )
    }

    /// Calls `visit` with each contiguous run of a patch: where it lies in a tile's row, and starts in the images.
    #[inline(always)]
    fn runs(&self, patch: &Patch, group: usize, mut visit: impl FnMut(Range<usize>, usize)) {
        let (mut starts, mut length) = (patch.clone(), self.inputs);
        if self.groups == 1 && self.geometry.across.dilation == 1 && !patch.columns.is_empty() {
            length *= patch.columns.len();
            starts.columns.end = patch.columns.start + 1;
        }
        self.geometry.taps(&starts, |tap, pixel| {
            visit(
                tap * self.inputs..tap * self.inputs + length,
                pixel * self.geometry.channels + group * self.inputs,
            );
        });
    }

    /// Fills `room` with the patches from pixel `first` on.
    fn gather<'r, T: Real>(
        &self,
        images: &[T],
        group: usize,
        first: usize,
        room: &'r mut [T],
    ) -> Matrix<'r, T> {
        for (row, patch) in room.chunks_exact_mut(self.depth).zip(self.geometry.patches(first)) {
            if patch.len() < self.geometry.area() {
                row.fill(T::zero());
            }
            self.runs(&patch, group, |run, at| row[run.clone()].copy_from_slice(&images[at..at + run.len()]));
        }
        Matrix::new(room, [room.len() / self.depth, self.depth])
    }
}

pub(super) fn forward<T: Real>(plan: &Plan, images: &[T], filter: &[T]) -> Result<Vec<T>> {
    let (tiling, shape) = (Tiling::new(plan), plan.geometry.output(plan.outputs).into());
    let weights = |group| tiling.columns(filter, 0..tiling.depth, group);
    if tiling.is_one_product() {
        return product(&shape, Matrix::new(images, [plan.pixels, tiling.depth]), weights(0));
    }
    let mut out = overwritable(&shape)?;
    in_parallel(&mut out, plan.outputs * MIN_ROWS, tiling.depth / 8 + 1, |offset, part| {
        let first = offset / plan.outputs;
        tiling.tiles(first..first + part.len() / plan.outputs, |group, tile, room| {
            let out = &mut part[(tile.start - first) * plan.outputs..(tile.end - first) * plan.outputs];
            let patches = tiling.gather(images, group, tile.start, room);
            multiply(
                &mut out[group * tiling.outputs..],
                plan.outputs,
                Write::Replace,
                patches,
                weights(group),
            );
        });
    });
    Ok(out)
}

pub(super) fn input_gradient<T: Real>(plan: &Plan, filter: &[T], dy: &[T]) -> Result<Vec<T>> {
    let (tiling, dims @ [batch, height, width, channels]) = (Tiling::new(plan), plan.geometry.input());
    let weights = |group| tiling.columns(filter, 0..tiling.depth, group).transposed();
    if tiling.is_one_product() {
        return product(&dims.into(), tiling.columns(dy, 0..plan.pixels, 0), weights(0));
    }
    let (mut dx, image) = (filled(&dims.into(), T::zero())?, height * width * channels);
    // Patches overlap, so a thread takes whole images.
    in_parallel(&mut dx, image, filter.len() / channels / 8 + 1, |offset, part| {
        let pixel = |element: usize| element / image * (plan.pixels / batch);
        tiling.tiles(pixel(offset)..pixel(offset + part.len()), |group, tile, room| {
            multiply(
                room,
                tiling.depth,
                Write::Replace,
                tiling.columns(dy, tile.clone(), group),
                weights(group),
            );
            for (row, patch) in room.chunks_exact(tiling.depth).zip(plan.geometry.patches(tile.start)) {
                tiling.runs(&patch, group, |run, at| {
                    part[at - offset..].iter_mut().zip(&row[run]).for_each(|(dx, &term)| *dx += term);
                });
            }
        });
    });
    Ok(dx)
}

pub(super) fn filter_gradient<T: Real>(plan: &Plan, images: &[T], dy: &[T]) -> Result<Vec<T>> {
    let tiling = Tiling::new(plan);
    if tiling.is_one_product() {
        let images = Matrix::new(images, [plan.pixels, tiling.depth]).transposed();
        return product(&plan.filter, images, tiling.columns(dy, 0..plan.pixels, 0));
    }
    plan.summed(|pixels, sum| {
        tiling.tiles(pixels, |group, tile, room| {
            let patches = tiling.gather(images, group, tile.start, room).transposed();
            let dy = tiling.columns(dy, tile, group);
            multiply(&mut sum[group * tiling.outputs..], plan.outputs, Write::Add, patches, dy);
        });
    })
}
