//! Makes a bias, a residual and `Relu` or `Relu6` part of a convolution or a product with constant weights.

use super::steps_of;
use crate::graph::infer::Inference;
use crate::graph::{NodeId, Output};
use crate::optimize::layer::{CONV, Layer, has_channels_last};
use crate::optimize::sweep::Sweep;

pub(in crate::optimize) fn run(sweep: &mut Sweep<'_>) {
    let mut inference = sweep.inference();
    sweep.each(|sweep, id| {
        let _ = inference.visit(&sweep.item.graph, id);
        match (sweep.node(id).op(), sweep.node(id).inputs()) {
            ("BiasAdd" | "Add" | "AddV2", _) => bias(sweep, id)
                .or_else(|| bias_after_reshape(sweep, &inference, id))
                .or_else(|| residual(sweep, &inference, id)),
            (op @ ("Relu" | "Relu6"), &[input]) => {
                let op = op.to_owned();
                let steps = steps_of(sweep.node(input.node)).filter(|_| sweep.is_private(input, id))?;
                steps.iter().all(|step| step.ends_with("Add")).then(|| append(sweep, input, op, id))
            }
            _ => start(sweep, &inference, id),
        }
    });
}

/// Even with nothing to take over, a fused node is the faster: a plan packs its weights.
fn start(sweep: &mut Sweep<'_>, inference: &Inference<'_>, id: NodeId) -> Option<()> {
    let layer = Layer::of(sweep, id)?;
    if steps_of(sweep.node(id)).is_none() {
        layer.write(sweep)?;
    }
    let node = sweep.node(id);
    let length = |input: usize, axis| inference.spec(&sweep.item.graph, node.inputs[input])?.shape.dim(axis);
    if node.op == CONV && length(0, 3)? == length(1, 2)? {
        sweep.set(id, "is_ungrouped", true);
    }
    Some(())
}

fn bias(sweep: &mut Sweep<'_>, id: NodeId) -> Option<()> {
    let (mut layer, _, bias) = Layer::beside_constant(sweep, id)?;
    layer.shift(bias);
    layer.replace(sweep, id)
}

/// A reshape that splits the channels into heads keeps their order, so a bias for all heads can go before it.
fn bias_after_reshape(sweep: &mut Sweep<'_>, inference: &Inference<'_>, id: NodeId) -> Option<()> {
    let &[reshaped, bias] = sweep.node(id).inputs() else { return None };
    let reshape = sweep.node(reshaped.node);
    let ("Reshape", &[sums, _], true) = (reshape.op(), reshape.inputs(), sweep.is_private(reshaped, id))
    else {
        return None;
    };
    let (mut layer, bias) = (Layer::before(sweep, reshaped.node, sums)?, sweep.constant(bias)?);
    let dims: Vec<_> = bias.shape().dims().iter().copied().map(Some).collect();
    let is_trailing = inference.outputs(reshaped.node)?.first()?.shape.dims()?.ends_with(&dims);
    if !is_trailing || bias.len() != layer.channels() || !has_channels_last(sweep.node(id)) {
        return None;
    }
    layer.shift(bias.as_slice().ok()?.iter().copied());
    layer.write(sweep)?;
    sweep.absorb(id, reshaped.node);
    Some(())
}

fn residual(sweep: &mut Sweep<'_>, inference: &Inference<'_>, id: NodeId) -> Option<()> {
    let (&[x, y], "Add" | "AddV2") = (sweep.node(id).inputs(), sweep.node(id).op()) else { return None };
    let shape = |output| {
        Some(inference.spec(&sweep.item.graph, output)?.shape).filter(|shape| shape.rank().is_some())
    };
    if shape(x)? != shape(y)? {
        return None;
    }
    // The layer will wait for the other term, so nothing may wait for the layer.
    let is_open = |&(sums, _): &(Output, Output)| {
        let steps = steps_of(sweep.node(sums.node));
        steps.is_some_and(|steps| steps.len() == 1)
            && sweep.is_private(sums, id)
            && !sweep.facts(sums.node).is_awaited
    };
    let (sums, other) = [(y, x), (x, y)].into_iter().find(is_open)?;
    sweep.node_mut(sums.node).inputs.push(other);
    sweep.set(sums.node, "num_args", 2_i64);
    append(sweep, sums, "Add".to_owned(), id);
    Some(())
}

/// Makes `step`, which `user` did, the layer's last.
fn append(sweep: &mut Sweep<'_>, layer: Output, step: String, user: NodeId) {
    let steps = [steps_of(sweep.node(layer.node)).unwrap_or_default(), &[step]].concat();
    sweep.set(layer.node, "fused_ops", steps);
    sweep.absorb(user, layer.node);
}
