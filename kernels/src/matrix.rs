//! A matrix that lies in a slice.

use std::ops::Range;

/// A strided view, all of whose elements lie in its slice.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'a, T = f32> {
    values: &'a [T],
    dims: [usize; 2],
    strides: [usize; 2],
}

impl<'a, T: Copy> Matrix<'a, T> {
    /// Rows that lie end to end.
    pub fn new(values: &'a [T], dims: [usize; 2]) -> Self {
        Self::strided(values, dims, [dims[1], 1])
    }

    /// The element in `row` and `column` is at `row * strides[0] + column * strides[1]`.
    pub fn strided(values: &'a [T], dims: [usize; 2], strides: [usize; 2]) -> Self {
        Self { values: &values[..extent(dims, strides)], dims, strides }
    }

    /// The numbers of rows and of columns.
    pub fn dims(&self) -> [usize; 2] {
        self.dims
    }

    /// The distances from one row to the next, and from one column to the next.
    pub fn strides(&self) -> [usize; 2] {
        self.strides
    }

    /// All from the first element to the last.
    pub fn values(&self) -> &'a [T] {
        self.values
    }

    /// One element.
    pub fn at(&self, row: usize, column: usize) -> T {
        self.values[row * self.strides[0] + column * self.strides[1]]
    }

    /// The same elements, with rows for columns.
    #[must_use]
    pub fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.dims, self.strides);
        Self { values: self.values, dims: [columns, rows], strides: [across, down] }
    }

    /// Some of the rows.
    #[must_use]
    pub fn rows(self, rows: Range<usize>) -> Self {
        assert!(rows.end <= self.dims[0]);
        let values = self.values.get(rows.start * self.strides[0]..).unwrap_or_default();
        Self::strided(values, [rows.len(), self.dims[1]], self.strides)
    }

    /// Some of the columns.
    #[must_use]
    pub fn columns(self, columns: Range<usize>) -> Self {
        self.transposed().rows(columns).transposed()
    }
}

/// The distance from a matrix's first element to just past its last.
pub(crate) fn extent([rows, columns]: [usize; 2], [down, across]: [usize; 2]) -> usize {
    if rows == 0 || columns == 0 {
        return 0;
    }
    (rows - 1).saturating_mul(down).saturating_add((columns - 1).saturating_mul(across)).saturating_add(1)
}
