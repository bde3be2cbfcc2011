//! The named inputs and outputs of a model.

use tensorweir_inspect::{PortInfo, SignatureInfo};

use crate::error::invalid;
use crate::graph::infer::{InferOptions, infer};
use crate::graph::{Graph, NodeId};
use crate::op::OpRegistry;
use crate::{DType, PartialShape, Result, Tensor};

/// The name of the signature that is used when none is asked for.
pub(super) const DEFAULT: &str = "serving_default";

/// One way to call a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// Its name, such as `serving_default`.
    pub name: String,
    /// What it takes, sorted by name.
    pub inputs: Vec<Port>,
    /// What it gives, sorted by name.
    pub outputs: Vec<Port>,
}

/// An input or output of a [`Signature`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    /// Its name in the signature.
    pub name: String,
    /// The graph's tensor, as `node:index`. It is empty for a sparse or ragged one, which cannot be used.
    pub tensor: String,
    /// The element type, if it is known and supported.
    pub dtype: Option<DType>,
    /// The shape, as far as it is known.
    pub shape: PartialShape,
}

impl Signature {
    /// For a graph that declares none: its placeholders, and the tensors that nothing uses.
    pub(super) fn of_graph(graph: &Graph, ops: &OpRegistry) -> Self {
        let mut is_used = vec![false; graph.len()];
        for (_, node) in graph.nodes() {
            let sources = node.inputs.iter().map(|input| input.node).chain(node.control.iter().copied());
            sources.for_each(|source| is_used[source.0] = true);
        }
        // A graph that cannot be inferred as a whole may still have parts that run.
        let inferred = infer(graph, ops, &[], InferOptions::default()).ok();
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (id, node) in graph.nodes() {
            if node.op == "Placeholder" {
                inputs.push(Port::of_node(graph, id, ops));
            } else if !is_used[id.0] && ops.get(&node.op).map_or(true, |op| !op.outputs().is_empty()) {
                let spec = inferred.as_ref().and_then(|inferred| inferred.outputs(id).first());
                let shape = spec.map_or_else(PartialShape::unknown, |spec| spec.shape.clone());
                outputs.push(Port { shape, ..Port::of_node(graph, id, ops) });
            }
        }
        Self::new(DEFAULT.to_owned(), inputs, outputs)
    }

    pub(super) fn new(name: String, mut inputs: Vec<Port>, mut outputs: Vec<Port>) -> Self {
        for ports in [&mut inputs, &mut outputs] {
            ports.sort_by(|a, b| a.name.cmp(&b.name));
        }
        Self { name, inputs, outputs }
    }

    pub(super) fn describe(&self) -> SignatureInfo {
        let mut info = SignatureInfo::default();
        info.name.clone_from(&self.name);
        info.inputs = self.inputs.iter().map(Port::describe).collect();
        info.outputs = self.outputs.iter().map(Port::describe).collect();
        info
    }
}

impl Port {
    /// The first output of a node.
    fn of_node(graph: &Graph, id: NodeId, ops: &OpRegistry) -> Self {
        let node = &graph[id];
        let dtypes = ops.get(&node.op).and_then(|op| op.output_types(&node.attrs));
        let shape = node.attrs.shape("shape").ok().filter(|_| node.op == "Placeholder");
        Self {
            name: node.name.clone(),
            tensor: graph.name_of(id.output(0)),
            dtype: dtypes.ok().and_then(|dtypes| dtypes.first().copied()),
            shape: shape.cloned().unwrap_or_else(PartialShape::unknown),
        }
    }

    fn describe(&self) -> PortInfo {
        let mut info = PortInfo::default();
        info.name.clone_from(&self.name);
        info.dtype = self.dtype.map_or_else(|| "?".to_owned(), |dtype| dtype.to_string());
        info.shape = self.shape.to_string();
        info
    }

    /// Fails unless this input can take `value`.
    pub(super) fn check(&self, value: &Tensor) -> Result<()> {
        let dtype = self.dtype.unwrap_or(value.dtype());
        if dtype == value.dtype() && self.shape.admits(value.shape()) {
            return Ok(());
        }
        let (name, shape) = (&self.name, &self.shape);
        Err(invalid!("input `{name}` must be {dtype} {shape}, not {} {}", value.dtype(), value.shape()))
    }
}

/// Names for a message: `` `a`, `b` ``, and no more than fit a line or two.
pub(super) fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    const SHOWN: usize = 12;
    let mut names: Vec<_> = names.into_iter().take(SHOWN + 1).map(|name| format!("`{name}`")).collect();
    if let Some(extra) = names.get_mut(SHOWN) {
        "...".clone_into(extra);
    }
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
