//! Row splits: row `i` holds the values `splits[i]..splits[i + 1]`.

use std::ops::Range;

use crate::error::invalid;
use crate::op::{AttrDef, Spec};
use crate::tensor::filled;
use crate::{DType, Result, Tensor};

pub(in crate::ops) const TSPLITS: AttrDef =
    AttrDef::dtype("Tsplits", DType::INDICES).or(|| DType::I64.into());

/// Checked splits of `values` values. There is at least one.
pub(in crate::ops) fn read(splits: &Tensor, values: usize) -> Result<Vec<usize>> {
    let splits = read_any(splits)?;
    match total(&splits) {
        end if end == values => Ok(splits),
        end => Err(invalid!("the row splits end at {end}, but there are {values} values")),
    }
}

/// As [`read`], wherever they end.
pub(super) fn read_any(splits: &Tensor) -> Result<Vec<usize>> {
    let values = splits.to_indices()?;
    if splits.shape().rank() != 1 || values.first() != Some(&0) || !values.is_sorted() {
        return Err(invalid!("row splits must be a vector that starts at 0 and never falls, not {splits:?}"));
    }
    Ok(values.iter().map(|&split| split as usize).collect())
}

/// The splits of each level of a ragged tensor, outermost first.
pub(super) fn read_nested(levels: &[&Tensor], values: &Tensor) -> Result<Vec<Vec<usize>>> {
    let &rows = values.shape().dims().first().ok_or_else(|| invalid!("the values cannot be a scalar"))?;
    let inner = |level: usize| levels.get(level + 1).map_or(rows, |next| next.len().saturating_sub(1));
    levels.iter().enumerate().map(|(level, splits)| read(splits, inner(level))).collect()
}

pub(in crate::ops) fn from_lengths(lengths: impl IntoIterator<Item = usize>) -> Result<Vec<usize>> {
    let mut splits = vec![0];
    for length in lengths {
        splits.push(total(&splits).checked_add(length).ok_or_else(|| invalid!("there are too many values"))?);
    }
    Ok(splits)
}

/// The number of rows that an input of splits describes, if it is known.
pub(in crate::ops) fn row_count(splits: &Spec) -> Result<Option<usize>> {
    Ok(splits.shape.with_rank(1)?[0].and_then(|length| length.checked_sub(1)))
}

/// The number of values.
pub(in crate::ops) fn total(splits: &[usize]) -> usize {
    splits.last().copied().unwrap_or(0)
}

pub(in crate::ops) fn ranges(splits: &[usize]) -> impl Iterator<Item = Range<usize>> {
    splits.windows(2).map(|pair| pair[0]..pair[1])
}

pub(in crate::ops) fn longest(splits: &[usize]) -> usize {
    ranges(splits).map(|range| range.len()).max().unwrap_or(0)
}

/// The splits as a tensor of `int32` or `int64`.
pub(in crate::ops) fn to_tensor(splits: &[usize], dtype: DType) -> Result<Tensor> {
    match (dtype, total(splits)) {
        (DType::I64, _) => Ok(Tensor::indices(splits.iter().copied())),
        (_, total) if total > i32::MAX as usize => Err(invalid!("{total} values overflow int32 splits")),
        _ => Ok(Tensor::vector(splits.iter().map(|&split| split as i32))),
    }
}

/// The splits of `rows` rows, given the row of each value.
pub(in crate::ops) fn from_row_ids(ids: impl IntoIterator<Item = i64>, rows: usize) -> Result<Vec<usize>> {
    let (mut splits, mut previous) = (zeros(rows.saturating_add(1))?, 0);
    for id in ids {
        if id < previous || id as usize >= rows {
            return Err(invalid!("row {id} is out of order, or not in [0, {rows})"));
        }
        splits[id as usize + 1] += 1;
        previous = id;
    }
    for row in 0..rows {
        splits[row + 1] += splits[row];
    }
    Ok(splits)
}

/// The splits of `rows` rows of one length. The caller has checked that their product fits.
pub(in crate::ops) fn uniform(rows: usize, length: usize) -> Result<Vec<usize>> {
    let mut splits = zeros(rows.saturating_add(1))?;
    for (row, split) in splits.iter_mut().enumerate() {
        *split = row * length;
    }
    Ok(splits)
}

/// The splits that stand for all axes of a dense shape but the first.
pub(super) fn of_dense(dims: &[usize]) -> Result<Vec<Vec<usize>>> {
    (1..dims.len()).map(|axis| uniform(dims[..axis].iter().product(), dims[axis])).collect()
}

/// Room for `count` positions, within the tensor size limit, for a count that input chooses.
pub(in crate::ops) fn zeros(count: usize) -> Result<Vec<usize>> {
    Ok(filled(&[count].into(), 0_u64)?.into_iter().map(|zero| zero as usize).collect())
}
