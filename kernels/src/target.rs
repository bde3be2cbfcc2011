//! Where a kernel writes: memory that need not be initialized, in rectangles that threads fill side by side.

use std::marker::PhantomData;
use std::ops::Range;

use crate::matrix::extent;

/// Rows of consecutive values, which only the holder may touch.
#[derive(Debug)]
pub(crate) struct Target<'a> {
    start: *mut f32,
    dims: [usize; 2],
    stride: usize,
    memory: PhantomData<&'a mut [f32]>,
}

// SAFETY: a shared reference gives no access to the values but by `share`, whose caller keeps threads apart.
unsafe impl Sync for Target<'_> {}

impl<'a> Target<'a> {
    pub(crate) fn new(values: &'a mut [f32], dims: [usize; 2], stride: usize) -> Self {
        assert!(dims[1] <= stride && extent(dims, [stride, 1]) <= values.len());
        Self { start: values.as_mut_ptr(), dims, stride, memory: PhantomData }
    }

    /// Makes `out` a matrix of `dims`, with the values that `write` gives it. That is not called for an empty one.
    ///
    /// # Safety
    /// Unless it panics, `write` writes every element.
    pub(crate) unsafe fn fill(out: &mut Vec<f32>, dims: [usize; 2], write: impl FnOnce(&Target<'_>)) {
        let length = dims[0].saturating_mul(dims[1]);
        out.clear();
        out.reserve_exact(length);
        if length > 0 {
            write(&Target { start: out.as_mut_ptr(), dims, stride: dims[1], memory: PhantomData });
        }
        // SAFETY: there is room for them, and the caller has written them.
        unsafe { out.set_len(length) };
    }

    /// A rectangle of it.
    ///
    /// # Safety
    /// While the result lives, nothing else touches that rectangle.
    pub(crate) unsafe fn share(&self, rows: Range<usize>, columns: Range<usize>) -> Target<'_> {
        assert!(rows.end <= self.dims[0] && columns.end <= self.dims[1]);
        let (start, dims) = (self.at(rows.start, columns.start), [rows.len(), columns.len()]);
        Target { start, dims, stride: self.stride, memory: PhantomData }
    }

    /// The same elements, as one row if there are no gaps between its own.
    pub(crate) fn joined(&mut self) -> Target<'_> {
        let length = self.dims[0] * self.dims[1];
        let (dims, stride) =
            if self.dims[1] == self.stride { ([1, length], length) } else { (self.dims, self.stride) };
        Target { start: self.start, dims, stride, memory: PhantomData }
    }

    pub(crate) fn dims(&self) -> [usize; 2] {
        self.dims
    }

    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    #[inline(always)]
    pub(crate) fn at(&self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_add(row * self.stride + column)
    }

    /// # Safety
    /// The row has been written.
    #[inline(always)]
    pub(crate) unsafe fn row(&mut self, row: usize) -> &mut [f32] {
        assert!(row < self.dims[0]);
        // SAFETY: the row is ours alone, and the caller vouches that it is initialized.
        unsafe { std::slice::from_raw_parts_mut(self.at(row, 0), self.dims[1]) }
    }
}
