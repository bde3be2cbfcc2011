//! Starts a model's session: restores its variables and tables, and runs its initializers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::init::{self, Initializer};
use super::{Model, freeze};
use crate::graph::{Graph, Node, NodeId};
use crate::op::Attrs;
use crate::session::{Config, Session};
use crate::{Error, Result, Tensor};

/// A session, and what could not be set up in it.
#[derive(Debug)]
pub(super) struct Started {
    pub(super) session: Session,
    pub(super) initializers: Vec<Initializer>,
    /// By position among the initializers.
    failures: BTreeMap<usize, Error>,
}

impl Started {
    pub(super) fn new(model: &Model, mut config: Config) -> Result<Self> {
        config.assets.clone_from(&model.assets);
        let (mut graph, mut restore) = (Arc::clone(&model.graph), model.table_imports.clone());
        for (&variable, value) in &model.mutable {
            restore.push(add_assignment(Arc::make_mut(&mut graph), variable, value)?);
        }
        let restored = || {
            let session = Session::sharing(&model.cx, Arc::clone(&graph), config.clone())?;
            run(&session, restore.iter()).map(|()| session.of_model(model.info.clone()))
        };
        let nodes = || model.initializers.iter().map(|initializer| &initializer.node);
        let (mut session, mut failures) = (restored()?, BTreeMap::new());
        if run(&session, nodes()).is_err() {
            // Running them one by one finds those at fault, but repeats whatever two of them both wait for.
            // So the others then run together, in a session that the trials have not touched.
            session = restored()?;
            for (index, node) in nodes().enumerate() {
                failures.extend(run(&session, [node].into_iter()).err().map(|error| (index, error)));
            }
            session = restored()?;
            let sound = nodes().enumerate().filter(|(index, _)| !failures.contains_key(index));
            run(&session, sound.map(|(_, node)| node)).map_err(|error| error.context("the init op"))?;
        }
        Ok(Self { session, initializers: model.initializers.clone(), failures })
    }

    /// Fails if an initializer that `nodes` need has failed.
    pub(super) fn check(&self, graph: &Graph, nodes: &[NodeId]) -> Result<()> {
        if self.failures.is_empty() {
            return Ok(());
        }
        let (needed, _) = init::needed_by(&self.initializers, graph, nodes);
        let failure = needed.iter().find_map(|index| self.failures.get(index));
        failure.map_or(Ok(()), |error| Err(error.clone().context("the init op")))
    }
}

fn run<'a>(session: &Session, targets: impl Iterator<Item = &'a String>) -> Result<()> {
    let targets = Vec::from_iter(targets.map(String::as_str));
    if targets.is_empty() { Ok(()) } else { session.run(&[], &[], &targets).map(drop) }
}

/// Returns the new node's name.
fn add_assignment(graph: &mut Graph, variable: NodeId, value: &Tensor) -> Result<String> {
    let (op, attr) = match graph[variable].op() {
        "VarHandleOp" => ("AssignVariableOp", "dtype"),
        _ => ("Assign", "T"),
    };
    let [saved, restore] = ["saved", "restore"].map(|part| format!("{}/{part}", graph[variable].name));
    let (saved, restore) = (graph.unique_name(&saved), graph.unique_name(&restore));
    let saved = graph.add(freeze::constant(saved, value))?;
    let node = Node::new(&restore, op).with_inputs([variable.output(0), saved.output(0)]);
    graph.add(node.with_attrs(Attrs::new().with(attr, value.dtype())))?;
    Ok(restore)
}
