//! Picking slices by index.

use std::ops::Range;

use super::backward::{first, rank_of, sum_into, whole};
use super::combine::{Combine, DROPPED};
use super::known::{axis_in, planned, scalar, unranked};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::tensor::{allocate, axis, dispatch};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

pub(super) const POLICY: AttrDef =
    AttrDef::choice("bad_indices_policy", &["", "DEFAULT", "ERROR", "IGNORE"]).or(|| "".into());

/// The [`POLICY`] of `attrs`, for the op that computes a gradient.
pub(super) fn policy(attrs: &Attrs) -> Result<Attrs> {
    Ok(Attrs::new().with(POLICY.name, attrs.string(POLICY.name)?.to_owned()))
}

pub(super) static GATHER_V2: OpDef = OpDef::new("GatherV2", gather_shape, gather)
    .with_inputs(&[
        Arg::typed("params", "Tparams"),
        Arg::typed("indices", "Tindices"),
        Arg::typed("axis", "Taxis"),
    ])
    .with_outputs(&[Arg::typed("output", "Tparams")])
    .with_attrs(&[
        AttrDef::int("batch_dims").or(|| 0_i64.into()),
        AttrDef::dtype("Tparams", DType::ALL),
        AttrDef::dtype("Tindices", DType::INTEGERS),
        AttrDef::dtype("Taxis", DType::INDICES),
    ])
    .with_gradient(gather_gradient);

pub(super) static GATHER_ND: OpDef = OpDef::new("GatherNd", gather_nd_shape, gather_nd)
    .with_inputs(&[Arg::typed("params", "Tparams"), Arg::typed("indices", "Tindices")])
    .with_outputs(&[Arg::typed("output", "Tparams")])
    .with_attrs(&[AttrDef::dtype("Tparams", DType::ALL), AttrDef::dtype("Tindices", DType::INTEGERS), POLICY])
    .with_gradient(gather_nd_gradient);

/// The slices of `x` at `picks`, which are checked positions in `axes`, flattened.
///
/// Each position in the first `batch` axes has its own equal share of `picks`.
pub(in crate::ops) fn take(
    x: &Tensor,
    axes: Range<usize>,
    batch: usize,
    picks: &[usize],
    shape: Shape,
) -> Result<Tensor> {
    if shape.elements()? == 0 {
        return Tensor::zeros(x.dtype(), shape);
    }
    let product = |axes: Range<usize>| x.shape().dims()[axes].iter().product::<usize>();
    let (outer, inner) = (product(batch..axes.start), product(axes.end..x.shape().rank()));
    let (shares, block) = (picks.chunks_exact(picks.len() / product(0..batch)), product(axes) * inner);
    let shares = shares.flat_map(|share| std::iter::repeat_n(share, outer));
    dispatch!(any x.dtype(), T => {
        let mut out = allocate::<T>(&shape)?;
        for (block, share) in x.as_slice::<T>()?.chunks_exact(block).zip(shares) {
            match inner {
                1 => out.extend(share.iter().map(|&at| &block[at]).cloned()),
                _ => share.iter().for_each(|at| out.extend_from_slice(&block[at * inner..][..inner])),
            }
        }
        Tensor::new(shape, out)
    })
}

pub(super) fn within(index: i64, length: usize) -> Result<usize> {
    let fits = usize::try_from(index).ok().filter(|&index| index < length);
    fits.ok_or_else(|| invalid!("index {index} is not in [0, {length})"))
}

/// The flat position in the leading axes of `shape` of each innermost row of `indices`, and their number.
/// A row that is out of range is an error, or [`DROPPED`] if the [`POLICY`] is to ignore it.
pub(super) fn flatten(attrs: &Attrs, indices: &Tensor, shape: &Shape) -> Result<(Vec<usize>, usize)> {
    let (&depth, outer) = indices.shape().dims().split_last().unwrap_or((&0, &[]));
    let count = outer.iter().product::<usize>();
    // Rows of no indices take no room, so their number can be anything.
    allocate::<u64>(&[count].into())?;
    let (values, ignores) = (indices.to_indices()?, attrs.string(POLICY.name)? == "IGNORE");
    let position = |row: usize| {
        let index = &values[row * depth..][..depth];
        let flat = index
            .iter()
            .zip(shape.dims())
            .try_fold(0, |flat, (&at, &length)| within(at, length).map(|at| flat * length + at));
        flat.or_else(
            |_| if ignores { Ok(DROPPED) } else { Err(invalid!("index {index:?} is outside {shape}")) },
        )
    };
    Ok(((0..count).map(position).collect::<Result<_>>()?, depth))
}

fn batch_axes(attrs: &Attrs, rank: usize) -> Result<usize> {
    let named = attrs.int("batch_dims")?;
    within(if named < 0 { named + rank as i64 } else { named }, rank + 1)
        .map_err(|_| invalid!("`batch_dims` cannot be {named} for indices of rank {rank}"))
}

fn gather_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[2], "axis")?;
    let (Some(dims), Some(indices)) = (inputs[0].shape.dims(), inputs[1].shape.dims()) else {
        return unranked();
    };
    let batch = batch_axes(attrs, indices.len())?;
    let Some(at) = axis_in(&inputs[2], dims.len())? else { return unranked() };
    if at < batch
        || dims.iter().zip(&indices[..batch]).any(|pair| matches!(pair, (Some(a), Some(b)) if a != b))
    {
        return Err(invalid!(
            "{} and {} do not share {batch} batch axes before axis {at}",
            inputs[0].shape,
            inputs[1].shape
        ));
    }
    Ok(vec![PartialShape::new([&dims[..at], &indices[batch..], &dims[at + 1..]].concat())])
}

fn gather(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (x, shape) = (inputs[0], planned(gather_shape, attrs, inputs)?);
    let (at, batch) =
        (axis(inputs[2].to_index()?, x.shape().rank())?, batch_axes(attrs, inputs[1].shape().rank())?);
    let picks = inputs[1]
        .to_indices()?
        .iter()
        .map(|&index| within(index, x.shape().dims()[at]))
        .collect::<Result<Vec<_>>>()?;
    Ok([take(x, at..at + 1, batch, &picks, shape)?].into())
}

fn gather_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    let (x, attrs) = (&op.inputs[0], Attrs::new().with("batch_dims", op.attrs.int("batch_dims")?));
    first(op, |dy| {
        let at = cx.op("FloorMod", &[&cx.cast(&op.inputs[2], DType::I64)?, &rank_of(cx, x)?])?;
        let leading = cx.op("Range", &[&whole(0), &cx.add(&at, whole(1))?, &whole(1)])?;
        let dims = cx.op("GatherV2", &[&cx.shape(x)?, &leading, &whole(0)])?;
        sum_into(cx, x, &dims, dy, |numbers| {
            cx.execute_one("GatherV2", &[numbers, &op.inputs[1], &at], attrs.clone())
        })
    })
}

/// The shape of the slices of `whole` that `indices` name.
pub(super) fn slices(whole: &PartialShape, indices: &PartialShape) -> Result<PartialShape> {
    match (whole.dims(), indices.dims()) {
        (Some(dims), Some([outer @ .., Some(depth)])) if *depth <= dims.len() && !dims.is_empty() => {
            Ok(PartialShape::new([outer, &dims[*depth..]].concat()))
        }
        (Some(_), Some([.., Some(_)])) | (_, Some([])) => {
            Err(invalid!("indices of shape {indices} cannot index {whole}"))
        }
        _ => Ok(PartialShape::unknown()),
    }
}

fn gather_nd_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![slices(&inputs[0].shape, &inputs[1].shape)?])
}

fn gather_nd(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(gather_nd_shape, attrs, inputs)?;
    let (x, (picks, depth)) = (inputs[0], flatten(attrs, inputs[1], inputs[0].shape())?);
    if !picks.contains(&DROPPED) {
        return Ok([take(x, 0..depth, 0, &picks, shape)?].into());
    }
    // Ignored indices get zeros.
    let (places, picks): (Vec<_>, Vec<_>) =
        picks.into_iter().enumerate().filter(|&(_, at)| at != DROPPED).unzip();
    let found = take(x, 0..depth, 0, &picks, Shape::from([picks.len()]).concat(&x.shape().dims()[depth..]))?;
    Combine::Replace.rows(Tensor::zeros(x.dtype(), shape)?, &found, &places)
}

fn gather_nd_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    // The shape may not fit in the type of the indices.
    let indices = cx.cast(&op.inputs[1], DType::I64)?;
    first(op, |dy| cx.execute_one("ScatterNd", &[&indices, dy, &cx.shape(&op.inputs[0])?], policy(op.attrs)?))
}
