//! What a trace leaves behind, and how to issue its ops again.

use std::iter;
use std::sync::Arc;

use foldhash::HashMap;

use crate::autodiff::CustomFn;
use crate::error::invalid;
use crate::graph::{Function, Graph, Node};
use crate::op::{Outputs, Spec};
use crate::ops::Seeds;
use crate::{Context, Handle, Result};

/// Something from outside that a function takes as a hidden argument.
#[derive(Clone)]
pub(super) enum Capture {
    /// A variable, a remote tensor, or a symbol of an enclosing trace.
    Value(Handle),
    /// A generator's next seed, which is drawn anew for each call.
    Seed(Arc<Seeds>),
}

/// How tapes treat a node, where that is not by its op's gradient.
#[derive(Clone)]
pub(super) enum Mark {
    /// It was traced while recording was paused.
    Hidden,
    /// An `IdentityN` of a custom function's `outputs` outputs, and then of its inputs.
    Custom { outputs: usize, gradient: Arc<CustomFn> },
}

/// A graph whose nodes follow their inputs. Nodes are referred to by name, which pruning does not change.
#[derive(Default)]
pub(super) struct Body {
    pub(super) graph: Graph,
    pub(super) parameters: Vec<(String, Spec)>,
    pub(super) captures: Vec<(String, Capture)>,
    pub(super) results: Vec<(String, Spec)>,
    /// The last stateful node. Each follows the one before by a control edge.
    pub(super) effect: Option<String>,
    pub(super) marks: HashMap<String, Mark>,
}

impl Body {
    /// The placeholders, in the order of [`arguments`](Self::arguments).
    pub(super) fn feeds(&self) -> impl Iterator<Item = &str> {
        let parameters = self.parameters.iter().map(|(name, _)| name.as_str());
        parameters.chain(self.captures.iter().map(|(name, _)| name.as_str()))
    }

    pub(super) fn fetches(&self) -> impl Iterator<Item = &str> {
        self.results.iter().map(|(name, _)| name.as_str())
    }

    pub(super) fn captured_values(&self) -> impl Iterator<Item = &Handle> {
        self.captures.iter().filter_map(|(_, capture)| match capture {
            Capture::Value(value) => Some(value),
            Capture::Seed(_) => None,
        })
    }

    /// The inputs of one call, and then its captures.
    pub(super) fn arguments(&self, cx: &Context, inputs: &[Handle]) -> Result<Vec<Handle>> {
        let captures = self.captures.iter().map(|(_, capture)| match capture {
            Capture::Value(value) => Ok(value.clone()),
            Capture::Seed(seeds) => seeds.next(cx),
        });
        inputs.iter().cloned().map(Ok).chain(captures).collect()
    }

    /// Drops the nodes that neither a result nor an effect needs.
    pub(super) fn prune(&mut self) {
        let roots = self.feeds().chain(self.fetches()).chain(self.effect.as_deref());
        let mut kept = self.graph.needed(roots.filter_map(|name| self.graph.find(name)), &[]);
        kept.sort_unstable();
        self.graph.retain(&kept);
    }

    /// The ops as they were traced, as a function of the [arguments](Self::arguments).
    pub(super) fn to_function(&self, name: &str) -> Result<Function> {
        let node = |name: &str| self.graph.output(name).map(|output| output.node);
        let result = |(index, name)| Ok((format!("result_{index}"), self.graph.output(name)?));
        Ok(Function {
            name: name.to_owned(),
            body: self.graph.clone(),
            params: self.feeds().map(node).collect::<Result<_>>()?,
            results: self.fetches().enumerate().map(result).collect::<Result<_>>()?,
            control_results: self.effect.as_deref().into_iter().map(node).collect::<Result<_>>()?,
        })
    }

    /// Issues the ops as the model did, so that tapes, devices and other traces see each of them.
    pub(super) fn replay(&self, cx: &Context, arguments: Vec<Handle>) -> Result<Vec<Handle>> {
        self.replay_with(cx, arguments, |node, inputs| cx.execute(node.op(), inputs, node.attrs().clone()))
    }

    pub(super) fn replay_with(
        &self,
        cx: &Context,
        arguments: Vec<Handle>,
        execute: impl Fn(&Node, &[&Handle]) -> Result<Outputs<Handle>>,
    ) -> Result<Vec<Handle>> {
        let mut arguments: HashMap<_, _> = iter::zip(self.feeds(), arguments).collect();
        let mut last_use = vec![0; self.graph.len()];
        for (id, node) in self.graph.nodes() {
            node.inputs().iter().for_each(|input| last_use[input.node.0] = id.0);
        }
        let mut values: Vec<Outputs<Handle>> = Vec::with_capacity(self.graph.len());
        for (id, node) in self.graph.nodes() {
            let inputs: Vec<_> =
                node.inputs().iter().map(|input| &values[input.node.0][input.index]).collect();
            let outputs = match (arguments.remove(node.name()), self.marks.get(node.name())) {
                (Some(argument), _) => [argument].into(),
                (None, Some(Mark::Custom { outputs, gradient })) => {
                    let (outputs, inputs) = inputs.split_at(*outputs);
                    cx.attach_gradient(inputs, outputs, gradient)?
                }
                (None, hidden) => {
                    let _pause = hidden.map(|_| cx.pause_recording());
                    execute(node, &inputs)?
                }
            };
            values.push(outputs);
            for input in node.inputs().iter().filter(|input| last_use[input.node.0] == id.0) {
                values[input.node.0].clear();
            }
        }
        let result = |name| {
            let value = values[self.graph.output(name)?.node.0].first();
            value.cloned().ok_or_else(|| invalid!("`{name}` was not computed"))
        };
        self.fetches().map(result).collect()
    }
}
