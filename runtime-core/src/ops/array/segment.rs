//! Reducing the rows that have the same segment id.

use super::backward::{first, whole};
use super::combine::{Combine, DROPPED};
use super::fill::repeated;
use super::gather::within;
use super::known::{planned, scalar, sizes, unranked};
use crate::error::invalid;
use crate::kernel::through_f32;
use crate::op::{Arg, AttrDef, Attrs, Backward, KernelFn, OpDef, Outputs, Spec};
use crate::ops::cast::cast;
use crate::tensor::{Number, Primitive, Wide, dispatch};
use crate::{Context, DType, Handle, PartialShape, Result, Tensor, bf16, f16};

const NUMBER: AttrDef = AttrDef::dtype("T", DType::NUMBERS);
const SUMMABLE: AttrDef = AttrDef::dtype("T", DType::NUMBERS_OR_COMPLEX);
const INDEX: AttrDef = AttrDef::dtype("Tindices", DType::INTEGERS);
const COUNT: AttrDef = AttrDef::index("Tnumsegments");
const INPUTS: &[Arg] = &[
    Arg::typed("data", "T"),
    Arg::typed("segment_ids", "Tindices"),
    Arg::typed("num_segments", "Tnumsegments"),
];
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];

pub(super) static SUM: OpDef = sorted_op("SegmentSum", |attrs, inputs| sorted(attrs, inputs, Combine::Add))
    .with_attrs(&[SUMMABLE, INDEX]);
pub(super) static MEAN: OpDef = sorted_op("SegmentMean", mean);
pub(super) static PROD: OpDef =
    sorted_op("SegmentProd", |attrs, inputs| sorted(attrs, inputs, Combine::Multiply));
pub(super) static MAX: OpDef = sorted_op("SegmentMax", |attrs, inputs| sorted(attrs, inputs, Combine::Max));
pub(super) static MIN: OpDef = sorted_op("SegmentMin", |attrs, inputs| sorted(attrs, inputs, Combine::Min));

pub(super) static UNSORTED_SUM: OpDef =
    unsorted_op("UnsortedSegmentSum", |attrs, inputs| unsorted(attrs, inputs, Combine::Add))
        .with_attrs(&[SUMMABLE, INDEX, COUNT])
        .with_gradient(sum_gradient);
pub(super) static UNSORTED_PROD: OpDef =
    unsorted_op("UnsortedSegmentProd", |attrs, inputs| unsorted(attrs, inputs, Combine::Multiply));
pub(super) static UNSORTED_MAX: OpDef =
    unsorted_op("UnsortedSegmentMax", |attrs, inputs| unsorted(attrs, inputs, Combine::Max));
pub(super) static UNSORTED_MIN: OpDef =
    unsorted_op("UnsortedSegmentMin", |attrs, inputs| unsorted(attrs, inputs, Combine::Min));

const fn sorted_op(name: &'static str, kernel: KernelFn) -> OpDef {
    OpDef::new(name, sorted_shape, kernel)
        .with_inputs(INPUTS.split_at(2).0)
        .with_outputs(OUTPUT)
        .with_attrs(&[NUMBER, INDEX])
}

const fn unsorted_op(name: &'static str, kernel: KernelFn) -> OpDef {
    OpDef::new(name, unsorted_shape, kernel)
        .with_inputs(INPUTS)
        .with_outputs(OUTPUT)
        .with_attrs(&[NUMBER, INDEX, COUNT])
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

/// An empty segment gets one in a product, and otherwise zero.
fn sorted(attrs: &Attrs, inputs: &[&Tensor], combine: Combine) -> Result<Outputs<Tensor>> {
    let (data, shape) = (inputs[0], planned(sorted_shape, attrs, inputs)?);
    let empty = cast(&Tensor::scalar(combine == Combine::Multiply), data.dtype())?;
    let (mut out, ids) = (repeated(&empty, shape)?, sizes(inputs[1], "segment_ids")?);
    if let Combine::Max | Combine::Min = combine {
        // The other segments start from one of their own rows.
        out = Combine::Replace.rows(out, data, &ids)?.remove(0);
    }
    combine.rows(out, data, &ids)
}

/// Integers are summed in their own type, and round towards zero.
fn mean(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    through_f32(inputs, |inputs| {
        let (mut means, ids) =
            (sorted(attrs, inputs, Combine::Add)?.remove(0), sizes(inputs[1], "segment_ids")?);
        let width = inputs[0].len() / ids.len().max(1);
        dispatch!(number means.dtype(), T => {
            let values = means.make_mut::<T>()?;
            for run in ids.chunk_by(|a, b| a == b) {
                for sum in &mut values[run[0] * width..][..width] {
                    *sum = sum.cast::<<T as Number>::Wide>().divide(run.len()).cast();
                }
            }
            Ok([means].into())
        })
    })
}

fn unsorted_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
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

/// An empty segment gets zero in a sum, one in a product, and otherwise the finite value that is farthest from
/// the wanted end. Rows with a negative id are left out.
fn unsorted(attrs: &Attrs, inputs: &[&Tensor], combine: Combine) -> Result<Outputs<Tensor>> {
    let (shape, dtype) = (planned(unsorted_shape, attrs, inputs)?, inputs[0].dtype());
    let position = |&id: &i64| if id < 0 { Ok(DROPPED) } else { within(id, shape.dims()[0]) };
    let positions = inputs[1].to_indices()?.iter().map(position).collect::<Result<Vec<_>>>()?;
    // The cast to an integer type saturates.
    let largest = match dtype {
        DType::F16 => f16::MAX.into(),
        DType::BF16 => bf16::MAX.into(),
        DType::F32 => f32::MAX.into(),
        _ => f64::MAX,
    };
    let empty = match combine {
        Combine::Max => -largest,
        Combine::Min => largest,
        Combine::Multiply => 1.0,
        _ => 0.0,
    };
    combine.rows(repeated(&cast(&Tensor::scalar(empty), dtype)?, shape)?, inputs[0], &positions)
}

fn sum_gradient(cx: &Context, op: &Backward<'_>) -> Result<Vec<Option<Handle>>> {
    first(op, |dy| {
        // Dropped rows pick a row of zeros, which is put in front.
        let leading = cx.op("OneHot", &[&whole(0), &cx.op("Rank", &[dy])?, &whole(1), &whole(0)])?;
        let padded = cx.op("Pad", &[dy, &cx.stack(&[&leading, &cx.zeros_like(&leading)?], 1)?])?;
        let rows = cx.maximum(&cx.add(&cx.cast(&op.inputs[1], DType::I64)?, whole(1))?, whole(0))?;
        cx.op("GatherV2", &[&padded, &rows, &whole(0)])
    })
}
