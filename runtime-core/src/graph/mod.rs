//! Computations as data: nodes that name ops, and a library of functions.
//!
//! # Reading a `GraphDef`
//!
//! Binary and text files are told apart by their content. Text may have comments, a byte-order mark and any
//! kind of line end, and an error in it gives the line.
//!
//! Decoding refuses a repeated name, an input that does not exist, a data input after a control input, and
//! any cycle other than from `NextIteration` to `Merge`. It keeps nodes whose op or type is not supported,
//! since most models have some that no run needs. A binary file that is cut exactly between two nodes is
//! still valid, and reads as a smaller graph.
//!
//! Functions whose signature has type parameters, and constants of type `variant` or `resource`, cannot be
//! run.
//!
//! # Writing one
//!
//! Unsupported nodes and attributes go out as they came in. These are lost:
//!
//! - debug information, and the gradients that a library registers;
//! - a function's own attributes, other than the shapes of its parameters;
//! - the difference between a reference type of TensorFlow 1 and its plain type.
//!
//! # Importing one graph into another
//!
//! Import is stricter than decoding: it checks each node's name, types, attributes and shapes, including any
//! `_output_shapes`. A prefix also renames colocation groups and the frames of loops. A function may come
//! again under the same name only if it is the same function. The merged graph has the lower producer version
//! and the higher minimum consumer.
//!
//! There are two differences from `TF_GraphImportGraphDef`. A failed import leaves no functions behind. And a
//! mapping cannot supply an input whose node the file lacks, because such a file does not decode.

mod check;
pub(crate) mod decode;
mod encode;
mod import;
pub mod infer;
mod layout;
mod node;
mod types;

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

pub use self::import::{ImportOptions, Imported};
pub use self::node::{Function, Node, NodeId, Output};
use crate::error::invalid;
use crate::proto::Versions;
use crate::{Error, ErrorKind, Result};

/// Nodes with distinct names, and the functions that they call.
///
/// A node may name an op that no registry has. That is an error only once something needs the node.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub(crate) nodes: Vec<Node>,
    pub(crate) library: BTreeMap<String, Arc<Function>>,
    pub(crate) versions: Versions,
    names: HashMap<String, NodeId>,
    /// For each base name, the last number that made it unique.
    suffixes: HashMap<String, usize>,
}

impl Graph {
    /// A graph with no nodes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a node, unless its name is taken. Its inputs may be added later, as a loop's are.
    pub fn add(&mut self, node: Node) -> Result<NodeId> {
        if self.names.contains_key(&node.name) {
            return Err(invalid!("there already is a node `{}`", node.name));
        }
        let id = NodeId(self.nodes.len());
        self.names.insert(node.name.clone(), id);
        self.nodes.push(node);
        Ok(id)
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// The nodes, in the order in which they were added.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index), node))
    }

    /// The node of this name.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.names.get(name).copied()
    }

    /// The output that `node:index` names. Without an index it is the first.
    pub fn output(&self, name: &str) -> Result<Output> {
        let indexed = name.rsplit_once(':').and_then(|(node, index)| Some((node, index.parse().ok()?)));
        let (node, index) = indexed.unwrap_or((name, 0));
        let missing = || Error::new(ErrorKind::NotFound, format!("the graph has no node `{node}`"));
        Ok(self.find(node).ok_or_else(missing)?.output(index))
    }

    /// `node:index`.
    pub fn name_of(&self, output: Output) -> String {
        format!("{}:{}", self[output.node].name, output.index)
    }

    /// The function of this name.
    pub fn function(&self, name: &str) -> Result<&Arc<Function>> {
        let missing = || Error::new(ErrorKind::NotFound, format!("the graph has no function `{name}`"));
        self.library.get(name).ok_or_else(missing)
    }

    /// `base`, or else the next of `base_1`, `base_2`, ... that no node has.
    pub(crate) fn unique_name(&mut self, base: &str) -> String {
        let mut name = base.to_owned();
        while self.names.contains_key(&name) {
            let suffix = self.suffixes.entry(base.to_owned()).or_default();
            *suffix += 1;
            name = format!("{base}_{suffix}");
        }
        name
    }

    /// A node's name must stay as it is.
    pub(crate) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0]
    }

    /// The roots and all that they depend on, other than through `fed` outputs. Each node comes after its
    /// inputs, except where an edge closes a cycle.
    pub(crate) fn needed(&self, roots: impl IntoIterator<Item = NodeId>, fed: &[Output]) -> Vec<NodeId> {
        let fed: HashSet<_> = fed.iter().collect();
        let (mut seen, mut order) = (vec![false; self.len()], Vec::new());
        let mut stack: Vec<_> = roots.into_iter().map(|root| (root, false)).collect();
        stack.reverse();
        // What a loop's back edges lead to waits for the rest, so that those are the edges that close cycles.
        let mut later = Vec::new();
        while let Some((id, is_done)) = stack.pop().or_else(|| later.pop()) {
            if is_done {
                order.push(id);
            } else if seen.get_mut(id.0).is_some_and(|seen| !std::mem::replace(seen, true)) {
                stack.push((id, true));
                let data =
                    self[id].inputs.iter().filter(|input| !fed.contains(input)).map(|input| input.node);
                for source in data.chain(self[id].control.iter().copied()).rev() {
                    let is_back_edge =
                        self.nodes.get(source.0).is_some_and(|node| node.op.ends_with("NextIteration"));
                    if is_back_edge { &mut later } else { &mut stack }.push((source, false));
                }
            }
        }
        order
    }

    /// Keeps these nodes in this order, and returns the new id of each old one. `kept` must hold the inputs
    /// of its nodes. Control edges from other nodes are dropped.
    pub(crate) fn retain(&mut self, kept: &[NodeId]) -> Vec<Option<NodeId>> {
        // Most passes of the optimizer change nothing, and nodes are large to move.
        if kept.iter().map(|id| id.0).eq(0..self.len()) {
            return kept.iter().copied().map(Some).collect();
        }
        let (mut moved, mut count) = (vec![None; self.len()], 0);
        for id in kept {
            if moved[id.0].is_none() {
                moved[id.0] = Some(NodeId(count));
                count += 1;
            }
        }
        // In place, since a second list would double the graph's memory. Each swap settles one node.
        let mut places = moved.clone();
        for index in 0..places.len() {
            while let Some(NodeId(place)) = places[index].filter(|place| place.0 != index) {
                self.nodes.swap(index, place);
                places.swap(index, place);
            }
        }
        self.nodes.truncate(count);
        self.nodes.shrink_to_fit();
        let new = |id: NodeId| moved.get(id.0).copied().flatten();
        for node in &mut self.nodes {
            node.inputs
                .iter_mut()
                .for_each(|input| input.node = new(input.node).unwrap_or(NodeId(usize::MAX)));
            node.control = node.control.iter().filter_map(|&id| new(id)).collect();
        }
        self.names.retain(|_, id| new(*id).map(|place| *id = place).is_some());
        moved
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    /// # Panics
    /// If the id is of another graph, with more nodes.
    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }
}
