//! Ragged tensors as dense and as sparse ones.

use super::broadcast_to;
use super::splits::{self, TSPLITS, longest, ranges};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{ANY, Dim, unranked};
use crate::tensor::{allocate, dispatch};
use crate::{DType, Element, PartialShape, Result, Shape, Tensor};

pub(super) static TO_TENSOR: OpDef = OpDef::new("RaggedTensorToTensor", dense_shape, to_dense)
    .with_inputs(&[
        Arg::typed("shape", "Tshape"),
        Arg::typed("values", "T"),
        Arg::typed("default_value", "T"),
        Arg::several("row_partition_tensors", "num_row_partition_tensors", "Tindex"),
    ])
    .with_outputs(&[Arg::typed("result", "T")])
    .with_attrs(&[
        ANY,
        AttrDef::dtype("Tindex", DType::INDICES),
        AttrDef::dtype("Tshape", DType::INDICES),
        AttrDef::int("num_row_partition_tensors"),
        AttrDef::new("row_partition_types", AttrKind::Strings),
    ]);

pub(super) static TO_SPARSE: OpDef = OpDef::new("RaggedTensorToSparse", sparse_shape, to_sparse)
    .with_inputs(&[
        Arg::several("rt_nested_splits", "RAGGED_RANK", "Tsplits"),
        Arg::typed("rt_dense_values", "T"),
    ])
    .with_outputs(&[
        Arg::fixed("sparse_indices", DType::I64),
        Arg::typed("sparse_values", "T"),
        Arg::fixed("sparse_dense_shape", DType::I64),
    ])
    .with_attrs(&[AttrDef::int("RAGGED_RANK"), ANY, TSPLITS]);

/// What `shape` and the values settle of the result. In `shape`, -1 leaves a length or the rank open.
fn wanted_dims(attrs: &Attrs, shape: Option<&Tensor>, values: &[Dim]) -> Result<Vec<Dim>> {
    let ragged_rank =
        attrs.strings("row_partition_types")?.iter().filter(|&kind| kind != "FIRST_DIM_SIZE").count();
    let (_, inner) = values.split_first().ok_or_else(|| invalid!("the values cannot be a scalar"))?;
    let own = PartialShape::new(vec![None; ragged_rank + 1].into_iter().chain(inner.iter().copied()));
    let wanted = match shape.map(|shape| (shape.shape().rank(), shape.to_indices())) {
        None => PartialShape::unknown(),
        Some((0, Ok(dims))) if dims[0] == -1 => PartialShape::unknown(),
        Some((1, Ok(dims))) if dims.iter().all(|&dim| dim >= -1) => {
            PartialShape::new(dims.iter().map(|&dim| dim.try_into().ok()))
        }
        _ => return Err(invalid!("`shape` must be -1, or a vector of lengths and -1")),
    };
    own.merge(&wanted)?.with_rank(ragged_rank + values.len())
}

fn dense_shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let Some(values) = inputs[1].shape.dims() else { return unranked() };
    Ok(vec![PartialShape::new(wanted_dims(attrs, inputs[0].value.as_ref(), values)?)])
}

/// The splits of each level, whichever way its rows are given.
fn partitions(kinds: &[String], tensors: &[&Tensor], values: usize) -> Result<Vec<Vec<usize>>> {
    let misfit = || invalid!("cannot read {} row partitions as {kinds:?}", tensors.len());
    // The number of rows in the next level, where it is known.
    let (mut levels, mut rows) = (Vec::new(), None);
    for (index, (kind, tensor)) in kinds.iter().zip(tensors).enumerate() {
        let level = match (kind.as_str(), rows) {
            ("FIRST_DIM_SIZE", _) if index == 0 => {
                let count = tensor.to_index()?;
                rows = Some(usize::try_from(count).map_err(|_| invalid!("there cannot be {count} rows"))?);
                continue;
            }
            ("ROW_SPLITS", _) => splits::read_any(tensor)?,
            ("VALUE_ROWIDS", Some(rows)) => splits::from_row_ids(tensor.to_indices()?, rows)?,
            _ => return Err(misfit()),
        };
        if let Some(rows) = rows.filter(|&rows| rows != level.len() - 1) {
            return Err(invalid!("partition {index} has {} rows, not {rows}", level.len() - 1));
        }
        rows = Some(splits::total(&level));
        levels.push(level);
    }
    match rows {
        _ if kinds.len() != tensors.len() || levels.is_empty() => Err(misfit()),
        Some(rows) if rows != values => Err(invalid!("the rows hold {rows} values, but there are {values}")),
        _ => Ok(levels),
    }
}

fn to_dense(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (values, dims) = (inputs[1], inputs[1].shape().dims());
    let wanted = wanted_dims(attrs, Some(inputs[0]), &dims.iter().copied().map(Some).collect::<Vec<_>>())?;
    let levels = partitions(attrs.strings("row_partition_types")?, &inputs[3..], dims[0])?;
    let least = [levels[0].len() - 1].into_iter().chain(levels.iter().map(|level| longest(level)));
    let outer: Shape = wanted.iter().zip(least).map(|(wanted, least)| wanted.unwrap_or(least)).collect();
    let default =
        broadcast_to(inputs[2], &dims[1..].into()).map_err(|error| error.context("`default_value`"))?;
    let mut out = broadcast_to(&default, &outer.concat(&dims[1..]))?;
    if !out.is_empty() {
        dispatch!(any values.dtype(), T => {
            copy_rows::<T>(&levels, outer.dims(), default.len(), values.as_slice()?, out.make_mut()?);
        });
    }
    Ok([out].into())
}

/// Copies what fits in `dims`, the lengths of the outer axes of `out`. Each value is `width` elements.
fn copy_rows<T: Element>(levels: &[Vec<usize>], dims: &[usize], width: usize, values: &[T], out: &mut [T]) {
    // Runs of rows that are kept: where they are in their level, and where the first goes in the output.
    let mut runs = vec![(0..dims[0].min(levels[0].len() - 1), 0)];
    for (level, &length) in levels.iter().zip(&dims[1..]) {
        let rows = runs.into_iter().flat_map(|(rows, first)| rows.zip(first..));
        runs = rows
            .map(|(row, at)| (level[row]..level[row + 1].min(level[row] + length), at * length))
            .collect();
    }
    for (rows, at) in runs {
        out[at * width..][..rows.len() * width]
            .clone_from_slice(&values[rows.start * width..rows.end * width]);
    }
}

fn sparse_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let rank = inputs[inputs.len() - 1].shape.rank().map(|rank| rank + inputs.len() - 1);
    Ok(vec![PartialShape::new([None, rank]), PartialShape::of_rank(1), PartialShape::new([rank])])
}

fn to_sparse(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (values, levels) = (inputs[inputs.len() - 1], &inputs[..inputs.len() - 1]);
    let (levels, inner) = (splits::read_nested(levels, values)?, &values.shape().dims()[1..]);
    let outer = [levels[0].len() - 1].into_iter().chain(levels.iter().map(|level| longest(level)));
    let dense_shape = Tensor::indices(outer.chain(inner.iter().copied()));
    let (rank, width) = (dense_shape.len(), inner.iter().product::<usize>());
    let shape = Shape::from([values.len(), rank]);
    let mut indices = allocate::<i64>(&shape)?;
    let row_ids = |level: &Vec<usize>| {
        ranges(level).enumerate().flat_map(|(row, values)| values.map(move |_| row)).collect()
    };
    let row_ids: Vec<Vec<usize>> =
        if values.is_empty() { Vec::new() } else { levels.iter().map(row_ids).collect() };
    for element in 0..values.len() {
        // An index is found from the innermost axis outwards, and then turned round.
        let (start, mut within, mut at) = (indices.len(), element % width, element / width);
        for length in inner.iter().rev() {
            indices.push((within % length) as i64);
            within /= length;
        }
        for (level, row_ids) in levels.iter().zip(&row_ids).rev() {
            indices.push((at - level[row_ids[at]]) as i64);
            at = row_ids[at];
        }
        indices.push(at as i64);
        indices[start..].reverse();
    }
    Ok(vec![Tensor::new(shape, indices)?, values.reshape([values.len()])?, dense_shape].into())
}
