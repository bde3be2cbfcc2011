//! Adds one graph to another, as `TF_GraphImportGraphDef` does.

mod names;
mod options;
mod validate;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use self::names::Names;
pub use self::options::{ImportOptions, Imported};
use super::check::sources;
use super::layout::Layout;
use super::{Graph, Node, NodeId, Output};
use crate::error::invalid;
use crate::op::OpRegistry;
use crate::proto::Versions;
use crate::{Error, ErrorKind, Result};

impl Graph {
    /// Adds the nodes and functions of `source`. On an error, nothing is added.
    ///
    /// Each node's types, attributes and shapes are checked against its op, and attributes that are left out
    /// take their defaults. Ops that `ops` lacks are [`ErrorKind::NotFound`].
    pub fn import(&mut self, source: &Self, options: &ImportOptions, ops: &OpRegistry) -> Result<Imported> {
        check_ops(source, ops)?;
        source.sorted()?;
        let names = Names::choose(self, source, options)?;
        let edges = Edges::new(self, source, options, ops)?;
        let imported = edges.results()?;

        let mut merged = self.clone();
        for (index, original) in source.nodes.iter().enumerate() {
            let mut node = original.clone();
            names.apply(index, &mut node)?;
            edges.apply(original, &mut node);
            if node.device.is_empty() {
                node.device.clone_from(&options.device);
            }
            merged.add(node)?;
        }
        validate::validate(&mut merged, self.len(), ops)?;
        for (name, function) in &source.library {
            let kept = merged.library.entry(name.clone()).or_insert_with(|| Arc::clone(function));
            if !Arc::ptr_eq(kept, function) && kept.to_def(ops)? != function.to_def(ops)? {
                return Err(invalid!("the graph already has a different function `{name}`"));
            }
        }
        merged.versions = merge_versions(&self.versions, &source.versions);
        *self = merged;
        Ok(imported)
    }
}

fn check_ops(source: &Graph, ops: &OpRegistry) -> Result<()> {
    let unknown: BTreeSet<_> = source.nodes.iter().map(Node::op).filter(|op| ops.get(op).is_err()).collect();
    if unknown.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::NotFound, format!("unknown ops: {}", Vec::from_iter(unknown).join(", "))))
}

/// A producer of 0 states nothing.
fn merge_versions(a: &Versions, b: &Versions) -> Versions {
    Versions {
        producer: [a.producer, b.producer].into_iter().filter(|&version| version > 0).min().unwrap_or(0),
        min_consumer: a.min_consumer.max(b.min_consumer),
        bad_consumers: BTreeSet::from_iter(a.bad_consumers.iter().chain(&b.bad_consumers))
            .into_iter()
            .copied()
            .collect(),
    }
}

/// Where the source's tensors and nodes end up.
struct Edges<'a> {
    source: &'a Graph,
    options: &'a ImportOptions,
    ops: &'a OpRegistry,
    /// The place of the first imported node.
    first: usize,
    inputs: HashMap<Output, Output>,
    controls: HashMap<NodeId, NodeId>,
    missing: Vec<String>,
}

impl<'a> Edges<'a> {
    fn new(
        target: &Graph,
        source: &'a Graph,
        options: &'a ImportOptions,
        ops: &'a OpRegistry,
    ) -> Result<Self> {
        let (mut inputs, mut controls, mut missing) = (HashMap::default(), HashMap::default(), Vec::new());
        for (key, existing) in &options.inputs {
            if key.starts_with('^') {
                return Err(invalid!("the control input `{key}` cannot be mapped to a tensor"));
            }
            if !has_output(target, *existing, ops) {
                return Err(invalid!("`{key}` is mapped to a tensor that the graph does not have"));
            }
            match find_output(source, key, ops) {
                Some(output) => _ = inputs.insert(output, *existing),
                None => missing.push(key.clone()),
            }
        }
        for (key, existing) in &options.controls {
            let key = key.strip_prefix('^').unwrap_or(key);
            if key.contains(':') {
                return Err(invalid!("the tensor `{key}` cannot be mapped to a control input"));
            }
            if existing.0 >= target.len() {
                return Err(invalid!("`^{key}` is mapped to a node that the graph does not have"));
            }
            match source.find(key) {
                Some(node) => _ = controls.insert(node, *existing),
                None => missing.push(format!("^{key}")),
            }
        }
        if options.dependencies.iter().any(|existing| existing.0 >= target.len()) {
            return Err(invalid!("a control dependency is a node that the graph does not have"));
        }
        Ok(Self { source, options, ops, first: target.len(), inputs, controls, missing })
    }

    fn node(&self, id: NodeId) -> NodeId {
        NodeId(self.first + id.0)
    }

    fn output(&self, output: Output) -> Output {
        self.inputs.get(&output).copied().unwrap_or_else(|| self.node(output.node).output(output.index))
    }

    fn apply(&self, original: &Node, node: &mut Node) {
        node.inputs.iter_mut().for_each(|input| *input = self.output(*input));
        node.control.iter_mut().for_each(|id| *id = self.controls.get(id).copied().unwrap_or(self.node(*id)));
        let inherits = sources(original)
            .zip(sources(node))
            .any(|(old, new)| new.0 >= self.first && !self.source.is_back_edge(old, original));
        if !inherits {
            node.control.extend(&self.options.dependencies);
        }
        let mut seen = HashSet::default();
        node.control.retain(|&id| seen.insert(id));
    }

    fn results(&self) -> Result<Imported> {
        let absent = |name: &String| invalid!("`{name}` is to be returned, but the imported graph lacks it");
        let output = |name: &String| {
            let found = find_output(self.source, name, self.ops).map(|output| self.output(output));
            let mapped =
                || self.options.inputs.iter().rfind(|(key, _)| key == name).map(|&(_, output)| output);
            found.or_else(mapped).ok_or_else(|| absent(name))
        };
        let operation =
            |name: &String| self.source.find(name).map(|id| self.node(id)).ok_or_else(|| absent(name));
        Ok(Imported {
            outputs: self.options.outputs.iter().map(output).collect::<Result<_>>()?,
            operations: self.options.operations.iter().map(operation).collect::<Result<_>>()?,
            missing_unused_mappings: self.missing.clone(),
        })
    }
}

fn find_output(graph: &Graph, name: &str, ops: &OpRegistry) -> Option<Output> {
    graph.output(name).ok().filter(|&output| has_output(graph, output, ops))
}

fn has_output(graph: &Graph, output: Output, ops: &OpRegistry) -> bool {
    let has = |node| Layout::of(node, ops).is_none_or(|layout| layout.member(output.index).is_some());
    graph.nodes.get(output.node.0).is_some_and(has)
}
