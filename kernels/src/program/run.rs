//! Cuts a program's operands into blocks, and shares those among threads.

use std::iter::zip;
use std::ops::Range;

use super::Program;
use super::evaluate::View;
use crate::scratch::with_scratch;
use crate::target::Target;
use crate::{Cpu, threads};

/// The elements of one value in a block. Those of ten steps fit the first-level cache.
const BLOCK: usize = 1024;

/// The fewest elements that are worth a part of their own.
const PART: usize = 8 * BLOCK;

/// An input of a program.
#[derive(Clone, Debug)]
pub struct Operand<'a> {
    /// Its rows, end to end.
    pub values: &'a [f32],
    /// The length of its last axis.
    pub width: usize,
    /// The lengths of its other axes: as many as the result has, each the same or 1.
    pub outer: Vec<usize>,
}

impl Operand<'_> {
    /// Its own row for a row of the result, whose other axes are `outer`.
    fn row(&self, mut row: usize, outer: &[usize]) -> &[f32] {
        let (mut own_row, mut stride) = (0, 1);
        for (&own, &length) in zip(&self.outer, outer).rev() {
            if own > 1 {
                own_row += row % length * stride;
            }
            (row, stride) = (row / length, stride * own);
        }
        &self.values[own_row * self.width..][..self.width]
    }
}

impl Program {
    /// Makes `out` the result, whose axes before the last are `outer`. The widths must [fit](Self::width).
    pub fn run(&self, cpu: Cpu, inputs: &[Operand<'_>], outer: &[usize], out: &mut Vec<f32>) {
        let widths = self.widths(&Vec::from_iter(inputs.iter().map(|input| input.width))).unwrap_or_default();
        let (rows, width, widest) = (
            outer.iter().product::<usize>(),
            widths[widths.len() - 1],
            widths.iter().copied().max().unwrap_or(1),
        );
        let write = |out: &Target<'_>| {
            // A long row is cut too, unless it is summed.
            let length = if self.reduces() || widest != width { widest.max(1) } else { width.min(2 * BLOCK) };
            let (height, across) = ((BLOCK / length).max(1), widest.max(1).div_ceil(length));
            let blocks = rows.div_ceil(height) * across;
            let parts = (blocks * height * length / PART).clamp(1, 4 * threads::count()).min(blocks);
            threads::for_each(parts, &|part| {
                let size = (height * length).next_multiple_of(16);
                with_scratch(inputs.len() * size + self.room(size), |room| {
                    let (copies, room) = room.split_at_mut(inputs.len() * size);
                    for block in part * blocks / parts..(part + 1) * blocks / parts {
                        let (top, left) = (block / across * height, block % across * length);
                        let (own, columns) = (top..rows.min(top + height), left..widest.min(left + length));
                        let mut views = Vec::with_capacity(inputs.len() + self.steps.len());
                        for (input, copy) in zip(inputs, copies.chunks_exact_mut(size)) {
                            views.push(view(input, outer, own.clone(), columns.clone(), copy));
                        }
                        let result = self.evaluate(cpu, own.len(), &mut views, room);
                        assert_eq!(result.width, columns.end.min(width) - left);
                        // Blocks are whole rows or pieces of one, so each is one run of the results.
                        for (index, to) in (0..if result.is_shared { own.len() } else { 1 })
                            .map(|row| (row, out.at(top + row, left)))
                        {
                            assert!((index + 1) * result.values.len() <= own.len() * result.width);
                            // SAFETY: the values fit the block, and blocks do not overlap.
                            unsafe {
                                to.copy_from_nonoverlapping(result.values.as_ptr(), result.values.len())
                            };
                        }
                    }
                });
            });
        };
        // SAFETY: the blocks cover the results.
        unsafe { Target::fill(out, [rows, width], write) };
    }

    /// Applies an activation to each of `values`, on all threads.
    pub(crate) fn map(&self, cpu: Cpu, values: &mut [f32]) {
        threads::for_each_chunk(values, 4 * PART, &|_, values| {
            let length = values.len();
            // SAFETY: a slice is initialized.
            unsafe { self.run_in_place(cpu, &mut Target::new(values, [1, length], length)) };
        });
    }

    /// Applies an activation to each element of `target`.
    ///
    /// # Safety
    /// All of `target` has been written.
    pub(crate) unsafe fn run_in_place(&self, cpu: Cpu, target: &mut Target<'_>) {
        assert!(self.is_activation());
        let target = &mut target.joined();
        let [rows, width] = target.dims();
        let length = width.clamp(1, BLOCK);
        with_scratch(BLOCK + self.room(BLOCK), |room| {
            let (copy, room) = room.split_at_mut(BLOCK);
            for top in (0..rows).step_by(BLOCK / length) {
                for left in (0..width).step_by(length) {
                    let (own, columns) =
                        (top..rows.min(top + BLOCK / length), left..width.min(left + length));
                    let values = &mut copy[..own.len() * columns.len()];
                    for (row, copy) in zip(own.clone(), values.chunks_exact_mut(columns.len())) {
                        // SAFETY: the caller vouches for it.
                        copy.copy_from_slice(&unsafe { target.row(row) }[columns.clone()]);
                    }
                    let mut views = Vec::with_capacity(1 + self.steps.len());
                    views.push(View { values, width: 1, is_shared: false });
                    let result = self.evaluate(cpu, own.len() * columns.len(), &mut views, room);
                    for (row, results) in zip(own, result.values.chunks_exact(columns.len())) {
                        // SAFETY: as above.
                        (unsafe { target.row(row) })[columns.clone()].copy_from_slice(results);
                    }
                }
            }
        });
    }
}

/// An input's part of a block. It is copied to `copy` only if it is stretched along some axes and not others.
fn view<'a>(
    input: &'a Operand<'_>,
    outer: &[usize],
    rows: Range<usize>,
    columns: Range<usize>,
    copy: &'a mut [f32],
) -> View<'a> {
    let columns = if input.width <= columns.len().max(1) && columns.start == 0 || input.width == 1 {
        0..input.width
    } else {
        columns
    };
    let width = columns.len();
    if rows.len() == 1 || input.outer.iter().all(|&length| length == 1) {
        return View { values: &input.row(rows.start, outer)[columns], width, is_shared: true };
    }
    if input.outer == outer {
        return View { values: &input.values[rows.start * width..rows.end * width], width, is_shared: false };
    }
    let values = &mut copy[..rows.len() * width];
    for (row, copy) in zip(rows, values.chunks_exact_mut(width.max(1))) {
        copy.copy_from_slice(input.row(row, outer));
    }
    View { values, width, is_shared: false }
}
