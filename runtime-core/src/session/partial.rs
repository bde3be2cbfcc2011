//! A run that is fed and fetched over several calls.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::RunOptions;
use super::plan::Plan;
use super::program::Program;
use super::request::Request;
use super::run::{Run, fetch};
use crate::error::invalid;
use crate::graph::Output;
use crate::{Result, Tensor};

/// A run under way, from [`Session::partial_run`](super::Session::partial_run).
///
/// Each node runs at most once, and values are held until the run ends. It ends when a node fails, or when
/// all feeds are given and all fetches taken; the targets run in that last call.
pub struct PartialRun {
    program: Arc<Program>,
    plan: Arc<Plan>,
    /// What is still to be given and taken, with its position in the plan.
    feeds: BTreeMap<Output, usize>,
    fetches: BTreeMap<Output, usize>,
    slots: Vec<Option<Tensor>>,
    done: Vec<bool>,
    has_ended: bool,
}

impl PartialRun {
    pub(super) fn new(program: Arc<Program>, plan: Arc<Plan>, request: &Request) -> Self {
        Self {
            feeds: request.feeds.iter().map(|feed| feed.output).zip(0..).collect(),
            fetches: request.fetches.iter().copied().zip(0..).collect(),
            slots: vec![None; plan.slots],
            done: vec![false; plan.steps.len()],
            has_ended: false,
            program,
            plan,
        }
    }

    /// Gives some of the feeds and takes some of the fetches.
    ///
    /// A call is refused, and changes nothing, if it names something that was not declared or is already used,
    /// or if a fetch needs a feed that is still to come.
    pub fn run(&mut self, feeds: &[(&str, Tensor)], fetches: &[&str]) -> Result<Vec<Tensor>> {
        if self.has_ended {
            return Err(invalid!("the partial run has ended"));
        }
        let (program, plan) = (Arc::clone(&self.program), Arc::clone(&self.plan));
        let (mut feeds_left, mut fetches_left) = (self.feeds.clone(), self.fetches.clone());
        let claim = |left: &mut BTreeMap<Output, usize>, name: &str, what: &str| {
            let position = program.graph.output(name).ok().and_then(|output| left.remove(&output));
            position.ok_or_else(|| invalid!("{what} `{name}` was not declared, or is already used"))
        };
        let mut given = Vec::new();
        for (name, value) in feeds {
            let input = &plan.inputs[claim(&mut feeds_left, name, "feed")?];
            input.check(value)?;
            given.push((input.slot, value.clone()));
        }
        let taken = fetches.iter().map(|name| Ok(&plan.results[claim(&mut fetches_left, name, "fetch")?]));
        let taken: Vec<_> = taken.collect::<Result<_>>()?;

        let is_last = feeds_left.is_empty() && fetches_left.is_empty();
        let (mut wanted, mut due) = (vec![false; plan.slots], Vec::new());
        taken.iter().for_each(|(_, slot)| wanted[*slot] = true);
        for (index, step) in plan.steps.iter().enumerate().rev() {
            if !self.done[index] && (is_last || step.writes().any(|slot| wanted[slot])) {
                step.reads().for_each(|slot| wanted[slot] = true);
                due.push(index);
            }
        }
        if let Some(input) = feeds_left.values().map(|&at| &plan.inputs[at]).find(|input| wanted[input.slot])
        {
            return Err(invalid!("the fetches need {}, which has not been given", input.label));
        }

        (self.feeds, self.fetches) = (feeds_left, fetches_left);
        given.into_iter().for_each(|(slot, value)| self.slots[slot] = Some(value));
        let results = program.host.measure(|| {
            let options = RunOptions::default();
            for index in due.into_iter().rev() {
                self.done[index] = true;
                Run::new(&program.host, &plan, &options).step(&plan.steps[index], &mut self.slots)?;
            }
            taken.into_iter().map(|result| fetch(result, &self.slots)).collect()
        });
        if is_last || results.is_err() {
            (self.has_ended, self.slots) = (true, Vec::new());
        }
        results
    }
}

impl fmt::Debug for PartialRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PartialRun").field("has_ended", &self.has_ended).finish_non_exhaustive()
    }
}
