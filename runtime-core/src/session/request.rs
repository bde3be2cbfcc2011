//! What a run asks for, and the part of the graph that answers it.

use foldhash::HashMap;

use crate::error::invalid;
use crate::graph::{Graph, Node, NodeId, Output};
use crate::op::{Attrs, OpRegistry};
use crate::optimize::Item;
use crate::{DType, PartialShape, Result};

/// The key of a plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Request {
    pub(super) feeds: Vec<Feed>,
    pub(super) fetches: Vec<Output>,
    targets: Vec<NodeId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Feed {
    pub(super) output: Output,
    /// The value's type, for a node that does not state its own.
    pub(super) dtype: Option<DType>,
    /// The value's shape, if the plan is to be made for it alone.
    pub(super) dims: Option<Vec<usize>>,
}

impl Request {
    pub(super) fn new<'a>(
        graph: &Graph,
        feeds: impl Iterator<Item = &'a str>,
        fetches: &[&str],
        targets: &[&str],
    ) -> Result<Self> {
        let feed = |name| Ok(Feed { output: graph.output(name)?, dtype: None, dims: None });
        Ok(Self {
            feeds: feeds.map(feed).collect::<Result<_>>()?,
            fetches: fetches.iter().map(|name| graph.output(name)).collect::<Result<_>>()?,
            targets: targets.iter().map(|name| Ok(graph.output(name)?.node)).collect::<Result<_>>()?,
        })
    }

    /// A copy of the graph in which each feed is a `Placeholder`.
    pub(super) fn item(&self, graph: &Graph, ops: &OpRegistry) -> Result<Item> {
        let (mut copy, mut feeds, mut moved) = (graph.clone(), Vec::new(), HashMap::default());
        for feed in &self.feeds {
            let (node, name) = (&graph[feed.output.node], graph.name_of(feed.output));
            let (dtype, shape) =
                feed.admitted(node, ops).map_err(|error| error.context(feed_label(&name)))?;
            let attrs = Attrs::new().with("dtype", dtype).with("shape", shape);
            // A placeholder is replaced whole, so that control edges from it do not ask for a value.
            let id = if is_placeholder(node) {
                *copy.node_mut(feed.output.node) = Node::new(&node.name, "Placeholder").with_attrs(attrs);
                feed.output.node
            } else {
                let name = copy.unique_name(&format!("{}/fed", node.name));
                copy.add(Node::new(name, "Placeholder").with_attrs(attrs))?
            };
            if moved.insert(feed.output, id.output(0)).is_some() {
                return Err(invalid!("`{name}` is fed twice"));
            }
            feeds.push(id.output(0));
        }
        let mut fetches = self.fetches.clone();
        for output in copy.nodes.iter_mut().flat_map(|node| &mut node.inputs).chain(&mut fetches) {
            *output = moved.get(output).copied().unwrap_or(*output);
        }
        Ok(Item { graph: copy, feeds, fetches, targets: self.targets.clone() })
    }
}

impl Feed {
    /// The type and shape that values must have.
    fn admitted(&self, node: &Node, ops: &OpRegistry) -> Result<(DType, PartialShape)> {
        let index = self.output.index;
        let dtype = match ops.get(&node.op).and_then(|op| op.output_types(&node.attrs)) {
            Ok(dtypes) => *dtypes.get(index).ok_or_else(|| invalid!("the node has no output {index}"))?,
            Err(unknown) => self.dtype.ok_or(unknown)?,
        };
        let declared = node.attrs.shape("shape").ok().filter(|_| is_placeholder(node));
        let declared = declared.cloned().unwrap_or_else(PartialShape::unknown);
        let exact = self.dims.as_ref().map(|dims| PartialShape::new(dims.iter().copied().map(Some)));
        // A shape that does not fit is reported when the value is checked.
        Ok((dtype, exact.and_then(|exact| declared.merge(&exact).ok()).unwrap_or(declared)))
    }
}

/// How errors speak of a feed.
pub(super) fn feed_label(name: &str) -> String {
    format!("feed `{name}`")
}

fn is_placeholder(node: &Node) -> bool {
    matches!(node.op(), "Placeholder" | "PlaceholderWithDefault")
}

/// The feeds and every node that the item needs, inputs first.
pub(super) fn needed(item: &Item) -> Vec<NodeId> {
    let outputs = item.feeds.iter().chain(&item.fetches).map(|output| output.node);
    item.graph.needed(outputs.chain(item.targets.iter().copied()), &[])
}
