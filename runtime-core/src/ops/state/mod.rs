//! Ops on variables. A variable is a scalar of type `resource` that refers to its [`Storage`].

mod access;
mod apply;
mod gather;
mod storage;

pub(crate) use access::ANONYMOUS;
pub(crate) use storage::Storage;

use crate::op::{Arg, Attrs, OpDef, Spec};
use crate::{DType, PartialShape, Result};

pub(super) static OPS: &[&OpDef] = &[
    &access::ASSIGN,
    &access::ASSIGN_ADD,
    &access::ASSIGN_SUB,
    &access::IS_INITIALIZED,
    &access::READ,
    &access::VAR_HANDLE,
    &access::VARIABLE_SHAPE,
    &apply::ADAM,
    &apply::GRADIENT_DESCENT,
    &apply::KERAS_MOMENTUM,
    &gather::RESOURCE_GATHER,
];

const fn resource(name: &'static str) -> Arg {
    Arg::fixed(name, DType::Resource)
}

fn no_outputs(_: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(Vec::new())
}

/// The shape that every value of a variable has, as far as it is known.
fn declared_shape(variable: &Spec) -> PartialShape {
    let storage = variable.value.as_ref().and_then(|handle| Storage::of(handle).ok());
    storage.map_or_else(PartialShape::unknown, |storage| storage.shape().clone())
}
