//! Picking elements in an order that the op works out.

use super::backward::first;
use super::gather::{GATHER_V2, take, within};
use super::known::{ANY, sizes};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, same_shape};
use crate::tensor::axis;
use crate::{DType, PartialShape, Result, Tensor};

const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];

pub(super) static GATHER: OpDef = OpDef::new(
    "Gather",
    |_, inputs| {
        let rest = inputs[0].shape.dims().map(|dims| PartialShape::new(dims.iter().skip(1).copied()));
        Ok(vec![inputs[1].shape.concat(&rest.unwrap_or_else(PartialShape::unknown))])
    },
    |_, inputs| {
        GATHER_V2
            .compute(&Attrs::new().with("batch_dims", 0_i64), &[inputs[0], inputs[1], &Tensor::scalar(0)])
    },
)
.with_inputs(&[Arg::typed("params", "Tparams"), Arg::typed("indices", "Tindices")])
.with_outputs(&[Arg::typed("output", "Tparams")])
.with_attrs(&[
    AttrDef::flag("validate_indices").or(|| true.into()),
    AttrDef::dtype("Tparams", DType::ALL),
    AttrDef::dtype("Tindices", DType::INDICES),
]);

pub(super) static ROLL: OpDef = OpDef::new("Roll", same_shape, roll)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("shift", "Tshift"), Arg::typed("axis", "Taxis")])
    .with_outputs(OUTPUT)
    .with_attrs(&[ANY, AttrDef::dtype("Tshift", DType::INDICES), AttrDef::dtype("Taxis", DType::INDICES)])
    .with_gradient(|cx, op| first(op, |dy| cx.op("Roll", &[dy, &cx.neg(&op.inputs[1])?, &op.inputs[2]])));

pub(super) static REVERSE_SEQUENCE: OpDef = OpDef::new("ReverseSequence", same_shape, reverse_sequence)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("seq_lengths", "Tlen")])
    .with_outputs(OUTPUT)
    .with_attrs(&[
        AttrDef::int("seq_dim"),
        AttrDef::int("batch_dim").or(|| 0_i64.into()),
        ANY,
        AttrDef::dtype("Tlen", DType::INDICES).or(|| DType::I64.into()),
    ])
    .with_gradient(|cx, op| {
        first(op, |dy| cx.execute_one("ReverseSequence", &[dy, &op.inputs[1]], op.attrs.clone()))
    });

fn roll(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (mut x, shifts, axes) = (inputs[0].clone(), inputs[1], inputs[2]);
    if shifts.shape() != axes.shape() || axes.shape().rank() > 1 {
        return Err(invalid!(
            "`shift` {} and `axis` {} must be scalars or vectors alike",
            shifts.shape(),
            axes.shape()
        ));
    }
    for (shift, at) in shifts.to_indices()?.into_iter().zip(axes.to_indices()?) {
        let at = axis(at, x.shape().rank())?;
        if !x.is_empty() {
            let mut picks: Vec<_> = (0..x.shape().dims()[at]).collect();
            let shift = shift.rem_euclid(picks.len() as i64);
            picks.rotate_right(shift as usize);
            x = take(&x, at..at + 1, 0, &picks, x.shape().clone())?;
        }
    }
    Ok([x].into())
}

fn reverse_sequence(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (x, dims, lengths) = (inputs[0], inputs[0].shape().dims(), sizes(inputs[1], "seq_lengths")?);
    let (time, batch) =
        (within(attrs.int("seq_dim")?, dims.len())?, within(attrs.int("batch_dim")?, dims.len())?);
    if time == batch
        || inputs[1].shape().dims() != [dims[batch]]
        || lengths.iter().any(|&length| length > dims[time])
    {
        return Err(invalid!(
            "`seq_lengths` must have a length for each of axis {batch} that fits axis {time} of {}",
            x.shape()
        ));
    }
    if x.is_empty() {
        return Ok([x.clone()].into());
    }
    let axes = time.min(batch)..time.max(batch) + 1;
    let stride = |axis: usize| dims[axis + 1..axes.end].iter().product::<usize>();
    let (time_stride, batch_stride) = (stride(time), stride(batch));
    let source = |at: usize| {
        let (step, length) = (at / time_stride % dims[time], lengths[at / batch_stride % dims[batch]]);
        if step < length { at - step * time_stride + (length - 1 - step) * time_stride } else { at }
    };
    let picks: Vec<_> = (0..dims[axes.clone()].iter().product()).map(source).collect();
    Ok([take(x, axes, 0, &picks, x.shape().clone())?].into())
}
