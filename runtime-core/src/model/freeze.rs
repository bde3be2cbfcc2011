//! Turns each read of a variable that nothing writes into a constant, which the optimizer can fold.
//!
//! Handles are followed into functions, and a function is copied for each set of variables that it is
//! given. The handles themselves are still passed, so no signature changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use crate::error::invalid;
use crate::graph::{Function, Graph, Node, NodeId, Output};
use crate::nesting::Depth;
use crate::op::{Attrs, FuncName};
use crate::{DType, Result, Tensor};

/// Bounds what a small file can make by calling functions with ever other variables.
const MAX_COPIED_NODES: usize = 1 << 22;

/// The variable of the outer graph that each tensor is a handle of.
type Handles = HashMap<Output, NodeId>;

/// Makes constants of those `variables` that are only read, and returns the others.
pub(super) fn freeze(
    graph: &mut Graph,
    variables: &BTreeMap<NodeId, Tensor>,
    depth: Depth,
) -> Result<BTreeSet<NodeId>> {
    if variables.is_empty() {
        return Ok(BTreeSet::new());
    }
    let mut mutable = written_references(graph);
    mutable.retain(|id| variables.contains_key(id));
    // The first round finds out which are written. If any are, a second leaves them alone.
    loop {
        let frozen = variables.keys().filter(|id| !mutable.contains(id));
        let (resources, references): (Vec<&NodeId>, _) =
            frozen.partition(|&&id| graph[id].op == "VarHandleOp");
        let mut rewritten = graph.clone();
        let mut pass = Pass {
            variables,
            outer: graph,
            copies: HashMap::default(),
            copied_nodes: 0,
            library: graph.library.clone(),
            escaped: BTreeSet::new(),
        };
        pass.rewrite(&mut rewritten, resources.into_iter().map(|&id| (id.output(0), id)).collect(), depth)?;
        if pass.escaped.is_empty() {
            for id in references {
                make_constant(rewritten.node_mut(*id), &variables[id]);
            }
            rewritten.library = pass.library;
            *graph = rewritten;
            return Ok(mutable);
        }
        mutable.extend(pass.escaped);
    }
}

/// Whether the op changes the variable that is its first input, or passes a reference to it on.
pub(super) fn writes(op: &str) -> bool {
    const UPDATES: [&str; 4] = ["Assign", "Apply", "SparseApply", "Scatter"];
    let plain = op.strip_prefix("Resource").unwrap_or(op);
    op != "ScatterNd" && UPDATES.iter().any(|prefix| plain.starts_with(prefix))
        || matches!(plain, "CountUpTo" | "StridedSliceAssign")
}

/// The variables of TensorFlow 1 that some op may write.
fn written_references(graph: &Graph) -> BTreeSet<NodeId> {
    let writers = graph.nodes().filter(|(_, node)| writes(&node.op) || node.op.starts_with("Ref"));
    let inputs = writers.flat_map(|(_, node)| {
        // An optimizer's step writes its slots too.
        node.inputs.iter().take(if node.op.contains("Apply") { usize::MAX } else { 1 })
    });
    inputs.map(|input| input.node).collect()
}

struct Pass<'a> {
    variables: &'a BTreeMap<NodeId, Tensor>,
    outer: &'a Graph,
    /// For a function and the variables among its arguments: its copy, and the variables among its results.
    copies: HashMap<(String, Vec<Option<NodeId>>), Copied>,
    copied_nodes: usize,
    library: BTreeMap<String, Arc<Function>>,
    /// Variables with a use other than reading.
    escaped: BTreeSet<NodeId>,
}

#[derive(Clone)]
struct Copied {
    name: FuncName,
    results: Vec<Option<NodeId>>,
}

impl Pass<'_> {
    fn rewrite(&mut self, graph: &mut Graph, mut handles: Handles, depth: Depth) -> Result<Handles> {
        for id in graph.needed(graph.nodes().map(|(id, _)| id), &[]) {
            if !graph[id].inputs.iter().any(|input| handles.contains_key(input)) {
                continue;
            }
            let given: Vec<_> = graph[id].inputs.iter().map(|input| handles.get(input).copied()).collect();
            let node = graph.node_mut(id);
            let mut passed_on = Vec::new();
            match (node.op.as_str(), given.as_slice()) {
                ("ReadVariableOp", [Some(variable)]) => make_constant(node, &self.variables[variable]),
                ("ResourceGather", [Some(variable), None]) => gather(graph, id, &self.variables[variable])?,
                ("Identity" | "IdentityN", _) => passed_on = given,
                ("StatefulPartitionedCall" | "PartitionedCall", _) => {
                    passed_on = self.redirect(node, "f", &given, depth)?;
                }
                ("If" | "StatelessIf", [None, arguments @ ..]) => {
                    for branch in ["then_branch", "else_branch"] {
                        let results = self.redirect(node, branch, arguments, depth)?;
                        self.escaped.extend(results.into_iter().flatten());
                    }
                }
                ("While" | "StatelessWhile", _) => {
                    self.redirect(node, "cond", &given, depth)?;
                    let results = self.redirect(node, "body", &given, depth)?;
                    if results != given {
                        self.escaped.extend(results.iter().chain(&given).flatten());
                    }
                    passed_on = given;
                }
                _ => self.escaped.extend(given.into_iter().flatten()),
            }
            let outputs = passed_on.into_iter().enumerate();
            handles.extend(outputs.filter_map(|(index, variable)| Some((id.output(index), variable?))));
        }
        Ok(handles)
    }

    /// Points the function attribute at a copy that knows its arguments. Returns the variables among its results.
    fn redirect(
        &mut self,
        node: &mut Node,
        attr: &'static str,
        arguments: &[Option<NodeId>],
        depth: Depth,
    ) -> Result<Vec<Option<NodeId>>> {
        let key = (node.attrs.func(attr)?.to_owned(), arguments.to_vec());
        let copied = match self.copies.get(&key) {
            Some(copied) => copied.clone(),
            None => self.copy(&key.0, arguments, depth)?,
        };
        self.copies.insert(key, copied.clone());
        node.attrs = std::mem::take(&mut node.attrs).with(attr, copied.name);
        Ok(copied.results)
    }

    fn copy(&mut self, name: &str, arguments: &[Option<NodeId>], depth: Depth) -> Result<Copied> {
        let depth = depth.deeper("calls").map_err(|error| error.context(format!("function `{name}`")))?;
        let mut function = Function::clone(self.outer.function(name)?);
        self.copied_nodes += function.body.len();
        if self.copied_nodes > MAX_COPIED_NODES {
            return Err(invalid!("its function calls expand to more than {MAX_COPIED_NODES} nodes"));
        }
        let params = function.params.iter().zip(arguments);
        let handles = params.filter_map(|(param, &variable)| Some((param.output(0), variable?))).collect();
        let handles = depth.enter(|| self.rewrite(&mut function.body, handles, depth))?;
        let results = function.results.iter().map(|(_, result)| handles.get(result).copied()).collect();
        while self.library.contains_key(&function.name) {
            function.name = format!("{}_frozen_{}", function.name, self.library.len());
        }
        let name = FuncName(function.name.clone());
        self.library.insert(function.name.clone(), Arc::new(function));
        Ok(Copied { name, results })
    }
}

pub(super) fn constant(name: String, value: &Tensor) -> Node {
    Node::new(name, "Const")
        .with_attrs(Attrs::new().with("dtype", value.dtype()).with("value", value.clone()))
}

fn make_constant(node: &mut Node, value: &Tensor) {
    *node = constant(node.name.clone(), value).with_control(node.control.iter().copied());
}

/// Replaces a `ResourceGather` with a `GatherV2` from `table`.
fn gather(graph: &mut Graph, id: NodeId, table: &Tensor) -> Result<()> {
    let old = graph[id].clone();
    let batch_dims = old.attrs.int("batch_dims").unwrap_or(0);
    let mut add = |suffix, value: &Tensor| {
        let name = graph.unique_name(&format!("{}/{suffix}", old.name));
        graph.add(constant(name, value)).map(|id| id.output(0))
    };
    let inputs = [add("params", table)?, old.inputs[1], add("axis", &Tensor::scalar(batch_dims))?];
    let attrs = Attrs::new()
        .with("batch_dims", batch_dims)
        .with("Tparams", table.dtype())
        .with("Tindices", old.attrs.dtype("Tindices")?)
        .with("Taxis", DType::I64);
    *graph.node_mut(id) =
        Node::new(old.name, "GatherV2").with_inputs(inputs).with_control(old.control).with_attrs(attrs);
    Ok(())
}
