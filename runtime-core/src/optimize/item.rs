//! What is optimized.

use std::collections::BTreeSet;

use crate::graph::{Graph, NodeId, Output};

/// A graph and one way of running it.
#[derive(Clone, Debug, Default)]
pub struct Item {
    pub(crate) graph: Graph,
    pub(crate) feeds: Vec<Output>,
    pub(crate) fetches: Vec<Output>,
    pub(crate) targets: Vec<NodeId>,
}

impl Item {
    /// Looks up the names, as a session's run does.
    pub fn new(graph: Graph, feeds: &[&str], fetches: &[&str], targets: &[&str]) -> crate::Result<Self> {
        let find =
            |names: &[&str]| names.iter().map(|name| graph.output(name)).collect::<Result<Vec<_>, _>>();
        let (feeds, fetches) = (find(feeds)?, find(fetches)?);
        let targets = find(targets)?.iter().map(|target| target.node).collect();
        Ok(Self { graph, feeds, fetches, targets })
    }

    /// The graph.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The tensors that a run supplies, in order.
    pub fn feeds(&self) -> &[Output] {
        &self.feeds
    }

    /// The tensors that a run returns, in order.
    pub fn fetches(&self) -> &[Output] {
        &self.fetches
    }

    /// The nodes that run for their effects.
    pub fn targets(&self) -> &[NodeId] {
        &self.targets
    }

    /// The names of the nodes that a plug-in must keep: those of the feeds, fetches and targets.
    pub fn nodes_to_preserve(&self) -> BTreeSet<&str> {
        self.roots().map(|id| self.graph[id].name()).collect()
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = NodeId> {
        let outputs = self.feeds.iter().chain(&self.fetches);
        outputs.map(|output| output.node).chain(self.targets.iter().copied())
    }
}
