//! The variables and tables of a graph. Nodes that give the same name refer to the same one.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::graph::{Function, Graph, Node, NodeId};
use crate::op::AttrValue;
use crate::ops::lookup::makes_named_table;

pub(super) type Names = BTreeSet<String>;

/// The name of the variable or table that `node` gives a handle of.
pub(super) fn name(node: &Node) -> Option<&str> {
    let is_state =
        matches!(node.op(), "VarHandleOp" | "VariableV2" | "Variable") || makes_named_table(&node.op);
    is_state.then(|| shared_name(node).unwrap_or(&node.name))
}

fn shared_name(node: &Node) -> Option<&str> {
    node.attrs.string("shared_name").ok().filter(|name| !name.is_empty())
}

/// What these nodes, and the functions that they call, may read or change.
pub(super) fn used(graph: &Graph, nodes: &[NodeId]) -> Names {
    let nodes = nodes.iter().map(|&id| &graph[id]);
    let inner = called(graph, nodes.clone()).into_iter().flat_map(|function| &function.body.nodes);
    nodes.chain(inner).filter_map(name).map(str::to_owned).collect()
}

/// The part of [`used`] that may be changed, which is all that is not plainly only read.
pub(super) fn changed(graph: &Graph, nodes: &[NodeId]) -> Names {
    let only_reads = |user: &Node, source: &Node| {
        ["ReadVariableOp", "LookupTableFind", "LookupTableSize"].iter().any(|op| user.op.starts_with(op))
            // This is how TensorFlow 1 reads a variable.
            || user.op == "Identity" && source.op == "VariableV2"
    };
    let nodes = nodes.iter().map(|&id| &graph[id]);
    let handed_on = nodes.clone().flat_map(|user| {
        user.inputs.iter().map(|input| &graph[input.node]).filter(move |source| !only_reads(user, source))
    });
    let inner = called(graph, nodes).into_iter().flat_map(|function| &function.body.nodes);
    handed_on.chain(inner).filter_map(name).map(str::to_owned).collect()
}

/// The functions that `nodes` call, directly or not.
pub(super) fn called<'a>(graph: &'a Graph, nodes: impl Iterator<Item = &'a Node>) -> Vec<&'a Arc<Function>> {
    let (mut pending, mut seen, mut found) = (Vec::from_iter(nodes), BTreeSet::new(), Vec::new());
    while let Some(node) = pending.pop() {
        let names = node.attrs.iter().flat_map(|(_, value)| match value {
            AttrValue::Func(name) => std::slice::from_ref(name),
            AttrValue::Funcs(names) => names,
            _ => &[],
        });
        for function in names.filter_map(|name| graph.library.get(&name.0)) {
            if seen.insert(&function.name) {
                pending.extend(&function.body.nodes);
                found.push(function);
            }
        }
    }
    found
}

/// Gives a name to each table of a SavedModel that must outlast a run and cannot go by its node's.
pub(super) fn name_tables(graph: &mut Graph) {
    let set_name = |node: &mut Node, name: String| {
        node.attrs = std::mem::take(&mut node.attrs).with("shared_name", name);
    };
    // An anonymous table at the top is an object of the model. Left so, each run would get an empty one.
    for node in &mut graph.nodes {
        let named = node.op.strip_prefix("Anonymous").map(|op| format!("{op}V2"));
        if let Some(op) = named.filter(|op| makes_named_table(op)) {
            node.op = op;
            set_name(node, format!("anonymous/{}", node.name));
        }
    }
    // In a function a node's name is not unique, and inlining changes it.
    let is_unnamed = |node: &Node| makes_named_table(&node.op) && shared_name(node).is_none();
    for function in graph.library.values_mut().filter(|function| function.body.nodes.iter().any(is_unnamed)) {
        let function = Arc::make_mut(function);
        for node in function.body.nodes.iter_mut().filter(|node| is_unnamed(node)) {
            let is_shared = node.attrs.bool("use_node_name_sharing").unwrap_or(false);
            set_name(
                node,
                if is_shared { node.name.clone() } else { format!("{}/{}", function.name, node.name) },
            );
        }
    }
}
