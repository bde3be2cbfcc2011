//! Picking slices by index, and summing them back.

use std::ops::Range;

use super::backward::{first, rank_of, sum_into, whole};
use super::known::{axis_in, planned, scalar, shape_in, sizes, unranked};
use crate::error::invalid;
use crate::kernel::through_f32;
use crate::op::{Arg, AttrDef, Attrs, Backward, OpDef, Outputs, Spec};
use crate::tensor::{Number, Primitive, Wide, allocate, axis, dispatch, filled};
use crate::{Context, DType, Handle, PartialShape, Result, Shape, Tensor};

pub(super) const POLICY: AttrDef =
    AttrDef::choice("bad_indices_policy", &["", "DEFAULT", "ERROR"]).or(|| "".into());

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

pub(super) static SCATTER_ND: OpDef = OpDef::new("ScatterNd", scatter_shape, scatter)
    .with_inputs(&[
        Arg::typed("indices", "Tindices"),
        Arg::typed("updates", "T"),
        Arg::typed("shape", "Tindices"),
    ])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[AttrDef::dtype("T", DType::NUMBERS), AttrDef::dtype("Tindices", DType::INTEGERS), POLICY])
    .with_gradient(scatter_gradient);

pub(super) static UNSORTED_SEGMENT_SUM: OpDef = OpDef::new("UnsortedSegmentSum", segment_shape, segment_sum)
    .with_inputs(&[
        Arg::typed("data", "T"),
        Arg::typed("segment_ids", "Tindices"),
        Arg::typed("num_segments", "Tnumsegments"),
    ])
    .with_outputs(&[Arg::typed("output", "T")])
    .with_attrs(&[
        AttrDef::dtype("T", DType::NUMBERS),
        AttrDef::dtype("Tindices", DType::INTEGERS),
        AttrDef::index("Tnumsegments"),
    ])
    .with_gradient(segment_gradient);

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

/// Zeros, to which each row of `x` is added at its checked position. [`DROPPED`] rows are left out.
pub(super) fn add_rows(x: &Tensor, positions: &[usize], shape: &Shape) -> Result<Outputs<Tensor>> {
    fn add<T: Number>(x: &Tensor, positions: &[usize], shape: &Shape) -> Result<Tensor> {
        let (mut out, width) = (filled(shape, T::default())?, (x.len() / positions.len().max(1)).max(1));
        for (row, &at) in
            x.as_slice::<T>()?.chunks_exact(width).zip(positions).filter(|row| *row.1 != DROPPED)
        {
            for (sum, value) in out[at * width..][..width].iter_mut().zip(row) {
                *sum = sum.cast::<T::Wide>().plus(value.cast()).cast();
            }
        }
        Tensor::new(shape.clone(), out)
    }
    through_f32(&[x], |x| Ok([dispatch!(number x[0].dtype(), T => add::<T>(x[0], positions, shape))?].into()))
}

pub(super) const DROPPED: usize = usize::MAX;

pub(super) fn within(index: i64, length: usize) -> Result<usize> {
    let fits = usize::try_from(index).ok().filter(|&index| index < length);
    fits.ok_or_else(|| invalid!("index {index} is not in [0, {length})"))
}

/// The flat position in the leading axes of `shape` of each innermost row of `indices`, and their number.
pub(super) fn flatten(indices: &Tensor, shape: &Shape) -> Result<(Vec<usize>, usize)> {
    let (&depth, outer) = indices.shape().dims().split_last().unwrap_or((&0, &[]));
    let count = outer.iter().product::<usize>();
    // Rows of no indices take no room, so their number can be anything.
    allocate::<u64>(&[count].into())?;
    let values = indices.to_indices()?;
    let position = |row: usize| {
        let index = &values[row * depth..][..depth];
        let flat = index
            .iter()
            .zip(shape.dims())
            .try_fold(0, |flat, (&at, &length)| within(at, length).map(|at| flat * length + at));
        flat.map_err(|_| invalid!("index {index:?} is outside {shape}"))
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
    let (picks, depth) = flatten(inputs[1], inputs[0].shape())?;
    Ok([take(inputs[0], 0..depth, 0, &picks, shape)?].into())
}

fn gather_nd_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    // The shape may not fit in the type of the indices.
    let indices = cx.cast(&op.inputs[1], DType::I64)?;
    first(op, |dy| cx.op("ScatterNd", &[&indices, dy, &cx.shape(&op.inputs[0])?]))
}

fn scatter_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (shape, updates) = (shape_in(&inputs[2])?, &inputs[1].shape);
    let wanted = slices(&shape, &inputs[0].shape)?;
    wanted.merge(updates).map_err(|_| invalid!("`updates` must have shape {wanted}, not {updates}"))?;
    Ok(vec![shape])
}

fn scatter(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(scatter_shape, attrs, inputs)?;
    add_rows(inputs[1], &flatten(inputs[0], &shape)?.0, &shape)
}

fn scatter_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    op.each(|_| cx.op("GatherNd", &[op.dy()?, &op.inputs[0]]).map(Some))
}

pub(super) fn segment_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[2], "num_segments")?;
    let count =
        inputs[2].value.as_ref().map(|count| sizes(count, "num_segments")).transpose()?.map(|count| count[0]);
    let (data, ids) = (&inputs[0].shape, &inputs[1].shape);
    let (Some(dims), Some(rank)) = (data.dims(), ids.rank()) else { return unranked() };
    match dims.split_at_checked(rank) {
        Some((outer, inner)) if ids.merge(&PartialShape::new(outer.iter().copied())).is_ok() => {
            Ok(vec![PartialShape::new([&[count], inner].concat())])
        }
        _ => Err(invalid!("`data` of shape {data} does not start with the shape of `segment_ids`, {ids}")),
    }
}

fn segment_sum(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(segment_shape, attrs, inputs)?;
    let position = |&id: &i64| if id < 0 { Ok(DROPPED) } else { within(id, shape.dims()[0]) };
    add_rows(inputs[0], &inputs[1].to_indices()?.iter().map(position).collect::<Result<Vec<_>>>()?, &shape)
}

fn segment_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    first(op, |dy| {
        // Dropped rows pick a row of zeros, which is put in front.
        let leading = cx.op("OneHot", &[&whole(0), &cx.op("Rank", &[dy])?, &whole(1), &whole(0)])?;
        let padded = cx.op("Pad", &[dy, &cx.stack(&[&leading, &cx.zeros_like(&leading)?], 1)?])?;
        let rows = cx.maximum(&cx.add(&cx.cast(&op.inputs[1], DType::I64)?, whole(1))?, whole(0))?;
        cx.op("GatherV2", &[&padded, &rows, &whole(0)])
    })
}
