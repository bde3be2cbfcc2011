//! The left factor of a product, as the addresses of its rows.

use std::marker::PhantomData;

use super::packed::pack;
use crate::Matrix;
use crate::scratch::with_scratch;

/// Rows that are each made of equal segments, which may lie anywhere. So a convolution reads its patches in place.
pub(crate) struct Rows<'a> {
    /// Row by row, the start of each segment.
    pub(super) starts: Vec<*const f32>,
    pub(super) segments: usize,
    pub(super) length: usize,
    values: PhantomData<&'a [f32]>,
}

impl<'a> Rows<'a> {
    /// No rows yet, with room for `rows`.
    pub(crate) fn new(rows: usize, segments: usize, length: usize) -> Self {
        Self { starts: Vec::with_capacity(rows * segments), segments, length, values: PhantomData }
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
    /// The values of a row must be consecutive.
    fn from(matrix: Matrix<'a>) -> Self {
        let ([rows, length], [down, across]) = (matrix.dims(), matrix.strides());
        assert!(across == 1 || length <= 1);
        let starts = (0..rows).map(|row| matrix.values().as_ptr().wrapping_add(row * down)).collect();
        Self { starts, segments: 1, length, values: PhantomData }
    }
}

/// Calls `work` with the rows of any matrix, which are copied first if it is transposed.
pub(crate) fn with_rows(matrix: Matrix<'_>, work: &mut dyn FnMut(&Rows<'_>)) {
    let ([rows, length], [_, across]) = (matrix.dims(), matrix.strides());
    if across == 1 || length <= 1 {
        return work(&matrix.into());
    }
    with_scratch(rows * length, |copy| {
        pack(matrix, copy, length);
        work(&Matrix::new(copy, [rows, length]).into());
    });
}
