//! The ways to call a model.

use prost::Message;
use tensorweir_inspect::SignatureInfo;

use super::Port;
use crate::graph::Graph;
use crate::graph::infer::{InferOptions, Inference};
use crate::op::OpRegistry;
use crate::proto::SignatureDef;
use crate::{Bytes, PartialShape, Result};

/// The name of the signature that is used when none is asked for.
pub(super) const DEFAULT: &str = "serving_default";
const PREDICT: &str = "tensorflow/serving/predict";

/// One way to call a model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// Its name, such as `serving_default`.
    pub name: String,
    /// What kind of call it is, such as `tensorflow/serving/predict`, which is what a GraphDef gets.
    pub method: String,
    /// What it takes, sorted by name.
    pub inputs: Vec<Port>,
    /// What it gives, sorted by name.
    pub outputs: Vec<Port>,
    encoded: Bytes,
}

impl Signature {
    /// The signature as a serialized `SignatureDef`, in which a sparse or ragged tensor is one entry.
    pub fn to_proto(&self) -> Bytes {
        self.encoded.clone()
    }

    pub(super) fn of_def(name: &str, def: &SignatureDef) -> Result<Self> {
        let mut inputs = Port::of_infos(&def.inputs)?;
        for port in &mut inputs {
            port.default = def.defaults.get(&port.name).map(|value| value.to_tensor()).transpose()?;
        }
        Ok(Self::new(name, def, inputs, Port::of_infos(&def.outputs)?))
    }

    /// For a graph that declares none: its placeholders, and the tensors that nothing uses.
    pub(super) fn of_graph(graph: &Graph, ops: &OpRegistry) -> Self {
        let mut is_used = vec![false; graph.len()];
        for (_, node) in graph.nodes() {
            let sources = node.inputs.iter().map(|input| input.node).chain(node.control.iter().copied());
            sources.for_each(|source| is_used[source.0] = true);
        }
        // A graph that cannot be inferred as a whole may still have parts that run.
        let mut inference = Inference::new(ops, &[], InferOptions::default());
        let inferred = inference.visit_all(graph).is_ok().then_some(inference);
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (id, node) in graph.nodes() {
            if node.op == "Placeholder" {
                inputs.push(Port::of_node(graph, id, ops));
            } else if !is_used[id.0] && ops.get(&node.op).map_or(true, |op| !op.outputs().is_empty()) {
                let spec = inferred.as_ref().and_then(|inferred| inferred.outputs(id)?.first());
                let shape = spec.map_or_else(PartialShape::unknown, |spec| spec.shape.clone());
                outputs.push(Port { shape, ..Port::of_node(graph, id, ops) });
            }
        }
        let infos = |ports: &[Port]| ports.iter().map(|port| (port.name.clone(), port.to_info())).collect();
        let def = SignatureDef {
            inputs: infos(&inputs),
            outputs: infos(&outputs),
            method_name: PREDICT.to_owned(),
            ..SignatureDef::default()
        };
        Self::new(DEFAULT, &def, inputs, outputs)
    }

    fn new(name: &str, def: &SignatureDef, mut inputs: Vec<Port>, mut outputs: Vec<Port>) -> Self {
        for ports in [&mut inputs, &mut outputs] {
            ports.sort_by(|a, b| a.name.cmp(&b.name));
        }
        let (method, encoded) = (def.method_name.clone(), def.encode_to_vec().into());
        Self { name: name.to_owned(), method, inputs, outputs, encoded }
    }

    pub(super) fn describe(&self) -> SignatureInfo {
        let mut info = SignatureInfo::default();
        info.name.clone_from(&self.name);
        info.inputs = self.inputs.iter().map(Port::describe).collect();
        info.outputs = self.outputs.iter().map(Port::describe).collect();
        info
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
