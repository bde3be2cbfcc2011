//! Random ops that give new values on each run.
//!
//! With both seeds zero, each run has a seed of its own. With any other seeds, a node's runs give the sequence
//! that they give in TensorFlow.

use std::sync::atomic::{AtomicU64, Ordering};

use super::choice::{self, CLASS_TYPE, LOGITS, LOGITS_TYPE, SAMPLES};
use super::distribution::{self, Draw, drawn_shape};
use super::philox::{BLOCKS_PER_VALUE, Philox};
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs, ShapeFn, Spec, same_shape};
use crate::ops::array::known::{ANY, planned};
use crate::{DType, PartialShape, Resource, Result, Tensor};

const SEED: AttrDef = AttrDef::int("seed").or(|| 0_i64.into());
const SEED2: AttrDef = AttrDef::int("seed2").or(|| 0_i64.into());
const SHAPE: Arg = Arg::typed("shape", "T");
const SHAPE_TYPE: AttrDef = AttrDef::dtype("T", DType::INDICES);

pub(super) static UNIFORM: OpDef =
    floats("RandomUniform", |attrs, inputs| draw(attrs, inputs, distribution::uniform));
pub(super) static NORMAL: OpDef =
    floats("RandomStandardNormal", |attrs, inputs| draw(attrs, inputs, distribution::normal));
pub(super) static TRUNCATED_NORMAL: OpDef =
    floats("TruncatedNormal", |attrs, inputs| draw(attrs, inputs, distribution::truncated_normal));

pub(super) static UNIFORM_INT: OpDef =
    random("RandomUniformInt", shape, |attrs, inputs| draw(attrs, inputs, uniform_int))
        .with_inputs(&[SHAPE, Arg::typed("minval", "Tout"), Arg::typed("maxval", "Tout")])
        .with_outputs(&[Arg::typed("output", "Tout")])
        .with_attrs(&[SEED, SEED2, AttrDef::dtype("Tout", DType::INDICES), SHAPE_TYPE]);

pub(super) static MULTINOMIAL: OpDef = random("Multinomial", choice::multinomial_shape, multinomial)
    .with_inputs(&[LOGITS, SAMPLES])
    .with_outputs(&[Arg::typed("output", "output_dtype")])
    .with_attrs(&[SEED, SEED2, LOGITS_TYPE, CLASS_TYPE]);

pub(super) static SHUFFLE: OpDef = random("RandomShuffle", same_shape, shuffle)
    .with_inputs(&[Arg::typed("value", "T")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[SEED, SEED2, ANY]);

/// How many blocks of its stream a node has used.
#[derive(Default)]
struct Position(AtomicU64);

const fn random(name: &'static str, shape: ShapeFn, kernel: KernelFn) -> OpDef {
    OpDef::new(name, shape, kernel).with_node_state(|| Resource::new(Position::default()))
}

const fn floats(name: &'static str, kernel: KernelFn) -> OpDef {
    const OUTPUTS: &[Arg] = &[Arg::typed("output", "dtype")];
    const ATTRS: &[AttrDef] = &[SEED, SEED2, AttrDef::dtype("dtype", DType::FLOATS), SHAPE_TYPE];
    random(name, shape, kernel).with_inputs(&[SHAPE]).with_outputs(OUTPUTS).with_attrs(ATTRS)
}

/// A stream whose first `blocks` no other run of this node gets.
fn reserve(attrs: &Attrs, blocks: u64) -> Result<Philox> {
    /// Eager ops have no node, so they share a position.
    static EAGER: Position = Position(AtomicU64::new(0));
    let (seed, seed2) = (attrs.int("seed")? as u64, attrs.int("seed2")? as u64);
    if (seed, seed2) == (0, 0) {
        return Ok(Philox::new(fastrand::u64(..), [0, fastrand::u64(..)]));
    }
    let position: &Position = attrs.node_state().unwrap_or(&EAGER);
    Ok(Philox::new(seed, [position.0.fetch_add(blocks, Ordering::Relaxed), seed2]))
}

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    drawn_shape(&inputs[0], &inputs[1..])
}

fn draw(
    attrs: &Attrs,
    inputs: &[&Tensor],
    sample: fn(&Draw<'_>) -> Result<Tensor>,
) -> Result<Outputs<Tensor>> {
    let (shape, bounds) = (planned(shape, attrs, inputs)?, &inputs[1..]);
    let dtype = bounds.first().map_or_else(|| attrs.dtype("dtype"), |bound| Ok(bound.dtype()))?;
    let stream = reserve(attrs, (shape.elements()? as u64).wrapping_mul(BLOCKS_PER_VALUE))?;
    Ok([sample(&Draw { stream, dtype, shape, bounds })?].into())
}

/// Unlike the stateless op, this one can draw nothing from an empty range.
fn uniform_int(draw: &Draw<'_>) -> Result<Tensor> {
    match draw.shape.elements()? {
        0 => Tensor::zeros(draw.dtype, draw.shape.clone()),
        _ => distribution::uniform_int(draw),
    }
}

fn multinomial(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(choice::multinomial_shape, attrs, inputs)?;
    // What TensorFlow sets aside: two values for each sample, in whole blocks for each row.
    let values = (shape.dims()[0] as u64).wrapping_mul(2 * shape.dims()[1].next_multiple_of(4) as u64);
    choice::multinomial(attrs, inputs, reserve(attrs, values.wrapping_mul(BLOCKS_PER_VALUE))?)
}

fn shuffle(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    choice::shuffle(inputs[0], reserve(attrs, choice::swaps(inputs[0]).div_ceil(4) as u64)?)
}
