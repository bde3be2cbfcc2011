//! The init op, taken apart so that a signature depends only on the initializers that it needs.

use std::collections::{BTreeMap, BTreeSet};

use super::state::{self, Names};
use crate::graph::{Graph, NodeId};

/// A node that runs once in each session, such as the one that fills a table.
#[derive(Clone, Debug)]
pub(super) struct Initializer {
    pub(super) node: String,
    uses: Names,
    changes: Names,
}

/// The initializers that `roots` are, or group.
pub(super) fn split(graph: &Graph, roots: &[NodeId]) -> Vec<Initializer> {
    let (mut pending, mut seen, mut found) = (roots.to_vec(), BTreeSet::new(), Vec::new());
    while let Some(id) = pending.pop() {
        let node = &graph[id];
        if !seen.insert(id) {
            continue;
        } else if node.op == "NoOp" {
            pending.extend(&node.control);
        } else {
            let nodes = graph.needed([id], &[]);
            let (uses, changes) = (state::used(graph, &nodes), state::changed(graph, &nodes));
            found.push(Initializer { node: node.name.clone(), uses, changes });
        }
    }
    found.reverse();
    found
}

/// The nodes that fill the static tables of a GraphDef, which has no init op to tell.
pub(super) fn of_graph(graph: &Graph) -> Vec<Initializer> {
    let fills_table = |&id: &NodeId| {
        let node = &graph[id];
        (node.op.starts_with("InitializeTable") || node.op.starts_with("LookupTableImport"))
            && node.inputs.first().is_some_and(|table| graph[table.node].op.starts_with("HashTable"))
            // One that takes an input is for the caller to run.
            && graph.needed([id], &[]).iter().all(|&source| graph[source].op != "Placeholder")
    };
    split(graph, &Vec::from_iter(graph.nodes().map(|(id, _)| id).filter(fills_table)))
}

/// The positions among `all` of those that must have run before `nodes` do, and all the state that is used.
pub(super) fn needed_by(all: &[Initializer], graph: &Graph, nodes: &[NodeId]) -> (BTreeSet<usize>, Names) {
    let mut changers = BTreeMap::<_, Vec<_>>::new();
    for (index, initializer) in all.iter().enumerate() {
        initializer.changes.iter().for_each(|name| changers.entry(name).or_default().push(index));
    }
    let (mut needed, mut used) = (BTreeSet::new(), state::used(graph, nodes));
    let mut pending = Vec::from_iter(used.iter().cloned());
    // One table may be filled from another.
    while let Some(name) = pending.pop() {
        for index in changers.remove(&name).into_iter().flatten().filter(|&index| needed.insert(index)) {
            pending.extend(all[index].uses.iter().filter(|&name| used.insert(name.clone())).cloned());
        }
    }
    (needed, used)
}
