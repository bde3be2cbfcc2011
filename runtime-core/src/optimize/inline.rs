//! Replaces calls with the nodes of their functions.

use std::collections::VecDeque;
use std::sync::Arc;

use super::sweep::{Sweep, add, is_frame_op};
use crate::graph::{Function, Node, NodeId, Output};
use crate::op::Attrs;

/// Calls that are nested deeper stay calls, so recursion ends.
const MAX_DEPTH: usize = 16;
/// Calls stay calls once this many nodes have been added.
const MAX_ADDED: usize = 1 << 18;

pub(super) fn run(sweep: &mut Sweep<'_>) {
    let limit = sweep.item.graph.len() + MAX_ADDED;
    let unframed = sweep.item.graph.nodes().filter(|&(id, _)| !sweep.facts(id).is_framed);
    let mut waiting: VecDeque<_> = unframed.map(|(id, _)| (id, 0)).collect();
    while let Some((id, depth)) = waiting.pop_front() {
        let first = sweep.item.graph.len();
        if let Some(function) = callee(sweep, id).filter(|function| first + function.body.len() <= limit)
            && depth < MAX_DEPTH
        {
            inline(sweep, id, &function);
            waiting.extend((first..sweep.item.graph.len()).map(|index| (NodeId(index), depth + 1)));
        }
    }
}

fn callee(sweep: &Sweep<'_>, id: NodeId) -> Option<Arc<Function>> {
    let (node, library) = (sweep.node(id), &sweep.item.graph.library);
    let function = match &*node.op {
        "PartitionedCall" | "StatefulPartitionedCall" => library.get(node.attrs.func("f").ok()?),
        op => library.get(op).filter(|_| sweep.ops.get(op).is_err()),
    }?;
    let fits = function.params.len() == node.inputs.len() && !function.body.nodes.iter().any(is_frame_op);
    fits.then(|| Arc::clone(function))
}

/// The call's node stays, to hand on the results once all the function's effects are done.
fn inline(sweep: &mut Sweep<'_>, id: NodeId, function: &Function) -> Option<()> {
    let (call, body) = (sweep.node(id).clone(), &function.body);
    // No effect of the function may come before what the call waits for.
    let awaited = call.control.iter().copied().chain(call.inputs.iter().map(|input| input.node));
    let start = Node::new(format!("{}/start", call.name), "NoOp").with_control(awaited);
    let start = add(&mut sweep.item.graph, start)?;

    let mut arguments = vec![None; body.len()];
    for (param, &argument) in function.params.iter().zip(&call.inputs) {
        arguments[param.0] = Some(argument);
    }
    let first = sweep.item.graph.len();
    let moved = |id: NodeId| NodeId(first + id.0);
    let moved_output = |output: Output| moved(output.node).output(output.index);
    for (node, argument) in body.nodes.iter().zip(arguments) {
        let name = format!("{}/{}", call.name, node.name);
        let mut copy = match argument {
            Some(argument) => {
                let dtype = node.attrs.dtype("dtype");
                let attrs = dtype.map_or_else(|_| Attrs::new(), |dtype| Attrs::new().with("T", dtype));
                Node::new(name, "Identity").with_inputs([argument]).with_attrs(attrs)
            }
            None => Node { name, opaque: Vec::new(), ..node.clone() }
                .with_inputs(node.inputs.iter().copied().map(moved_output))
                .with_control(node.control.iter().copied().map(moved)),
        };
        if sweep.acts(&copy) {
            copy.control.push(start);
        }
        if copy.device.is_empty() {
            copy.device.clone_from(&call.device);
        }
        add(&mut sweep.item.graph, copy)?;
    }

    let mut end = Node::new(call.name, if function.results.is_empty() { "NoOp" } else { "IdentityN" })
        .with_inputs(function.results.iter().map(|&(_, result)| moved_output(result)))
        .with_control(function.control_results.iter().copied().map(moved).chain([start]));
    if let Ok(dtypes @ [_, ..]) = call.attrs.dtypes("Tout") {
        end.attrs = Attrs::new().with("T", dtypes.to_vec());
    }
    *sweep.node_mut(id) = end;
    Some(())
}
