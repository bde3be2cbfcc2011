//! The right factor of a product, as it is or laid out for the inner loop.

use std::ops::Range;

use crate::scratch::Aligned;
use crate::{Cpu, Matrix, threads};

/// A matrix cut into panels of columns, each of which the inner loop reads from start to end.
#[derive(Debug)]
pub struct Packed {
    values: Aligned,
    dims: [usize; 2],
    /// The columns of a panel. The last is filled up with zeros.
    pub(crate) width: usize,
}

impl Packed {
    /// Copies `matrix`.
    pub fn new(cpu: Cpu, matrix: Matrix<'_>) -> Self {
        Self::from_panels(cpu, matrix.dims(), |columns, panel, width| {
            pack(matrix.columns(columns), panel, width)
        })
    }

    /// `fill` gets the columns of each panel, its zeroed values, and the distance between its rows.
    pub(crate) fn from_panels(
        cpu: Cpu,
        dims: [usize; 2],
        fill: impl Fn(Range<usize>, &mut [f32], usize) + Sync,
    ) -> Self {
        const PARALLEL_VALUES: usize = 1 << 18;
        let ([depth, columns], width) = (dims, cpu.panel_width(dims[1]));
        let length = depth * columns.next_multiple_of(width);
        let mut values = Aligned::zeros(length);
        let fill = |index: usize, panel: &mut [f32]| {
            fill(index * width..columns.min((index + 1) * width), panel, width)
        };
        let (panels, size) = (&mut values.values_mut()[..length], (depth * width).max(1));
        if length < PARALLEL_VALUES {
            panels.chunks_mut(size).enumerate().for_each(|(index, panel)| fill(index, panel));
        } else {
            threads::for_each_chunk(panels, size, &fill);
        }
        Self { values, dims, width }
    }

    /// The numbers of rows and of columns.
    pub fn dims(&self) -> [usize; 2] {
        self.dims
    }

    /// From that row on, the panel whose first column is `column`.
    pub(super) fn panel(&self, row: usize, column: usize) -> &[f32] {
        assert!(column.is_multiple_of(self.width));
        &self.values.values()[column * self.dims[0]..][row * self.width..self.dims[0] * self.width]
    }
}

/// The right factor of a product.
#[derive(Clone, Copy, Debug)]
pub enum Weights<'a> {
    /// Packed once, for many products.
    Packed(&'a Packed),
    /// It is packed piece by piece in each product, and so takes no memory of its own.
    Plain(Matrix<'a>),
}

impl Weights<'_> {
    /// The numbers of rows and of columns.
    pub fn dims(&self) -> [usize; 2] {
        match self {
            Self::Packed(packed) => packed.dims,
            Self::Plain(matrix) => matrix.dims(),
        }
    }

    /// The columns of a panel.
    pub(crate) fn width(&self, cpu: Cpu) -> usize {
        match self {
            Self::Packed(packed) => packed.width,
            Self::Plain(matrix) => cpu.panel_width(matrix.dims()[1]),
        }
    }
}

impl<'a> From<&'a Packed> for Weights<'a> {
    fn from(packed: &'a Packed) -> Self {
        Self::Packed(packed)
    }
}

impl<'a> From<Matrix<'a>> for Weights<'a> {
    fn from(matrix: Matrix<'a>) -> Self {
        Self::Plain(matrix)
    }
}

/// Copies the rows of `matrix` to `panel`, `width` apart.
#[inline(always)]
pub(super) fn pack(matrix: Matrix<'_>, panel: &mut [f32], width: usize) {
    const RUN: usize = 16;
    let ([depth, columns], [down, across], values) = (matrix.dims(), matrix.strides(), matrix.values());
    let panel = &mut panel[..depth * width];
    if across == 1 {
        for (row, to) in panel.chunks_exact_mut(width).enumerate() {
            // Runs of a fixed length become vector moves, where one copy of any length would be a call.
            let (runs, rest) = values[row * down..][..columns].as_chunks::<RUN>();
            to.as_chunks_mut::<RUN>().0.iter_mut().zip(runs).for_each(|(to, run)| *to = *run);
            if !rest.is_empty() {
                to[columns - rest.len()..columns].copy_from_slice(rest);
            }
        }
        return;
    }
    // A few rows at a time, so that each line that is read is used up while the written ones stay in the cache.
    for (block, rows) in panel.chunks_mut(RUN * width).enumerate() {
        for column in 0..columns {
            let from = &values[block * RUN * down + column * across..];
            match from.first_chunk::<RUN>() {
                Some(run) if down == 1 && rows.len() == RUN * width => {
                    assert!(column < width);
                    for (row, &value) in run.iter().enumerate() {
                        // SAFETY: `rows` has `RUN` rows of `width`. A check of each store would take as long as it.
                        unsafe { *rows.get_unchecked_mut(row * width + column) = value };
                    }
                }
                _ => rows
                    .chunks_exact_mut(width)
                    .enumerate()
                    .for_each(|(row, to)| to[column] = from[row * down]),
            }
        }
    }
}
