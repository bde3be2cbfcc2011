//! `Bitcast`.

use super::array::known::{planned, unranked};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::{DType, PartialShape, Result, Tensor};

pub(super) static BITCAST: OpDef = OpDef::new("Bitcast", shape, kernel)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(&[Arg::typed("output", "type")])
    .with_attrs(&[
        AttrDef::dtype("T", DType::NUMBERS_OR_COMPLEX),
        AttrDef::dtype("type", DType::NUMBERS_OR_COMPLEX),
    ]);

/// A narrower type adds a last axis, and a wider one takes it away.
fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let Some(mut dims) = inputs[0].shape.dims().map(<[_]>::to_vec) else { return unranked() };
    let [from, to] = [inputs[0].dtype, attrs.dtype("type")?].map(|dtype| dtype.size().unwrap_or(1));
    if from > to {
        dims.push(Some(from / to));
    } else if from < to && dims.pop().is_none_or(|last| last.is_some_and(|last| last != to / from)) {
        return Err(invalid!("the last axis of {} must have length {}", inputs[0].shape, to / from));
    }
    Ok(vec![PartialShape::new(dims)])
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(shape, attrs, inputs)?;
    Ok([Tensor::from_le_bytes(attrs.dtype("type")?, shape, &inputs[0].to_le_bytes()?)?].into())
}
