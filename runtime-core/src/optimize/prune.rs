//! Drops the nodes that a run does not need.

use foldhash::HashMap;

use super::Item;
use super::sweep::add;
use crate::PartialShape;
use crate::graph::Node;
use crate::op::{Attrs, OpRegistry};

/// Puts each node after its inputs, which the other passes rely on, and if `prunes` keeps only those needed.
pub(super) fn run(item: &mut Item, prunes: bool) {
    let others = item.graph.nodes().map(|(id, _)| id).filter(|_| !prunes);
    let kept = item.graph.needed(item.roots().chain(others), &[]);
    let moved = item.graph.retain(&kept);
    let outputs = item.feeds.iter_mut().chain(&mut item.fetches).map(|output| &mut output.node);
    for id in outputs.chain(&mut item.targets) {
        *id = moved[id.0].unwrap_or(*id);
    }
}

/// Gives each feed a placeholder of its own, and tells whether that was possible: it takes the feed's type.
pub(super) fn cut_at_feeds(ops: &OpRegistry, item: &mut Item) -> bool {
    let (mut cuts, mut is_cut) = (HashMap::default(), true);
    for &feed in &item.feeds {
        let node = &item.graph[feed.node];
        if node.op == "Placeholder" || cuts.contains_key(&feed) {
            continue;
        }
        let dtypes = ops.get(&node.op).and_then(|op| op.output_types(&node.attrs));
        let Some(&dtype) = dtypes.as_ref().ok().and_then(|dtypes| dtypes.get(feed.index)) else {
            is_cut = false;
            continue;
        };
        let attrs = Attrs::new().with("dtype", dtype).with("shape", PartialShape::unknown());
        let placeholder = Node::new(format!("{}/fed", node.name), "Placeholder").with_attrs(attrs);
        cuts.extend(add(&mut item.graph, placeholder).map(|id| (feed, id.output(0))));
    }
    let inputs = item.graph.nodes.iter_mut().flat_map(|node| &mut node.inputs);
    for output in inputs.chain(&mut item.feeds).chain(&mut item.fetches) {
        *output = cuts.get(output).copied().unwrap_or(*output);
    }
    is_cut
}
