//! The columns of a feature cross, and the walk over their combinations.

use super::coo::Coo;
use crate::error::invalid;
use crate::ops::ragged::splits;
use crate::ops::string::{StringsBuilder, fingerprint_cat};
use crate::tensor::allocate;
use crate::{Bytes, Result, Tensor};

/// One feature: some strings or integers for each row of a batch.
pub(super) struct Column<'a> {
    pub(super) values: &'a Tensor,
    pub(super) is_dense: bool,
    splits: Vec<usize>,
}

impl<'a> Column<'a> {
    pub(super) fn dense(values: &'a Tensor) -> Result<Self> {
        let &[rows, length] = values.shape().dims() else {
            return Err(invalid!("a dense input must be a matrix, not shape {}", values.shape()));
        };
        Ok(Self { values, is_dense: true, splits: splits::uniform(rows, length)? })
    }

    pub(super) fn sparse(indices: &Tensor, values: &'a Tensor, shape: &Tensor) -> Result<Self> {
        let sparse = Coo::new(indices, values, shape)?;
        let [rows, _] = sparse.dims[..] else {
            return Err(invalid!("a sparse input must be a matrix, not shape {:?}", sparse.dims));
        };
        let splits = splits::from_row_ids(sparse.indices().map(|index| index[0]), rows as usize)?;
        Ok(Self { values, is_dense: false, splits })
    }

    pub(super) fn ragged(values: &'a Tensor, splits: &Tensor) -> Result<Self> {
        if values.shape().rank() != 1 {
            return Err(invalid!("ragged values must be a vector, not shape {}", values.shape()));
        }
        Ok(Self { values, is_dense: false, splits: splits::read(splits, values.len())? })
    }

    fn texts(&self) -> Result<Vec<Bytes>> {
        match self.values.as_slice::<i64>() {
            Ok(numbers) => Ok(numbers.iter().map(|number| number.to_string().into()).collect()),
            Err(_) => self.values.as_slice().map(<[_]>::to_vec),
        }
    }

    /// A hash for each value.
    pub(super) fn hashes(
        &self,
        text: impl Fn(&[u8]) -> u64,
        number: impl Fn(i64) -> u64,
    ) -> Result<Vec<u64>> {
        match self.values.as_slice::<i64>() {
            Ok(numbers) => Ok(numbers.iter().copied().map(number).collect()),
            Err(_) => Ok(self.values.as_slice::<Bytes>()?.iter().map(|value| text(value)).collect()),
        }
    }
}

/// Every way to take one value from each column, row by row.
pub(super) struct Cross<'a> {
    columns: Vec<Column<'a>>,
    /// The combinations of each row.
    pub(super) splits: Vec<usize>,
}

impl<'a> Cross<'a> {
    pub(super) fn new(columns: Vec<Column<'a>>) -> Result<Self> {
        let rows = columns.first().ok_or_else(|| invalid!("there is nothing to cross"))?.splits.len() - 1;
        if let Some(odd) = columns.iter().find(|column| column.splits.len() - 1 != rows) {
            return Err(invalid!("one input has {rows} rows, and another {}", odd.splits.len() - 1));
        }
        // A count that saturates is refused when room is made for it.
        let count = |row: usize| {
            columns
                .iter()
                .map(|column| column.splits[row + 1] - column.splits[row])
                .fold(1, usize::saturating_mul)
        };
        Ok(Self { splits: splits::from_lengths((0..rows).map(count))?, columns })
    }

    /// Calls back with each combination, as a position in the values of each column. The last varies fastest.
    fn for_each(&self, mut visit: impl FnMut(&[usize]) -> Result<()>) -> Result<()> {
        let mut picks = Vec::new();
        for (row, combinations) in splits::ranges(&self.splits).enumerate() {
            picks.clear();
            picks.extend(self.columns.iter().map(|column| column.splits[row]));
            for _ in combinations {
                visit(&picks)?;
                for (pick, column) in picks.iter_mut().zip(&self.columns).rev() {
                    *pick += 1;
                    if *pick < column.splits[row + 1] {
                        break;
                    }
                    *pick = column.splits[row];
                }
            }
        }
        Ok(())
    }

    /// Each combination as one string.
    pub(super) fn joined(&self, separator: &[u8]) -> Result<Tensor> {
        let texts = self.columns.iter().map(Column::texts).collect::<Result<Vec<_>>>()?;
        let mut out = StringsBuilder::new([splits::total(&self.splits)].into())?;
        self.for_each(|picks| {
            out.join(texts.iter().zip(picks).map(|(texts, &pick)| &texts[pick]), separator)
        })?;
        out.finish()
    }

    /// Each combination as a bucket. Its hashes are chained from `key`, or else from the first of them.
    pub(super) fn hashed(
        &self,
        key: Option<u64>,
        buckets: i64,
        hashes: impl Fn(&Column<'_>) -> Result<Vec<u64>>,
    ) -> Result<Tensor> {
        // With no buckets, TensorFlow still keeps the result from being negative.
        let buckets = if buckets > 0 { buckets } else { i64::MAX } as u64;
        let hashes = self.columns.iter().map(hashes).collect::<Result<Vec<_>>>()?;
        let mut out = allocate::<i64>(&[splits::total(&self.splits)].into())?;
        self.for_each(|picks| {
            let chain = key.into_iter().chain(hashes.iter().zip(picks).map(|(hashes, &pick)| hashes[pick]));
            out.extend(chain.reduce(fingerprint_cat).map(|hash| (hash % buckets) as i64));
            Ok(())
        })?;
        Tensor::new([out.len()], out)
    }
}
