//! The element types of a graph's tensors, and the attributes that they imply.

use super::layout::with_defaults;
use super::{Graph, NodeId, Output};
use crate::op::{Attrs, OpRegistry, Outputs};
use crate::{DType, Result};

/// What the signatures of a graph's ops say about each node.
pub(super) struct Types {
    /// Each node after its inputs.
    pub(super) order: Vec<NodeId>,
    /// Completed attributes, or why the node does not fit its op.
    pub(super) attrs: Vec<Result<Attrs>>,
    outputs: Vec<Outputs<DType>>,
}

impl Types {
    /// A node that does not fit its op spoils no other.
    pub(super) fn of(graph: &Graph, ops: &OpRegistry) -> Result<Self> {
        let attrs = graph.nodes.iter().map(|_| Ok(Attrs::new())).collect();
        let mut types = Self { order: Vec::new(), attrs, outputs: vec![Outputs::new(); graph.len()] };
        let order = graph.sorted()?;
        for &id in &order {
            let node = &graph[id];
            let bound = ops.get(&node.op).and_then(|op| {
                node.check_supported(op)?;
                let bound = match types.inputs(graph, id) {
                    Some(inputs) => op.bind(&inputs, node.attrs.clone()),
                    None => Ok(with_defaults(op, &node.attrs)),
                };
                let outputs = op.output_types(bound.as_ref().unwrap_or(&node.attrs));
                types.outputs[id.0] = outputs.unwrap_or_default();
                bound
            });
            types.attrs[id.0] = bound.map_err(|error| error.context(format!("node `{}`", node.name)));
        }
        Ok(Self { order, ..types })
    }

    pub(super) fn get(&self, output: Output) -> Option<DType> {
        self.outputs.get(output.node.0)?.get(output.index).copied()
    }

    /// The types of a node's inputs. Until a loop's body is reached, what comes back from it is taken to be
    /// like what enters.
    pub(super) fn inputs(&self, graph: &Graph, id: NodeId) -> Option<Vec<DType>> {
        let node = &graph[id];
        let entering = || node.inputs.iter().find_map(|&input| self.get(input));
        let dtype = |&input: &Output| {
            self.get(input).or_else(|| graph.is_back_edge(input.node, node).then(entering).flatten())
        };
        node.inputs.iter().map(dtype).collect()
    }
}
