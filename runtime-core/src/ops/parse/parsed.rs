//! The outputs of a parsing op, by feature name.

use std::sync::Arc;

use foldhash::HashMap;

use super::Schema;
use crate::error::invalid;
use crate::example::Section;
use crate::{Handle, Result};

/// The features of a [`Schema`]. Asking for one that it does not have in that layout is an error.
#[derive(Clone, Debug, Default)]
pub struct Parsed {
    sparse: ByName<Sparse>,
    dense: ByName<Handle>,
    lengths: ByName<Handle>,
    ragged: ByName<Ragged>,
}

type ByName<T> = HashMap<Arc<str>, T>;

/// Values with their coordinates.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sparse {
    /// One `int64` row for each value: the record, the step if any, and the position.
    pub indices: Handle,
    /// The values, as a vector.
    pub values: Handle,
    /// The least shape that holds all records.
    pub dense_shape: Handle,
}

/// Values in rows of differing length.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ragged {
    /// The values, as a vector.
    pub values: Handle,
    /// Record `i` has the values, or for a feature list the steps, `row_splits[i]..row_splits[i + 1]`.
    pub row_splits: Handle,
    /// For a feature list, the same for the values of each step.
    pub step_splits: Option<Handle>,
}

impl Parsed {
    /// Takes the outputs of one section, which the op lays out as `schema` asked.
    pub(super) fn take(
        schema: &Schema,
        section: Section,
        outputs: &mut impl Iterator<Item = Handle>,
    ) -> Self {
        let mut next = |count: usize| outputs.take(count).collect::<Vec<_>>().into_iter();
        let if_list = |count: usize| if matches!(section, Section::FeatureLists) { count } else { 0 };
        let (mut parsed, sparse, dense, ragged) =
            (Self::default(), schema.sparse.len(), schema.dense.len(), schema.ragged.len());

        let parts = next(sparse).zip(next(sparse)).zip(next(sparse));
        for (key, ((indices, values), dense_shape)) in schema.sparse.iter().zip(parts) {
            parsed.sparse.insert(key.name.clone(), Sparse { indices, values, dense_shape });
        }
        let names = schema.dense.iter().map(|(key, _)| key.name.clone());
        parsed.dense.extend(names.clone().zip(next(dense)));
        parsed.lengths.extend(names.zip(next(if_list(dense))));
        let (parts, mut steps) = (next(ragged).zip(next(ragged)), next(if_list(ragged)));
        for (key, (values, row_splits)) in schema.ragged.iter().zip(parts) {
            parsed.ragged.insert(key.name.clone(), Ragged { values, row_splits, step_splits: steps.next() });
        }
        parsed
    }

    /// A [`fixed`](Schema::fixed), [`fixed_or`](Schema::fixed_or) or [`padded`](Schema::padded) feature.
    pub fn dense(&self, name: &str) -> Result<Handle> {
        get(&self.dense, "dense feature", name)
    }

    /// The number of steps that each record has in a dense feature list, before padding.
    pub fn lengths(&self, name: &str) -> Result<Handle> {
        get(&self.lengths, "dense feature list", name)
    }

    /// A [`sparse`](Schema::sparse) feature.
    pub fn sparse(&self, name: &str) -> Result<Sparse> {
        get(&self.sparse, "sparse feature", name)
    }

    /// A [`ragged`](Schema::ragged) feature.
    pub fn ragged(&self, name: &str) -> Result<Ragged> {
        get(&self.ragged, "ragged feature", name)
    }
}

fn get<T: Clone>(features: &ByName<T>, what: &str, name: &str) -> Result<T> {
    features.get(name).cloned().ok_or_else(|| invalid!("the schema has no {what} {name:?}"))
}
