//! The safe face of the `gemm` crate.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use gemm::Parallelism;

use super::Epilogue;
use crate::kernel::{in_parallel, share};
use crate::tensor::{Real, allocate};
use crate::{Result, Shape};

/// The fewest multiplications that pay for waking other threads.
const PARALLEL_PRODUCTS: usize = 1 << 22;

/// The fewest for which `gemm`'s own threading, which shares packed blocks but forks often, is the faster.
const FORKING_PRODUCTS: usize = 1 << 27;

/// How many results are computed before their epilogue runs. They fit the second-level cache.
const TILE: usize = 1 << 16;

/// A strided view, all of whose elements lie in `values`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<'a, T> {
    values: &'a [T],
    dims: [usize; 2],
    strides: [usize; 2],
}

impl<'a, T: Copy> Matrix<'a, T> {
    /// Rows that lie end to end. Panics, as indexing does, if `values` is too short.
    pub(crate) fn new(values: &'a [T], dims: [usize; 2]) -> Self {
        Self::strided(values, dims, dims[1])
    }

    /// Rows that start `stride` apart.
    pub(crate) fn strided(values: &'a [T], dims: [usize; 2], stride: usize) -> Self {
        Self { values: &values[..extent(dims, stride)], dims, strides: [stride, 1] }
    }

    pub(crate) fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.dims, self.strides);
        Self { values: self.values, dims: [columns, rows], strides: [across, down] }
    }

    pub(super) fn at(&self, row: usize, column: usize) -> T {
        self.values[row * self.strides[0] + column * self.strides[1]]
    }

    fn rows(self, first: usize, count: usize) -> Self {
        assert!(first + count <= self.dims[0]);
        let values = self.values.get(first * self.strides[0]..).unwrap_or_default();
        Self { values, dims: [count, self.dims[1]], ..self }
    }
}

/// The distance from a matrix's first element to just past its last.
fn extent([rows, columns]: [usize; 2], stride: usize) -> usize {
    if rows == 0 || columns == 0 { 0 } else { (rows - 1).saturating_mul(stride).saturating_add(columns) }
}

/// What becomes of the values that a product is written over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Write {
    Replace,
    Add,
}

/// Writes `a * b` to rows of `out` that start `stride` apart, on this thread.
pub(crate) fn multiply<T: Real>(
    out: &mut [T],
    stride: usize,
    write: Write,
    a: Matrix<'_, T>,
    b: Matrix<'_, T>,
) {
    let out = &mut out[..extent([a.dims[0], b.dims[1]], stride)];
    // SAFETY: `out` is initialized, borrowed exclusively, and was just cut to the product's extent.
    unsafe { gemm(out.as_mut_ptr(), stride, write, a, b, Parallelism::None) }
}

/// The elements of a tensor of `shape` that is `a * b`, computed on all cores if that pays.
pub(crate) fn product<T: Real>(
    shape: &Shape,
    a: Matrix<'_, T>,
    b: Matrix<'_, T>,
    epilogue: Epilogue<'_, T>,
) -> Result<Vec<T>> {
    let ([rows, depth], columns) = (a.dims, b.dims[1]);
    epilogue.check(columns)?;
    if epilogue.is_none() || rows <= columns || rows.saturating_mul(columns) <= TILE {
        let mut out = products(shape, [rows, depth, columns], &|_| (a, b))?;
        epilogue.run(&mut out);
        return Ok(out);
    }
    let (mut out, count) = (allocate::<T>(shape)?, shape.elements()?);
    let tile_rows = (TILE / columns).max(64);
    in_parallel(
        &mut out.spare_capacity_mut()[..count],
        columns,
        depth / 16 + 1,
        #[inline(always)]
        |offset, part| {
            for (index, tile) in part.chunks_mut(tile_rows * columns).enumerate() {
                let a = a.rows(offset / columns + index * tile_rows, tile.len() / columns);
                epilogue.apply(initialize(tile, a, b, Parallelism::None));
            }
        },
    );
    // SAFETY: the tiles cover the first `count` elements, and each was initialized.
    unsafe { out.set_len(count) };
    Ok(out)
}

/// The elements of a tensor of `shape` that is a stack of products, whose factors `factors` gives by index.
pub(super) fn products<'a, T: Real>(
    shape: &Shape,
    [rows, depth, columns]: [usize; 3],
    factors: &(dyn Fn(usize) -> (Matrix<'a, T>, Matrix<'a, T>) + Sync),
) -> Result<Vec<T>> {
    let (mut out, count) = (allocate::<T>(shape)?, shape.elements()?);
    if count == 0 {
        return Ok(out);
    }
    let (room, size) = (&mut out.spare_capacity_mut()[..count], rows * columns);
    let compute = |offset: usize, part: &mut [MaybeUninit<T>], parallelism| {
        for (index, matrix) in part.chunks_mut(size).enumerate() {
            let (a, b) = factors(offset / size + index);
            initialize(matrix, a, b, parallelism);
        }
    };
    let is_large = size.saturating_mul(depth) >= PARALLEL_PRODUCTS;
    if is_large && count == size && size.saturating_mul(depth) < FORKING_PRODUCTS {
        let (a, b) = factors(0);
        initialize_in_strips(room, a, b);
    } else if is_large && count / size < 2 * rayon::current_num_threads() {
        // `gemm` forks once for each block, which costs far less from inside the pool.
        rayon::scope(|_| compute(0, room, Parallelism::Rayon(0)));
    } else {
        in_parallel(room, size, depth / 16 + 1, |offset, part| compute(offset, part, Parallelism::None));
    }
    // SAFETY: the matrices cover the first `count` elements, and each was initialized.
    unsafe { out.set_len(count) };
    Ok(out)
}

/// Fills all of `out` with `a * b`.
fn initialize<'o, T: Real>(
    out: &'o mut [MaybeUninit<T>],
    a: Matrix<'_, T>,
    b: Matrix<'_, T>,
    parallelism: Parallelism,
) -> &'o mut [T] {
    assert_eq!(Some(out.len()), a.dims[0].checked_mul(b.dims[1]));
    // SAFETY: `out` is exactly the product's size, and `Replace` writes every element without reading it.
    unsafe {
        gemm(out.as_mut_ptr().cast(), b.dims[1], Write::Replace, a, b, parallelism);
        out.assume_init_mut()
    }
}

/// As [`initialize`], with one strip for each core. The longer side is cut, so the larger factor is packed once.
fn initialize_in_strips<T: Real>(out: &mut [MaybeUninit<T>], a: Matrix<'_, T>, b: Matrix<'_, T>) {
    let (rows, columns, threads) = (a.dims[0], b.dims[1], rayon::current_num_threads());
    assert_eq!(Some(out.len()), rows.checked_mul(columns));
    if rows >= columns {
        let height = rows.div_ceil(threads);
        return share(out.chunks_mut(height * columns).enumerate(), |(index, strip)| {
            initialize(strip, a.rows(index * height, strip.len() / columns), b, Parallelism::None);
        });
    }
    let (width, corner) = (columns.div_ceil(threads).next_multiple_of(16), AtomicPtr::new(out.as_mut_ptr()));
    share((0..columns).step_by(width), |first| {
        let strip = b.transposed().rows(first, width.min(columns - first)).transposed();
        // SAFETY: `out` is the product's size and is borrowed exclusively. `gemm` writes only the strip's own
        // columns of each row, and strips have no column in common.
        unsafe {
            gemm(corner.load(Relaxed).add(first).cast(), columns, Write::Replace, a, strip, Parallelism::None)
        }
    });
}

/// # Safety
///
/// The caller alone may write the product's rows, `stride` apart from `out`. For [`Write::Add`] they are
/// initialized.
unsafe fn gemm<T: Real>(
    out: *mut T,
    stride: usize,
    write: Write,
    a: Matrix<'_, T>,
    b: Matrix<'_, T>,
    parallelism: Parallelism,
) {
    let ([rows, depth], columns) = (a.dims, b.dims[1]);
    assert!(depth == b.dims[0] && columns <= stride);
    // SAFETY: a `Matrix` lies within its slice, the inner lengths agree, and rows of `out` do not overlap.
    // `Real` is f32 or f64, which `gemm` supports.
    unsafe {
        gemm::gemm(
            rows,
            columns,
            depth,
            out,
            1,
            stride.cast_signed(),
            write == Write::Add,
            a.values.as_ptr(),
            a.strides[1].cast_signed(),
            a.strides[0].cast_signed(),
            b.values.as_ptr(),
            b.strides[1].cast_signed(),
            b.strides[0].cast_signed(),
            if write == Write::Add { T::one() } else { T::zero() },
            T::one(),
            false,
            false,
            false,
            parallelism,
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_agrees_with_three_loops() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut values = |count| (0..count).map(|_| f32::from(rng.i8(-4..5))).collect::<Vec<_>>();
        for [m, k, n] in
            [[3, 0, 2], [0, 2, 3], [1, 9, 33], [33, 9, 1], [5, 2, 7], [4000, 5, 35], [130, 260, 129]]
        {
            let (a, b, bias) = (values(m * k), values(k * n), values(n));
            let (a, b) = (Matrix::new(&a, [k, m]).transposed(), Matrix::new(&b, [k, n]));
            let dot = |at: usize| (0..k).map(|i| a.at(at / n, i) * b.at(i, at % n)).sum::<f32>();
            let want: Vec<_> = (0..m * n).map(|at| (dot(at) + bias[at % n]).clamp(-9.0, 20.0)).collect();
            let epilogue = Epilogue { bias: Some(&bias), clamp: Some([-9.0, 20.0]) };
            assert!(product(&[m, n].into(), a, b, epilogue).unwrap() == want, "{m} {k} {n}");
        }
    }
}
