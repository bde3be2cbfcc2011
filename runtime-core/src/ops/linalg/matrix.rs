//! The safe face of the `gemm` crate. It takes the products that our own kernels do not: those of `f64`, stacks of
//! them, and those inside the gradients of convolutions.

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use gemm::Parallelism;
use tensorweir_kernels::{Matrix, threads};

use crate::kernel::in_parallel;
use crate::tensor::{Real, allocate};
use crate::{Result, Shape};

/// The fewest multiplications that pay for dividing one product among threads.
const PARALLEL_PRODUCTS: usize = 1 << 20;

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
    let _ = Matrix::strided(out, [a.dims()[0], b.dims()[1]], [stride, 1]);
    // SAFETY: `out` is initialized and borrowed exclusively, and was just seen to hold the product.
    unsafe { gemm(out.as_mut_ptr(), stride, write, a, b) }
}

/// The elements of a tensor of `shape` that is `a * b`, computed on all cores if that pays.
pub(crate) fn product<T: Real>(shape: &Shape, a: Matrix<'_, T>, b: Matrix<'_, T>) -> Result<Vec<T>> {
    products(shape, [a.dims()[0], a.dims()[1], b.dims()[1]], &|_| (a, b))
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
    if size.saturating_mul(depth) >= PARALLEL_PRODUCTS && count / size < 2 * threads::count() {
        for (index, matrix) in room.chunks_mut(size).enumerate() {
            let (a, b) = factors(index);
            initialize_in_strips(matrix, a, b);
        }
    } else {
        in_parallel(room, size, depth / 16 + 1, |offset, part| {
            for (index, matrix) in part.chunks_mut(size).enumerate() {
                let (a, b) = factors(offset / size + index);
                initialize(matrix, a, b);
            }
        });
    }
    // SAFETY: the matrices cover the first `count` elements, and each was initialized.
    unsafe { out.set_len(count) };
    Ok(out)
}

/// Fills all of `out` with `a * b`.
fn initialize<T: Real>(out: &mut [MaybeUninit<T>], a: Matrix<'_, T>, b: Matrix<'_, T>) {
    assert_eq!(Some(out.len()), a.dims()[0].checked_mul(b.dims()[1]));
    // SAFETY: `out` is exactly the product's size, and `Replace` writes every element without reading it.
    unsafe { gemm(out.as_mut_ptr().cast(), b.dims()[1], Write::Replace, a, b) }
}

/// As [`initialize`], with one strip for each core. The longer side is cut, so the larger factor is packed once.
fn initialize_in_strips<T: Real>(out: &mut [MaybeUninit<T>], a: Matrix<'_, T>, b: Matrix<'_, T>) {
    let (rows, columns) = (a.dims()[0], b.dims()[1]);
    assert_eq!(Some(out.len()), rows.checked_mul(columns));
    if rows >= columns {
        let height = rows.div_ceil(threads::count());
        return threads::for_each_chunk(out, height * columns, &|index, strip| {
            initialize(strip, a.rows(index * height..index * height + strip.len() / columns), b);
        });
    }
    let (width, corner) =
        (columns.div_ceil(threads::count()).next_multiple_of(16), AtomicPtr::new(out.as_mut_ptr()));
    threads::for_each(columns.div_ceil(width), &|index| {
        let own = index * width..columns.min((index + 1) * width);
        // SAFETY: `out` is the product's size and is borrowed exclusively. `gemm` writes only the strip's own
        // columns of each row, and strips have no column in common.
        unsafe {
            gemm(corner.load(Relaxed).add(own.start).cast(), columns, Write::Replace, a, b.columns(own))
        }
    });
}

/// # Safety
///
/// The caller alone may write the product's rows, `stride` apart from `out`. For [`Write::Add`] they are
/// initialized.
unsafe fn gemm<T: Real>(out: *mut T, stride: usize, write: Write, a: Matrix<'_, T>, b: Matrix<'_, T>) {
    let ([rows, depth], columns) = (a.dims(), b.dims()[1]);
    assert!(depth == b.dims()[0] && columns <= stride);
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
            a.values().as_ptr(),
            a.strides()[1].cast_signed(),
            a.strides()[0].cast_signed(),
            b.values().as_ptr(),
            b.strides()[1].cast_signed(),
            b.strides()[0].cast_signed(),
            if write == Write::Add { T::one() } else { T::zero() },
            T::one(),
            false,
            false,
            false,
            Parallelism::None,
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
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        // Empty and small ones; strips of rows and of columns; a stack that threads share.
        for case @ [stack, m, k, n] in
            [[1, 3, 0, 2], [1, 0, 2, 3], [1, 1, 9, 33], [1, 130, 70, 129], [2, 9, 300, 401], [90, 20, 40, 30]]
        {
            let (a, b) = (values(stack * m * k), values(k * n));
            let factors = |index: usize| {
                (Matrix::new(&a[index * m * k..], [k, m]).transposed(), Matrix::new(&b, [k, n]))
            };
            let dot = |at: usize| {
                let (a, b) = factors(at / n / m);
                (0..k).map(|i| a.at(at / n % m, i) * b.at(i, at % n)).sum::<f32>()
            };
            let got = pool.install(|| products(&[stack, m, n].into(), [m, k, n], &factors)).unwrap();
            assert!(got == Vec::from_iter((0..stack * m * n).map(dot)), "{case:?}");
        }
    }
}
