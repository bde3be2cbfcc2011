//! `QuantizeAndDequantize*`: multiples of one step, which is the least that lets the integers cover a range.

use super::{NARROW_RANGE, NUM_BITS, clamp};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{planned, scalar};
use crate::tensor::{Primitive, allocate, dispatch};
use crate::{DType, PartialShape, Result, Tensor};

const INPUT: Arg = Arg::typed("input", "T");
const MIN: Arg = Arg::typed("input_min", "T");
const MAX: Arg = Arg::typed("input_max", "T");
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];

const T: AttrDef = AttrDef::dtype("T", DType::FLOATS);
const SIGNED: AttrDef = AttrDef::flag("signed_input").or(|| true.into());
const RANGE_GIVEN: AttrDef = AttrDef::flag("range_given");
const AXIS: AttrDef = AttrDef::int("axis").or(|| (-1_i64).into());
const ROUND_MODE: AttrDef =
    AttrDef::choice("round_mode", &["HALF_TO_EVEN", "HALF_UP"]).or(|| "HALF_TO_EVEN".into());
const ATTRS: &[AttrDef] = &[SIGNED, NUM_BITS, RANGE_GIVEN, T, ROUND_MODE, NARROW_RANGE, AXIS];

pub(super) static V2: OpDef = OpDef::new("QuantizeAndDequantizeV2", shape, kernel)
    .with_inputs(&[INPUT, MIN, MAX])
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS);

pub(super) static V3: OpDef = OpDef::new("QuantizeAndDequantizeV3", shape, kernel)
    .with_inputs(&[INPUT, MIN, MAX, Arg::fixed("num_bits", DType::I32)])
    .with_outputs(OUTPUT)
    .with_attrs(&[SIGNED, RANGE_GIVEN.or(|| true.into()), T, NARROW_RANGE, AXIS]);

/// It differs from V2 only in its gradient.
pub(super) static V4: OpDef = OpDef::new("QuantizeAndDequantizeV4", shape, kernel)
    .with_inputs(&[INPUT, MIN, MAX])
    .with_outputs(OUTPUT)
    .with_attrs(ATTRS);

/// The lowest and the highest integer.
fn levels(attrs: &Attrs, bits: i64) -> Result<[f64; 2]> {
    let is_signed = attrs.bool("signed_input")?;
    let most = if is_signed { 61 } else { 62 };
    if !(1..=most).contains(&bits) {
        return Err(invalid!("`num_bits` must be from 1 to {most}, not {bits}"));
    }
    let (half, narrowing) = (1_i64 << (bits - 1), i64::from(attrs.bool("narrow_range")?));
    Ok(if is_signed { [narrowing - half, half - 1] } else { [0, 2 * half - 1] }.map(|level| level as f64))
}

/// The axis along which each position has a range of its own. Here -1 means none, not the last.
fn channel_axis(attrs: &Attrs, rank: Option<usize>) -> Result<Option<usize>> {
    match attrs.int("axis")? {
        -1 => Ok(None),
        axis @ 0.. if rank.is_none_or(|rank| axis < rank as i64) => Ok(Some(axis as usize)),
        axis => Err(invalid!("`axis` must be -1 or an axis of the input, not {axis}")),
    }
}

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    match inputs.get(3) {
        Some(bits) => scalar(bits, "num_bits")?,
        None => levels(attrs, attrs.int("num_bits")?).map(drop)?,
    }
    let input = &inputs[0].shape;
    let ranges = PartialShape::new(channel_axis(attrs, input.rank())?.map(|axis| input.dim(axis)));
    let (min, max) = (&inputs[1].shape, &inputs[2].shape);
    if attrs.bool("range_given")? && (ranges.merge(min).is_err() || ranges.merge(max).is_err()) {
        return Err(invalid!("`input_min` and `input_max` must have shape {ranges}, not {min} and {max}"));
    }
    Ok(vec![input.clone()])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    planned(shape, attrs, inputs)?;
    Ok([dispatch!(float inputs[0].dtype(), T => quantize::<T>(attrs, inputs))?].into())
}

/// Rounds to `T`. Doing so after each step on f64 gives the arithmetic of `T`, on which ties depend.
#[inline(always)]
fn narrow<T: Primitive>(x: f64) -> f64 {
    x.cast::<T>().cast()
}

/// The values that a range is rounded to.
struct Grid {
    min: f64,
    max: f64,
    step: f64,
    inverse_step: f64,
}

impl Grid {
    fn new<T: Primitive>(levels: [f64; 2], [min, max]: [f64; 2]) -> Self {
        let [lowest, highest] = levels.map(narrow::<T>);
        // An end of the range limits the step only if there are integers on its side of zero.
        let steps_per_unit = |level: f64, end: f64| (level * end > 0.0).then(|| narrow::<T>(level / end));
        match (steps_per_unit(lowest, min), steps_per_unit(highest, max)) {
            (Some(inverse_step), above) if above.is_none_or(|above| inverse_step < above) => {
                let step = narrow::<T>(min / lowest);
                Self { min, max: narrow::<T>(highest * step), step, inverse_step }
            }
            (_, Some(inverse_step)) => {
                let step = narrow::<T>(max / highest);
                Self { min: narrow::<T>(lowest * step), max, step, inverse_step }
            }
            _ => Self { min: 0.0, max: 0.0, step: 0.0, inverse_step: 0.0 },
        }
    }
}

/// The minimum and maximum of each channel, as the inputs give them.
fn given_ranges<T: Primitive>(min: &Tensor, max: &Tensor) -> Result<Vec<[f64; 2]>> {
    let pairs = min.as_slice::<T>()?.iter().zip(max.as_slice::<T>()?);
    let ranges: Vec<[f64; 2]> = pairs.map(|(min, max)| [min.cast(), max.cast()]).collect();
    match ranges.iter().find(|[min, max]| min > max) {
        Some([min, max]) => Err(invalid!("`input_min` is {min}, which is over the `input_max` of {max}")),
        None => Ok(ranges),
    }
}

fn quantize<T: Primitive>(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Tensor> {
    let (x, bits) = (inputs[0], inputs.get(3).map_or_else(|| attrs.int("num_bits"), |bits| bits.to_index())?);
    let (levels, is_range_given) = (levels(attrs, bits)?, attrs.bool("range_given")?);
    if x.is_empty() {
        return Ok(x.clone());
    }
    // The elements come in runs that belong to one channel each.
    let (values, dims) = (x.as_slice::<T>()?, x.shape().dims());
    let (channels, run) = match channel_axis(attrs, Some(dims.len()))? {
        Some(axis) => (dims[axis], dims[axis + 1..].iter().product()),
        None => (1, values.len()),
    };
    let ranges = if is_range_given {
        given_ranges::<T>(inputs[1], inputs[2])?
    } else {
        measure(values, channels, run)
    };
    let grids: Vec<_> = ranges.into_iter().map(|range| Grid::new::<T>(levels, range)).collect();

    let rounds_up = attrs.string("round_mode").is_ok_and(|mode| mode == "HALF_UP");
    let mut out = allocate::<T>(x.shape())?;
    for (run, grid) in values.chunks(run).zip(grids.iter().cycle()) {
        out.extend(run.iter().map(|x| {
            let x = if is_range_given { clamp(x.cast(), grid.min, grid.max) } else { x.cast() };
            let steps = narrow::<T>(x * grid.inverse_step);
            let whole = if rounds_up { (steps + 0.5).floor() } else { steps.round_ties_even() };
            (whole * grid.step).cast::<T>()
        }));
    }
    Tensor::new(x.shape().clone(), out)
}

/// The minimum and maximum of each channel's values.
fn measure<T: Primitive>(values: &[T], channels: usize, run: usize) -> Vec<[f64; 2]> {
    let mut ranges = vec![[f64::INFINITY, f64::NEG_INFINITY]; channels];
    for (number, run) in values.chunks(run).enumerate() {
        let [min, max] = &mut ranges[number % channels];
        for x in run {
            (*min, *max) = (min.min(x.cast()), max.max(x.cast()));
        }
    }
    ranges
}
