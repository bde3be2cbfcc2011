//! TensorFlow 1's variables, which a session turns into resource variables.

use super::{DTYPE, SHAPE, T, declared_shape, graph_op, text};
use crate::op::{Arg, AttrDef, OpDef};
use crate::{DType, PartialShape};

pub(super) static VARIABLE: OpDef = graph_op("VariableV2", declared_shape)
    .with_outputs(&[Arg::typed("ref", "dtype")])
    .with_attrs(&[SHAPE, DTYPE, text("container"), text("shared_name")]);

pub(super) static IS_INITIALIZED: OpDef =
    graph_op("IsVariableInitialized", |_, _| Ok(vec![PartialShape::scalar()]))
        .with_inputs(&[Arg::typed("ref", "dtype")])
        .with_outputs(&[Arg::fixed("is_initialized", DType::Bool)])
        .with_attrs(&[DTYPE]);

pub(super) static ASSIGN: OpDef = update("Assign").with_attrs(&[
    T,
    AttrDef::flag("validate_shape").or(|| true.into()),
    AttrDef::flag("use_locking").or(|| true.into()),
]);
pub(super) static ASSIGN_ADD: OpDef = update("AssignAdd");
pub(super) static ASSIGN_SUB: OpDef = update("AssignSub");

const fn update(name: &'static str) -> OpDef {
    graph_op(name, |_, inputs| Ok(vec![inputs[1].shape.clone()]))
        .with_inputs(const { &[Arg::typed("ref", "T"), Arg::typed("value", "T")] })
        .with_outputs(const { &[Arg::typed("output_ref", "T")] })
        .with_attrs(const { &[AttrDef::dtype("T", DType::NUMBERS), AttrDef::flag("use_locking")] })
}
