//! Stateless random ops that take the generator's key and counter, and the ops that provide those.

use super::choice;
use super::distribution::{self, Draw, drawn_shape};
use super::philox::{Philox, halves};
use super::stateless::{FLOAT, FULL_INT, OUTPUT, SEED, SEED_TYPE, seeded};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs, Spec, same_shape};
use crate::ops::array::known::{ANY, planned};
use crate::{DType, PartialShape, Result, Tensor};

/// The values of `alg`.
const PHILOX: i32 = 1;
const THREEFRY: i32 = 2;
const AUTO_SELECT: i32 = 3;

const SHAPE: Arg = Arg::typed("shape", "Tshape");
const KEY: Arg = Arg::fixed("key", DType::U64);
const COUNTER: Arg = Arg::fixed("counter", DType::U64);
pub(super) const ALGORITHM: Arg = Arg::fixed("alg", DType::I32);
const SHAPE_TYPE: AttrDef = AttrDef::index("Tshape");

pub(super) static UNIFORM: OpDef =
    keyed("StatelessRandomUniformV2", |attrs, inputs| draw(attrs, inputs, distribution::uniform));
pub(super) static NORMAL: OpDef =
    keyed("StatelessRandomNormalV2", |attrs, inputs| draw(attrs, inputs, distribution::normal));
pub(super) static TRUNCATED_NORMAL: OpDef =
    keyed("StatelessTruncatedNormalV2", |attrs, inputs| draw(attrs, inputs, distribution::truncated_normal));

pub(super) static UNIFORM_FULL_INT: OpDef =
    keyed("StatelessRandomUniformFullIntV2", |attrs, inputs| draw(attrs, inputs, distribution::full_int))
        .with_attrs(&[FULL_INT, SHAPE_TYPE]);

pub(super) static UNIFORM_INT: OpDef =
    keyed("StatelessRandomUniformIntV2", |attrs, inputs| draw(attrs, inputs, distribution::uniform_int))
        .with_inputs(&[
            SHAPE,
            KEY,
            COUNTER,
            ALGORITHM,
            Arg::typed("minval", "dtype"),
            Arg::typed("maxval", "dtype"),
        ])
        .with_attrs(&[AttrDef::dtype("dtype", DType::INDICES), SHAPE_TYPE]);

pub(super) static SHUFFLE: OpDef =
    OpDef::new("StatelessShuffle", same_shape, |_, inputs| choice::shuffle(inputs[0], stream(&inputs[1..])?))
        .with_inputs(&[Arg::typed("value", "T"), KEY, COUNTER, ALGORITHM])
        .with_outputs(&[Arg::typed("output", "T")])
        .with_attrs(&[ANY]);

pub(super) static GET_KEY_COUNTER: OpDef = OpDef::new(
    "StatelessRandomGetKeyCounter",
    |_, _| Ok(vec![PartialShape::new([Some(1)]), PartialShape::new([Some(2)])]),
    |_, inputs| {
        let Philox { key, counter } = seeded(inputs[0])?;
        Ok([Tensor::vector([key]), Tensor::vector(halves(counter))].into_iter().collect())
    },
)
.with_inputs(&[SEED])
.with_outputs(&[KEY, COUNTER])
.with_attrs(&[SEED_TYPE]);

pub(super) static GET_ALG: OpDef = OpDef::new(
    "StatelessRandomGetAlg",
    |_, _| Ok(vec![PartialShape::scalar()]),
    |_, _| Ok([Tensor::scalar(PHILOX)].into()),
)
.with_outputs(&[ALGORITHM]);

pub(super) static GET_KEY_COUNTER_ALG: OpDef = OpDef::new(
    "StatelessRandomGetKeyCounterAlg",
    |attrs, inputs| Ok([GET_KEY_COUNTER.shapes(attrs, inputs)?, vec![PartialShape::scalar()]].concat()),
    |attrs, inputs| {
        Ok(GET_KEY_COUNTER.compute(attrs, inputs)?.into_iter().chain([Tensor::scalar(PHILOX)]).collect())
    },
)
.with_inputs(&[SEED])
.with_outputs(&[KEY, COUNTER, ALGORITHM])
.with_attrs(&[SEED_TYPE]);

const fn keyed(name: &'static str, kernel: KernelFn) -> OpDef {
    OpDef::new(name, shape, kernel)
        .with_inputs(&[SHAPE, KEY, COUNTER, ALGORITHM])
        .with_outputs(OUTPUT)
        .with_attrs(&[FLOAT, SHAPE_TYPE])
}

pub(super) fn check_algorithm(algorithm: &Tensor) -> Result<()> {
    match algorithm.to_scalar()? {
        PHILOX | AUTO_SELECT => Ok(()),
        THREEFRY => Err(invalid!("the ThreeFry algorithm needs XLA; export the model with alg='philox'")),
        other => Err(invalid!("`alg` cannot be {other}")),
    }
}

/// `inputs` start with the key, the counter and the algorithm.
fn stream(inputs: &[&Tensor]) -> Result<Philox> {
    check_algorithm(inputs[2])?;
    let (key, counter) = (inputs[0], inputs[1]);
    match (key.as_slice::<u64>()?, counter.as_slice::<u64>()?) {
        (&[word], &[low, high, ..]) if key.shape().rank() == 1 && counter.shape().rank() == 1 => {
            Ok(Philox::new(word, [low, high]))
        }
        _ => Err(invalid!(
            "`key` and `counter` must have shapes [1] and [2], not {} and {}",
            key.shape(),
            counter.shape()
        )),
    }
}

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    drawn_shape(&inputs[0], &inputs[4..])
}

fn draw(
    attrs: &Attrs,
    inputs: &[&Tensor],
    sample: fn(&Draw<'_>) -> Result<Tensor>,
) -> Result<Outputs<Tensor>> {
    let (shape, dtype) = (planned(shape, attrs, inputs)?, attrs.dtype("dtype")?);
    Ok([sample(&Draw { stream: stream(&inputs[1..])?, dtype, shape, bounds: &inputs[4..] })?].into())
}
