//! Runs one signature.

use std::sync::Arc;

use super::signature::listed;
use super::{Port, Signature};
use crate::error::invalid;
use crate::graph::{Graph, Output};
use crate::session::Session;
use crate::{Error, ErrorKind, Result, Tensor};

/// A signature of a [`Model`](super::Model), ready to run from any number of threads.
#[derive(Debug)]
pub struct Predictor {
    pub(super) session: Session,
    pub(super) graph: Arc<Graph>,
    pub(super) signature: Signature,
}

impl Predictor {
    /// What it takes and gives.
    pub fn signature(&self) -> &Signature {
        &self.signature
    }

    /// The session, with the model's variables restored and its init op run.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Computes `outputs`. A name is the signature's, or else that of any tensor in the graph.
    ///
    /// An unknown name, a missing input, or one of the wrong type or shape is an error that names it.
    pub fn run(&self, inputs: &[(&str, Tensor)], outputs: &[&str]) -> Result<Vec<Tensor>> {
        if outputs.is_empty() && self.signature.outputs.is_empty() {
            return Err(invalid!("the signature has no outputs, so name the tensors to compute"));
        }
        let (mut feeds, mut fed) = (Vec::new(), Vec::new());
        for (name, value) in inputs {
            let (tensor, output) = self.resolve("input", &self.signature.inputs, name)?;
            if fed.contains(&output) {
                return Err(invalid!("input `{name}` is given twice"));
            }
            self.input_at(output).map_or(Ok(()), |port| port.check(value))?;
            feeds.push((tensor, value.clone()));
            fed.push(output);
        }
        let fetches = outputs.iter().map(|name| self.resolve("output", &self.signature.outputs, name));
        let (fetches, fetched): (Vec<_>, Vec<_>) = fetches.collect::<Result<_>>()?;
        if fed.iter().filter_map(|&output| self.input_at(output)).count() < self.signature.inputs.len() {
            let missing = self.lacking(&fetched, &fed);
            if !missing.is_empty() {
                let names = listed(missing.iter().map(|port| &port.name));
                return Err(invalid!("these inputs are needed, but not given: {names}"));
            }
        }
        self.session.run(&feeds, &fetches, &[])
    }

    /// The signature's inputs without which `outputs` cannot be computed.
    pub fn inputs_for(&self, outputs: &[&str]) -> Result<Vec<&Port>> {
        let fetched = outputs.iter().map(|name| Ok(self.resolve("output", &self.signature.outputs, name)?.1));
        Ok(self.lacking(&fetched.collect::<Result<Vec<_>>>()?, &[]))
    }

    fn lacking(&self, fetched: &[Output], fed: &[Output]) -> Vec<&Port> {
        let roots = fetched.iter().filter(|output| !fed.contains(output)).map(|output| output.node);
        let needed = self.graph.needed(roots, fed).into_iter();
        let unfed = needed.filter(|&id| self.graph[id].op == "Placeholder" && !fed.contains(&id.output(0)));
        unfed.filter_map(|id| self.input_at(id.output(0))).collect()
    }

    fn input_at(&self, output: Output) -> Option<&Port> {
        let mut usable = self.signature.inputs.iter().filter(|port| !port.tensor.is_empty());
        usable.find(|port| self.graph.output(&port.tensor).is_ok_and(|found| found == output))
    }

    fn resolve<'a>(&self, role: &str, ports: &'a [Port], name: &'a str) -> Result<(&'a str, Output)> {
        let tensor = match ports.iter().find(|port| port.name == name) {
            Some(port) if port.tensor.is_empty() => {
                let message = format!("{role} `{name}` is sparse or ragged, which is not supported");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Some(port) => &port.tensor,
            None => name,
        };
        let output = self.graph.output(tensor).map_err(|_| {
            let known = listed(ports.iter().map(|port| &port.name));
            Error::new(ErrorKind::NotFound, format!("there is no {role} `{name}`; the model has {known}"))
        })?;
        Ok((tensor, output))
    }
}
