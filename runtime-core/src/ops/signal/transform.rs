//! Fourier transforms along one axis of a tensor that is not empty. Inverse ones divide by the length.

use std::sync::OnceLock;

use rustfft::{FftDirection, FftNum};

use super::plans;
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::ops::permuted;
use crate::tensor::{Primitive, Real, overwritable};
use crate::{Complex, Element, Result, Shape, Tensor};

/// The simple operations for each element of a transform.
fn cost(length: usize) -> usize {
    length.ilog2() as usize + 1
}

/// The length of the last axis, and the shape with `length` in its place.
fn with_last(x: &Tensor, length: impl FnOnce(usize) -> usize) -> (usize, Shape) {
    let (&last, outer) = x.shape().dims().split_last().unwrap_or((&1, &[]));
    (last, Shape::from(outer).concat(&[length(last)]))
}

pub(super) fn complex<T: Real + FftNum>(x: &Tensor, axis: usize, direction: FftDirection) -> Result<Tensor>
where
    Complex<T>: Element,
{
    // The library takes rows, so the axis swaps places with the last one, and back.
    let (length, mut order) = (x.shape().dims()[axis], Vec::from_iter(0..x.shape().rank()));
    order.swap(axis, x.shape().rank() - 1);
    let (mut rows, plan) = (permuted(x, &order)?, plans::complex::<T>(length, direction));
    in_parallel(rows.make_mut::<Complex<T>>()?, length, cost(length), |_, rows| {
        plan.process(rows);
        if direction == FftDirection::Inverse {
            let scale = (1.0 / length as f64).cast::<T>();
            rows.iter_mut().for_each(|value| *value *= scale);
        }
    });
    permuted(&rows, &order)
}

/// The frequencies of each row from zero to half its length. The others are their conjugates.
pub(super) fn from_real<T: Real + FftNum>(x: &Tensor) -> Result<Tensor>
where
    Complex<T>: Element,
{
    let (length, shape) = with_last(x, |length| length / 2 + 1);
    let (signals, plan, bins) = (x.as_slice::<T>()?, plans::from_real::<T>(length), length / 2 + 1);
    let (mut out, failure) = (overwritable::<Complex<T>>(&shape)?, OnceLock::new());
    in_parallel(&mut out, bins, cost(length), |offset, spectra| {
        let (mut row, mut scratch) = (plan.make_input_vec(), plan.make_scratch_vec());
        for (spectrum, signal) in
            spectra.chunks_exact_mut(bins).zip(signals.chunks(length).skip(offset / bins))
        {
            // The library overwrites its input.
            row.copy_from_slice(signal);
            if let Err(error) = plan.process_with_scratch(&mut row, spectrum, &mut scratch) {
                failure.get_or_init(|| invalid!("{error}"));
            }
        }
    });
    failure.into_inner().map_or_else(|| Tensor::new(shape, out), Err)
}

/// The reverse of [`from_real`]. Each row of `x` has `length / 2 + 1` frequencies.
pub(super) fn to_real<T: Real + FftNum>(x: &Tensor, length: usize) -> Result<Tensor>
where
    Complex<T>: Element,
{
    let (bins, shape) = with_last(x, |_| length);
    let (spectra, plan) = (x.as_slice::<Complex<T>>()?, plans::to_real::<T>(length));
    let (mut out, failure) = (overwritable::<T>(&shape)?, OnceLock::new());
    let scale = (1.0 / length as f64).cast::<T>();
    in_parallel(&mut out, length, cost(length), |offset, signals| {
        let (mut row, mut scratch) = (plan.make_input_vec(), plan.make_scratch_vec());
        for (signal, spectrum) in
            signals.chunks_exact_mut(length).zip(spectra.chunks(bins).skip(offset / length))
        {
            // A real signal has no imaginary part at zero or at the Nyquist frequency. TensorFlow ignores what
            // is there, and the library would refuse it.
            row.copy_from_slice(spectrum);
            row[0].im = T::zero();
            if length.is_multiple_of(2) {
                row[bins - 1].im = T::zero();
            }
            if let Err(error) = plan.process_with_scratch(&mut row, signal, &mut scratch) {
                failure.get_or_init(|| invalid!("{error}"));
            }
            signal.iter_mut().for_each(|value| *value *= scale);
        }
    });
    failure.into_inner().map_or_else(|| Tensor::new(shape, out), Err)
}
