//! A sparse tensor in coordinate (COO) form, as three inputs give it.

use crate::error::invalid;
use crate::op::{Arg, Spec};
use crate::ops::ragged::take_rows;
use crate::tensor::allocate;
use crate::{DType, PartialShape, Result, Shape, Tensor};

pub(super) const OUTPUT_INDICES: Arg = Arg::fixed("output_indices", DType::I64);
pub(super) const OUTPUT_VALUES: Arg = Arg::typed("output_values", "T");
pub(super) const OUTPUT_SHAPE: Arg = Arg::fixed("output_shape", DType::I64);
pub(super) const OUTPUTS: &[Arg] = &[OUTPUT_INDICES, OUTPUT_VALUES, OUTPUT_SHAPE];

/// The three inputs or outputs of a sparse tensor of type `T`.
pub(super) const fn args([indices, values, shape]: [&'static str; 3]) -> [Arg; 3] {
    [Arg::fixed(indices, DType::I64), Arg::typed(values, "T"), Arg::fixed(shape, DType::I64)]
}

/// The shapes of the three parts, for an unknown number of values.
pub(super) fn shapes(rank: Option<usize>) -> Vec<PartialShape> {
    vec![PartialShape::new([None, rank]), PartialShape::of_rank(1), PartialShape::new([rank])]
}

/// The rank of the sparse tensor in the first three inputs, if it is known.
pub(super) fn rank(inputs: &[Spec]) -> Option<usize> {
    inputs[2].shape.dim(0).or(inputs[0].shape.dim(1))
}

/// The parts agree in size. Indices may be out of order or out of bounds.
pub(super) struct Coo<'a> {
    indices: Vec<i64>,
    pub(super) values: &'a Tensor,
    /// No length is negative. Their product may be far more than any tensor could hold.
    pub(super) dims: Vec<i64>,
}

impl<'a> Coo<'a> {
    pub(super) fn new(indices: &Tensor, values: &'a Tensor, shape: &Tensor) -> Result<Self> {
        if values.shape().rank() != 1
            || shape.shape().rank() != 1
            || indices.shape().dims() != [values.len(), shape.len()]
            || shape.len() > Shape::MAX_RANK
        {
            return Err(invalid!(
                "a sparse tensor has indices, values and a shape of [n, rank], [n] and [rank], not {}, {} and {}",
                indices.shape(),
                values.shape(),
                shape.shape()
            ));
        }
        let dims = shape.to_indices()?.into_vec();
        if dims.iter().any(|&dim| dim < 0) {
            return Err(invalid!("shape {dims:?} has a negative length"));
        }
        Ok(Self { indices: indices.to_indices()?.into_vec(), values, dims })
    }

    /// From the first three inputs.
    pub(super) fn of(inputs: &[&'a Tensor]) -> Result<Self> {
        Self::new(inputs[0], inputs[1], inputs[2])
    }

    /// Fails unless every index lies within the shape.
    pub(super) fn in_bounds(self) -> Result<Self> {
        let is_outside =
            |index: &&[i64]| index.iter().zip(&self.dims).any(|(at, &dim)| !(0..dim).contains(at));
        if let Some(index) = self.indices().find(is_outside) {
            return Err(invalid!("index {index:?} is outside shape {:?}", self.dims));
        }
        Ok(self)
    }

    /// Fails unless the indices are in row-major order, and none is repeated.
    pub(super) fn check_order(&self) -> Result<()> {
        match self.indices().zip(self.indices().skip(1)).find(|(before, index)| before >= index) {
            Some((_, index)) => {
                Err(invalid!("index {index:?} is repeated or out of order; tf.sparse.reorder sorts indices"))
            }
            None => Ok(()),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn rank(&self) -> usize {
        self.dims.len()
    }

    pub(super) fn index(&self, entry: usize) -> &[i64] {
        &self.indices[entry * self.rank()..][..self.rank()]
    }

    pub(super) fn indices(&self) -> impl Iterator<Item = &[i64]> {
        (0..self.len()).map(|entry| self.index(entry))
    }

    /// The entries in row-major order. Those with one index keep their order.
    pub(super) fn sorted_entries(&self) -> Vec<usize> {
        let mut entries: Vec<_> = (0..self.len()).collect();
        entries.sort_by_key(|&entry| self.index(entry));
        entries
    }

    /// The indices and values of these entries.
    pub(super) fn take(&self, entries: &[usize]) -> Result<Vec<Tensor>> {
        let indices = entries.iter().flat_map(|&entry| self.index(entry)).copied();
        Ok(vec![matrix(entries.len(), self.rank(), indices)?, take_rows(self.values, entries)?])
    }
}

/// The indices of `count` entries, from their coordinates end to end.
pub(super) fn matrix(
    count: usize,
    rank: usize,
    coordinates: impl IntoIterator<Item = i64>,
) -> Result<Tensor> {
    let shape = Shape::from([count, rank]);
    let mut indices = allocate(&shape)?;
    indices.extend(coordinates);
    Tensor::new(shape, indices)
}

/// Where an index that is in bounds lies in a dense tensor. An axis of length 1 is broadcast.
pub(super) fn offset(index: &[i64], dims: &[usize]) -> usize {
    index
        .iter()
        .zip(dims)
        .fold(0, |offset, (&at, &dim)| if dim == 1 { offset } else { offset * dim + at as usize })
}
