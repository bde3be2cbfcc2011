//! The left factor of a product, as the addresses of its rows.

use std::marker::PhantomData;

use crate::Matrix;

/// Rows that are each made of equal segments, which may lie anywhere. So a convolution reads its patches in place.
pub(crate) struct Rows<'a> {
    /// Row by row, the start of each segment.
    pub(super) starts: Vec<*const f32>,
    pub(super) segments: usize,
    pub(super) length: usize,
    /// The distance between the values of a segment.
    pub(super) step: usize,
    values: PhantomData<&'a [f32]>,
}

impl<'a> Rows<'a> {
    /// No rows yet, with room for `rows`.
    pub(crate) fn new(rows: usize, segments: usize, length: usize) -> Self {
        Self { starts: Vec::with_capacity(rows * segments), segments, length, step: 1, values: PhantomData }
    }

    /// Adds a segment: the first values of `values`.
    #[inline(always)]
    pub(crate) fn push(&mut self, values: &'a [f32]) {
        self.starts.push(values[..self.length].as_ptr());
    }

    pub(super) fn count(&self) -> usize {
        self.starts.len() / self.segments
    }

    pub(super) fn depth(&self) -> usize {
        self.segments * self.length
    }
}

impl<'a> From<Matrix<'a>> for Rows<'a> {
    fn from(matrix: Matrix<'a>) -> Self {
        let ([rows, length], [down, step]) = (matrix.dims(), matrix.strides());
        let starts = (0..rows).map(|row| matrix.values().as_ptr().wrapping_add(row * down)).collect();
        Self { starts, segments: 1, length, step, values: PhantomData }
    }
}
