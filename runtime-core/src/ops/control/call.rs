//! Ops that call functions: once, by a condition, or in a loop.

use super::{PARALLEL_ITERATIONS, graph_op, text};
use crate::op::{Arg, AttrDef, AttrKind, AttrValue, Attrs, OpDef};
use crate::{DType, PartialShape, Result};

pub(super) static PARTITIONED_CALL: OpDef = call("PartitionedCall");
pub(super) static STATEFUL_PARTITIONED_CALL: OpDef = call("StatefulPartitionedCall");
pub(super) static IF: OpDef = conditional("If");
pub(super) static STATELESS_IF: OpDef = conditional("StatelessIf");
pub(super) static CASE: OpDef = case("Case");
pub(super) static STATELESS_CASE: OpDef = case("StatelessCase");
pub(super) static WHILE: OpDef = repetition("While");
pub(super) static STATELESS_WHILE: OpDef = repetition("StatelessWhile");

const TIN: AttrDef = types("Tin");
const TOUT: AttrDef = types("Tout");
const OUTPUT_SHAPES: AttrDef =
    AttrDef::new("output_shapes", AttrKind::Shapes).or(|| AttrValue::Shapes(Vec::new()));

const fn types(name: &'static str) -> AttrDef {
    AttrDef::new(name, AttrKind::Types(DType::ALL))
}

const fn function(name: &'static str) -> AttrDef {
    AttrDef::new(name, AttrKind::Func)
}

/// The shapes in `output_shapes`, if there is one for each of the types in the attribute `types`.
fn stated_shapes(attrs: &Attrs, types: &str) -> Result<Vec<PartialShape>> {
    let count = attrs.dtypes(types)?.len();
    let stated = attrs.shapes("output_shapes").ok().filter(|shapes| shapes.len() == count);
    Ok(stated.map_or_else(|| vec![PartialShape::unknown(); count], <[_]>::to_vec))
}

const fn with_results(name: &'static str) -> OpDef {
    graph_op(name, |attrs, _| stated_shapes(attrs, "Tout"))
        .with_outputs(const { &[Arg::list("output", "Tout")] })
}

const fn call(name: &'static str) -> OpDef {
    const ATTRS: &[AttrDef] =
        &[TIN, TOUT, function("f"), text("config"), text("config_proto"), text("executor_type")];
    with_results(name).with_inputs(const { &[Arg::list("args", "Tin")] }).with_attrs(ATTRS)
}

const fn conditional(name: &'static str) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::typed("cond", "Tcond"), Arg::list("input", "Tin")];
    const TCOND: AttrDef = AttrDef::dtype("Tcond", DType::ALL);
    const ATTRS: &[AttrDef] =
        &[TCOND, TIN, TOUT, function("then_branch"), function("else_branch"), OUTPUT_SHAPES];
    with_results(name).with_inputs(INPUTS).with_attrs(ATTRS)
}

const fn case(name: &'static str) -> OpDef {
    const INPUTS: &[Arg] = &[Arg::fixed("branch_index", DType::I32), Arg::list("input", "Tin")];
    const ATTRS: &[AttrDef] = &[TIN, TOUT, AttrDef::new("branches", AttrKind::Funcs), OUTPUT_SHAPES];
    with_results(name).with_inputs(INPUTS).with_attrs(ATTRS)
}

const fn repetition(name: &'static str) -> OpDef {
    const ATTRS: &[AttrDef] =
        &[types("T"), function("cond"), function("body"), OUTPUT_SHAPES, PARALLEL_ITERATIONS];
    graph_op(name, |attrs, _| stated_shapes(attrs, "T"))
        .with_inputs(const { &[Arg::list("input", "T")] })
        .with_outputs(const { &[Arg::list("output", "T")] })
        .with_attrs(ATTRS)
}
