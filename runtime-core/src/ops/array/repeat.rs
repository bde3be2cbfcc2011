//! Broadcasting and tiling.

use super::backward::{first, like, rank_of, whole};
use super::identity::index_vector;
use super::known::{ANY, planned, shape_in, sizes, unranked};
use super::strided::{Layout, read};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::{Context, DType, Handle, PartialShape, Result, Tensor};

pub(super) static BROADCAST_TO: OpDef = OpDef::new("BroadcastTo", broadcast_shape, broadcast)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("shape", "Tidx")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, AttrDef::index("Tidx")])
    .with_gradient(broadcast_gradient);

pub(super) static BROADCAST_ARGS: OpDef = OpDef::new("BroadcastArgs", args_shape, args)
    .with_inputs(&[Arg::typed("s0", "T"), Arg::typed("s1", "T")])
    .with_outputs(&[Arg::typed("r0", "T")])
    .with_attrs(&[AttrDef::dtype("T", DType::INDICES).or(|| DType::I32.into())]);

pub(super) static TILE: OpDef = OpDef::new("Tile", tile_shape, tile)
    .with_inputs(&[Arg::typed("input", "T"), Arg::typed("multiples", "Tmultiples")])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[ANY, AttrDef::index("Tmultiples")])
    .with_gradient(tile_gradient);

fn broadcast_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (from, to) = (&inputs[0].shape, shape_in(&inputs[1])?);
    if let (Some(small), Some(large)) = (from.dims(), to.dims()) {
        let clash = |pair| matches!(pair, (&Some(small), &Some(large)) if small != 1 && small != large);
        if small.len() > large.len() || small.iter().rev().zip(large.iter().rev()).any(clash) {
            return Err(invalid!("cannot broadcast {from} to {to}"));
        }
    }
    Ok(vec![to])
}

fn broadcast(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(broadcast_shape, attrs, inputs)?;
    let mut layout = Layout::of(shape.dims());
    let mut source = Layout::of(inputs[0].shape().dims()).axes;
    for (length, stride) in layout.axes.iter_mut().rev() {
        *stride = source.pop().filter(|source| source.0 == *length).map_or(0, |source| source.1);
    }
    Ok([read(inputs[0], &layout, shape)?].into())
}

fn broadcast_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    first(op, |dy| cx.sum_to(dy, &op.inputs[0]))
}

fn args_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::new([shape_in(&inputs[0])?.broadcast(&shape_in(&inputs[1])?)?.rank()])])
}

fn args(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = inputs[0].to_shape()?.broadcast(&inputs[1].to_shape()?)?;
    Ok([index_vector(shape.dims(), inputs[0].dtype())?].into())
}

fn tile_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (shape, multiples) = (&inputs[0].shape, shape_in(&inputs[1])?);
    let Some(rank) = shape.rank().or(multiples.rank()) else { return unranked() };
    let misfit = |_| invalid!("cannot tile {shape} by {multiples}");
    let pairs = shape.with_rank(rank)?.into_iter().zip(multiples.with_rank(rank).map_err(misfit)?);
    // A length that saturates is refused with the shape.
    Ok(vec![PartialShape::new(pairs.map(|(dim, times)| Some(dim?.saturating_mul(times?))))])
}

fn tile(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(tile_shape, attrs, inputs)?;
    let pairs = sizes(inputs[1], "multiples")?.into_iter().zip(Layout::of(inputs[0].shape().dims()).axes);
    let layout = Layout { offset: 0, axes: pairs.flat_map(|(times, source)| [(times, 0), source]).collect() };
    Ok([read(inputs[0], &layout, shape)?].into())
}

fn tile_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (x, multiples) = (&op.inputs[0], &op.inputs[1]);
    first(op, |dy| {
        let pairs = cx.stack(&[multiples, &like(cx, x, multiples)?], 1)?;
        let copies = cx.op("Reshape", &[dy, &cx.reshape(&pairs, [-1])?])?;
        let even = cx.op("Range", &[&whole(0), &rank_of(cx, &copies)?, &whole(2)])?;
        cx.op("Sum", &[&copies, &even])
    })
}
