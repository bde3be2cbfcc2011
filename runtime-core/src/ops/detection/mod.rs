//! Ops of object detectors. They have no gradients.

mod combined;
mod crop;
mod greedy;
mod suppress;

use crate::error::invalid;
use crate::op::{Attrs, OpDef, ShapeFn, Spec};
use crate::{PartialShape, Result, Tensor};

pub(super) static OPS: &[&OpDef] = &[
    &combined::COMBINED,
    &crop::CROP_AND_RESIZE,
    &suppress::V1,
    &suppress::V2,
    &suppress::V3,
    &suppress::V4,
    &suppress::V5,
    &suppress::WITH_OVERLAPS,
];

/// What is known of the lengths of an input that must fit `wanted`.
fn fitted<const N: usize>(
    input: &Spec,
    name: &str,
    wanted: [Option<usize>; N],
) -> Result<[Option<usize>; N]> {
    let wanted = PartialShape::new(wanted);
    let misfit = |_| invalid!("`{name}` must have shape {wanted}, not {}", input.shape);
    let shape = input.shape.merge(&wanted).map_err(misfit)?;
    Ok(std::array::from_fn(|axis| shape.dim(axis)))
}

/// Makes the checks of a shape function, for a kernel whose output's length depends on the data.
fn check(rule: ShapeFn, attrs: &Attrs, inputs: &[&Tensor]) -> Result<()> {
    let specs: Vec<Spec> = inputs.iter().map(|&input| input.clone().into()).collect();
    rule(attrs, &specs).map(drop)
}

/// A scalar input that counts boxes.
fn count(input: &Tensor, name: &str) -> Result<usize> {
    let count = input.to_index()?;
    count.try_into().map_err(|_| invalid!("`{name}` cannot be {count}"))
}
