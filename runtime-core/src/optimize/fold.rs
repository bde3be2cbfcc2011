//! Computes ahead of time what no feed or variable can change.

use super::Pass;
use super::sweep::Sweep;
use crate::Tensor;
use crate::graph::NodeId;
use crate::graph::infer::{self, Inference};
use crate::op::{Outputs, Spec};

/// How many bytes larger than its inputs a node's outputs may be.
const MAX_GROWTH: usize = 1 << 20;
/// The same for all the nodes of a sweep together.
const MAX_TOTAL_GROWTH: usize = 1 << 27;

pub(super) fn constants(sweep: &mut Sweep<'_>) {
    let mut room = MAX_TOTAL_GROWTH;
    sweep.each(|sweep, id| {
        let values = evaluate(sweep, id, &mut room)?;
        settle(sweep, id, values)
    });
}

/// What follows from a shape is folded in the same sweep, since it often settles the next shape.
pub(super) fn shapes(sweep: &mut Sweep<'_>) {
    let (mut room, mut inference) = (MAX_TOTAL_GROWTH, sweep.inference());
    let folds_constants = sweep.options.runs(Pass::FoldConstants);
    sweep.each(|sweep, id| {
        let values = known_shapes(sweep, &inference, id);
        if let Some(values) = values.or_else(|| folds_constants.then(|| evaluate(sweep, id, &mut room))?) {
            settle(sweep, id, values);
        }
        inference.visit(&sweep.item.graph, id).ok()
    });
}

fn known_shapes(sweep: &Sweep<'_>, inference: &Inference<'_>, id: NodeId) -> Option<Outputs<Tensor>> {
    let node = sweep.node(id);
    let op = sweep.pure_op(node).filter(|_| !sweep.facts(id).has_effects)?;
    infer::measure(op, &node.attrs, &inference.inputs(&sweep.item.graph, id)?)
}

fn evaluate(sweep: &Sweep<'_>, id: NodeId, room: &mut usize) -> Option<Outputs<Tensor>> {
    let node = sweep.node(id);
    let op = sweep.pure_op(node).filter(|_| !node.inputs.is_empty() && node.control.is_empty())?;
    let inputs: Vec<_> = node.inputs.iter().map(|&input| sweep.constant(input)).collect::<Option<_>>()?;
    let given = inputs.iter().map(|input| input.nbytes()).max()?;
    let inputs: Vec<Spec> = inputs.into_iter().map(|input| input.clone().into()).collect();
    let values = infer::evaluate(op, &node.attrs, &inputs, given + MAX_GROWTH.min(*room))?;
    *room = room.saturating_sub(values.iter().map(Tensor::nbytes).sum::<usize>().saturating_sub(given));
    Some(values)
}

fn settle(sweep: &mut Sweep<'_>, id: NodeId, values: Outputs<Tensor>) -> Option<()> {
    let mut values = values.into_iter();
    let first = values.next()?;
    for (index, value) in (1..).zip(values) {
        let constant = sweep.add_constant(id, "folded", value)?;
        sweep.replace(id.output(index), constant);
    }
    sweep.make_constant(id, first);
    Some(())
}
