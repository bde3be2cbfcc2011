//! `RngReadAndSkip`, with which a `tf.random.Generator` feeds the stateless ops.

use super::keyed::{ALGORITHM, check_algorithm};
use super::philox::{BLOCKS_PER_VALUE, Philox, halves};
use crate::error::invalid;
use crate::op::{Arg, Attrs, OpDef, Outputs};
use crate::ops::state::Storage;
use crate::{DType, PartialShape, Result, Tensor};

pub(super) static READ_AND_SKIP: OpDef =
    OpDef::new("RngReadAndSkip", |_, _| Ok(vec![PartialShape::new([Some(3)])]), read_and_skip)
        .with_inputs(&[Arg::fixed("resource", DType::Resource), ALGORITHM, Arg::fixed("delta", DType::U64)])
        .with_outputs(&[Arg::fixed("value", DType::I64)])
        .stateful();

/// Gives the counter and key that a `tf.random.Generator` keeps in a variable, and moves the counter on.
fn read_and_skip(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    check_algorithm(inputs[1])?;
    let blocks = inputs[2].to_scalar::<u64>()?.wrapping_mul(BLOCKS_PER_VALUE);
    let mut state = Storage::of(inputs[0])?.lock(DType::I64)?;
    let shape = state.shape().clone();
    let ([low, high, key, ..], 1) = (state.make_mut::<i64>()?, shape.rank()) else {
        return Err(invalid!("the state must be a vector of 3 or more, but has shape {shape}"));
    };
    let before = Tensor::vector([*low, *high, *key]);
    let after = Philox::new(*key as u64, [*low as u64, *high as u64]).skip(blocks);
    [*low, *high] = halves(after.counter).map(|half| half as i64);
    Ok([before].into())
}
