//! The types and shapes of a graph's tensors, without running it.
//!
//! Inference does not look inside functions, and a loop's tensors have unknown shapes.

use foldhash::{HashMap, HashSet};

use super::{Graph, NodeId, Output};
use crate::error::invalid;
use crate::op::{Attrs, OpDef, OpRegistry, Outputs, Spec};
use crate::{DType, PartialShape, Result, Tensor};

/// The most bytes that aggressive inference computes for one node.
const MAX_EVALUATED: usize = 1 << 12;

/// The options of TensorFlow's `TF_InferStatically`. All are off by default.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct InferOptions {
    trusts_feeds: bool,
    evaluates: bool,
    input_values: bool,
    output_values: bool,
}

impl InferOptions {
    /// Trusts that a fed tensor has the shape of the one that it replaces. Otherwise its shape is unknown.
    pub fn assume_valid_feeds(self, trusts_feeds: bool) -> Self {
        Self { trusts_feeds, ..self }
    }

    /// Also computes small tensors whose inputs are known, on which later shapes may depend.
    pub fn aggressive_shape_inference(self, evaluates: bool) -> Self {
        Self { evaluates, ..self }
    }

    /// Attaches the known values to [`Properties::inputs`].
    pub fn include_input_tensor_values(self, input_values: bool) -> Self {
        Self { input_values, ..self }
    }

    /// Attaches the known values to [`Properties::outputs`].
    pub fn include_output_tensor_values(self, output_values: bool) -> Self {
        Self { output_values, ..self }
    }
}

/// What is known of each node's inputs and outputs.
#[derive(Clone, Debug)]
pub struct Properties {
    inputs: Vec<Vec<Spec>>,
    outputs: Vec<Vec<Spec>>,
}

impl Properties {
    /// A node's data inputs.
    pub fn inputs(&self, node: NodeId) -> &[Spec] {
        self.inputs.get(node.0).map_or(&[], Vec::as_slice)
    }

    /// A node's outputs.
    pub fn outputs(&self, node: NodeId) -> &[Spec] {
        self.outputs.get(node.0).map_or(&[], Vec::as_slice)
    }
}

/// Infers every tensor's type and shape. Fails, naming the node, on an unknown op or inputs that do not fit.
pub fn infer(graph: &Graph, ops: &OpRegistry, feeds: &[Output], options: InferOptions) -> Result<Properties> {
    let mut inference = Inference::new(ops, feeds, options);
    inference.visit_all(graph)?;
    let shown = |specs: Option<Vec<Spec>>, has_values: bool| {
        let show = |spec: Spec| Spec { value: spec.value.filter(|_| has_values), ..spec };
        specs.into_iter().flatten().map(show).collect()
    };
    let each = |(id, _)| {
        let outputs = inference.outputs(id).map(<[_]>::to_vec);
        (shown(inference.inputs(graph, id), options.input_values), shown(outputs, options.output_values))
    };
    let (inputs, outputs) = graph.nodes().map(each).unzip();
    Ok(Properties { inputs, outputs })
}

/// Inference one node at a time, so that a pass can rewrite the graph as it goes.
pub(crate) struct Inference<'a> {
    ops: &'a OpRegistry,
    feeds: HashSet<Output>,
    options: InferOptions,
    outputs: HashMap<NodeId, Box<[Spec]>>,
}

impl<'a> Inference<'a> {
    pub(crate) fn new(ops: &'a OpRegistry, feeds: &[Output], options: InferOptions) -> Self {
        Self { ops, feeds: feeds.iter().copied().collect(), options, outputs: HashMap::default() }
    }

    pub(crate) fn outputs(&self, id: NodeId) -> Option<&[Spec]> {
        self.outputs.get(&id).map(AsRef::as_ref)
    }

    /// An output of a visited node, or of a constant.
    pub(crate) fn spec(&self, graph: &Graph, output: Output) -> Option<Spec> {
        match self.outputs(output.node) {
            Some(outputs) => outputs.get(output.index).cloned(),
            None => {
                let node = graph.nodes.get(output.node.0).filter(|node| node.op == "Const")?;
                node.attrs.tensor("value").ok().map(|value| value.clone().into())
            }
        }
    }

    pub(crate) fn inputs(&self, graph: &Graph, id: NodeId) -> Option<Vec<Spec>> {
        graph[id].inputs.iter().map(|&input| self.spec(graph, input)).collect()
    }

    pub(crate) fn visit_all(&mut self, graph: &Graph) -> Result<()> {
        self.outputs.reserve(graph.len());
        for id in graph.needed(graph.nodes().map(|(id, _)| id), &[]) {
            self.visit(graph, id).map_err(|error| error.context(format!("node `{}`", graph[id].name)))?;
        }
        Ok(())
    }

    /// Infers a node's outputs from its inputs, which were visited before unless they close a loop.
    pub(crate) fn visit(&mut self, graph: &Graph, id: NodeId) -> Result<()> {
        let node = &graph[id];
        let op = self.ops.get(&node.op)?;
        let mut outputs = match self.inputs(graph, id) {
            Some(inputs) => {
                let outputs = op.infer(&inputs, node.attrs.clone())?;
                let values = match op.name() {
                    "Const" => Some([node.attrs.tensor("value")?.clone()].into()),
                    _ if !self.options.evaluates => None,
                    _ => measure(op, &node.attrs, &inputs)
                        .or_else(|| evaluate(op, &node.attrs, &inputs, MAX_EVALUATED)),
                };
                values.map_or(outputs, |values| values.into_iter().map(Spec::from).collect())
            }
            // A loop's tensors may change their shapes from one iteration to the next.
            None if op.name() == "Merge" => {
                let first = node.inputs.iter().find_map(|&input| self.spec(graph, input));
                let dtype = first.map_or_else(|| node.attrs.dtype("T"), |first| Ok(first.dtype))?;
                vec![Spec::new(dtype, PartialShape::unknown()), Spec::new(DType::I32, PartialShape::scalar())]
            }
            None => return Err(invalid!("an input does not exist, or depends on the node itself")),
        };
        for (index, spec) in outputs.iter_mut().enumerate() {
            if self.feeds.contains(&id.output(index)) {
                let shape =
                    if self.options.trusts_feeds { spec.shape.clone() } else { PartialShape::unknown() };
                *spec = Spec::new(spec.dtype, shape);
            }
        }
        self.outputs.insert(id, outputs.into());
        Ok(())
    }
}

/// The outputs of an op that only looks at shapes, if enough of them is known.
pub(crate) fn measure(op: &OpDef, attrs: &Attrs, inputs: &[Spec]) -> Option<Outputs<Tensor>> {
    let is_wide = attrs.dtype("out_type").is_ok_and(|dtype| dtype == DType::I64);
    let vector = |values: &[usize]| match is_wide {
        true => values
            .iter()
            .map(|&value| value.try_into().ok())
            .collect::<Option<Vec<i64>>>()
            .map(Tensor::vector),
        false => values
            .iter()
            .map(|&value| value.try_into().ok())
            .collect::<Option<Vec<i32>>>()
            .map(Tensor::vector),
    };
    let scalar = |value| vector(&[value])?.reshape([]).ok();
    let value = match (op.name(), inputs) {
        ("Shape", [_]) | ("ShapeN", _) => {
            return inputs.iter().map(|input| vector(input.shape.to_shape()?.dims())).collect();
        }
        ("Size", [input]) => scalar(input.shape.to_shape()?.elements().ok()?),
        ("Rank", [input]) => scalar(input.shape.rank()?),
        _ => None,
    };
    Some([value?].into())
}

/// The outputs of a stateless op on known inputs, if it succeeds and they are sure to fit in `limit` bytes.
pub(crate) fn evaluate(op: &OpDef, attrs: &Attrs, inputs: &[Spec], limit: usize) -> Option<Outputs<Tensor>> {
    let values: Vec<_> = inputs.iter().map(|input| input.value.as_ref()).collect::<Option<_>>()?;
    let add = |bytes: usize, output: &Spec| {
        bytes.checked_add(output.shape.to_shape()?.elements().ok()?.checked_mul(output.dtype.size()?)?)
    };
    let bytes = op.infer(inputs, attrs.clone()).ok()?.iter().try_fold(0, add)?;
    let attrs = op.bind(&inputs.iter().map(|input| input.dtype).collect::<Vec<_>>(), attrs.clone()).ok()?;
    (bytes <= limit && !op.is_stateful()).then(|| op.compute(&attrs, &values).ok())?
}
