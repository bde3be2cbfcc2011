//! Dealing rows out to several tensors, and merging them again. Lookups in sharded embeddings do both.

use super::combine::Combine;
use super::gather::{take, within};
use super::known::{ANY, COUNT, planned, sizes};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) static DYNAMIC_PARTITION: OpDef = OpDef::new("DynamicPartition", partition_shape, partition)
    .with_inputs(&[Arg::typed("data", "T"), Arg::fixed("partitions", DType::I32)])
    .with_outputs(&[Arg::several("outputs", "num_partitions", "T")])
    .with_attrs(&[AttrDef::int("num_partitions"), ANY]);

pub(super) static DYNAMIC_STITCH: OpDef = stitching("DynamicStitch");
pub(super) static PARALLEL_DYNAMIC_STITCH: OpDef = stitching("ParallelDynamicStitch");

const fn stitching(name: &'static str) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::repeated("indices", "N", DType::I32), Arg::several("data", "N", "T")];
    const OUTPUTS: &[Arg] = &[Arg::typed("merged", "T")];
    OpDef::new(name, stitch_shape, stitch).with_inputs(INPUTS).with_outputs(OUTPUTS).with_attrs(&[COUNT, ANY])
}

/// The shape of the part of `data` that goes with one element of `indices`.
fn row_shape(data: &PartialShape, indices: &PartialShape) -> Result<PartialShape> {
    let (Some(dims), Some(rank)) = (data.dims(), indices.rank()) else { return Ok(PartialShape::unknown()) };
    match dims.split_at_checked(rank) {
        Some((outer, inner)) if indices.merge(&PartialShape::new(outer.iter().copied())).is_ok() => {
            Ok(PartialShape::new(inner.iter().copied()))
        }
        _ => Err(invalid!("`data` of shape {data} does not start with the shape of its indices, {indices}")),
    }
}

/// Binding has bounded the number of partitions.
fn partition_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let shape = PartialShape::of_rank(1).concat(&row_shape(&inputs[0].shape, &inputs[1].shape)?);
    Ok(vec![shape; attrs.int("num_partitions")? as usize])
}

fn partition(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (data, rank, count) = (inputs[0], inputs[1].shape().rank(), attrs.int("num_partitions")? as usize);
    row_shape(&data.shape().into(), &inputs[1].shape().into())?;
    let mut picks = vec![Vec::new(); count];
    for (row, &number) in inputs[1].as_slice::<i32>()?.iter().enumerate() {
        picks[within(number.into(), count)?].push(row);
    }
    let shape = |rows: usize| Shape::from([rows]).concat(&data.shape().dims()[rank..]);
    picks.iter().map(|picks| take(data, 0..rank, 0, picks, shape(picks.len()))).collect()
}

fn stitch_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let (indices, data) = inputs.split_at(inputs.len() / 2);
    let (mut row, mut length) = (PartialShape::unknown(), Some(0));
    for (indices, data) in indices.iter().zip(data) {
        row = row.merge(&row_shape(&data.shape, &indices.shape)?)?;
        let named = indices.value.as_ref().map(|indices| sizes(indices, "indices")).transpose()?;
        length =
            length.zip(named).map(|(length, named)| named.iter().fold(length, |most, at| most.max(at + 1)));
    }
    Ok(vec![PartialShape::new([length]).concat(&row)])
}

/// Of two rows with one index the later wins, and a row that no index names is zeros.
fn stitch(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (indices, data) = inputs.split_at(inputs.len() / 2);
    let mut out = Tensor::zeros(data[0].dtype(), planned(stitch_shape, attrs, inputs)?)?;
    for (indices, rows) in indices.iter().zip(data) {
        out = Combine::Replace.rows(out, rows, &sizes(indices, "indices")?)?.remove(0);
    }
    Ok([out].into())
}
