//! Writes a `GraphDef`.

use std::collections::BTreeMap;

use foldhash::HashMap;
use prost::Message;

use super::decode::OUTPUT_SHAPES;
use super::layout::{GUESSED, Layout};
use super::types::Types;
use super::{Function, Graph, Node, NodeId, Output};
use crate::error::invalid;
use crate::op::{self, Attrs, OpRegistry};
use crate::proto::{
    self, ArgAttrs, ArgDef, Attr, AttrValue, FunctionDef, FunctionDefLibrary, GraphDef, NodeDef, Versions,
};
use crate::{PartialShape, Result};

/// The version of graphs that TensorFlow 2.8 wrote. Without one, TensorFlow applies the rules of 2015.
const PRODUCER: i32 = 987;

impl Graph {
    /// A binary `GraphDef` with the nodes and the functions, which TensorFlow can import.
    pub fn encode(&self, ops: &OpRegistry) -> Result<Vec<u8>> {
        let types = Types::of(self, ops)?;
        let input = |input: Output| match input.index {
            0 => Ok(self[input.node].name.clone()),
            _ => Ok(self.name_of(input)),
        };
        let node =
            self.nodes().map(|(id, _)| node_def(self, id, &types, ops, input)).collect::<Result<_>>()?;
        let function = self.library.values().map(|function| function.to_def(ops)).collect::<Result<_>>()?;
        let producer = Some(self.versions.producer).filter(|&stated| stated > 0).unwrap_or(PRODUCER);
        let versions = Some(Versions { producer, ..self.versions.clone() });
        let def = GraphDef { node, library: Some(FunctionDefLibrary { function }), versions };
        match def.encoded_len() {
            ..=proto::MAX_MESSAGE => Ok(def.encode_to_vec()),
            length => Err(invalid!("the graph takes {length} bytes, and the limit is 2 GiB")),
        }
    }
}

/// The attributes to write. TensorFlow may well accept a node that our signature refuses, so that is an
/// error only if it leaves an attribute without a value.
fn complete_attrs<'a>(node: &'a Node, bound: &'a Result<Attrs>, ops: &OpRegistry) -> Result<&'a Attrs> {
    let is_set = |name| node.attrs.get(name).is_some() || node.opaque.iter().any(|(key, _)| key == name);
    let mut defs = ops.get(&node.op).map_or(&[][..], |op| op.attrs()).iter();
    match bound {
        Ok(attrs) => Ok(attrs),
        Err(_) if defs.all(|def| is_set(def.name) || def.default_value().is_some()) => Ok(&node.attrs),
        Err(error) => Err(error.clone()),
    }
}

fn node_def(
    graph: &Graph,
    id: NodeId,
    types: &Types,
    ops: &OpRegistry,
    input: impl Fn(Output) -> Result<String>,
) -> Result<NodeDef> {
    let node = &graph[id];
    let opaque = node.opaque.iter().filter(|(name, _)| name != GUESSED);
    let mut attrs: BTreeMap<_, _> = opaque.map(|(name, value)| (name.as_str(), value.clone())).collect();
    for (name, value) in complete_attrs(node, &types.attrs[id.0], ops)?.iter() {
        let value =
            AttrValue::of_value(value).map_err(|error| error.context(format!("node `{}`", node.name)))?;
        attrs.insert(name, value.to_bytes());
    }
    let control = node.control.iter().map(|&source| Ok(format!("^{}", graph[source].name)));
    Ok(NodeDef {
        name: node.name.clone(),
        op: node.op.clone(),
        input: node.inputs.iter().copied().map(input).chain(control).collect::<Result<_>>()?,
        device: node.device.clone(),
        attr: attrs.into_iter().map(|(key, value)| Attr { key: key.to_owned(), value }).collect(),
    })
}

impl Function {
    pub(crate) fn to_def(&self, ops: &OpRegistry) -> Result<FunctionDef> {
        self.to_def_unnamed(ops).map_err(|error| error.context(format!("function `{}`", self.name)))
    }

    fn to_def_unnamed(&self, ops: &OpRegistry) -> Result<FunctionDef> {
        let body = &self.body;
        let types = Types::of(body, ops)?;
        let is_param: foldhash::HashSet<_> = self.params.iter().collect();
        let layout = |(id, node): (NodeId, &Node)| {
            let attrs = types.attrs[id.0].as_ref().unwrap_or(&node.attrs);
            Layout::declared(ops.get(&node.op).ok(), attrs).or_else(|| Layout::of(node, ops))
        };
        let layouts: Vec<_> = body.nodes().map(layout).collect();
        let reference = |output: Output| {
            let name = &body[output.node].name;
            if is_param.contains(&output.node) {
                return Ok(name.clone());
            }
            let member = layouts[output.node.0].as_ref().and_then(|layout| layout.member(output.index));
            let (list, index) = member.ok_or_else(|| invalid!("`{}` is unknown", body.name_of(output)))?;
            Ok(format!("{name}:{list}:{index}"))
        };
        let arg = |name: &str, output: Output| {
            let dtype = types.get(output).or_else(|| body[output.node].attrs.dtype("dtype").ok());
            let dtype = dtype.ok_or_else(|| invalid!("the type of `{}` is unknown", body.name_of(output)))?;
            proto::encode_dtype(dtype).map(|dtype| ArgDef { name: name.to_owned(), dtype })
        };

        let mut def = FunctionDef::default();
        def.signature.name.clone_from(&self.name);
        for (index, &param) in (0..).zip(&self.params) {
            def.signature.input_arg.push(arg(&body[param].name, param.output(0))?);
            let shape = body[param].attrs.shape("shape").cloned().unwrap_or_else(|_| PartialShape::unknown());
            let value = AttrValue::of_value(&op::AttrValue::Shapes(vec![shape]))?.to_bytes();
            def.arg_attr
                .insert(index, ArgAttrs { attr: vec![Attr { key: OUTPUT_SHAPES.to_owned(), value }] });
        }
        for (id, node) in body.nodes().filter(|(id, _)| !is_param.contains(id)) {
            def.signature.is_stateful |= ops.get(&node.op).ok().is_none_or(|op| op.is_stateful());
            def.node_def.push(node_def(body, id, &types, ops, reference)?);
        }
        let mut uses = HashMap::default();
        for (name, output) in &self.results {
            if uses.insert(name, *output).is_some_and(|earlier| earlier != *output) {
                return Err(invalid!("two results are called `{name}`"));
            }
            def.signature.output_arg.push(arg(name, *output)?);
            def.ret.insert(name.clone(), reference(*output)?);
        }
        let control = self.control_results.iter().map(|&id| (body[id].name.clone(), body[id].name.clone()));
        def.control_ret = control.collect();
        def.signature.control_output = def.control_ret.keys().cloned().collect();
        Ok(def)
    }
}
