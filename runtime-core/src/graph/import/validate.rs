//! Checks imported nodes against their ops.

use crate::PartialShape;
use crate::Result;
use crate::error::invalid;
use crate::graph::decode::OUTPUT_SHAPES;
use crate::graph::types::Types;
use crate::graph::{Graph, Node, NodeId, Output};
use crate::op::{OpRegistry, Spec};

/// Checks the nodes from `first` on, and completes their attributes.
pub(super) fn validate(graph: &mut Graph, first: usize, ops: &OpRegistry) -> Result<()> {
    graph.check_edges(ops)?;
    let types = Types::of(graph, ops)?;
    let mut specs = vec![Vec::new(); graph.len()];
    for &id in &types.order {
        let named = |error: crate::Error| error.context(format!("node `{}`", graph[id].name));
        let attrs = types.attrs[id.0].as_ref().map_err(Clone::clone);
        match attrs.and_then(|_| infer(graph, id, &types, &specs, ops).map_err(named)) {
            Ok(outputs) => specs[id.0] = outputs,
            Err(error) if id.0 >= first => return Err(error),
            Err(_) => {}
        }
    }
    for (node, attrs) in graph.nodes.iter_mut().zip(types.attrs).skip(first) {
        node.attrs = attrs?;
    }
    Ok(())
}

/// A node's outputs. There are none if the type of an input is unknown.
fn infer(
    graph: &Graph,
    id: NodeId,
    types: &Types,
    known: &[Vec<Spec>],
    ops: &OpRegistry,
) -> Result<Vec<Spec>> {
    let node = &graph[id];
    let Some(dtypes) = types.inputs(graph, id) else { return Ok(Vec::new()) };
    let input = |(input, dtype): (&Output, _)| {
        let spec = known[input.node.0].get(input.index).filter(|_| !graph.is_back_edge(input.node, node));
        spec.cloned().unwrap_or_else(|| Spec::new(dtype, PartialShape::unknown()))
    };
    let inputs: Vec<_> = node.inputs.iter().zip(dtypes).map(input).collect();
    let mut outputs = ops.get(&node.op)?.infer(&inputs, node.attrs.clone())?;
    if let ("Const", [output]) = (&*node.op, &mut *outputs) {
        output.value = node.attrs.tensor("value").ok().cloned();
    }
    merge_recorded_shapes(node, &mut outputs)?;
    Ok(outputs)
}

fn merge_recorded_shapes(node: &Node, outputs: &mut [Spec]) -> Result<()> {
    let Some(recorded) = node.opaque_list(OUTPUT_SHAPES).map(|list| list.shapes) else { return Ok(()) };
    if recorded.len() < outputs.len() {
        return Err(invalid!(
            "`{OUTPUT_SHAPES}` has {} shapes for {} outputs",
            recorded.len(),
            outputs.len()
        ));
    }
    for (index, (output, recorded)) in outputs.iter_mut().zip(recorded).enumerate() {
        let (inferred, recorded) = (&output.shape, recorded.to_partial()?);
        output.shape = inferred.merge(&recorded).map_err(|_| {
            invalid!("output {index} has shape {inferred}, but `{OUTPUT_SHAPES}` says {recorded}")
        })?;
    }
    Ok(())
}
