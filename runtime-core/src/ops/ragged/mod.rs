//! Ragged tensors: values, and for each ragged axis the [`splits`] of its rows. No op here has a gradient.

mod convert;
mod gather;
mod range;
pub(super) mod splits;
mod variant;

use super::array::strided::{Layout, read};
use super::array::take;
use crate::error::invalid;
use crate::op::{OpDef, Spec};
use crate::{PartialShape, Result, Shape, Tensor};

pub(super) static OPS: &[&OpDef] = &[
    &convert::TO_SPARSE,
    &convert::TO_TENSOR,
    &gather::GATHER,
    &range::RANGE,
    &variant::FROM_VARIANT,
    &variant::TO_VARIANT,
];

/// `x`, stretched to `shape` by NumPy's rule.
pub(super) fn broadcast_to(x: &Tensor, shape: &Shape) -> Result<Tensor> {
    if x.shape().broadcast(shape)? != *shape {
        return Err(invalid!("cannot broadcast {} to {shape}", x.shape()));
    }
    shape.elements()?;
    let (mut layout, mut source) = (Layout::of(shape.dims()), Layout::of(x.shape().dims()).axes);
    for (length, stride) in layout.axes.iter_mut().rev() {
        *stride = source.pop().filter(|source| source.0 == *length).map_or(0, |source| source.1);
    }
    read(x, &layout, shape.clone())
}

/// The rows of `values` at `picks`, which the caller has checked. `values` is no scalar.
pub(super) fn take_rows(values: &Tensor, picks: &[usize]) -> Result<Tensor> {
    take(values, 0..1, 0, picks, Shape::from([picks.len()]).concat(&values.shape().dims()[1..]))
}

/// The shape of any number of the rows of `values`.
pub(super) fn any_rows(values: &Spec) -> Result<PartialShape> {
    match values.shape.dims() {
        None => Ok(PartialShape::unknown()),
        Some([]) => Err(invalid!("the values cannot be a scalar")),
        Some([_, inner @ ..]) => Ok(PartialShape::new([&[None], inner].concat())),
    }
}
