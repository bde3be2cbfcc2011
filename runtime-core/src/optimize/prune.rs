//! Drops the nodes that a run does not need.

use super::Item;
use crate::graph::NodeId;

/// Also puts each node after its inputs, which the other passes rely on.
pub(super) fn run(item: &mut Item) {
    let kept = item.graph.needed(item.roots(), &[]);
    keep(item, &kept);
}

fn keep(item: &mut Item, kept: &[NodeId]) {
    let moved = item.graph.retain(kept);
    let outputs = item.feeds.iter_mut().chain(&mut item.fetches).map(|output| &mut output.node);
    for id in outputs.chain(&mut item.targets) {
        *id = moved[id.0].unwrap_or(*id);
    }
}
