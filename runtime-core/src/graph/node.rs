//! The parts of a graph.

use super::Graph;
use crate::Bytes;
use crate::op::Attrs;

/// A node's place in its graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub(crate) usize);

impl NodeId {
    /// One of the node's outputs.
    pub fn output(self, index: usize) -> Output {
        Output { node: self, index }
    }
}

/// A tensor in a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Output {
    /// The node that makes it.
    pub node: NodeId,
    /// Its position among that node's outputs.
    pub index: usize,
}

/// One use of an op.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Node {
    pub(crate) name: String,
    pub(crate) op: String,
    pub(crate) inputs: Vec<Output>,
    pub(crate) control: Vec<NodeId>,
    pub(crate) attrs: Attrs,
    pub(crate) device: String,
    /// Encoded attributes that mean nothing here, kept for export.
    pub(crate) opaque: Vec<(String, Bytes)>,
}

impl Node {
    /// A node with no inputs or attributes.
    pub fn new(name: impl Into<String>, op: impl Into<String>) -> Self {
        let (inputs, control, attrs, device, opaque) = Default::default();
        Self { name: name.into(), op: op.into(), inputs, control, attrs, device, opaque }
    }

    /// Sets the data inputs.
    pub fn with_inputs(self, inputs: impl IntoIterator<Item = Output>) -> Self {
        Self { inputs: inputs.into_iter().collect(), ..self }
    }

    /// Sets the nodes that must run first.
    pub fn with_control(self, control: impl IntoIterator<Item = NodeId>) -> Self {
        Self { control: control.into_iter().collect(), ..self }
    }

    /// Sets the attributes.
    pub fn with_attrs(self, attrs: Attrs) -> Self {
        Self { attrs, ..self }
    }

    /// Sets the device that is asked for.
    pub fn with_device(self, device: impl Into<String>) -> Self {
        Self { device: device.into(), ..self }
    }

    /// The name, which no other node of its graph has.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// TensorFlow's name for the op.
    pub fn op(&self) -> &str {
        &self.op
    }

    /// The data inputs.
    pub fn inputs(&self) -> &[Output] {
        &self.inputs
    }

    /// The nodes that must run first.
    pub fn control(&self) -> &[NodeId] {
        &self.control
    }

    /// The attributes.
    pub fn attrs(&self) -> &Attrs {
        &self.attrs
    }

    /// The device that is asked for, which may be partly named or empty.
    pub fn device(&self) -> &str {
        &self.device
    }
}

/// A graph with parameters and results, which nodes call by name.
#[derive(Clone, Debug, Default)]
pub struct Function {
    pub(crate) name: String,
    /// Its library is empty: its calls go to that of the graph that holds the function.
    pub(crate) body: Graph,
    /// `Placeholder` nodes.
    pub(crate) params: Vec<NodeId>,
    pub(crate) results: Vec<(String, Output)>,
    /// Nodes that run in every call, whether or not a result needs them.
    pub(crate) control_results: Vec<NodeId>,
}

impl Function {
    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The nodes.
    pub fn body(&self) -> &Graph {
        &self.body
    }

    /// The `Placeholder` nodes that stand for the arguments.
    pub fn params(&self) -> &[NodeId] {
        &self.params
    }

    /// The results, with their names.
    pub fn results(&self) -> &[(String, Output)] {
        &self.results
    }
}
