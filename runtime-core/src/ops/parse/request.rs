//! What a parsing op's attributes ask of one section of the records.

use std::iter;

use super::column::{self, Column, in_feature};
use crate::error::invalid;
use crate::example::Section;
use crate::op::{Attrs, Outputs};
use crate::ops::ragged::splits::to_tensor;
use crate::{Bytes, DType, PartialShape, Result, Shape, Tensor};

/// The names of the attributes that describe a section.
pub(super) struct AttrNames {
    pub(super) section: Section,
    pub(super) sparse_count: &'static str,
    pub(super) sparse_types: &'static str,
    pub(super) dense_types: &'static str,
    pub(super) dense_shapes: &'static str,
    /// The types of values and of splits. Only the V2 ops have ragged features.
    pub(super) ragged_types: Option<[&'static str; 2]>,
}

/// Their values, checked against each other.
pub(super) struct Request<'a> {
    section: Section,
    sparse: &'a [DType],
    dense: &'a [DType],
    ragged: &'a [DType],
    pub(super) dense_shapes: &'a [PartialShape],
    split_types: &'a [DType],
}

pub(super) fn expect_count(
    what: &str,
    count: impl TryInto<usize> + Copy + ToString,
    expected: usize,
) -> Result<()> {
    if count.try_into().ok() == Some(expected) {
        return Ok(());
    }
    Err(invalid!("`{what}` describes {} features, but there are types for {expected}", count.to_string()))
}

/// Checks the shape of the records.
pub(super) fn expect_batch(shape: &PartialShape) -> Result<()> {
    match shape.rank() {
        Some(2..) => Err(invalid!("`serialized` must be a scalar or a vector, not shape {shape}")),
        _ => Ok(()),
    }
}

impl<'a> Request<'a> {
    pub(super) fn new(attrs: &'a Attrs, names: &AttrNames) -> Result<Self> {
        let (ragged, split_types) = match names.ragged_types {
            Some([values, splits]) => (attrs.dtypes(values)?, attrs.dtypes(splits)?),
            None => Default::default(),
        };
        let request = Self {
            section: names.section,
            sparse: attrs.dtypes(names.sparse_types)?,
            dense: attrs.dtypes(names.dense_types)?,
            ragged,
            dense_shapes: attrs.shapes(names.dense_shapes)?,
            split_types,
        };
        expect_count(names.sparse_count, attrs.int(names.sparse_count)?, request.sparse.len())?;
        expect_count(names.dense_shapes, request.dense_shapes.len(), request.dense.len())?;
        expect_count("ragged_split_types", request.split_types.len(), request.ragged.len())?;
        Ok(request)
    }

    /// The shapes of the outputs that [`run`](Self::run) gives.
    pub(super) fn shapes(&self, batch: &PartialShape) -> Vec<PartialShape> {
        let (is_list, vector) = (matches!(self.section, Section::FeatureLists), PartialShape::new([None]));
        let rank = batch.rank().map(|rank| rank + 1 + usize::from(is_list));
        let outer = if is_list { batch.concat(&vector) } else { batch.clone() };
        let splits = batch.to_shape().and_then(|batch| batch.elements().ok()).map(|records| records + 1);
        let mut shapes = Vec::new();
        for shape in [PartialShape::new([None, rank]), vector.clone(), PartialShape::new([rank])] {
            shapes.extend(iter::repeat_n(shape, self.sparse.len()));
        }
        shapes.extend(self.dense_shapes.iter().map(|shape| outer.concat(shape)));
        if is_list {
            shapes.extend(iter::repeat_n(batch.clone(), self.dense.len()));
        }
        for shape in
            [vector.clone(), PartialShape::new([splits])].into_iter().chain(is_list.then_some(vector))
        {
            shapes.extend(iter::repeat_n(shape, self.ragged.len()));
        }
        shapes
    }

    /// Appends the section's sparse, dense and ragged outputs. `keys` are in that order too, and
    /// `dense` lays out the dense feature of a given number.
    pub(super) fn run<const N: usize>(
        &self,
        serialized: &Tensor,
        keys: &[&Tensor],
        dense: impl Fn(usize, &Column, &Shape) -> Result<[Tensor; N]>,
        outputs: &mut Outputs<Tensor>,
    ) -> Result<()> {
        let batch = serialized.shape();
        expect_batch(&batch.into())?;
        let mut wanted = Vec::new();
        let kinds = [("sparse_keys", self.sparse), ("dense_keys", self.dense), ("ragged_keys", self.ragged)];
        for (keys, (what, types)) in keys.iter().zip(kinds) {
            expect_count(what, keys.len(), types.len())?;
            wanted.extend(keys.as_slice::<Bytes>()?.iter().map(Bytes::as_ref).zip(types.iter().copied()));
        }
        let columns = column::read(serialized.as_slice()?, self.section, &wanted)?;
        let mut columns = columns.iter().zip(&wanted);
        let mut emit =
            |count: usize, lay_out: &dyn Fn(usize, &Column) -> Result<Vec<Tensor>>| -> Result<()> {
                let mut features = Vec::new();
                for (index, (column, (name, _))) in columns.by_ref().take(count).enumerate() {
                    features.push(lay_out(index, column).map_err(|error| in_feature(name, error))?);
                }
                // The first tensor of every feature, then the second of every feature, and so on.
                for part in 0..features.first().map_or(0, Vec::len) {
                    outputs.extend(features.iter().map(|tensors| tensors[part].clone()));
                }
                Ok(())
            };
        emit(self.sparse.len(), &|_, column| Ok(column.sparse(batch)?.into()))?;
        emit(self.dense.len(), &|index, column| Ok(dense(index, column, batch)?.into()))?;
        emit(self.ragged.len(), &|index, column| {
            let splits = column.steps.iter().chain([&column.splits]);
            let splits = splits.map(|splits| to_tensor(splits, self.split_types[index]));
            iter::once(Ok(column.values.clone())).chain(splits).collect()
        })
    }

    /// As [`run`](Self::run), for features that are not lists.
    pub(super) fn run_features(
        &self,
        serialized: &Tensor,
        keys: &[&Tensor],
        defaults: &[&Tensor],
    ) -> Result<Outputs<Tensor>> {
        let mut outputs = Outputs::new();
        let dense = |index: usize, column: &Column, batch: &Shape| {
            Ok([column.dense(batch, &self.dense_shapes[index], defaults[index])?])
        };
        self.run(serialized, keys, dense, &mut outputs)?;
        Ok(outputs)
    }
}
