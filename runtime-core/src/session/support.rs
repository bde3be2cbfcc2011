//! Finds what a graph needs and a registry lacks: whole ops, and types or attribute values of ops.

use std::collections::BTreeSet;

use crate::graph::{Graph, Node, NodeId};
use crate::op::{AttrValue, OpDef, OpRegistry};

/// What `ops` cannot run, among these nodes and whatever the functions that they call would run.
///
/// An entry is the name of a missing op, or a use that an op refuses, such as `Cast (DstT = qint8)`.
pub fn unsupported_ops(graph: &Graph, nodes: &[NodeId], ops: &OpRegistry) -> BTreeSet<String> {
    let refusal =
        |node: &Node| ops.get(&node.op).map_or_else(|_| Some(node.op.clone()), |op| refused_use(node, op));
    with_called(graph, nodes).into_iter().filter_map(refusal).collect()
}

/// These nodes, and whatever the functions that they call would run.
pub(crate) fn with_called<'a>(graph: &'a Graph, nodes: &[NodeId]) -> Vec<&'a Node> {
    let mut pending: Vec<&Node> = nodes.iter().filter_map(|id| graph.nodes.get(id.0)).collect();
    let (mut found, mut entered) = (Vec::new(), BTreeSet::new());
    while let Some(node) = pending.pop() {
        found.push(node);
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
    found
}

/// The op's name and the attribute values of `node` that it refuses, if there are any.
fn refused_use(node: &Node, op: &OpDef) -> Option<String> {
    let declared =
        op.attrs().iter().filter_map(|def| Some((def.name, def.refused(node.attrs.get(def.name)?)?)));
    let refused: Vec<_> =
        declared.chain(node.unreadable_attrs(op)).map(|(name, value)| format!("{name} = {value}")).collect();
    (!refused.is_empty()).then(|| format!("{} ({})", op.name(), refused.join(", ")))
}
