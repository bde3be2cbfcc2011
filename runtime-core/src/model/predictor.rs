//! Runs one signature.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::signature::listed;
use super::start::Started;
use super::{Model, Port, Signature, assets, foreign, init};
use crate::error::invalid;
use crate::graph::{Graph, NodeId, Output};
use crate::session::{self, RunOptions, Session};
use crate::{Error, ErrorKind, Result, Tensor};

/// A signature of a [`Model`], ready to run from any number of threads.
#[derive(Debug)]
pub struct Predictor {
    started: Arc<Started>,
    graph: Arc<Graph>,
    signature: Signature,
    inputs: Resolved,
    outputs: Resolved,
    /// The inputs that cannot be left out when every output is asked for.
    required: Vec<Output>,
    unsupported: BTreeSet<String>,
    /// Why the signature as a whole cannot run.
    obstacle: Option<Error>,
}

/// The tensors of a list of ports, looked up once.
#[derive(Debug)]
struct Resolved {
    tensors: Vec<Output>,
    by_name: HashMap<String, usize>,
    by_tensor: HashMap<Output, usize>,
}

impl Resolved {
    fn new(graph: &Graph, ports: &[Port]) -> Result<Self> {
        let tensors = ports.iter().map(|port| graph.output(&port.tensor)).collect::<Result<Vec<_>>>()?;
        Ok(Self {
            by_name: ports.iter().map(|port| port.name.clone()).zip(0..).collect(),
            by_tensor: tensors.iter().copied().zip(0..).collect(),
            tensors,
        })
    }
}

impl Predictor {
    pub(super) fn new(model: &Model, started: Arc<Started>, signature: &Signature) -> Result<Self> {
        let graph = started.session.graph();
        let inputs = Resolved::new(&graph, &signature.inputs)?;
        let outputs = Resolved::new(&graph, &signature.outputs)?;
        let nodes = needed(&graph, &outputs.tensors, &inputs.tensors);
        let (initializers, _) = init::needed_by(&started.initializers, &graph, &nodes);
        let setup = initializers.iter().filter_map(|&index| graph.find(&started.initializers[index].node));
        let with_setup = [graph.needed(setup, &[]), nodes.clone()].concat();
        let unsupported = session::unsupported_ops(&graph, &with_setup, model.cx.ops());
        let obstacle = refuse(&unsupported)
            .and_then(|()| started.check(&graph, &nodes))
            .and_then(|()| assets::check_reads(&graph, &nodes, model.assets.as_deref(), model.cx.nesting()));
        Ok(Self {
            required: uncomputable(&graph, &inputs.tensors, &[]).into_iter().collect(),
            signature: signature.clone(),
            obstacle: obstacle.err(),
            unsupported,
            started,
            graph,
            inputs,
            outputs,
        })
    }

    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The session, with the model's variables restored and its tables filled.
    pub fn session(&self) -> &Session {
        &self.started.session
    }

    /// The ops that the signature needs and that cannot be run.
    pub fn unsupported_ops(&self) -> BTreeSet<String> {
        self.unsupported.clone()
    }

    /// Fails if the signature as a whole cannot run, whatever its inputs: it needs an unsupported op, a
    /// missing asset, or a table that could not be filled. Some of its outputs may still be computable.
    pub fn check(&self) -> Result<()> {
        self.obstacle.clone().map_or(Ok(()), Err)
    }

    /// The input that has this name in the signature, or whose tensor has it in the graph.
    pub fn input(&self, name: &str) -> Option<&Port> {
        let by_tensor = || self.inputs.by_tensor.get(&self.graph.output(name).ok()?);
        self.inputs.by_name.get(name).or_else(by_tensor).map(|&index| &self.signature.inputs[index])
    }

    /// Computes `outputs`. A name is the signature's, or else that of any tensor in the graph.
    ///
    /// An input that is left out gets its [default](Port::default), or else the value that the graph has for
    /// it. An unknown name, a missing input, or one of the wrong type or shape is an error that names it.
    pub fn run(&self, inputs: &[(&str, Tensor)], outputs: &[&str]) -> Result<Vec<Tensor>> {
        self.run_with(inputs, outputs, &RunOptions::default())
    }

    /// As [`run`](Self::run), with options.
    pub fn run_with(
        &self,
        inputs: &[(&str, Tensor)],
        outputs: &[&str],
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        if outputs.is_empty() && self.signature.outputs.is_empty() {
            return Err(invalid!("the signature has no outputs, so name the tensors to compute"));
        }
        let (mut feeds, mut fed) = (Vec::with_capacity(inputs.len()), HashSet::default());
        for (name, value) in inputs {
            let (tensor, output) = self.resolve("input", &self.signature.inputs, &self.inputs, name)?;
            if !fed.insert(output) {
                return Err(invalid!("input `{name}` is given twice"));
            }
            if let Some(&index) = self.inputs.by_tensor.get(&output) {
                self.signature.inputs[index].check(value)?;
            }
            feeds.push((tensor, value.clone()));
        }
        for (port, &output) in self.signature.inputs.iter().zip(&self.inputs.tensors) {
            if let Some(default) = port.default.as_ref().filter(|_| fed.insert(output)) {
                feeds.push((&port.tensor, default.clone()));
            }
        }
        let (fetches, fetched) = self.resolve_outputs(outputs)?;
        // Only a call that leaves out a required input has the graph searched.
        if !self.required.iter().all(|input| fed.contains(input)) {
            let missing = self.lacking(&fetched, &Vec::from_iter(fed.iter().copied()));
            if !missing.is_empty() {
                let names = listed(missing.iter().map(|port| &port.name));
                return Err(invalid!("these inputs are needed, but not given: {names}"));
            }
        }
        let run = || self.session().run_with(&feeds, &fetches, &[], options);
        let Some(obstacle) = &self.obstacle else { return run() };
        let is_set_up = self.started.check(&self.graph, &needed(&self.graph, &fetched, &Vec::from_iter(fed)));
        // The obstacle names all the ops that are lacking, and not only the first that were met.
        is_set_up.and_then(|()| run()).map_err(|error| match (error.kind(), obstacle.kind()) {
            (ErrorKind::Unsupported, ErrorKind::Unsupported) => obstacle.clone(),
            _ => error,
        })
    }

    /// The signature's inputs without which `outputs` cannot be computed.
    pub fn inputs_for(&self, outputs: &[&str]) -> Result<Vec<&Port>> {
        let ports = self.signature.inputs.iter().zip(&self.inputs.tensors);
        let defaulted = ports.filter(|(port, _)| port.default.is_some()).map(|(_, &output)| output);
        Ok(self.lacking(&self.resolve_outputs(outputs)?.1, &Vec::from_iter(defaulted)))
    }

    /// The ops that compute `outputs` from the signature's inputs, with those in the functions that they call.
    pub fn ops_for(&self, outputs: &[&str]) -> Result<BTreeSet<&str>> {
        let nodes = needed(&self.graph, &self.resolve_outputs(outputs)?.1, &self.inputs.tensors);
        Ok(session::with_called(&self.graph, &nodes).into_iter().map(|node| node.op()).collect())
    }

    fn lacking(&self, fetched: &[Output], fed: &[Output]) -> Vec<&Port> {
        let missing = uncomputable(&self.graph, fetched, fed);
        let ports = self.signature.inputs.iter().zip(&self.inputs.tensors);
        ports.filter(|(_, output)| missing.contains(output)).map(|(port, _)| port).collect()
    }

    fn resolve_outputs<'a>(&'a self, names: &[&'a str]) -> Result<(Vec<&'a str>, Vec<Output>)> {
        names
            .iter()
            .map(|name| self.resolve("output", &self.signature.outputs, &self.outputs, name))
            .collect()
    }

    fn resolve<'a>(
        &self,
        role: &str,
        ports: &'a [Port],
        resolved: &Resolved,
        name: &'a str,
    ) -> Result<(&'a str, Output)> {
        if let Some(&index) = resolved.by_name.get(name) {
            return Ok((&ports[index].tensor, resolved.tensors[index]));
        }
        let output = self.graph.output(name).map_err(|_| {
            let known = listed(ports.iter().map(|port| &port.name));
            Error::new(ErrorKind::NotFound, format!("there is no {role} `{name}`; the model has {known}"))
        })?;
        Ok((name, output))
    }
}

fn refuse(unsupported: &BTreeSet<String>) -> Result<()> {
    if unsupported.contains(foreign::STABLEHLO_OP) {
        return Err(foreign::refusal(&format!("the model's {}", foreign::STABLEHLO_OP), foreign::STABLEHLO));
    }
    if unsupported.is_empty() {
        return Ok(());
    }
    let ops = Vec::from_iter(unsupported.iter().map(String::as_str)).join(", ");
    Err(Error::new(ErrorKind::Unsupported, format!("the model needs unsupported ops: {ops}")))
}

/// The nodes that compute `wanted` from `fed`.
fn needed(graph: &Graph, wanted: &[Output], fed: &[Output]) -> Vec<NodeId> {
    graph.needed(wanted.iter().filter(|output| !fed.contains(output)).map(|output| output.node), fed)
}

/// Of `wanted` and the tensors that they are computed from, those that depend on a placeholder not `fed`.
fn uncomputable(graph: &Graph, wanted: &[Output], fed: &[Output]) -> HashSet<Output> {
    let is_fed = HashSet::from_iter(fed);
    let wanted = wanted.iter().filter(|output| !is_fed.contains(output));
    let (mut is_blocked, mut found) = (vec![false; graph.len()], HashSet::default());
    for id in graph.needed(wanted.clone().map(|output| output.node), fed) {
        let node = &graph[id];
        is_blocked[id.0] = node.op == "Placeholder";
        for input in node.inputs.iter().filter(|input| !is_fed.contains(input)) {
            if is_blocked[input.node.0] {
                is_blocked[id.0] = true;
                found.insert(*input);
            }
        }
    }
    found.extend(wanted.filter(|output| is_blocked[output.node.0]));
    found
}
