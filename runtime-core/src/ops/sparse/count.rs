//! Counts the values in each row of a dense, sparse or ragged tensor, and gives the counts as a sparse one.

use std::collections::BTreeMap;

use super::coo::Coo;
use super::plus;
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::ops::ragged::splits;
use crate::tensor::{Primitive, dispatch};
use crate::{DType, PartialShape, Result, Tensor};

const VALUES: Arg = Arg::typed("values", "T");
const WEIGHTS: Arg = Arg::typed("weights", "output_type");
const OUTPUTS: &[Arg] = &[
    Arg::fixed("output_indices", DType::I64),
    Arg::typed("output_values", "output_type"),
    Arg::fixed("output_dense_shape", DType::I64),
];
const ATTRS: &[AttrDef] = &[
    AttrDef::dtype("T", DType::INDICES),
    AttrDef::int("minlength").or(|| (-1_i64).into()),
    AttrDef::int("maxlength").or(|| (-1_i64).into()),
    AttrDef::flag("binary_output"),
    AttrDef::dtype("output_type", &[DType::I32, DType::I64, DType::F32, DType::F64]),
];

pub(super) static DENSE: OpDef = OpDef::new("DenseCountSparseOutput", shape, of_dense)
    .with_inputs(&[VALUES, WEIGHTS])
    .with_outputs(OUTPUTS)
    .with_attrs(ATTRS);

pub(super) static SPARSE: OpDef = OpDef::new("SparseCountSparseOutput", shape, of_sparse)
    .with_inputs(&[Arg::fixed("indices", DType::I64), VALUES, Arg::fixed("dense_shape", DType::I64), WEIGHTS])
    .with_outputs(OUTPUTS)
    .with_attrs(ATTRS);

pub(super) static RAGGED: OpDef = OpDef::new("RaggedCountSparseOutput", shape, of_ragged)
    .with_inputs(&[Arg::fixed("splits", DType::I64), VALUES, WEIGHTS])
    .with_outputs(OUTPUTS)
    .with_attrs(ATTRS);

fn shape(_: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok([2, 1, 1].map(PartialShape::of_rank).into())
}

fn of_dense(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (height, width) = match *inputs[0].shape().dims() {
        [width] => (None, width),
        [height, width] => (Some(height), width),
        _ => return Err(invalid!("`values` must be a vector or a matrix, not {}", inputs[0].shape())),
    };
    count(attrs, height, (0..inputs[0].len()).map(|entry| entry / width), inputs[0], inputs[1])
}

fn of_sparse(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let sparse = Coo::of(inputs)?.in_bounds()?;
    let height = match *inputs[2].to_shape()?.dims() {
        [] => return Err(invalid!("the sparse tensor cannot be a scalar")),
        [_] => None,
        [height, ..] => Some(height),
    };
    let rows = sparse.indices().map(|index| if height.is_some() { index[0] as usize } else { 0 });
    count(attrs, height, rows, inputs[1], inputs[3])
}

fn of_ragged(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let splits = splits::read(inputs[0], inputs[1].len())?;
    let rows = splits::ranges(&splits).enumerate().flat_map(|(row, values)| values.map(move |_| row));
    count(attrs, Some(splits.len().saturating_sub(1)), rows, inputs[1], inputs[2])
}

/// `rows` has the row of each value, and `height` is `None` for a vector. Empty weights count as ones.
fn count(
    attrs: &Attrs,
    height: Option<usize>,
    rows: impl Iterator<Item = usize>,
    values: &Tensor,
    weights: &Tensor,
) -> Result<Outputs<Tensor>> {
    if !weights.is_empty() && weights.shape() != values.shape() {
        return Err(invalid!("`weights` must be empty or {}, not {}", values.shape(), weights.shape()));
    }
    let (values, is_binary, limit) =
        (values.to_indices()?, attrs.bool("binary_output")?, attrs.int("maxlength")?);
    if let Some(value) = values.iter().find(|&&value| value < 0) {
        return Err(invalid!("cannot count the negative value {value}"));
    }
    let greatest = values.iter().copied().max().unwrap_or(0);
    let width = if limit < 0 { greatest.saturating_add(1).max(attrs.int("minlength")?) } else { limit };
    let counted = rows.zip(values).enumerate().filter(|&(_, (_, value))| value < width);
    let dense_shape = Tensor::vector(height.map(|height| height as i64).into_iter().chain([width]));
    dispatch!(number weights.dtype(), T => {
        let (mut counts, weights, one) = (BTreeMap::<_, T>::new(), weights.as_slice::<T>()?, T::from_i64(1));
        for (entry, (row, value)) in counted {
            let count = counts.entry([row as i64, value]).or_default();
            *count = if is_binary { one } else { plus(*count, weights.get(entry).copied().unwrap_or(one)) };
        }
        let indices = Tensor::vector(counts.keys().flat_map(|index| &index[2 - dense_shape.len()..]).copied());
        let indices = indices.reshape([counts.len(), dense_shape.len()])?;
        Ok([indices, Tensor::vector(counts.into_values()), dense_shape].into_iter().collect())
    })
}
