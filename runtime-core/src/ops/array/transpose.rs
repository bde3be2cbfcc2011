//! Reordering axes, and the elements along them.

use super::backward::{first, rank_of};
use super::identity::index_vector;
use super::known::{ANY, integers, planned, sizes};
use super::strided::{Layout, read};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::tensor::axis;
use crate::{Context, DType, Handle, PartialShape, Result, Tensor};

pub(in crate::ops) static TRANSPOSE: OpDef = OpDef::new("Transpose", transpose_shape, transpose)
    .with_inputs(&[Arg::typed("x", "T"), Arg::typed("perm", "Tperm")])
    .with_outputs(&[Arg::typed("y", "T")])
    .with_attrs(&[ANY, AttrDef::index("Tperm")])
    .with_gradient(transpose_gradient);

pub(super) static INVERT_PERMUTATION: OpDef = OpDef::new("InvertPermutation", invert_shape, invert)
    .with_inputs(&[Arg::typed("x", "T")])
    .with_outputs(&[Arg::typed("y", "T")])
    .with_attrs(&[AttrDef::dtype("T", DType::INDICES).or(|| DType::I32.into())]);

pub(super) static REVERSE_V2: OpDef = OpDef::new("ReverseV2", reverse_shape, reverse)
    .with_inputs(&[Arg::typed("tensor", "T"), Arg::typed("axis", "Tidx")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[AttrDef::index("Tidx"), ANY])
    .with_gradient(reverse_gradient);

/// Axes of which none is named twice.
fn distinct(named: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut seen = vec![false; rank];
    let once = |&name| match axis(name, rank)? {
        at if std::mem::replace(&mut seen[at], true) => Err(invalid!("{named:?} names {at} twice")),
        at => Ok(at),
    };
    named.iter().map(once).collect()
}

/// `x` with its axes in `order`, which is a permutation.
pub(crate) fn permuted(x: &Tensor, order: &[usize]) -> Result<Tensor> {
    let source = Layout::of(x.shape().dims());
    let layout = Layout { offset: 0, axes: order.iter().map(|&at| source.axes[at]).collect() };
    read(x, &layout, layout.axes.iter().map(|axis| axis.0).collect())
}

fn transpose_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let shape = &inputs[0].shape;
    let Some(order) = integers(&inputs[1], "perm")? else {
        return Ok(vec![shape.rank().map_or_else(PartialShape::unknown, PartialShape::of_rank)]);
    };
    let dims =
        shape.with_rank(order.len()).map_err(|_| invalid!("{order:?} does not order the axes of {shape}"))?;
    Ok(vec![PartialShape::new(distinct(&order, dims.len())?.into_iter().map(|at| dims[at]))])
}

fn transpose(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let rank = planned(transpose_shape, attrs, inputs)?.rank();
    Ok([permuted(inputs[0], &distinct(&inputs[1].to_indices()?, rank)?)?].into())
}

fn transpose_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    first(op, |dy| {
        let order = cx.op("FloorMod", &[&cx.cast(&op.inputs[1], DType::I64)?, &rank_of(cx, dy)?])?;
        cx.op("Transpose", &[dy, &cx.op("InvertPermutation", &[&order])?])
    })
}

fn invert_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::new(inputs[0].shape.with_rank(1)?)])
}

fn invert(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let mut inverse = vec![0; planned(invert_shape, attrs, inputs)?.elements()?];
    sizes(inputs[0], "x")?;
    for (position, at) in distinct(&inputs[0].to_indices()?, inverse.len())?.into_iter().enumerate() {
        inverse[at] = position;
    }
    Ok([index_vector(&inverse, inputs[0].dtype())?].into())
}

fn reverse_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    if let (Some(named), Some(rank)) = (integers(&inputs[1], "axis")?, inputs[0].shape.rank()) {
        distinct(&named, rank)?;
    }
    Ok(vec![inputs[0].shape.clone()])
}

fn reverse(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(reverse_shape, attrs, inputs)?;
    let mut layout = Layout::of(shape.dims());
    for at in distinct(&inputs[1].to_indices()?, shape.rank())? {
        let length = shape.dims()[at];
        layout.narrow(at, length.saturating_sub(1), length, -1);
    }
    Ok([read(inputs[0], &layout, shape)?].into())
}

fn reverse_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    first(op, |dy| cx.op("ReverseV2", &[dy, &op.inputs[1]]))
}
