//! `FakeQuantWithMinMax*`: even steps from a minimum to a maximum, shifted so that zero is one of them.

use super::{NARROW_RANGE, NUM_BITS, clamp};
use crate::error::invalid;
use crate::kernel::in_parallel;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{planned, scalar};
use crate::tensor::overwritable;
use crate::{DType, PartialShape, Result, Tensor};

const INPUT: Arg = Arg::fixed("inputs", DType::F32);
const WITH_RANGE: &[Arg] = &[INPUT, Arg::fixed("min", DType::F32), Arg::fixed("max", DType::F32)];
const OUTPUT: &[Arg] = &[Arg::fixed("outputs", DType::F32)];

pub(super) static ARGS: OpDef = OpDef::new("FakeQuantWithMinMaxArgs", args_shape, |attrs, inputs| {
    planned(args_shape, attrs, inputs)?;
    let grid = Grid::new(levels(attrs)?, attrs.float("min")?, attrs.float("max")?);
    map(inputs[0], |x| grid.round_by_product(x))
})
.with_inputs(&[INPUT])
.with_outputs(OUTPUT)
.with_attrs(&[
    AttrDef::float("min").or(|| (-6_f32).into()),
    AttrDef::float("max").or(|| 6_f32.into()),
    NUM_BITS,
    NARROW_RANGE,
]);

pub(super) static VARS: OpDef = OpDef::new("FakeQuantWithMinMaxVars", vars_shape, |attrs, inputs| {
    planned(vars_shape, attrs, inputs)?;
    let grid = Grid::new(levels(attrs)?, inputs[1].to_scalar()?, inputs[2].to_scalar()?);
    map(inputs[0], |x| grid.round_by_quotient(x))
})
.with_inputs(WITH_RANGE)
.with_outputs(OUTPUT)
.with_attrs(&[NUM_BITS, NARROW_RANGE]);

pub(super) static PER_CHANNEL: OpDef =
    OpDef::new("FakeQuantWithMinMaxVarsPerChannel", per_channel_shape, per_channel)
        .with_inputs(WITH_RANGE)
        .with_outputs(OUTPUT)
        .with_attrs(&[NUM_BITS, NARROW_RANGE]);

/// The lowest and the highest integer.
fn levels(attrs: &Attrs) -> Result<[f32; 2]> {
    match attrs.int("num_bits")? {
        bits @ 2..=16 => Ok([attrs.bool("narrow_range")?.into(), ((1 << bits) - 1) as f32]),
        other => Err(invalid!("`num_bits` must be from 2 to 16, not {other}")),
    }
}

/// The values that a range is rounded to.
struct Grid {
    min: f32,
    max: f32,
    step: f32,
    inverse_step: f32,
    /// How many steps zero is above `min`.
    zero: f32,
    /// A range from 0 to 0 has seen no training yet, and turns everything into 0.
    is_unset: bool,
}

impl Grid {
    fn new([lowest, highest]: [f32; 2], min: f32, max: f32) -> Self {
        let (step, inverse_step) = ((max - min) / (highest - lowest), (highest - lowest) / (max - min));
        let is_unset = min == 0.0 && max == 0.0;
        let zero_point = clamp(lowest - min / step, lowest, highest).round();
        let (min, max) = ((lowest - zero_point) * step, (highest - zero_point) * step);
        Self { min, max, step, inverse_step, zero: (-min * inverse_step + 0.5).floor(), is_unset }
    }

    // TensorFlow's ops differ in how they count steps, and a last bit can move a value by a whole step.
    #[inline(always)]
    fn round_by_product(&self, x: f32) -> f32 {
        self.value((clamp(x, self.min, self.max) - self.min) * self.inverse_step)
    }

    #[inline(always)]
    fn round_by_quotient(&self, x: f32) -> f32 {
        self.value((clamp(x, self.min, self.max) - self.min) / self.step)
    }

    #[inline(always)]
    fn value(&self, steps: f32) -> f32 {
        if self.is_unset { 0.0 } else { (steps - self.zero + 0.5).floor() * self.step }
    }
}

fn args_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    levels(attrs)?;
    match (attrs.float("min")?, attrs.float("max")?) {
        (min, max) if min < max => Ok(vec![inputs[0].shape.clone()]),
        (min, max) => Err(invalid!("`min` must be less than `max`, but they are {min} and {max}")),
    }
}

fn vars_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    levels(attrs)?;
    scalar(&inputs[1], "min")?;
    scalar(&inputs[2], "max")?;
    Ok(vec![inputs[0].shape.clone()])
}

fn per_channel_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    levels(attrs)?;
    let channels = match inputs[0].shape.dims() {
        Some([]) => return Err(invalid!("`inputs` cannot be a scalar")),
        Some(&[.., channels]) => PartialShape::new([channels]),
        None => PartialShape::of_rank(1),
    };
    let (min, max) = (&inputs[1].shape, &inputs[2].shape);
    let misfit = |_| invalid!("`min` and `max` must have shape {channels}, not {min} and {max}");
    channels.merge(min).and_then(|shape| shape.merge(max)).map_err(misfit)?;
    Ok(vec![inputs[0].shape.clone()])
}

#[inline(always)]
fn map(x: &Tensor, round: impl Fn(f32) -> f32 + Sync) -> Result<Outputs<Tensor>> {
    let (values, mut out) = (x.as_slice::<f32>()?, overwritable::<f32>(x.shape())?);
    in_parallel(
        &mut out,
        1,
        4,
        #[inline(always)]
        |offset, part| part.iter_mut().zip(&values[offset..]).for_each(|(y, &x)| *y = round(x)),
    );
    Ok([Tensor::new(x.shape().clone(), out)?].into())
}

fn per_channel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, levels) = (planned(per_channel_shape, attrs, inputs)?, levels(attrs)?);
    let ranges = inputs[1].as_slice::<f32>()?.iter().zip(inputs[2].as_slice::<f32>()?);
    let grids: Vec<_> = ranges.map(|(&min, &max)| Grid::new(levels, min, max)).collect();
    let (values, mut out) = (inputs[0].as_slice::<f32>()?, overwritable::<f32>(&shape)?);
    in_parallel(
        &mut out,
        grids.len(),
        4,
        #[inline(always)]
        |offset, part| {
            for ((y, &x), grid) in part.iter_mut().zip(&values[offset..]).zip(grids.iter().cycle()) {
                *y = grid.round_by_product(x);
            }
        },
    );
    Ok([Tensor::new(shape, out)?].into())
}
