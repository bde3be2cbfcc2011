//! `RaggedGather`: picks rows of the outermost axis.

use super::splits::{self, TSPLITS};
use super::{any_rows, take_rows};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::{DType, PartialShape, Result, Tensor};

pub(super) static GATHER: OpDef = OpDef::new("RaggedGather", shape, kernel)
    .with_inputs(&[
        Arg::several("params_nested_splits", "PARAMS_RAGGED_RANK", "Tsplits"),
        Arg::typed("params_dense_values", "Tvalues"),
        Arg::typed("indices", "Tindices"),
    ])
    .with_outputs(&[
        Arg::several("output_nested_splits", "OUTPUT_RAGGED_RANK", "Tsplits"),
        Arg::typed("output_dense_values", "Tvalues"),
    ])
    .with_attrs(&[
        AttrDef::dtype("Tvalues", DType::ALL),
        AttrDef::dtype("Tindices", DType::INDICES),
        TSPLITS,
        AttrDef::int("PARAMS_RAGGED_RANK"),
        AttrDef::int("OUTPUT_RAGGED_RANK"),
    ]);

fn shape(attrs: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    let mut shapes = vec![PartialShape::of_rank(1); attrs.int("OUTPUT_RAGGED_RANK")? as usize];
    shapes.push(any_rows(&inputs[inputs.len() - 2])?);
    Ok(shapes)
}

fn kernel(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (levels, rest) = inputs.split_at(inputs.len() - 2);
    let (values, indices) = (rest[0], rest[1]);
    let levels = splits::read_nested(levels, values)?;
    let rows = levels[0].len() - 1;
    let row = |&index: &i64| {
        let row = usize::try_from(index).ok().filter(|&row| row < rows);
        row.ok_or_else(|| invalid!("index {index} is not in [0, {rows})"))
    };
    let mut picks = indices.to_indices()?.iter().map(row).collect::<Result<Vec<_>>>()?;
    let mut out_levels = splits::of_dense(indices.shape().dims())?;
    for level in &levels {
        let out_level = splits::from_lengths(picks.iter().map(|&row| level[row + 1] - level[row]))?;
        let mut children = splits::zeros(splits::total(&out_level))?;
        children.clear();
        children.extend(picks.iter().flat_map(|&row| level[row]..level[row + 1]));
        picks = children;
        out_levels.push(out_level);
    }
    // A scalar index takes the outermost axis away.
    let out_levels = &out_levels[usize::from(indices.shape().rank() == 0)..];
    if attrs.int("OUTPUT_RAGGED_RANK")? != out_levels.len() as i64 {
        return Err(invalid!("`OUTPUT_RAGGED_RANK` must be {} for these inputs", out_levels.len()));
    }
    let out_levels = out_levels.iter().map(|level| splits::to_tensor(level, inputs[0].dtype()));
    out_levels.chain([take_rows(values, &picks)]).collect()
}
