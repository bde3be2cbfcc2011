//! What an import is asked to do, and what it gives back.

use crate::graph::{NodeId, Output};

/// The options of [`Graph::import`](crate::graph::Graph::import).
///
/// A name is that of a node, or `node:index`, in the imported graph, before any prefix. An id is of the graph
/// that imports.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ImportOptions {
    pub(super) prefix: String,
    pub(super) uniquify_names: bool,
    pub(super) uniquify_prefix: bool,
    pub(super) inputs: Vec<(String, Output)>,
    pub(super) controls: Vec<(String, NodeId)>,
    pub(super) dependencies: Vec<NodeId>,
    pub(super) outputs: Vec<String>,
    pub(super) operations: Vec<String>,
    pub(super) device: String,
}

impl ImportOptions {
    /// Imports the nodes as they are.
    pub fn new() -> Self {
        Self::default()
    }

    /// Renames each node `n` to `prefix/n`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Appends `_1`, `_2`, ... to a name that is in use as a node or a scope. Otherwise that is an error.
    pub fn uniquify_names(self, uniquify_names: bool) -> Self {
        Self { uniquify_names, ..self }
    }

    /// Appends `_1`, `_2`, ... to the prefix if it is in use as a node or a scope.
    pub fn uniquify_prefix(self, uniquify_prefix: bool) -> Self {
        Self { uniquify_prefix, ..self }
    }

    /// Makes the consumers of `tensor` read `existing`. The tensor's node is still imported.
    pub fn map_input(mut self, tensor: impl Into<String>, existing: Output) -> Self {
        self.inputs.push((tensor.into(), existing));
        self
    }

    /// Makes the nodes that wait for `node` wait for `existing` instead.
    pub fn map_control(mut self, node: impl Into<String>, existing: NodeId) -> Self {
        self.controls.push((node.into(), existing));
        self
    }

    /// Makes all imported nodes wait for `existing`. Only those with no imported input get an edge.
    pub fn control_dependency(mut self, existing: NodeId) -> Self {
        self.dependencies.push(existing);
        self
    }

    /// Adds a tensor to [`Imported::outputs`].
    pub fn return_output(mut self, tensor: impl Into<String>) -> Self {
        self.outputs.push(tensor.into());
        self
    }

    /// Adds a node to [`Imported::operations`].
    pub fn return_operation(mut self, node: impl Into<String>) -> Self {
        self.operations.push(node.into());
        self
    }

    /// The device of the nodes that ask for none.
    pub fn default_device(self, device: impl Into<String>) -> Self {
        Self { device: device.into(), ..self }
    }
}

/// What an import gives back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// The tensors that were asked for, in that order. One that is mapped comes back as its replacement.
    pub outputs: Vec<Output>,
    /// The nodes that were asked for, in that order, whatever is mapped.
    pub operations: Vec<NodeId>,
    /// The keys of mappings that name nothing in the imported graph. A control input's starts with `^`.
    pub missing_unused_mappings: Vec<String>,
}
