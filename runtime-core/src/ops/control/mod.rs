//! Ops that only make sense in a graph. A [session](crate::session) gives them their meaning.
//!
//! All count as stateful, so that nothing folds or merges them.

mod call;
mod dataflow;
mod reference;

use crate::error::invalid;
use crate::op::{Arg, AttrDef, AttrKind, Attrs, OpDef, ShapeFn, Spec};
use crate::{DType, PartialShape, Result};

pub(super) static OPS: &[&OpDef] = &[
    &PLACEHOLDER,
    &PLACEHOLDER_WITH_DEFAULT,
    &call::CASE,
    &call::IF,
    &call::PARTITIONED_CALL,
    &call::STATEFUL_PARTITIONED_CALL,
    &call::STATELESS_CASE,
    &call::STATELESS_IF,
    &call::STATELESS_WHILE,
    &call::WHILE,
    &dataflow::ENTER,
    &dataflow::EXIT,
    &dataflow::LOOP_COND,
    &dataflow::MERGE,
    &dataflow::NEXT_ITERATION,
    &dataflow::REF_ENTER,
    &dataflow::REF_SWITCH,
    &dataflow::SWITCH,
    &reference::ASSIGN,
    &reference::ASSIGN_ADD,
    &reference::ASSIGN_SUB,
    &reference::IS_INITIALIZED,
    &reference::VARIABLE,
];

const T: AttrDef = AttrDef::dtype("T", DType::ALL);
const DTYPE: AttrDef = AttrDef::dtype("dtype", DType::ALL);
const SHAPE: AttrDef = AttrDef::new("shape", AttrKind::Shape);
const PARALLEL_ITERATIONS: AttrDef = AttrDef::int("parallel_iterations").or(|| 10_i64.into());

const fn text(name: &'static str) -> AttrDef {
    AttrDef::new(name, AttrKind::String).or(|| "".into())
}

const fn graph_op(name: &'static str, shape: ShapeFn) -> OpDef {
    OpDef::new(name, shape, |_, _| Err(invalid!("this op runs only in a session"))).stateful()
}

fn declared_shape(attrs: &Attrs, _: &[Spec]) -> Result<Vec<PartialShape>> {
    Ok(vec![attrs.shape("shape")?.clone()])
}

static PLACEHOLDER: OpDef = graph_op("Placeholder", declared_shape)
    .with_outputs(&[Arg::typed("output", "dtype")])
    .with_attrs(&[DTYPE, SHAPE.or(|| PartialShape::unknown().into())]);

static PLACEHOLDER_WITH_DEFAULT: OpDef = graph_op("PlaceholderWithDefault", declared_shape)
    .with_inputs(&[Arg::typed("input", "dtype")])
    .with_outputs(&[Arg::typed("output", "dtype")])
    .with_attrs(&[DTYPE, SHAPE]);
