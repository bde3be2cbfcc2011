//! Checks imported nodes against their ops.

use crate::Result;
use crate::error::invalid;
use crate::graph::decode::OUTPUT_SHAPES;
use crate::graph::infer::{InferOptions, Inference};
use crate::graph::types::Types;
use crate::graph::{Graph, Node};
use crate::op::{OpRegistry, Spec};

/// Checks the nodes from `first` on, and completes their attributes.
pub(super) fn validate(graph: &mut Graph, first: usize, ops: &OpRegistry) -> Result<()> {
    graph.check_edges(ops)?;
    let types = Types::of(graph, ops)?;
    let mut inference = Inference::new(ops, &[], InferOptions::default());
    for &id in &types.order {
        let (node, visited) = (&graph[id], inference.visit(graph, id));
        if id.0 < first {
            continue;
        }
        let attrs = types.attrs[id.0].as_ref().map_err(Clone::clone)?;
        let check = || {
            // Only now is the type known of what comes back from a loop's body.
            if let Some(inputs) = types.inputs(graph, id) {
                ops.get(&node.op)?.bind(&inputs, attrs.clone())?;
            }
            // The importing graph may hold ops that we lack, and nothing is known of what follows from them.
            if inference.inputs(graph, id).is_some() {
                visited?;
            }
            check_recorded_shapes(node, inference.outputs(id).unwrap_or_default())
        };
        check().map_err(|error| error.context(format!("node `{}`", node.name)))?;
    }
    for (node, attrs) in graph.nodes.iter_mut().zip(types.attrs).skip(first) {
        node.attrs = attrs?;
    }
    Ok(())
}

fn check_recorded_shapes(node: &Node, outputs: &[Spec]) -> Result<()> {
    let Some(recorded) = node.opaque_list(OUTPUT_SHAPES).map(|list| list.shapes) else { return Ok(()) };
    if recorded.len() < outputs.len() {
        let (shapes, outputs) = (recorded.len(), outputs.len());
        return Err(invalid!("`{OUTPUT_SHAPES}` has {shapes} shapes for {outputs} outputs"));
    }
    for (index, (output, recorded)) in outputs.iter().zip(recorded).enumerate() {
        let (inferred, recorded) = (&output.shape, recorded.to_partial()?);
        if inferred.merge(&recorded).is_err() {
            return Err(invalid!(
                "output {index} has shape {inferred}, but `{OUTPUT_SHAPES}` says {recorded}"
            ));
        }
    }
    Ok(())
}
