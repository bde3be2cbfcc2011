//! Random ops whose result depends on their seed alone, and is TensorFlow's.

use std::f64::consts::TAU;

use super::philox::Philox;
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::shape_in;
use crate::tensor::{Primitive, filled};
use crate::{DType, Element, PartialShape, Result, Shape, Tensor};
use crate::{bf16, f16};

const SEED: AttrDef = AttrDef::dtype("Tseed", DType::INDICES).or(|| DType::I64.into());
const FLOAT: AttrDef = AttrDef::dtype("dtype", DType::FLOATS).or(|| DType::F32.into());

pub(super) static STATELESS_RANDOM_UNIFORM: OpDef = OpDef::new("StatelessRandomUniform", shape, uniform)
    .with_inputs(&[Arg::typed("shape", "T"), Arg::typed("seed", "Tseed")])
    .with_outputs(&[Arg::typed("output", "dtype")])
    .with_attrs(&[FLOAT, AttrDef::dtype("T", DType::INDICES).or(|| DType::I32.into()), SEED]);

pub(super) static STATELESS_RANDOM_UNIFORM_INT: OpDef =
    OpDef::new("StatelessRandomUniformInt", shape, uniform_int)
        .with_inputs(&[
            Arg::typed("shape", "T"),
            Arg::typed("seed", "Tseed"),
            Arg::typed("minval", "dtype"),
            Arg::typed("maxval", "dtype"),
        ])
        .with_outputs(&[Arg::typed("output", "dtype")])
        .with_attrs(&[AttrDef::dtype("dtype", DType::INDICES), AttrDef::dtype("T", DType::INDICES), SEED]);

pub(super) static STATELESS_RANDOM_NORMAL: OpDef = OpDef::new("StatelessRandomNormal", shape, normal)
    .with_inputs(&[Arg::typed("shape", "T"), Arg::typed("seed", "Tseed")])
    .with_outputs(&[Arg::typed("output", "dtype")])
    .with_attrs(&[FLOAT, AttrDef::dtype("T", DType::INDICES).or(|| DType::I32.into()), SEED]);

pub(super) static STATELESS_TRUNCATED_NORMAL: OpDef =
    OpDef::new("StatelessTruncatedNormal", shape, truncated_normal)
        .with_inputs(&[Arg::typed("shape", "T"), Arg::typed("seed", "Tseed")])
        .with_outputs(&[Arg::typed("output", "dtype")])
        .with_attrs(&[FLOAT, AttrDef::dtype("T", DType::INDICES).or(|| DType::I32.into()), SEED]);

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    if !inputs[1].shape.admits(&[2].into()) {
        return Err(invalid!("`seed` must have shape [2], not {}", inputs[1].shape));
    }
    if let Some(bound) = inputs[2..].iter().find(|bound| !bound.shape.admits(&Shape::default())) {
        return Err(invalid!("`minval` and `maxval` must be scalars, not of shape {}", bound.shape));
    }
    Ok(vec![shape_in(&inputs[0])?])
}

/// Fills the output by groups of `N`. `group` is given the stream and the group's number.
fn generate<T: Element, const N: usize>(
    inputs: &[&Tensor],
    group: impl Fn(&Philox, u64) -> [T; N] + Sync + Send,
) -> Result<Outputs<Tensor>> {
    const COST: usize = 16;
    shape(&Attrs::new(), &inputs.iter().map(|&input| input.clone().into()).collect::<Vec<_>>())?;
    let (shape, seed) = (inputs[0].to_shape()?, inputs[1].to_indices()?);
    let (stream, mut out) = (Philox::new([seed[0], seed[1]]), filled(&shape, T::default())?);
    in_parallel(&mut out, N, COST, |offset, chunk: &mut [T]| {
        for (values, number) in chunk.chunks_mut(N).zip((offset / N) as u64..) {
            values.iter_mut().zip(group(&stream, number)).for_each(|(value, drawn)| *value = drawn);
        }
    });
    Ok([Tensor::new(shape, out)?].into())
}

/// In `[0, 1)`: the bits are the mantissa of a number in `[1, 2)`.
#[inline(always)]
fn unit_f32(bits: u32) -> f32 {
    f32::from_bits(0x3f80_0000 | bits & 0x7f_ffff) - 1.0
}

#[inline(always)]
fn unit_f64([a, b, c, d]: [u32; 4]) -> [f64; 2] {
    [(a, b), (c, d)].map(|(high, low)| {
        f64::from_bits(u64::from(0x3ff0_0000 | high & 0xf_ffff) << 32 | u64::from(low)) - 1.0
    })
}

fn uniform(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    match attrs.dtype("dtype")? {
        DType::F16 => {
            generate(inputs, |stream, at| stream.block(at).map(|bits| f16::from_f32(unit_f32(bits << 13))))
        }
        DType::BF16 => {
            generate(inputs, |stream, at| stream.block(at).map(|bits| bf16::from_f32(unit_f32(bits << 16))))
        }
        DType::F32 => generate(inputs, |stream, at| stream.block(at).map(unit_f32)),
        _ => generate(inputs, |stream, at| unit_f64(stream.block(at))),
    }
}

fn uniform_int(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (low, high) = (inputs[2].to_index()?, inputs[3].to_index()?);
    if low >= high {
        return Err(invalid!("`minval` {low} must be less than `maxval` {high}"));
    }
    let within = |bits: u64| low.wrapping_add_unsigned(bits % high.abs_diff(low));
    match attrs.dtype("dtype")? {
        DType::I32 => generate(inputs, |stream, at| stream.block(at).map(|bits| within(bits.into()) as i32)),
        _ => generate(inputs, |stream, at| {
            let [a, b, c, d] = stream.block(at).map(u64::from);
            [within(a | b << 32), within(c | d << 32)]
        }),
    }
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
    attrs: &Attrs,
    inputs: &[&Tensor],
    single: fn(&Philox, u64) -> [f32; 4],
    double: fn(&Philox, u64) -> [f64; 2],
) -> Result<Outputs<Tensor>> {
    match attrs.dtype("dtype")? {
        DType::F16 => generate(inputs, |stream, at| single(stream, at).map(f16::from_f32)),
        DType::BF16 => generate(inputs, |stream, at| single(stream, at).map(bf16::from_f32)),
        DType::F32 => generate(inputs, single),
        _ => generate(inputs, double),
    }
}

fn normal(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    bell(attrs, inputs, |stream, at| normal_f32(stream.block(at)), |stream, at| normal_f64(stream.block(at)))
}

fn truncated_normal(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    bell(
        attrs,
        inputs,
        |stream, at| truncated(stream, at, normal_f32),
        |stream, at| truncated(stream, at, normal_f64),
    )
}
