//! Rewrites TensorFlow 1's variables as resource variables.
//!
//! An edge that refers to a variable comes to carry its handle, and a node that wants the value reads it
//! just before it runs, which is when TensorFlow would look.

use foldhash::HashMap;

use crate::error::invalid;
use crate::graph::{Graph, Node, NodeId, Output};
use crate::op::Attrs;
use crate::optimize::Item;
use crate::{DType, Result};

/// `order` has the needed nodes, inputs first.
pub(super) fn lower(item: &mut Item, order: &[NodeId]) -> Result<()> {
    let mut lowering = Lowering { graph: &mut item.graph, references: HashMap::default() };
    for &id in order {
        lowering.node(id).map_err(|error| error.context(format!("node `{}`", lowering.graph[id].name)))?;
    }
    for fetch in &mut item.fetches {
        *fetch = lowering.value(*fetch, &[])?;
    }
    Ok(())
}

struct Lowering<'a> {
    graph: &'a mut Graph,
    /// The nodes whose outputs refer to a variable, with its type.
    references: HashMap<NodeId, DType>,
}

impl Lowering<'_> {
    fn node(&mut self, id: NodeId) -> Result<()> {
        let node = &self.graph[id];
        let variable = node.inputs.first().and_then(|input| self.references.get(&input.node)).copied();
        let required = || variable.ok_or_else(|| invalid!("the first input must be a variable"));
        let attrs = &node.attrs;
        match node.op() {
            "VariableV2" => {
                self.references.insert(id, attrs.dtype("dtype")?);
                self.replace(id, "VarHandleOp", attrs.clone());
            }
            "IsVariableInitialized" => {
                required()?;
                self.replace(id, "VarIsInitializedOp", Attrs::new());
            }
            "Assign" => {
                let validates = attrs.bool("validate_shape").unwrap_or(true);
                let attrs = Attrs::new().with("validate_shape", validates);
                self.update(id, required()?, "AssignVariableOp", attrs)?;
            }
            "AssignAdd" => self.update(id, required()?, "AssignAddVariableOp", Attrs::new())?,
            "AssignSub" => self.update(id, required()?, "AssignSubVariableOp", Attrs::new())?,
            op @ ("RefSwitch" | "RefEnter") => {
                let attrs = attrs.clone();
                let op = if op == "RefSwitch" { "Switch" } else { "Enter" };
                self.references.extend(variable.map(|dtype| (id, dtype)));
                self.read_inputs(id, 1)?;
                self.replace(
                    id,
                    op,
                    if variable.is_some() { attrs.with("T", DType::Resource) } else { attrs },
                );
            }
            _ => self.read_inputs(id, 0)?,
        }
        Ok(())
    }

    /// Puts the update in a new node, after which the old one passes the handle on.
    fn update(&mut self, id: NodeId, dtype: DType, op: &str, attrs: Attrs) -> Result<()> {
        self.read_inputs(id, 1)?;
        let node = self.graph[id].clone();
        let name = self.graph.unique_name(&format!("{}/update", node.name));
        let update =
            Node::new(name, op).with_inputs(node.inputs).with_control(node.control).with_attrs(attrs);
        let update = self.graph.add(update)?;
        self.replace(id, "Identity", Attrs::new().with("T", DType::Resource));
        self.graph.node_mut(id).inputs.truncate(1);
        self.graph.node_mut(id).control = vec![update];
        self.references.insert(id, dtype);
        Ok(())
    }

    fn replace(&mut self, id: NodeId, op: &str, attrs: Attrs) {
        let node = self.graph.node_mut(id);
        (node.op, node.attrs) = (op.to_owned(), attrs);
    }

    fn read_inputs(&mut self, id: NodeId, first: usize) -> Result<()> {
        let control = self.graph[id].control.clone();
        for index in first..self.graph[id].inputs.len() {
            self.graph.node_mut(id).inputs[index] = self.value(self.graph[id].inputs[index], &control)?;
        }
        Ok(())
    }

    /// `output` itself, or a read of the variable that it refers to.
    fn value(&mut self, output: Output, after: &[NodeId]) -> Result<Output> {
        let Some(&dtype) = self.references.get(&output.node) else { return Ok(output) };
        let base = format!("{}/value", self.graph[output.node].name);
        let read = Node::new(self.graph.unique_name(&base), "ReadVariableOp")
            .with_inputs([output])
            .with_control(after.iter().copied())
            .with_attrs(Attrs::new().with("dtype", dtype));
        Ok(self.graph.add(read)?.output(0))
    }
}
