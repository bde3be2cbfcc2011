//! From random bits to uniform and normal values, by TensorFlow's formulas.

use std::f64::consts::TAU;

use super::philox::Philox;
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::Spec;
use crate::ops::array::known::{scalar, shape_in};
use crate::ops::cast::cast;
use crate::tensor::{Primitive, dispatch, overwritable};
use crate::{DType, Element, PartialShape, Result, Shape, Tensor, bf16, f16};

/// A tensor to fill with random values.
pub(super) struct Draw<'a> {
    pub(super) stream: Philox,
    pub(super) dtype: DType,
    pub(super) shape: Shape,
    /// `minval` and `maxval`, for an op that has them.
    pub(super) bounds: &'a [&'a Tensor],
}

impl Draw<'_> {
    /// Fills the output by groups of `N`. `group` is given the stream and the group's number.
    fn fill<T: Element, const N: usize>(
        &self,
        group: impl Fn(&Philox, u64) -> [T; N] + Sync,
    ) -> Result<Tensor> {
        const COST: usize = 16;
        let mut out = overwritable(&self.shape)?;
        in_parallel(&mut out, N, COST, |offset, chunk: &mut [T]| {
            for (values, number) in chunk.chunks_mut(N).zip((offset / N) as u64..) {
                values.iter_mut().zip(group(&self.stream, number)).for_each(|(value, drawn)| *value = drawn);
            }
        });
        Tensor::new(self.shape.clone(), out)
    }
}

/// The part of a shape function that does not depend on how the op is seeded.
pub(super) fn drawn_shape(shape: &Spec, bounds: &[Spec]) -> Result<Vec<PartialShape>> {
    bounds.iter().zip(["minval", "maxval"]).try_for_each(|(bound, name)| scalar(bound, name))?;
    Ok(vec![shape_in(shape)?])
}

/// In `[0, 1)`: the bits are the mantissa of a number in `[1, 2)`.
#[inline(always)]
fn unit_f32(bits: u32) -> f32 {
    f32::from_bits(0x3f80_0000 | bits & 0x7f_ffff) - 1.0
}

#[inline(always)]
pub(super) fn unit_f64([a, b, c, d]: [u32; 4]) -> [f64; 2] {
    [(a, b), (c, d)].map(|(high, low)| {
        f64::from_bits(u64::from(0x3ff0_0000 | high & 0xf_ffff) << 32 | u64::from(low)) - 1.0
    })
}

pub(super) fn uniform(draw: &Draw<'_>) -> Result<Tensor> {
    match draw.dtype {
        DType::F16 => {
            draw.fill(|stream, at| stream.block(at).map(|bits| f16::from_f32(unit_f32(bits << 13))))
        }
        DType::BF16 => {
            draw.fill(|stream, at| stream.block(at).map(|bits| bf16::from_f32(unit_f32(bits << 16))))
        }
        DType::F32 => draw.fill(|stream, at| stream.block(at).map(unit_f32)),
        _ => draw.fill(|stream, at| unit_f64(stream.block(at))),
    }
}

/// Integers of the output's type, which `value` makes from as many random bits as the type has.
fn integers(draw: &Draw<'_>, value: impl Fn(u64) -> u64 + Sync) -> Result<Tensor> {
    let narrow = |stream: &Philox, at| stream.block(at).map(|bits| value(bits.into()) as u32);
    let wide = |stream: &Philox, at| {
        let [a, b, c, d] = stream.block(at).map(u64::from);
        [value(a | b << 32), value(c | d << 32)]
    };
    // The cast wraps, so a signed type gets the same bits.
    cast(&if draw.dtype.size() == Some(4) { draw.fill(narrow)? } else { draw.fill(wide)? }, draw.dtype)
}

pub(super) fn full_int(draw: &Draw<'_>) -> Result<Tensor> {
    integers(draw, |bits| bits)
}

pub(super) fn uniform_int(draw: &Draw<'_>) -> Result<Tensor> {
    let bound =
        |bound: &Tensor| dispatch!(integer bound.dtype(), T => bound.to_scalar::<T>().map(i128::from));
    let (low, high) = (bound(draw.bounds[0])?, bound(draw.bounds[1])?);
    if low >= high {
        return Err(invalid!("`minval` {low} must be less than `maxval` {high}"));
    }
    integers(draw, |bits| (low as u64).wrapping_add(bits % (high - low) as u64))
}

/// The Box-Muller transform. The floor keeps the logarithm finite.
fn normal_f32([a, b, c, d]: [u32; 4]) -> [f32; 4] {
    let [[a, b], [c, d]] = [(a, b), (c, d)].map(|(radius, angle)| {
        let radius = (-2.0 * unit_f32(radius).max(1e-7).ln()).sqrt();
        let (sin, cos) = ((TAU * f64::from(unit_f32(angle))) as f32).sin_cos();
        [sin * radius, cos * radius]
    });
    [a, b, c, d]
}

fn normal_f64(block: [u32; 4]) -> [f64; 2] {
    let [radius, angle] = unit_f64(block);
    let (radius, (sin, cos)) = ((-2.0 * radius.max(1e-7).ln()).sqrt(), (TAU * angle).sin_cos());
    [sin * radius, cos * radius]
}

/// Group `number` of normal values, without those that are two deviations or more from the mean.
fn truncated<T: Primitive, const N: usize>(
    stream: &Philox,
    number: u64,
    normal: fn([u32; 4]) -> [T; N],
) -> [T; N] {
    // Each value has 256 words of the stream to itself, so groups do not depend on one another.
    let blocks = (number * N as u64 * 64..).map(|at| stream.block(at));
    let mut kept = blocks.flat_map(normal).filter(|value| value.cast::<f64>().abs() < 2.0);
    std::array::from_fn(|_| kept.next().unwrap_or_default())
}

/// The half types are drawn as `f32`, and rounded.
fn bell(
    draw: &Draw<'_>,
    single: fn(&Philox, u64) -> [f32; 4],
    double: fn(&Philox, u64) -> [f64; 2],
) -> Result<Tensor> {
    match draw.dtype {
        DType::F16 => draw.fill(|stream, at| single(stream, at).map(f16::from_f32)),
        DType::BF16 => draw.fill(|stream, at| single(stream, at).map(bf16::from_f32)),
        DType::F32 => draw.fill(single),
        _ => draw.fill(double),
    }
}

pub(super) fn normal(draw: &Draw<'_>) -> Result<Tensor> {
    bell(draw, |stream, at| normal_f32(stream.block(at)), |stream, at| normal_f64(stream.block(at)))
}

pub(super) fn truncated_normal(draw: &Draw<'_>) -> Result<Tensor> {
    bell(draw, |stream, at| truncated(stream, at, normal_f32), |stream, at| truncated(stream, at, normal_f64))
}
