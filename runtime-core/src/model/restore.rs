//! Finds each variable's name in the checkpoint by reading the saver's restore op, which is never run.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::checkpoint::Reader;
use crate::error::{corrupt, invalid};
use crate::graph::{Graph, Node, NodeId, Output};
use crate::nesting::Depth;
use crate::{Bytes, Error, ErrorKind, Result, Tensor};

/// A saver has a function for each shard at most.
const MAX_CALLS: usize = 1 << 12;

/// A tensor of the checkpoint.
#[derive(Clone)]
pub(super) struct Saved {
    pub(super) name: String,
    is_slice: bool,
}

#[derive(Clone)]
enum Value {
    Variable(NodeId),
    Saved(Saved),
}

pub(super) fn is_variable(node: &Node) -> bool {
    matches!(node.op(), "VarHandleOp" | "VariableV2" | "Variable")
}

/// What `restore_op` would assign to each variable.
pub(super) fn assignments(
    graph: &Graph,
    restore_op: NodeId,
    depth: Depth,
) -> Result<BTreeMap<NodeId, Saved>> {
    let variables = graph.nodes().filter(|(_, node)| is_variable(node));
    let values = variables.map(|(id, _)| (id.output(0), Value::Variable(id))).collect();
    let mut walk = Walk { outer: graph, found: BTreeMap::new(), calls: 0 };
    walk.follow(graph, graph.needed([restore_op], &[]), values, depth)?;
    Ok(walk.found)
}

struct Walk<'a> {
    outer: &'a Graph,
    found: BTreeMap<NodeId, Saved>,
    calls: usize,
}

impl Walk<'_> {
    fn follow(
        &mut self,
        graph: &Graph,
        order: Vec<NodeId>,
        mut values: HashMap<Output, Value>,
        depth: Depth,
    ) -> Result<()> {
        for id in order {
            let node = &graph[id];
            let input = |index: usize| node.inputs.get(index).and_then(|input| values.get(input)).cloned();
            match node.op() {
                "Identity" => {
                    let forwarded = input(0);
                    values.extend(forwarded.map(|value| (id.output(0), value)));
                }
                "RestoreV2" => {
                    let (names, slices) = (strings(graph, node, 1)?, strings(graph, node, 2)?);
                    for (index, (name, slice)) in names.iter().zip(slices).enumerate() {
                        let name = String::from_utf8_lossy(name).into_owned();
                        let saved = Saved { name, is_slice: !slice.is_empty() };
                        values.insert(id.output(index), Value::Saved(saved));
                    }
                }
                "Assign" | "AssignVariableOp" => {
                    if let (Some(Value::Variable(variable)), Some(Value::Saved(saved))) = (input(0), input(1))
                    {
                        self.found.insert(variable, saved);
                    }
                }
                "StatefulPartitionedCall" | "PartitionedCall" => {
                    self.calls += 1;
                    if self.calls > MAX_CALLS {
                        return Err(invalid!("the saver makes more than {MAX_CALLS} calls"));
                    }
                    let depth = depth.deeper("the saver's calls")?;
                    let function = self.outer.function(node.attrs.func("f")?)?;
                    let params = function.params.iter().enumerate();
                    let arguments =
                        params.filter_map(|(index, param)| Some((param.output(0), input(index)?)));
                    let order = function.body.needed(function.body.nodes().map(|(id, _)| id), &[]);
                    let arguments = arguments.collect();
                    depth.enter(|| self.follow(&function.body, order, arguments, depth))?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The constant strings that `node` takes as that input.
fn strings<'a>(graph: &'a Graph, node: &Node, index: usize) -> Result<&'a [Bytes]> {
    let source = node.inputs.get(index).map(|input| &graph[input.node]).filter(|source| source.op == "Const");
    let source = source.ok_or_else(|| corrupt!("input {index} of `{}` is not a constant", node.name))?;
    source.attrs.tensor("value")?.as_slice()
}

/// Reads the value of `variable`, and checks it against the type and shape that the node declares.
pub(super) fn read(checkpoint: &Reader, saved: &Saved, variable: &Node) -> Result<Tensor> {
    let name = variable.name();
    if saved.is_slice {
        let message = format!("variable `{name}` is partitioned, which is not supported");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let value = checkpoint.read(&saved.name)?;
    // Old graphs write an unknown shape as a scalar's.
    let declared = variable.attrs.shape("shape").ok().filter(|_| variable.op != "Variable");
    if variable.attrs.dtype("dtype").is_ok_and(|dtype| dtype != value.dtype())
        || declared.is_some_and(|shape| !shape.admits(value.shape()))
    {
        let (dtype, shape) = (value.dtype(), value.shape());
        let checkpoint = tensorweir_filesystem::display_url(checkpoint.prefix());
        return Err(corrupt!("{checkpoint}: {:?} is {dtype} {shape}, unlike variable `{name}`", saved.name));
    }
    Ok(value)
}
