//! Fake quantization: floats rounded to the values that integers of a few bits can stand for. No gradients.

mod min_max;
mod symmetric;

use crate::op::{AttrDef, OpDef};

pub(super) static OPS: &[&OpDef] =
    &[&min_max::ARGS, &min_max::VARS, &min_max::PER_CHANNEL, &symmetric::V2, &symmetric::V3, &symmetric::V4];

const NUM_BITS: AttrDef = AttrDef::int("num_bits").or(|| 8_i64.into());
const NARROW_RANGE: AttrDef = AttrDef::flag("narrow_range");

/// Keeps NaN, and unlike the standard `clamp` takes any bounds, since a model chooses them.
#[inline(always)]
fn clamp<T: PartialOrd>(x: T, low: T, high: T) -> T {
    let x = if x > high { high } else { x };
    if x < low { low } else { x }
}
