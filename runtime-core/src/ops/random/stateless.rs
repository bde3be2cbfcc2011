//! Random ops whose result depends on their `seed` input alone, and is TensorFlow's.

use super::choice::{self, CLASS_TYPE, LOGITS, LOGITS_TYPE, SAMPLES};
use super::distribution::{self, Draw, drawn_shape};
use super::philox::Philox;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs, Spec};
use crate::ops::array::known::planned;
use crate::ops::cast::cast;
use crate::{DType, PartialShape, Result, Tensor};

const WORDS: &[DType] = &[DType::I32, DType::I64, DType::U32, DType::U64];
pub(super) const FLOAT: AttrDef = AttrDef::dtype("dtype", DType::FLOATS).or(|| DType::F32.into());
pub(super) const FULL_INT: AttrDef = AttrDef::dtype("dtype", WORDS).or(|| DType::U64.into());
pub(super) const SEED_TYPE: AttrDef = AttrDef::dtype("Tseed", DType::INDICES).or(|| DType::I64.into());
pub(super) const SEED: Arg = Arg::typed("seed", "Tseed");
pub(super) const OUTPUT: &[Arg] = &[Arg::typed("output", "dtype")];
const SHAPE: Arg = Arg::typed("shape", "T");

pub(super) static UNIFORM: OpDef =
    floats("StatelessRandomUniform", |attrs, inputs| draw(attrs, inputs, distribution::uniform));
pub(super) static NORMAL: OpDef =
    floats("StatelessRandomNormal", |attrs, inputs| draw(attrs, inputs, distribution::normal));
pub(super) static TRUNCATED_NORMAL: OpDef =
    floats("StatelessTruncatedNormal", |attrs, inputs| draw(attrs, inputs, distribution::truncated_normal));

pub(super) static UNIFORM_INT: OpDef = OpDef::new("StatelessRandomUniformInt", shape, |attrs, inputs| {
    draw(attrs, inputs, distribution::uniform_int)
})
.with_inputs(&[SHAPE, SEED, Arg::typed("minval", "dtype"), Arg::typed("maxval", "dtype")])
.with_outputs(OUTPUT)
.with_attrs(&[AttrDef::dtype("dtype", DType::INDICES), AttrDef::dtype("T", DType::INDICES), SEED_TYPE]);

pub(super) static UNIFORM_FULL_INT: OpDef =
    OpDef::new("StatelessRandomUniformFullInt", shape, |attrs, inputs| {
        draw(attrs, inputs, distribution::full_int)
    })
    .with_inputs(&[SHAPE, SEED])
    .with_outputs(OUTPUT)
    .with_attrs(&[
        FULL_INT,
        AttrDef::index("T"),
        AttrDef::dtype("Tseed", WORDS).or(|| DType::I64.into()),
    ]);

pub(super) static MULTINOMIAL: OpDef =
    OpDef::new("StatelessMultinomial", choice::multinomial_shape, |attrs, inputs| {
        choice::multinomial(attrs, inputs, seeded(inputs[2])?)
    })
    .with_inputs(&[LOGITS, SAMPLES, SEED])
    .with_outputs(&[Arg::typed("output", "output_dtype")])
    .with_attrs(&[LOGITS_TYPE, SEED_TYPE, CLASS_TYPE]);

const fn floats(name: &'static str, kernel: KernelFn) -> OpDef {
    const ATTRS: &[AttrDef] = &[FLOAT, AttrDef::index("T"), SEED_TYPE];
    OpDef::new(name, shape, kernel).with_inputs(&[SHAPE, SEED]).with_outputs(OUTPUT).with_attrs(ATTRS)
}

fn check_seed(shape: &PartialShape) -> Result<()> {
    if shape.admits(&[2].into()) { Ok(()) } else { Err(invalid!("`seed` must have shape [2], not {shape}")) }
}

pub(super) fn seeded(seed: &Tensor) -> Result<Philox> {
    check_seed(&seed.shape().into())?;
    let words = cast(seed, DType::U64)?;
    let words = words.as_slice::<u64>()?;
    Ok(Philox::scrambled([words[0], words[1]]))
}

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    check_seed(&inputs[1].shape)?;
    drawn_shape(&inputs[0], &inputs[2..])
}

fn draw(
    attrs: &Attrs,
    inputs: &[&Tensor],
    sample: fn(&Draw<'_>) -> Result<Tensor>,
) -> Result<Outputs<Tensor>> {
    let (shape, dtype) = (planned(shape, attrs, inputs)?, attrs.dtype("dtype")?);
    Ok([sample(&Draw { stream: seeded(inputs[1])?, dtype, shape, bounds: &inputs[2..] })?].into())
}
