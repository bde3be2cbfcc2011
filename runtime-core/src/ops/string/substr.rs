//! `Substr`.

use std::ops::Range;

use super::{OUTPUT, UNIT, excerpt, map, starts_character};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::planned;
use crate::ops::ragged::broadcast_to;
use crate::{DType, PartialShape, Result, Tensor};

pub(super) static SUBSTR: OpDef = OpDef::new("Substr", shape, kernel)
    .with_inputs(&[Arg::fixed("input", DType::String), Arg::typed("pos", "T"), Arg::typed("len", "T")])
    .with_outputs(OUTPUT)
    .with_attrs(&[AttrDef::dtype("T", DType::INDICES), UNIT]);

fn shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let ranges = inputs[1].shape.merge(&inputs[2].shape).map_err(|error| error.context("`pos` and `len`"))?;
    Ok(vec![inputs[0].shape.broadcast(&ranges)?])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(shape, attrs, inputs)?;
    let find = if attrs.string("unit")? == "BYTE" { bytes } else { characters };
    let (positions, lengths) = (broadcast_to(inputs[1], &shape)?, broadcast_to(inputs[2], &shape)?);
    let mut ranges = positions.to_indices()?.into_iter().zip(lengths.to_indices()?);
    map(&broadcast_to(inputs[0], &shape)?, |text| {
        let (position, length) = ranges.next().unwrap_or_default();
        let range = find(text, position, length);
        Ok(text.slice(range.ok_or_else(|| invalid!("position {position} is outside {}", excerpt(text)))?))
    })
}

/// The part of `0..count` that is asked for. A negative position counts from the end.
fn select(count: usize, position: i64, length: usize) -> Option<Range<usize>> {
    let start = usize::try_from(if position < 0 { position + count as i64 } else { position }).ok()?;
    (start <= count).then(|| start..start.saturating_add(length).min(count))
}

/// A negative length takes the rest.
fn bytes(text: &[u8], position: i64, length: i64) -> Option<Range<usize>> {
    select(text.len(), position, length.try_into().unwrap_or(usize::MAX))
}

/// In TensorFlow a negative length takes no characters, and is an error with a negative position.
fn characters(text: &[u8], position: i64, length: i64) -> Option<Range<usize>> {
    if position < 0 && length < 0 {
        return None;
    }
    let starts = || (0..text.len()).filter(|&at| at == 0 || starts_character(text[at]));
    let range = select(starts().count(), position, length.try_into().unwrap_or(0))?;
    let offset = |character| starts().nth(character).unwrap_or(text.len());
    Some(offset(range.start)..offset(range.end))
}
