//! Joining tensors along an axis, and taking them apart.

use super::backward::{rank_of, whole};
use super::known::{ANY, COUNT, Dim, axis_in, integers, planned, unranked};
use super::strided::{Layout, read};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::tensor::{allocate, axis, dispatch};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

pub(super) static CONCAT_V2: OpDef = OpDef::new("ConcatV2", concat_shape, concat)
    .with_inputs(&[Arg::several("values", "N", "T"), Arg::typed("axis", "Tidx")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[COUNT, ANY, AttrDef::index("Tidx")])
    .with_gradient(concat_gradient);

/// The first version has the axis in front.
pub(super) static CONCAT: OpDef = OpDef::new(
    "Concat",
    |attrs, inputs| concat_shape(attrs, &[&inputs[1..], &inputs[..1]].concat()),
    |attrs, inputs| concat(attrs, &[&inputs[1..], &inputs[..1]].concat()),
)
.with_inputs(&[Arg::fixed("concat_dim", DType::I32), Arg::several("values", "N", "T")])
.with_outputs(&[Arg::typed("output", "T")])
.with_attrs(&[COUNT, ANY]);

pub(super) static PACK: OpDef = OpDef::new("Pack", pack_shape, pack)
    .with_inputs(&[Arg::several("values", "N", "T")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[COUNT, ANY, AttrDef::int("axis").or(|| 0_i64.into())])
    .with_gradient(pack_gradient);

pub(super) static UNPACK: OpDef = OpDef::new("Unpack", unpack_shape, unpack)
    .with_inputs(&[Arg::typed("value", "T")])
    .with_outputs(&[Arg::several("output", "num", "T")])
    .with_attrs(&[AttrDef::int("num"), ANY, AttrDef::int("axis").or(|| 0_i64.into())])
    .with_gradient(unpack_gradient);

pub(super) static SPLIT: OpDef = OpDef::new("Split", split_shape, split)
    .with_inputs(&[Arg::fixed("split_dim", DType::I32), Arg::typed("value", "T")])
    .with_outputs(&[Arg::several("output", "num_split", "T")])
    .with_attrs(&[AttrDef::int("num_split"), ANY])
    .with_gradient(split_gradient);

pub(super) static SPLIT_V: OpDef = OpDef::new("SplitV", split_v_shape, split_v)
    .with_inputs(&[
        Arg::typed("value", "T"),
        Arg::typed("size_splits", "Tlen"),
        Arg::fixed("split_dim", DType::I32),
    ])
    .with_outputs(&[Arg::several("output", "num_split", "T")])
    .with_attrs(&[
        AttrDef::int("num_split"),
        ANY,
        AttrDef::dtype("Tlen", DType::INTEGERS).or(|| DType::I64.into()),
    ])
    .with_gradient(split_v_gradient);

/// Interleaves `parts`, which agree on the axes before `at`.
fn joined(parts: &[&Tensor], at: usize, shape: Shape) -> Result<Tensor> {
    let rows = if shape.elements()? == 0 { 0 } else { shape.dims()[..at].iter().product() };
    dispatch!(any parts[0].dtype(), T => {
        let mut out = allocate::<T>(&shape)?;
        let parts = parts.iter().map(|part| Ok((part.as_slice::<T>()?, part.len() / rows.max(1))));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        for row in 0..rows {
            parts.iter().for_each(|&(part, width)| out.extend_from_slice(&part[row * width..][..width]));
        }
        Tensor::new(shape, out)
    })
}

/// Consecutive pieces of `x` along an axis, with the given shapes.
fn pieces(x: &Tensor, at: usize, shapes: &[PartialShape]) -> Result<Outputs<Tensor>> {
    let mut start = 0;
    let piece = |shape: Shape| {
        let length = if shape.rank() < x.shape().rank() { 1 } else { shape.dims()[at] };
        let mut layout = Layout::of(x.shape().dims());
        layout.narrow(at, start, length, 1);
        start += length;
        read(x, &layout, shape)
    };
    shapes.iter().filter_map(PartialShape::to_shape).map(piece).collect()
}

fn specs(inputs: &[&Tensor]) -> Vec<Spec> {
    inputs.iter().map(|&input| input.clone().into()).collect()
}

fn with_length(dims: &[Dim], at: usize, length: Dim) -> PartialShape {
    PartialShape::new([&dims[..at], &[length], &dims[at + 1..]].concat())
}

/// The number of outputs, which binding has bounded.
fn count(attrs: &Attrs, name: &str, least: usize) -> Result<usize> {
    let count = attrs.int(name)?;
    let fits = usize::try_from(count).ok().filter(|&count| count >= least);
    fits.ok_or_else(|| invalid!("`{name}` must be at least {least}, not {count}"))
}

/// Every output's gradient, with zeros where none flows.
fn all_gradients(cx: &Context, op: &Backward<'_>) -> Result<Vec<Handle>> {
    op.gradients
        .iter()
        .zip(op.outputs)
        .map(|(dy, y)| dy.clone().map_or_else(|| cx.zeros_like(y), Ok))
        .collect()
}

fn concat_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let [parts @ .., named] = inputs else { return unranked() };
    count(attrs, "N", 1)?;
    let Some(rank) = parts.iter().find_map(|part| part.shape.rank()) else { return unranked() };
    let Some(at) = axis_in(named, rank)? else { return Ok(vec![PartialShape::of_rank(rank)]) };
    let (mut rest, mut length) = (PartialShape::of_rank(rank), Some(0_usize));
    for part in parts {
        let misfit = |_| invalid!("cannot join {} and {} along axis {at}", parts[0].shape, part.shape);
        let dims = part.shape.with_rank(rank).map_err(misfit)?;
        rest = rest.merge(&with_length(&dims, at, None)).map_err(misfit)?;
        length = length.zip(dims[at]).map(|(sum, more)| sum.saturating_add(more));
    }
    Ok(vec![with_length(&rest.with_rank(rank)?, at, length)])
}

fn concat(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, last) = (planned(concat_shape, attrs, inputs)?, inputs.len() - 1);
    Ok([joined(&inputs[..last], axis(inputs[last].to_index()?, shape.rank())?, shape)?].into())
}

fn concat_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (dy, (parts, named)) = (op.dy()?, op.inputs.split_at(op.inputs.len() - 1));
    let at = cx.op("FloorMod", &[&cx.cast(&named[0], DType::I64)?, &rank_of(cx, dy)?])?;
    let shapes = parts.iter().map(|part| cx.shape(part)).collect::<Result<Vec<_>>>()?;
    let shapes = cx.op("Pack", &shapes.iter().collect::<Vec<_>>())?;
    let lengths = cx.reshape(&cx.op("GatherV2", &[&shapes, &at, &whole(1)])?, [-1])?;
    let attrs = Attrs::new().with("num_split", parts.len() as i64);
    let dx = cx.execute("SplitV", &[dy, &lengths, &cx.cast(&at, DType::I32)?], attrs)?;
    op.each(|input| Ok(dx.get(input).cloned()))
}

fn pack_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let count = count(attrs, "N", 1)?;
    let shape = inputs.iter().try_fold(PartialShape::unknown(), |shape, part| shape.merge(&part.shape))?;
    let Some(dims) = shape.dims() else { return unranked() };
    let at = axis(attrs.int("axis")?, dims.len() + 1)?;
    Ok(vec![PartialShape::new([&dims[..at], &[Some(count)], &dims[at..]].concat())])
}

fn pack(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(pack_shape, attrs, inputs)?;
    Ok([joined(inputs, axis(attrs.int("axis")?, shape.rank())?, shape)?].into())
}

fn pack_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let attrs = Attrs::new().with("num", op.inputs.len() as i64).with("axis", op.attrs.int("axis")?);
    let dx = cx.execute("Unpack", &[op.dy()?], attrs)?;
    op.each(|input| Ok(dx.get(input).cloned()))
}

fn unpack_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (shape, count) = (&inputs[0].shape, count(attrs, "num", 0)?);
    let Some(dims) = shape.dims() else { return Ok(vec![PartialShape::unknown(); count]) };
    let at = axis(attrs.int("axis")?, dims.len())?;
    if dims[at].is_some_and(|length| length != count) {
        return Err(invalid!("cannot unpack axis {at} of {shape} into {count}"));
    }
    Ok(vec![PartialShape::new([&dims[..at], &dims[at + 1..]].concat()); count])
}

fn unpack(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shapes = unpack_shape(attrs, &specs(inputs))?;
    pieces(inputs[0], axis(attrs.int("axis")?, inputs[0].shape().rank())?, &shapes)
}

fn unpack_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (parts, attrs) = (all_gradients(cx, op)?, Attrs::new().with("axis", op.attrs.int("axis")?));
    Ok(vec![Some(cx.execute_one("Pack", &parts.iter().collect::<Vec<_>>(), attrs)?)])
}

/// The shapes of a split, given what divides an axis of some length into `num_split` lengths.
fn divided(
    attrs: &Attrs,
    x: &Spec,
    named: &Spec,
    lengths: impl Fn(Dim, usize) -> Result<Vec<Dim>>,
) -> Result<Vec<PartialShape>> {
    let count = count(attrs, "num_split", 1)?;
    let Some(dims) = x.shape.dims() else { return Ok(vec![PartialShape::unknown(); count]) };
    let Some(at) = axis_in(named, dims.len())? else {
        return Ok(vec![PartialShape::of_rank(dims.len()); count]);
    };
    let lengths =
        lengths(dims[at], count).map_err(|error| error.context(format!("axis {at} of {}", x.shape)))?;
    Ok(lengths.into_iter().map(|length| with_length(dims, at, length)).collect())
}

fn split_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    divided(attrs, &inputs[1], &inputs[0], |length, count| match length {
        Some(length) if length % count != 0 => Err(invalid!("cannot split {length} evenly into {count}")),
        _ => Ok(vec![length.map(|length| length / count); count]),
    })
}

fn split(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shapes = split_shape(attrs, &specs(inputs))?;
    pieces(inputs[1], axis(inputs[0].to_index()?, inputs[1].shape().rank())?, &shapes)
}

fn split_v_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    divided(attrs, &inputs[0], &inputs[2], |length, count| {
        let Some(wanted) = integers(&inputs[1], "size_splits")? else { return Ok(vec![None; count]) };
        let given = wanted.iter().fold(0_usize, |sum, &size| sum.saturating_add(size.max(0) as usize));
        let open = wanted.iter().filter(|&&size| size == -1).count();
        let fits = length.is_none_or(|length| given == length || open == 1 && given < length);
        if !fits || wanted.len() != count || open > 1 || wanted.iter().any(|&size| size < -1) {
            return Err(invalid!("{wanted:?} does not split it into {count}"));
        }
        Ok(wanted.iter().map(|&size| size.try_into().ok().or(length.map(|length| length - given))).collect())
    })
}

fn split_v(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shapes = split_v_shape(attrs, &specs(inputs))?;
    pieces(inputs[0], axis(inputs[2].to_index()?, inputs[0].shape().rank())?, &shapes)
}

fn rejoined(cx: &Context, op: &Backward<'_>, named: &Handle) -> Result<Vec<Option<Handle>>> {
    op.each(|_| {
        cx.op("ConcatV2", &all_gradients(cx, op)?.iter().chain([named]).collect::<Vec<_>>()).map(Some)
    })
}

fn split_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    rejoined(cx, op, &op.inputs[0])
}

fn split_v_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    rejoined(cx, op, &op.inputs[2])
}
