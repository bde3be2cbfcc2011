//! Reads a `GraphDef`.

use std::sync::Arc;

use foldhash::HashMap;

use super::layout::{GUESSED, Layout};
use super::{Function, Graph, Node, NodeId, Output};
use crate::error::{corrupt, invalid};
use crate::nesting::Depth;
use crate::op::{AttrDef, Attrs, OpDef, OpRegistry};
use crate::proto::{self, ArgDef, Attr, AttrValue, FunctionDef, GraphDef, ListValue, NodeDef};
use crate::{Bytes, ErrorKind, PartialShape, Result};

/// Up to this version, a placeholder's empty shape means an unknown one.
const LAST_WITHOUT_SCALAR_PLACEHOLDERS: i32 = 21;
pub(super) const OUTPUT_SHAPES: &str = "_output_shapes";

impl Graph {
    /// Reads a `GraphDef`, binary or text.
    ///
    /// Its nodes must have distinct names and inputs that exist. They may name ops that `ops` lacks.
    pub fn decode(bytes: impl AsRef<[u8]>, ops: &OpRegistry) -> Result<Self> {
        let bytes = Bytes::copy_from_slice(bytes.as_ref());
        graph(proto::parse("tensorflow.GraphDef", bytes, Depth::default())?, ops)
    }
}

impl Node {
    /// Fails if the file gave one of the op's attributes a value that is not supported, such as a quantized
    /// type. Without this check the attribute would seem missing, or take its default.
    pub(crate) fn check_supported(&self, op: &OpDef) -> Result<()> {
        for (def, encoded) in self.opaque_attrs(op) {
            let value = proto::decode::<AttrValue>(encoded)?.into_value(Some(def.kind));
            value.map_err(|error| error.context(format!("attribute `{}`", def.name)))?;
        }
        Ok(())
    }

    /// The attributes for which [`check_supported`](Self::check_supported) fails, and a name for each value.
    pub(crate) fn unreadable_attrs(&self, op: &OpDef) -> impl Iterator<Item = (&str, &str)> {
        self.opaque_attrs(op).filter_map(|(def, encoded)| {
            let value = proto::decode::<AttrValue>(encoded).ok()?;
            let description = value.describe_unsupported();
            value.into_value(Some(def.kind)).is_err().then_some((def.name, description))
        })
    }

    /// The op's own attributes that are still encoded.
    fn opaque_attrs(&self, op: &OpDef) -> impl Iterator<Item = (&AttrDef, &Bytes)> {
        let declared = op.attrs();
        // A call's `config_proto` is a binary message, which has no effect here.
        let opaque = self.opaque.iter().filter(|(name, _)| name != "config_proto");
        opaque
            .filter_map(move |(name, encoded)| Some((declared.iter().find(|def| def.name == name)?, encoded)))
    }

    pub(super) fn opaque_list(&self, name: &str) -> Option<ListValue> {
        let (_, encoded) = self.opaque.iter().find(|(key, _)| key == name)?;
        proto::decode(encoded).ok().map(AttrValue::into_list)
    }
}

pub(crate) fn graph(def: GraphDef, ops: &OpRegistry) -> Result<Graph> {
    let mut graph = Graph { versions: def.versions.unwrap_or_default(), ..Graph::new() };
    let inputs = add_nodes(&mut graph, def.node, ops)?;
    connect(&mut graph, &inputs, |graph, input| graph.output(input).ok())?;
    graph.check_edges(ops)?;
    if graph.versions.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS {
        for node in graph.nodes.iter_mut().filter(|node| node.op == "Placeholder") {
            if node.attrs.shape("shape").is_ok_and(|shape| shape.rank() == Some(0)) {
                node.attrs = std::mem::take(&mut node.attrs).with("shape", PartialShape::unknown());
            }
        }
    }
    for def in def.library.unwrap_or_default().function {
        let name = def.signature.name.clone();
        let function = function(def, ops).map_err(|error| error.context(format!("function `{name}`")))?;
        graph.library.insert(name, Arc::new(function));
    }
    Ok(graph)
}

/// Returns the inputs of each node, which may name later ones.
fn add_nodes(graph: &mut Graph, defs: Vec<NodeDef>, ops: &OpRegistry) -> Result<Vec<Vec<String>>> {
    graph.nodes.reserve_exact(defs.len());
    graph.names.reserve(defs.len());
    let add = |def: NodeDef| {
        if def.name.is_empty() || def.op.is_empty() {
            return Err(invalid!("a node needs a name and an op, but has `{}` and `{}`", def.name, def.op));
        }
        let op = ops.get(&def.op).ok();
        let mut node = Node::new(def.name, def.op).with_device(def.device);
        for Attr { key, value } in def.attr {
            set_attr(&mut node, op, &key, value)
                .map_err(|error| error.context(format!("node `{}`: attribute `{key}`", node.name)))?;
        }
        graph.add(node).map(|_| def.input)
    };
    defs.into_iter().map(add).collect()
}

fn set_attr(node: &mut Node, op: Option<&OpDef>, name: &str, encoded: Bytes) -> Result<()> {
    let value: AttrValue = proto::decode_shared(encoded.clone())?;
    let def = op.and_then(|op| op.attrs().iter().find(|def| def.name == name));
    if def.is_some() || (op.is_none() && !name.starts_with('_')) {
        match value.into_value(def.map(|def| def.kind)) {
            Ok(value) => {
                let name = def.map_or_else(|| name.to_owned().into(), |def| std::borrow::Cow::from(def.name));
                node.attrs = std::mem::take(&mut node.attrs).with(name, value);
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            Err(error) => return Err(error),
        }
    }
    // A copy, since a slice would keep the whole file in memory.
    node.opaque.push((name.to_owned(), Bytes::copy_from_slice(&encoded)));
    Ok(())
}

fn connect(
    graph: &mut Graph,
    inputs: &[Vec<String>],
    find: impl Fn(&Graph, &str) -> Option<Output>,
) -> Result<()> {
    for (index, names) in inputs.iter().enumerate() {
        let data_count = names.iter().filter(|name| !name.starts_with('^')).count();
        let (mut data, mut control) = (Vec::with_capacity(data_count), Vec::new());
        let node = &graph.nodes[index].name;
        for input in names {
            let unknown = || invalid!("node `{node}` has the unknown input `{input}`");
            match input.strip_prefix('^') {
                Some(name) => control.push(graph.find(name).ok_or_else(unknown)?),
                None if control.is_empty() => data.push(find(graph, input).ok_or_else(unknown)?),
                None => return Err(invalid!("node `{node}` has the input `{input}` after a control input")),
            }
        }
        let node = &mut graph.nodes[index];
        (node.inputs, node.control) = (data, control);
    }
    Ok(())
}

fn function(def: FunctionDef, ops: &OpRegistry) -> Result<Function> {
    let FunctionDef { signature, node_def, ret, attr, control_ret, arg_attr } = def;
    let mut body = Graph::new();
    let inputs = add_nodes(&mut body, node_def, ops)?;
    let layouts = layouts(&mut body, inputs.iter().flatten().chain(ret.values()), ops);

    let (mut params, mut by_name) = (Vec::new(), HashMap::default());
    let input_shapes = shapes(&attr, "_input_shapes")?;
    for (index, arg) in signature.input_arg.iter().enumerate() {
        let own = arg_attr.get(&(index as u32)).map_or(&[][..], |attrs| &attrs.attr);
        let shape = shapes(own, OUTPUT_SHAPES)?.pop().or_else(|| input_shapes.get(index).cloned());
        let param = add_param(&mut body, arg, shape.unwrap_or_else(PartialShape::unknown))?;
        by_name.insert(arg.name.as_str(), param);
        params.push(param);
    }

    let find = |body: &Graph, input: &str| match member(input) {
        Some((node, list, index)) => {
            let node = body.find(node)?;
            Some(node.output(layouts.get(node.0)?.position(list, index)?))
        }
        None => by_name.get(input.strip_suffix(":0").unwrap_or(input)).map(|param| param.output(0)),
    };
    connect(&mut body, &inputs, find)?;
    body.sorted()?;
    let result = |arg: ArgDef| match ret.get(&arg.name).and_then(|tensor| find(&body, tensor)) {
        Some(output) => Ok((arg.name, output)),
        None => Err(corrupt!("nothing computes the result `{}`", arg.name)),
    };
    let results = signature.output_arg.into_iter().map(result).collect::<Result<_>>()?;
    let control = |name: &String| body.find(name).ok_or_else(|| corrupt!("there is no node `{name}` to run"));
    let control_results = control_ret.values().map(control).collect::<Result<_>>()?;
    Ok(Function { name: signature.name, body, params, results, control_results })
}

fn add_param(body: &mut Graph, arg: &ArgDef, shape: PartialShape) -> Result<NodeId> {
    let node = Node::new(body.unique_name(&arg.name), "Placeholder");
    let mut node = node.with_attrs(Attrs::new().with("shape", shape));
    set_attr(&mut node, None, "dtype", AttrValue::of_type(arg.dtype).to_bytes())?;
    body.add(node)
}

fn shapes(attrs: &[Attr], name: &str) -> Result<Vec<PartialShape>> {
    let Some(attr) = attrs.iter().find(|attr| attr.key == name) else { return Ok(Vec::new()) };
    proto::decode::<AttrValue>(&attr.value)?
        .into_list()
        .shapes
        .iter()
        .map(|shape| shape.to_partial())
        .collect()
}

/// The parts of `node:list:index`.
fn member(reference: &str) -> Option<(&str, &str, usize)> {
    let (rest, index) = reference.rsplit_once(':')?;
    let (node, list) = rest.rsplit_once(':')?;
    Some((node, list, index.parse::<u32>().ok()? as usize))
}

/// Each node's layout. Where no signature gives one, it is made to fit the references, and kept in the node.
fn layouts<'a>(
    body: &mut Graph,
    references: impl Iterator<Item = &'a String>,
    ops: &OpRegistry,
) -> Vec<Layout> {
    let declared = |node: &Node| Layout::declared(ops.get(&node.op).ok(), &node.attrs);
    let layouts: Vec<_> = body.nodes.iter().map(declared).collect();
    let mut guessed = vec![Layout::default(); body.len()];
    for (node, list, index) in references.filter_map(|reference| member(reference)) {
        if let Some(node) = body.find(node).filter(|node| layouts[node.0].is_none()) {
            guessed[node.0].include(list, index);
        }
    }
    let choose = |((declared, guessed), node): ((Option<Layout>, Layout), &mut Node)| {
        declared.unwrap_or_else(|| {
            node.opaque.push((GUESSED.to_owned(), AttrValue::from(guessed.to_list()).to_bytes()));
            guessed
        })
    };
    layouts.into_iter().zip(guessed).zip(&mut body.nodes).map(choose).collect()
}
