//! Control flow as edges: values that may be dead, and the frames of loops.

use super::{PARALLEL_ITERATIONS, T, graph_op};
use crate::op::{Arg, AttrDef, AttrKind, OpDef, same_shape};
use crate::{DType, PartialShape};

pub(super) static SWITCH: OpDef = switch("Switch");
pub(super) static REF_SWITCH: OpDef = switch("RefSwitch");
pub(super) static ENTER: OpDef = enter("Enter");
pub(super) static REF_ENTER: OpDef = enter("RefEnter");
pub(super) static EXIT: OpDef = passage("Exit");
pub(super) static NEXT_ITERATION: OpDef = passage("NextIteration");

/// Its shape is left open, because a loop's later iterations may change it.
pub(super) static MERGE: OpDef =
    graph_op("Merge", |_, _| Ok(vec![PartialShape::unknown(), PartialShape::scalar()]))
        .with_inputs(&[Arg::several("inputs", "N", "T")])
        .with_outputs(&[Arg::typed("output", "T"), Arg::fixed("value_index", DType::I32)])
        .with_attrs(&[T, AttrDef::int("N")]);

pub(super) static LOOP_COND: OpDef = graph_op("LoopCond", same_shape)
    .with_inputs(&[Arg::fixed("input", DType::Bool)])
    .with_outputs(&[Arg::fixed("output", DType::Bool)]);

const fn switch(name: &'static str) -> OpDef {
    graph_op(name, |_, inputs| Ok(vec![inputs[0].shape.clone(); 2]))
        .with_inputs(const { &[Arg::typed("data", "T"), Arg::fixed("pred", DType::Bool)] })
        .with_outputs(const { &[Arg::typed("output_false", "T"), Arg::typed("output_true", "T")] })
        .with_attrs(&[T])
}

const fn passage(name: &'static str) -> OpDef {
    graph_op(name, same_shape)
        .with_inputs(const { &[Arg::typed("data", "T")] })
        .with_outputs(const { &[Arg::typed("output", "T")] })
        .with_attrs(&[T])
}

const fn enter(name: &'static str) -> OpDef {
    const ATTRS: &[AttrDef] =
        &[T, AttrDef::new("frame_name", AttrKind::String), AttrDef::flag("is_constant"), PARALLEL_ITERATIONS];
    passage(name).with_attrs(ATTRS)
}
