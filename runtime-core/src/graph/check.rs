//! Checks that a graph's edges make sense.

use super::layout::Layout;
use super::{Graph, Node, NodeId};
use crate::Result;
use crate::error::invalid;
use crate::op::OpRegistry;

impl Graph {
    /// The nodes, each after its inputs. It is an error if an input is not there, or if any edge closes a cycle
    /// other than one from `NextIteration` to `Merge`.
    pub(super) fn sorted(&self) -> Result<Vec<NodeId>> {
        let (mut waiting, mut consumers) = (vec![0_usize; self.len()], vec![Vec::new(); self.len()]);
        for (id, node) in self.nodes() {
            if sources(node).any(|source| source.0 >= self.len()) {
                return Err(invalid!("node `{}` has an input that is not in the graph", node.name));
            }
            for source in self.forward_sources(node) {
                waiting[id.0] += 1;
                consumers[source.0].push(id);
            }
        }
        let mut order: Vec<_> = self.nodes().map(|(id, _)| id).filter(|id| waiting[id.0] == 0).collect();
        let mut done = 0;
        while let Some(&id) = order.get(done) {
            done += 1;
            for &consumer in &consumers[id.0] {
                waiting[consumer.0] -= 1;
                if waiting[consumer.0] == 0 {
                    order.push(consumer);
                }
            }
        }
        let Some(mut stuck) = waiting.iter().position(|&count| count > 0) else { return Ok(order) };
        // It may only be downstream of the cycle, so walk back until a node comes up again.
        let mut seen = vec![false; self.len()];
        while !std::mem::replace(&mut seen[stuck], true) {
            let mut sources = self.forward_sources(&self.nodes[stuck]).map(|source| source.0);
            stuck = sources.find(|&source| waiting[source] > 0).unwrap_or(stuck);
        }
        Err(invalid!("the graph has a cycle through node `{}`", self.nodes[stuck].name))
    }

    /// Refuses cycles, and edges from outputs that their op does not have.
    pub(super) fn check_edges(&self, ops: &OpRegistry) -> Result<()> {
        self.sorted()?;
        let counts: Vec<_> = self.nodes.iter().map(|node| Some(Layout::of(node, ops)?.outputs())).collect();
        for node in &self.nodes {
            for &input in &node.inputs {
                if counts[input.node.0].is_some_and(|count| input.index >= count) {
                    let (name, input) = (&node.name, self.name_of(input));
                    return Err(invalid!("node `{name}` reads `{input}`, but there is no such output"));
                }
            }
        }
        Ok(())
    }

    fn forward_sources<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = NodeId> + 'a {
        sources(node).filter(|&source| !self.is_back_edge(source, node))
    }

    pub(super) fn is_back_edge(&self, source: NodeId, consumer: &Node) -> bool {
        matches!(&*consumer.op, "Merge" | "RefMerge") && self[source].op.ends_with("NextIteration")
    }
}

pub(super) fn sources(node: &Node) -> impl Iterator<Item = NodeId> + '_ {
    node.inputs.iter().map(|input| input.node).chain(node.control.iter().copied())
}
