//! Reading shapes, axes and sizes out of inputs whose values may not be known yet.

use smallvec::SmallVec;

use crate::error::invalid;
use crate::op::ShapeFn;
use crate::op::{AttrDef, Attrs, Spec};
use crate::tensor::axis;
use crate::{DType, PartialShape, Result, Shape, Tensor};

/// The length of an axis, if it is known.
pub(in crate::ops) type Dim = Option<usize>;

pub(in crate::ops) const ANY: AttrDef = AttrDef::dtype("T", DType::ALL);
pub(in crate::ops) const COUNT: AttrDef = AttrDef::int("N");

/// The shape of output 0. Kernels get it from their shape function, so each check is written once.
pub(in crate::ops) fn planned(rule: ShapeFn, attrs: &Attrs, inputs: &[&Tensor]) -> Result<Shape> {
    let specs: SmallVec<[Spec; 4]> = inputs.iter().map(|&input| input.clone().into()).collect();
    let shape = rule(attrs, &specs)?.first().and_then(PartialShape::to_shape);
    let shape = shape.ok_or_else(|| invalid!("the inputs do not settle the output's shape"))?;
    shape.elements().map(|_| shape)
}

/// The result of a shape function that cannot tell the rank.
pub(in crate::ops) fn unranked() -> Result<Vec<PartialShape>> {
    Ok(vec![PartialShape::unknown()])
}

/// The values of an input that must be a vector.
pub(in crate::ops) fn integers(input: &Spec, name: &str) -> Result<Option<SmallVec<[i64; 8]>>> {
    if input.shape.rank().is_some_and(|rank| rank != 1) {
        return Err(invalid!("`{name}` must be a vector, but has shape {}", input.shape));
    }
    input.value.as_ref().map(Tensor::to_indices).transpose()
}

/// Fails unless the input may be a scalar.
pub(in crate::ops) fn scalar(input: &Spec, name: &str) -> Result<()> {
    match input.shape.rank() {
        None | Some(0) => Ok(()),
        Some(_) => Err(invalid!("`{name}` must be a scalar, but has shape {}", input.shape)),
    }
}

/// The axis that an input names.
pub(in crate::ops) fn axis_in(input: &Spec, rank: usize) -> Result<Option<usize>> {
    input.value.as_ref().map(|value| axis(value.to_index()?, rank)).transpose()
}

/// The values of an input that must hold no negative number.
pub(in crate::ops) fn sizes(input: &Tensor, name: &str) -> Result<SmallVec<[usize; 8]>> {
    let values = input.to_indices()?;
    let size =
        |&value| usize::try_from(value).map_err(|_| invalid!("`{name}` cannot be negative: {values:?}"));
    values.iter().map(size).collect()
}

/// The shape that an input spells out.
pub(in crate::ops) fn shape_in(input: &Spec) -> Result<PartialShape> {
    match (&input.value, input.shape.dims()) {
        (_, Some(&[Some(rank)])) if rank > Shape::MAX_RANK => {
            Err(invalid!("rank {rank} is over the limit of {}", Shape::MAX_RANK))
        }
        (_, Some([_, _, ..])) => Err(invalid!("a shape must be a vector, but has shape {}", input.shape)),
        (Some(value), _) => Ok(PartialShape::new(sizes(value, "shape")?.into_iter().map(Some))),
        (None, Some(&[Some(rank)])) => Ok(PartialShape::of_rank(rank)),
        (None, _) => Ok(PartialShape::unknown()),
    }
}
