//! Finds the variables and tables in the checkpoint by reading the saver's restore op, which is never run.

use std::collections::BTreeMap;

use super::{flow, freeze, state};
use crate::checkpoint::Reader;
use crate::error::corrupt;
use crate::graph::{Graph, Node, NodeId};
use crate::nesting::Depth;
use crate::{Bytes, Result, Tensor};

/// A tensor of the checkpoint.
#[derive(Clone)]
pub(super) struct Saved {
    pub(super) name: String,
    /// Which part of it, as [`Reader::read_slice`] takes it, or empty for all.
    slice: String,
}

impl Saved {
    fn read(&self, checkpoint: &Reader) -> Result<Tensor> {
        match self.slice.as_str() {
            "" => checkpoint.read(&self.name),
            slice => checkpoint.read_slice(&self.name, slice),
        }
    }
}

/// What a restore op would give to the nodes of variables and tables.
#[derive(Default)]
pub(super) struct Restored {
    pub(super) variables: BTreeMap<NodeId, Saved>,
    /// The keys and the values of each.
    pub(super) tables: BTreeMap<NodeId, [Saved; 2]>,
}

#[derive(Clone)]
enum Value {
    Handle(NodeId),
    Saved(Saved),
}

pub(super) fn find(graph: &Graph, restore_op: NodeId, depth: Depth) -> Result<Restored> {
    let handles = graph.nodes().filter(|(_, node)| state::name(node).is_some());
    let handles = handles.map(|(id, _)| (id.output(0), Value::Handle(id))).collect();
    let mut found = Restored::default();
    let order = graph.needed([restore_op], &[]);
    flow::follow(graph, &order, handles, depth, "the saver's calls", |graph, id, known| {
        let node = &graph[id];
        let input = |index: usize| node.inputs.get(index).and_then(|input| known.get(input)).cloned();
        match (node.op(), input(0), input(1), input(2)) {
            ("RestoreV2", ..) => {
                let (names, slices) = (strings(graph, node, 1)?, strings(graph, node, 2)?);
                for (index, (name, slice)) in names.iter().zip(slices).enumerate() {
                    let [name, slice] = [name, slice].map(|text| String::from_utf8_lossy(text).into_owned());
                    known.insert(id.output(index), Value::Saved(Saved { name, slice }));
                }
            }
            ("Assign" | "AssignVariableOp", Some(Value::Handle(variable)), Some(Value::Saved(saved)), _) => {
                found.variables.insert(variable, saved);
            }
            (
                "LookupTableImport" | "LookupTableImportV2",
                Some(Value::Handle(table)),
                Some(Value::Saved(keys)),
                Some(Value::Saved(values)),
            ) => {
                found.tables.insert(table, [keys, values]);
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(found)
}

/// The constant strings that `node` takes as that input.
fn strings<'a>(graph: &'a Graph, node: &Node, index: usize) -> Result<&'a [Bytes]> {
    let source = node.inputs.get(index).map(|input| &graph[input.node]).filter(|source| source.op == "Const");
    let source = source.ok_or_else(|| corrupt!("input {index} of `{}` is not a constant", node.name))?;
    source.attrs.tensor("value")?.as_slice()
}

/// Reads the value of `variable`, and checks it against the type and shape that the node declares.
pub(super) fn read(checkpoint: &Reader, saved: &Saved, variable: &Node) -> Result<Tensor> {
    let (name, value) = (variable.name(), saved.read(checkpoint)?);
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

/// Adds a node that gives `table` its saved keys and values.
pub(super) fn add_import(
    graph: &mut Graph,
    table: NodeId,
    checkpoint: &Reader,
    saved: &[Saved; 2],
) -> Result<NodeId> {
    let base = graph[table].name.clone();
    let mut inputs = vec![table.output(0)];
    for saved in saved {
        let name = graph.unique_name(&format!("{base}/saved"));
        inputs.push(graph.add(freeze::constant(name, &saved.read(checkpoint)?))?.output(0));
    }
    let op = if graph[table].op.ends_with("V2") { "LookupTableImportV2" } else { "LookupTableImport" };
    let name = graph.unique_name(&format!("{base}/restore"));
    graph.add(Node::new(name, op).with_inputs(inputs))
}
