//! Writing slices into a tensor, and gathering them into segments or bins.

use std::cmp::Ordering;

use super::gather::{DROPPED, POLICY, add_rows, flatten, segment_shape, slices, within};
use super::known::{ANY, planned, scalar, sizes, unranked};
use crate::error::invalid;
use crate::kernel::through_f32;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::tensor::{Element, Number, Primitive, Wide, dispatch, filled};
use crate::{DType, PartialShape, Result, Shape, Tensor};

const NUMBER: AttrDef = AttrDef::dtype("T", DType::NUMBERS);
const INDEX: AttrDef = AttrDef::dtype("Tindices", DType::INTEGERS);
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];
const SCATTER: &[Arg] =
    &[Arg::typed("tensor", "T"), Arg::typed("indices", "Tindices"), Arg::typed("updates", "T")];
const SEGMENTS: &[Arg] = &[
    Arg::typed("data", "T"),
    Arg::typed("segment_ids", "Tindices"),
    Arg::typed("num_segments", "Tnumsegments"),
];

pub(super) static UPDATE: OpDef = OpDef::new(
    "TensorScatterUpdate",
    scatter_shape,
    |attrs, inputs| dispatch!(any inputs[0].dtype(), T => scatter::<T>(attrs, inputs, T::clone_from)),
)
.with_inputs(SCATTER)
.with_outputs(OUTPUT)
.with_attrs(&[ANY, INDEX, POLICY]);

pub(super) static ADD: OpDef = OpDef::new(
    "TensorScatterAdd",
    scatter_shape,
    |attrs, inputs| dispatch!(number inputs[0].dtype(), T => scatter::<T>(attrs, inputs, add)),
)
.with_inputs(SCATTER)
.with_outputs(OUTPUT)
.with_attrs(&[NUMBER, INDEX, POLICY]);

pub(super) static MAX: OpDef = OpDef::new("TensorScatterMax", scatter_shape,
    |attrs, inputs| dispatch!(number inputs[0].dtype(), T => scatter::<T>(attrs, inputs, keep(Ordering::Greater))),
).with_inputs(SCATTER).with_outputs(OUTPUT).with_attrs(&[NUMBER, INDEX, POLICY]);

pub(super) static MIN: OpDef = OpDef::new("TensorScatterMin", scatter_shape,
    |attrs, inputs| dispatch!(number inputs[0].dtype(), T => scatter::<T>(attrs, inputs, keep(Ordering::Less))),
).with_inputs(SCATTER).with_outputs(OUTPUT).with_attrs(&[NUMBER, INDEX, POLICY]);

pub(super) static SEGMENT_SUM: OpDef = OpDef::new("SegmentSum", sorted_shape, segment_sum)
    .with_inputs(SEGMENTS.split_at(2).0)
    .with_outputs(OUTPUT)
    .with_attrs(&[NUMBER, INDEX]);

pub(super) static SEGMENT_MEAN: OpDef = OpDef::new("SegmentMean", sorted_shape, segment_mean)
    .with_inputs(SEGMENTS.split_at(2).0)
    .with_outputs(OUTPUT)
    .with_attrs(&[AttrDef::dtype("T", DType::FLOATS), INDEX]);

pub(super) static SEGMENT_MAX: OpDef =
    OpDef::new("SegmentMax", sorted_shape, |attrs, inputs| sorted_extreme(attrs, inputs, Ordering::Greater))
        .with_inputs(SEGMENTS.split_at(2).0)
        .with_outputs(OUTPUT)
        .with_attrs(&[NUMBER, INDEX]);

pub(super) static UNSORTED_MAX: OpDef = OpDef::new("UnsortedSegmentMax", segment_shape, |attrs, inputs| {
    unsorted_extreme(attrs, inputs, Ordering::Greater)
})
.with_inputs(SEGMENTS)
.with_outputs(OUTPUT)
.with_attrs(&[NUMBER, INDEX, AttrDef::index("Tnumsegments")]);

pub(super) static SEGMENT_MIN: OpDef =
    OpDef::new("SegmentMin", sorted_shape, |attrs, inputs| sorted_extreme(attrs, inputs, Ordering::Less))
        .with_inputs(SEGMENTS.split_at(2).0)
        .with_outputs(OUTPUT)
        .with_attrs(&[NUMBER, INDEX]);

pub(super) static UNSORTED_MIN: OpDef = OpDef::new("UnsortedSegmentMin", segment_shape, |attrs, inputs| {
    unsorted_extreme(attrs, inputs, Ordering::Less)
})
.with_inputs(SEGMENTS)
.with_outputs(OUTPUT)
.with_attrs(&[NUMBER, INDEX, AttrDef::index("Tnumsegments")]);

pub(super) static BINCOUNT: OpDef = OpDef::new("Bincount", bins_shape, bincount)
    .with_inputs(&[Arg::fixed("arr", DType::I32), Arg::fixed("size", DType::I32), Arg::typed("weights", "T")])
    .with_outputs(&[Arg::typed("bins", "T")])
    .with_attrs(&[NUMBER]);

pub(super) static DENSE_BINCOUNT: OpDef = OpDef::new("DenseBincount", dense_bins_shape, dense_bincount)
    .with_inputs(&[Arg::typed("input", "Tidx"), Arg::typed("size", "Tidx"), Arg::typed("weights", "T")])
    .with_outputs(OUTPUT)
    .with_attrs(&[AttrDef::dtype("Tidx", DType::INDICES), NUMBER, AttrDef::flag("binary_output")]);

fn add<T: Number>(sum: &mut T, value: &T) {
    *sum = sum.cast::<T::Wide>().plus(value.cast()).cast();
}

/// A fold that takes each value that compares with the one it holds as `wanted`.
fn keep<T: Number>(wanted: Ordering) -> impl Fn(&mut T, &T) {
    move |held, value| {
        if value.partial_cmp(held) == Some(wanted) {
            *held = *value
        }
    }
}

/// Folds each row of `rows` into the row of `out` at its checked position.
fn fold_rows<T: Element>(
    mut out: Tensor,
    rows: &Tensor,
    positions: &[usize],
    fold: impl Fn(&mut T, &T),
) -> Result<Outputs<Tensor>> {
    let (width, values) = ((rows.len() / positions.len().max(1)).max(1), out.make_mut::<T>()?);
    for (row, &at) in rows.as_slice::<T>()?.chunks_exact(width).zip(positions).filter(|row| *row.1 != DROPPED)
    {
        values[at * width..].iter_mut().zip(row).for_each(|(old, new)| fold(old, new));
    }
    Ok([out].into())
}

fn scatter_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (wanted, updates) = (slices(&inputs[0].shape, &inputs[1].shape)?, &inputs[2].shape);
    wanted.merge(updates).map_err(|_| invalid!("`updates` must have shape {wanted}, not {updates}"))?;
    Ok(vec![inputs[0].shape.clone()])
}

fn scatter<T: Element>(
    attrs: &Attrs,
    inputs: &[&Tensor],
    fold: impl Fn(&mut T, &T),
) -> Result<Outputs<Tensor>> {
    let shape = planned(scatter_shape, attrs, inputs)?;
    fold_rows(inputs[0].clone(), inputs[2], &flatten(inputs[1], &shape)?.0, fold)
}

fn sorted_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (data, ids) = (&inputs[0].shape, &inputs[1].shape);
    let Some(dims) = data.dims() else { return unranked() };
    if dims.is_empty() || ids.merge(&PartialShape::new([dims[0]])).is_err() {
        return Err(invalid!("`segment_ids` of shape {ids} must name a segment for each row of {data}"));
    }
    let ids = inputs[1].value.as_ref().map(|ids| sizes(ids, "segment_ids")).transpose()?;
    if ids.as_ref().is_some_and(|ids| !ids.is_sorted()) {
        return Err(invalid!("`segment_ids` must be sorted"));
    }
    let count = ids.map(|ids| ids.last().map_or(0, |last| last + 1));
    Ok(vec![PartialShape::new([&[count], &dims[1..]].concat())])
}

fn segment_sum(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(sorted_shape, attrs, inputs)?;
    add_rows(inputs[0], &sizes(inputs[1], "segment_ids")?, &shape)
}

/// An empty segment gets zero.
fn segment_mean(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    through_f32(inputs, |inputs| {
        let (mut means, ids) = (segment_sum(attrs, inputs)?[0].clone(), sizes(inputs[1], "segment_ids")?);
        let width = inputs[0].len() / ids.len().max(1);
        dispatch!(real means.dtype(), T => {
            let values = means.make_mut::<T>()?;
            for run in ids.chunk_by(|a, b| a == b) {
                values[run[0] * width..][..width].iter_mut().for_each(|sum| *sum /= run.len() as T);
            }
            Ok([means].into())
        })
    })
}

/// An empty segment gets zero, and each of the others starts from one of its own rows.
fn sorted_extreme(attrs: &Attrs, inputs: &[&Tensor], wanted: Ordering) -> Result<Outputs<Tensor>> {
    let (data, shape) = (inputs[0], planned(sorted_shape, attrs, inputs)?);
    let (zeros, ids) = (Tensor::zeros(data.dtype(), shape)?, sizes(inputs[1], "segment_ids")?);
    dispatch!(number data.dtype(), T => {
        let start = fold_rows::<T>(zeros, data, &ids, T::clone_from)?[0].clone();
        fold_rows::<T>(start, data, &ids, keep(wanted))
    })
}

/// An empty segment gets the finite value that is farthest from the wanted end.
fn unsorted_extreme(attrs: &Attrs, inputs: &[&Tensor], wanted: Ordering) -> Result<Outputs<Tensor>> {
    let (shape, dtype) = (planned(segment_shape, attrs, inputs)?, inputs[0].dtype());
    let position = |&id: &i64| if id < 0 { Ok(DROPPED) } else { within(id, shape.dims()[0]) };
    let positions = inputs[1].to_indices()?.iter().map(position).collect::<Result<Vec<_>>>()?;
    let least = match dtype {
        DType::F16 => crate::f16::MIN.into(),
        DType::BF16 => crate::bf16::MIN.into(),
        DType::F32 => f32::MIN.into(),
        _ => f64::MIN,
    };
    let start = if wanted.is_gt() { least } else { -least };
    dispatch!(number dtype, T => {
        let out = Tensor::new(shape.clone(), filled(&shape, T::from_f64(start))?)?;
        fold_rows::<T>(out, inputs[0], &positions, keep(wanted))
    })
}

fn bins_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[1], "size")?;
    let size = inputs[1].value.as_ref().map(|size| sizes(size, "size")).transpose()?;
    Ok(vec![PartialShape::new([size.map(|size| size[0])])])
}

fn dense_bins_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let bins = bins_shape(attrs, inputs)?;
    match inputs[0].shape.dims() {
        None => unranked(),
        Some([] | [_]) => Ok(bins),
        Some(&[rows, _]) => Ok(vec![PartialShape::new([rows]).concat(&bins[0])]),
        Some(_) => Err(invalid!("`input` can have at most 2 axes, but has shape {}", inputs[0].shape)),
    }
}

fn bincount(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    count(inputs, planned(bins_shape, attrs, inputs)?, false)
}

fn dense_bincount(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    count(inputs, planned(dense_bins_shape, attrs, inputs)?, attrs.bool("binary_output")?)
}

/// Values past the last bin are left out, and empty weights count as ones.
fn count(inputs: &[&Tensor], shape: Shape, is_binary: bool) -> Result<Outputs<Tensor>> {
    let (values, weights, size) = (inputs[0], inputs[2], shape.dims()[shape.rank() - 1]);
    if !weights.is_empty() && weights.shape() != values.shape() {
        return Err(invalid!("`weights` must be empty or {}, not {}", values.shape(), weights.shape()));
    }
    let run = if shape.rank() == 2 { values.shape().dims()[1] } else { values.len() };
    let position = |(at, &bin): (usize, &i64)| match usize::try_from(bin) {
        Ok(bin) => Ok(if bin < size { at / run * size + bin } else { DROPPED }),
        Err(_) => Err(invalid!("cannot count the negative value {bin}")),
    };
    let positions = values.to_indices()?.iter().enumerate().map(position).collect::<Result<Vec<_>>>()?;
    let bins = Tensor::zeros(weights.dtype(), shape)?;
    dispatch!(number weights.dtype(), T => {
        let ones = || Tensor::vector(positions.iter().map(|_| T::from_i64(1)));
        let terms = if is_binary || weights.is_empty() { ones() } else { weights.clone() };
        fold_rows::<T>(bins, &terms, &positions, |bin, term| if is_binary { *bin = *term } else { add(bin, term) })
    })
}
