//! Discrete Fourier transforms over the last one, two or three axes.

use rustfft::FftDirection::{self, Forward, Inverse};

use super::parts::{complex_type, real_type, same_precision};
use super::transform;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{planned, sizes, unranked};
use crate::ops::array::strided::{Layout, read};
use crate::tensor::dispatch;
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) static FFT: OpDef = complex_op::<1, false>("FFT");
pub(super) static FFT_2D: OpDef = complex_op::<2, false>("FFT2D");
pub(super) static FFT_3D: OpDef = complex_op::<3, false>("FFT3D");
pub(super) static IFFT: OpDef = complex_op::<1, true>("IFFT");
pub(super) static IFFT_2D: OpDef = complex_op::<2, true>("IFFT2D");
pub(super) static IFFT_3D: OpDef = complex_op::<3, true>("IFFT3D");
pub(super) static RFFT: OpDef = from_real_op::<1>("RFFT");
pub(super) static RFFT_2D: OpDef = from_real_op::<2>("RFFT2D");
pub(super) static RFFT_3D: OpDef = from_real_op::<3>("RFFT3D");
pub(super) static IRFFT: OpDef = to_real_op::<1>("IRFFT");
pub(super) static IRFFT_2D: OpDef = to_real_op::<2>("IRFFT2D");
pub(super) static IRFFT_3D: OpDef = to_real_op::<3>("IRFFT3D");

const LENGTHS: Arg = Arg::fixed("fft_length", DType::I32);
const COMPLEX_INPUT: Arg = Arg::typed("input", "Tcomplex");
const REAL_INPUT: Arg = Arg::typed("input", "Treal");
const COMPLEX_OUTPUT: Arg = Arg::typed("output", "Tcomplex");
const REAL_OUTPUT: Arg = Arg::typed("output", "Treal");
const COMPLEX_TYPE: AttrDef = complex_type("Tcomplex");
const BOTH_TYPES: &[AttrDef] = &[real_type("Treal"), COMPLEX_TYPE];

const fn complex_op<const AXES: usize, const INVERSE: bool>(name: &'static str) -> OpDef {
    OpDef::new(name, complex_shape::<AXES>, |attrs, inputs| {
        let rank = planned(complex_shape::<AXES>, attrs, inputs)?.rank();
        let direction = if INVERSE { Inverse } else { Forward };
        Ok([along(inputs[0].clone(), rank - AXES..rank, direction)?].into())
    })
    .with_inputs(&[COMPLEX_INPUT])
    .with_outputs(&[COMPLEX_OUTPUT])
    .with_attrs(&[COMPLEX_TYPE])
}

const fn from_real_op<const AXES: usize>(name: &'static str) -> OpDef {
    OpDef::new(name, real_shape::<AXES>, from_real::<AXES>)
        .with_inputs(&[REAL_INPUT, LENGTHS])
        .with_outputs(&[COMPLEX_OUTPUT])
        .with_attrs(BOTH_TYPES)
}

const fn to_real_op<const AXES: usize>(name: &'static str) -> OpDef {
    OpDef::new(name, real_shape::<AXES>, to_real::<AXES>)
        .with_inputs(&[COMPLEX_INPUT, LENGTHS])
        .with_outputs(&[REAL_OUTPUT])
        .with_attrs(BOTH_TYPES)
}

fn complex_shape<const AXES: usize>(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let shape = &inputs[0].shape;
    if shape.rank().is_some_and(|rank| rank < AXES) {
        return Err(invalid!("the input must have at least {AXES} axes, but has shape {shape}"));
    }
    Ok(vec![shape.clone()])
}

/// For both directions, which the type of the input tells apart.
fn real_shape<const AXES: usize>(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    same_precision(attrs, "Treal", "Tcomplex")?;
    complex_shape::<AXES>(attrs, inputs)?;
    if !inputs[1].shape.admits(&[AXES].into()) {
        return Err(invalid!("`fft_length` must have shape [{AXES}], not {}", inputs[1].shape));
    }
    let Some(dims) = inputs[0].shape.dims() else { return unranked() };
    let (batch, inner) = dims.split_at(dims.len() - AXES);
    let Some(lengths) = &inputs[1].value else {
        return Ok(vec![PartialShape::new([batch, &[None; AXES]].concat())]);
    };
    let signal = sizes(lengths, "fft_length")?;
    let mut spectrum = signal.clone();
    if signal[AXES - 1] > 0 {
        spectrum[AXES - 1] = signal[AXES - 1] / 2 + 1;
    }
    let (needed, made) = if inputs[0].dtype.is_complex() { (spectrum, signal) } else { (signal, spectrum) };
    if inner.iter().zip(&needed).any(|(dim, &needed)| dim.is_some_and(|dim| dim > 0 && dim < needed)) {
        return Err(invalid!("the last axes of {} must be at least {needed:?} long", inputs[0].shape));
    }
    Ok(vec![PartialShape::new(batch.iter().copied().chain(made.into_iter().map(Some)))])
}

fn along(x: Tensor, mut axes: std::ops::Range<usize>, direction: FftDirection) -> Result<Tensor> {
    if x.is_empty() {
        return Ok(x);
    }
    axes.try_fold(
        x,
        |x, axis| dispatch!(complex x.dtype(), T => transform::complex::<T>(&x, axis, direction)),
    )
}

/// The start of `x`, with the lengths of `shape` but for `last` on the last axis.
fn cropped(x: &Tensor, shape: &Shape, last: usize) -> Result<Tensor> {
    let shape = Shape::from(&shape.dims()[..shape.rank() - 1]).concat(&[last]);
    let mut layout = Layout::of(x.shape().dims());
    shape.dims().iter().enumerate().for_each(|(axis, &length)| layout.narrow(axis, 0, length, 1));
    read(x, &layout, shape)
}

fn from_real<const AXES: usize>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (x, shape) = (inputs[0], planned(real_shape::<AXES>, attrs, inputs)?);
    if x.is_empty() || shape.elements()? == 0 {
        return Ok([Tensor::zeros(attrs.dtype("Tcomplex")?, shape)?].into());
    }
    let signal = cropped(x, &shape, sizes(inputs[1], "fft_length")?[AXES - 1])?;
    let rows = dispatch!(real x.dtype(), T => transform::from_real::<T>(&signal))?;
    Ok([along(rows, shape.rank() - AXES..shape.rank() - 1, Forward)?].into())
}

fn to_real<const AXES: usize>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (x, shape) = (inputs[0], planned(real_shape::<AXES>, attrs, inputs)?);
    if x.is_empty() || shape.elements()? == 0 {
        return Ok([Tensor::zeros(attrs.dtype("Treal")?, shape)?].into());
    }
    let (rank, length) = (shape.rank(), shape.dims()[shape.rank() - 1]);
    let rows = along(cropped(x, &shape, length / 2 + 1)?, rank - AXES..rank - 1, Inverse)?;
    Ok([dispatch!(complex x.dtype(), T => transform::to_real::<T>(&rows, length))?].into())
}
