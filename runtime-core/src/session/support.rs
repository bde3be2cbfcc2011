//! Finds the ops that a graph needs and a registry lacks.

use std::collections::BTreeSet;

use crate::graph::{Graph, Node, NodeId};
use crate::op::{AttrValue, OpRegistry};

/// The ops that `ops` lacks, among these nodes and whatever the functions that they call would run.
pub fn unsupported_ops(graph: &Graph, nodes: &[NodeId], ops: &OpRegistry) -> BTreeSet<String> {
    let mut pending: Vec<&Node> = nodes.iter().filter_map(|id| graph.nodes.get(id.0)).collect();
    let (mut missing, mut entered) = (BTreeSet::new(), BTreeSet::new());
    while let Some(node) = pending.pop() {
        if ops.get(&node.op).is_err() {
            missing.insert(node.op.clone());
        }
        let called = node.attrs.iter().flat_map(|(_, value)| match value {
            AttrValue::Func(name) => std::slice::from_ref(name),
            AttrValue::Funcs(names) => names,
            _ => &[],
        });
        for function in called.filter_map(|name| graph.library.get(&name.0)) {
            if entered.insert(&function.name) {
                let results = function.results.iter().map(|(_, output)| output.node);
                let roots = results.chain(function.control_results.iter().copied());
                pending.extend(function.body.needed(roots, &[]).into_iter().map(|id| &function.body[id]));
            }
        }
    }
    missing
}
