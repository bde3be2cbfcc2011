//! Gives each empty row one entry, as `safe_embedding_lookup_sparse` needs.

use std::iter;

use super::coo::{self, Coo, OUTPUT_INDICES, OUTPUT_VALUES, matrix};
use crate::error::invalid;
use crate::op::{Arg, Attrs, OpDef, Outputs, Spec};
use crate::ops::array::known::{ANY, scalar};
use crate::ops::ragged::splits::{self, ranges};
use crate::tensor::{allocate, dispatch};
use crate::{DType, PartialShape, Result, Tensor};

const VALUES: Arg = Arg::typed("values", "T");
const DEFAULT: Arg = Arg::typed("default_value", "T");
const IS_EMPTY: Arg = Arg::fixed("empty_row_indicator", DType::Bool);
const MOVED_TO: Arg = Arg::fixed("reverse_index_map", DType::I64);

pub(super) static SPARSE: OpDef = OpDef::new(
    "SparseFillEmptyRows",
    |_, inputs| shapes(PartialShape::new([None, coo::rank(inputs)]), inputs),
    |_, inputs| fill(&Coo::of(inputs)?, inputs[3]),
)
.with_inputs(&[Arg::fixed("indices", DType::I64), VALUES, Arg::fixed("dense_shape", DType::I64), DEFAULT])
.with_outputs(&[OUTPUT_INDICES, OUTPUT_VALUES, IS_EMPTY, MOVED_TO])
.with_attrs(&[ANY]);

pub(super) static RAGGED: OpDef =
    OpDef::new("RaggedFillEmptyRows", |_, inputs| shapes(PartialShape::of_rank(1), inputs), fill_ragged)
        .with_inputs(&[
            Arg::fixed("value_rowids", DType::I64),
            VALUES,
            Arg::fixed("nrows", DType::I64),
            DEFAULT,
        ])
        .with_outputs(&[Arg::fixed("output_value_rowids", DType::I64), OUTPUT_VALUES, IS_EMPTY, MOVED_TO])
        .with_attrs(&[ANY]);

fn shapes(indices: PartialShape, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[3], "default_value")?;
    let vector = PartialShape::of_rank(1);
    Ok(vec![indices, vector.clone(), vector, PartialShape::new([inputs[1].shape.dim(0)])])
}

/// Row ids are the indices of a sparse vector.
fn fill_ragged(_: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let sparse = Coo::new(&inputs[0].reshape([inputs[0].len(), 1])?, inputs[1], &inputs[2].reshape([1])?)?;
    let mut outputs = fill(&sparse, inputs[3])?;
    outputs[0] = outputs[0].reshape([outputs[0].len()])?;
    Ok(outputs)
}

fn fill(sparse: &Coo<'_>, default: &Tensor) -> Result<Outputs<Tensor>> {
    let &row_count = sparse.dims.first().ok_or_else(|| invalid!("a scalar has no rows"))?;
    let mut entries: Vec<_> = (0..sparse.len()).collect();
    entries.sort_by_key(|&entry| sparse.index(entry)[0]);
    let rows = splits::from_row_ids(entries.iter().map(|&entry| sparse.index(entry)[0]), row_count as usize)?;
    let count = ranges(&rows).map(|row| row.len().max(1)).sum();
    // Each output's row, and its entry unless it is new.
    let outputs = || {
        ranges(&rows).zip(0_i64..).flat_map(|(range, row)| {
            let new = range.is_empty().then_some(None);
            entries[range].iter().copied().map(Some).chain(new).map(move |entry| (row, entry))
        })
    };

    let indices = outputs().flat_map(|(row, entry)| {
        let rest = (1..sparse.rank()).map(move |axis| entry.map_or(0, |entry| sparse.index(entry)[axis]));
        iter::once(row).chain(rest)
    });
    let indices = matrix(count, sparse.rank(), indices)?;
    let values = dispatch!(any default.dtype(), T => {
        let (old, default) = (sparse.values.as_slice::<T>()?, default.to_scalar::<T>()?);
        let mut values = allocate::<T>(&[count].into())?;
        values.extend(outputs().map(|(_, entry)| entry.map_or(&default, |entry| &old[entry])).cloned());
        Tensor::new([count], values)?
    });
    let mut moved_to = vec![0_i64; sparse.len()];
    for ((_, entry), position) in outputs().zip(0..) {
        if let Some(entry) = entry {
            moved_to[entry] = position;
        }
    }
    let is_empty = Tensor::vector(ranges(&rows).map(|row| row.is_empty()));
    Ok(vec![indices, values, is_empty, Tensor::vector(moved_to)].into())
}
