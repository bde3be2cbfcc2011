//! Where values rank among the others of their row.

use std::cmp::Ordering;

use super::identity::index_vector;
use super::known::{planned, scalar};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, Spec};
use crate::tensor::{allocate, dispatch};
use crate::{DType, PartialShape, Result, Tensor};

const SEARCH: &[Arg] = &[Arg::typed("sorted_inputs", "T"), Arg::typed("values", "T")];
const PLACES: &[Arg] = &[Arg::typed("output", "out_type")];
const ATTRS: &[AttrDef] = &[AttrDef::dtype("T", DType::NUMBERS), AttrDef::index("out_type")];

pub(super) static LOWER_BOUND: OpDef = OpDef::new("LowerBound", bound_shape, |attrs, inputs| {
    bound(attrs, inputs, |order| order == Some(Ordering::Less))
})
.with_inputs(SEARCH)
.with_outputs(PLACES)
.with_attrs(ATTRS);

pub(super) static UPPER_BOUND: OpDef = OpDef::new("UpperBound", bound_shape, |attrs, inputs| {
    bound(attrs, inputs, |order| order != Some(Ordering::Greater))
})
.with_inputs(SEARCH)
.with_outputs(PLACES)
.with_attrs(ATTRS);

pub(super) static IN_TOP_K: OpDef = OpDef::new("InTopKV2", in_top_shape, in_top)
    .with_inputs(&[Arg::fixed("predictions", DType::F32), Arg::typed("targets", "T"), Arg::typed("k", "T")])
    .with_outputs(&[Arg::fixed("precision", DType::Bool)])
    .with_attrs(&[AttrDef::index("T")]);

/// The shape of input 1, which has `rank` axes and an entry for each row of the matrix in input 0.
fn row_for_row(inputs: &[Spec], rank: usize) -> Result<Vec<PartialShape>> {
    let (matrix, other) = (&inputs[0].shape, &inputs[1].shape);
    let mut dims = vec![None; rank];
    dims[0] = matrix.with_rank(2)?[0];
    let shape = other.merge(&PartialShape::new(dims));
    Ok(vec![shape.map_err(|_| invalid!("shape {other} must have rank {rank} and the rows of {matrix}"))?])
}

fn bound_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    row_for_row(inputs, 2)
}

/// `precedes` is told how a sorted element compares with the value that is sought.
fn bound(
    attrs: &Attrs,
    inputs: &[&Tensor],
    precedes: fn(Option<Ordering>) -> bool,
) -> Result<Outputs<Tensor>> {
    let shape = planned(bound_shape, attrs, inputs)?;
    let (width, sought) = (inputs[0].shape().dims()[1], shape.dims()[1]);
    let places = dispatch!(number inputs[0].dtype(), T => {
        let sorted = inputs[0].as_slice::<T>()?;
        let place = |(at, value): (usize, &T)| {
            sorted[at / sought * width..][..width].partition_point(|x| precedes(x.partial_cmp(value)))
        };
        Ok(inputs[1].as_slice::<T>()?.iter().enumerate().map(place).collect::<Vec<_>>())
    })?;
    Ok([index_vector(&places, attrs.dtype("out_type")?)?.reshape(shape)?].into())
}

fn in_top_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    scalar(&inputs[2], "k")?;
    row_for_row(inputs, 1)
}

/// Ties all count. A target out of range, or in a row that is not all finite, does not.
fn in_top(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (shape, k) = (planned(in_top_shape, attrs, inputs)?, inputs[2].to_index()?);
    let (scores, width) = (inputs[0].as_slice::<f32>()?, inputs[0].shape().dims()[1]);
    let mut hits = allocate::<bool>(&shape)?;
    for (at, target) in inputs[1].to_indices()?.into_iter().enumerate() {
        let row = &scores[at * width..][..width];
        let own = usize::try_from(target).ok().and_then(|target| row.get(target));
        let is_top = |own: &f32| (row.iter().filter(|&score| score > own).count() as i64) < k;
        hits.push(own.is_some_and(is_top) && row.iter().all(|score| score.is_finite()));
    }
    Ok([Tensor::new(shape, hits)?].into())
}
