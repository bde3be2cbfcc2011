//! Removes ops that give back their input, bit for bit. So `x * 0`, `x - x` and `x + 0.0` stay: they differ
//! from their simpler forms for NaN, infinity or negative zero.

use super::sweep::Sweep;
use crate::graph::infer::Inference;
use crate::graph::{Node, Output};
use crate::op::Spec;
use crate::tensor::{Primitive, dispatch};
use crate::{DType, Tensor};

pub(super) fn run(sweep: &mut Sweep<'_>) {
    let mut inference = sweep.inference();
    sweep.each(|sweep, id| {
        // A node whose inputs do not fit stays, to report that.
        inference.visit(&sweep.item.graph, id).ok()?;
        let node = sweep.node(id);
        sweep.pure_op(node).filter(|_| node.control.is_empty())?;
        let same = unchanged(sweep, &inference, node, inference.outputs(id)?.first()?)?;
        sweep.replace(id.output(0), same);
        Some(())
    });
}

/// The tensor that `node` gives back.
fn unchanged(sweep: &Sweep<'_>, inference: &Inference<'_>, node: &Node, result: &Spec) -> Option<Output> {
    let spec = |output| inference.spec(&sweep.item.graph, output);
    let &x = node.inputs.first()?;
    let inner = Some(sweep.node(x.node)).filter(|inner| inner.op == node.op && inner.control.is_empty());
    // Input `side`, if the other one is all `unit` and does not broadcast it.
    let beside = |side: usize, unit: f64| {
        let (kept, other) = (node.inputs[side], sweep.constant(node.inputs[1 - side])?);
        let shape = spec(kept)?.shape;
        let (dims, own) = (shape.dims().unwrap_or_default(), other.shape().dims());
        let fits = |(&own, &dim): (&usize, &Option<usize>)| own == 1 || dim == Some(own);
        let is_inside = own.len() <= dims.len() && own.iter().rev().zip(dims.iter().rev()).all(fits);
        (is_inside && is_all(other, unit)).then_some(kept)
    };
    match node.op() {
        "Mul" => beside(0, 1.0).or_else(|| beside(1, 1.0)),
        "Div" | "RealDiv" => beside(0, 1.0),
        "Sub" => beside(0, 0.0),
        "Add" | "AddV2" => {
            let zero = if result.dtype.is_float() { -0.0 } else { 0.0 };
            beside(0, zero).or_else(|| beside(1, zero))
        }
        "Neg" | "LogicalNot" => Some(inner?.inputs[0]),
        "Relu" | "Relu6" | "Abs" => inner.map(|_| x),
        "Cast" => (spec(x)?.dtype == result.dtype).then_some(x),
        "Reshape" | "BroadcastTo" => (spec(x)?.shape.to_shape()? == result.shape.to_shape()?).then_some(x),
        "Transpose" => {
            let order = |node: &Node| sweep.constant(node.inputs[1])?.to_indices().ok();
            let outer = order(node)?;
            if spec(x)?.shape.rank() == Some(outer.len()) && (0..).zip(&outer).all(|(at, &axis)| at == axis) {
                return Some(x);
            }
            let first = order(inner?)?;
            let undoes = |(at, &axis): (i64, &i64)| first.get(axis as usize) == Some(&at);
            (first.len() == outer.len() && (0..).zip(&outer).all(undoes)).then_some(inner?.inputs[0])
        }
        _ => None,
    }
}

fn is_all(tensor: &Tensor, unit: f64) -> bool {
    let test = || {
        dispatch!(number tensor.dtype(), T => tensor.as_slice::<T>().map(|values| {
            values.iter().all(|value| value.cast::<f64>().to_bits() == unit.to_bits())
        }))
    };
    DType::NUMBERS.contains(&tensor.dtype()) && test().unwrap_or(false)
}
