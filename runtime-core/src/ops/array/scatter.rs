//! Writing slices into a tensor at given indices.

use super::combine::Combine;
use super::gather::{POLICY, flatten, policy, slices};
use super::known::{ANY, planned, shape_in};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, KernelFn, OpDef, Outputs, Spec};
use crate::{DType, PartialShape, Result, Tensor};

const NUMBER: AttrDef = AttrDef::dtype("T", DType::NUMBERS);
const SUMMABLE: AttrDef = AttrDef::dtype("T", DType::PRIMITIVES_OR_COMPLEX);
const INDEX: AttrDef = AttrDef::dtype("Tindices", DType::INTEGERS);
const INDICES: Arg = Arg::typed("indices", "Tindices");
const UPDATES: Arg = Arg::typed("updates", "T");
const OUTPUT: &[Arg] = &[Arg::typed("output", "T")];

pub(super) static SCATTER_ND: OpDef = OpDef::new("ScatterNd", new_shape, into_zeros)
    .with_inputs(&[INDICES, UPDATES, Arg::typed("shape", "Tindices")])
    .with_outputs(OUTPUT)
    .with_attrs(&[SUMMABLE, INDEX, POLICY])
    .with_gradient(|cx, op| {
        op.each(|_| cx.execute_one("GatherNd", &[op.dy()?, &op.inputs[0]], policy(op.attrs)?).map(Some))
    });

pub(super) static UPDATE: OpDef =
    updating("TensorScatterUpdate", |attrs, inputs| update(attrs, inputs, Combine::Replace))
        .with_attrs(&[ANY, INDEX, POLICY]);
pub(super) static ADD: OpDef =
    updating("TensorScatterAdd", |attrs, inputs| update(attrs, inputs, Combine::Add)).with_attrs(LINEAR);
pub(super) static SUB: OpDef =
    updating("TensorScatterSub", |attrs, inputs| update(attrs, inputs, Combine::Subtract)).with_attrs(LINEAR);
pub(super) static MAX: OpDef =
    updating("TensorScatterMax", |attrs, inputs| update(attrs, inputs, Combine::Max));
pub(super) static MIN: OpDef =
    updating("TensorScatterMin", |attrs, inputs| update(attrs, inputs, Combine::Min));

const LINEAR: &[AttrDef] = &[AttrDef::dtype("T", DType::NUMBERS_OR_COMPLEX), INDEX, POLICY];

const fn updating(name: &'static str, kernel: KernelFn) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::typed("tensor", "T"), INDICES, UPDATES];
    OpDef::new(name, updated_shape, kernel)
        .with_inputs(INPUTS)
        .with_outputs(OUTPUT)
        .with_attrs(&[NUMBER, INDEX, POLICY])
}

/// `shape`, if `updates` fit the slices of it that `indices` name.
fn checked(shape: PartialShape, indices: &Spec, updates: &Spec) -> Result<Vec<PartialShape>> {
    let (wanted, updates) = (slices(&shape, &indices.shape)?, &updates.shape);
    wanted.merge(updates).map_err(|_| invalid!("`updates` must have shape {wanted}, not {updates}"))?;
    Ok(vec![shape])
}

fn new_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    checked(shape_in(&inputs[2])?, &inputs[0], &inputs[1])
}

fn updated_shape(_: &Attrs, inputs: &[Spec]) -> Result<Vec<PartialShape>> {
    checked(inputs[0].shape.clone(), &inputs[1], &inputs[2])
}

fn into_zeros(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let shape = planned(new_shape, attrs, inputs)?;
    let (positions, _) = flatten(attrs, inputs[0], &shape)?;
    Combine::Add.rows(Tensor::zeros(inputs[1].dtype(), shape)?, inputs[1], &positions)
}

fn update(attrs: &Attrs, inputs: &[&Tensor], combine: Combine) -> Result<Outputs<Tensor>> {
    let shape = planned(updated_shape, attrs, inputs)?;
    combine.rows(inputs[0].clone(), inputs[2], &flatten(attrs, inputs[1], &shape)?.0)
}
