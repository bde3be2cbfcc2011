//! Reverse-mode differentiation.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::{fmt, iter};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::Source;
use super::backward::Plan;
use super::identity::Id;
use super::node::{Node, WeakList};
use super::recorder::{Pause, Recorder, Switch};
use super::rule::{check_fit, is_trainable};
use crate::error::invalid;
use crate::{Context, DType, Error, ErrorKind, Handle, Result};

/// Records this thread's ops on watched values and on variables, and runs them backward.
///
/// It records from its creation until it is stopped or dropped, but never its own backward pass.
/// Other tapes do record that pass, so nesting gives higher orders. An op is forgotten as soon as
/// nothing uses its outputs.
#[must_use = "a tape records only until it is dropped"]
pub struct Tape {
    cx: Context,
    recording: Rc<Recording>,
    persistent: bool,
    spent: Cell<bool>,
}

/// The part of a tape that its thread's list of recorders shares.
pub(super) struct Recording {
    pub(super) switch: Switch,
    /// Each watched value, and since when.
    watched: RefCell<HashMap<Id, Id>>,
    watches_variables: Cell<bool>,
    nodes: RefCell<WeakList<Node>>,
}

impl Context {
    /// Starts a tape that gives gradients once, and frees each saved value as soon as it has used it.
    pub fn tape(&self) -> Tape {
        Tape::start(self, false)
    }

    /// Starts a tape that gives gradients any number of times.
    pub fn persistent_tape(&self) -> Tape {
        Tape::start(self, true)
    }
}

impl Tape {
    fn start(cx: &Context, persistent: bool) -> Self {
        let recording = Rc::new(Recording {
            switch: Switch::new(),
            watched: RefCell::default(),
            watches_variables: Cell::new(true),
            nodes: RefCell::default(),
        });
        Recorder::Tape(Rc::clone(&recording)).start();
        Self { cx: cx.clone(), recording, persistent, spent: Cell::new(false) }
    }

    /// Leaves out variables that are not [watched](Self::watch) by name, such as a frozen model's.
    pub fn only_watched(self) -> Self {
        self.recording.watches_variables.set(false);
        self
    }

    /// Records later ops on `source`. Only floats and variables have gradients.
    pub fn watch(&self, source: impl Source) {
        self.recording.watched.borrow_mut().entry(source.source().identity().id()).or_insert_with(Id::next);
    }

    /// Hides ops from this tape while the guard lives.
    pub fn pause(&self) -> Pause {
        Pause::of(|id| id == self.recording.switch.id)
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.recording.switch.is_paused()
    }

    /// Ends the recording, and keeps what was recorded.
    pub fn stop(&self) {
        self.recording.switch.stop();
    }

    /// The number of ops that the tape holds.
    pub fn recorded_ops(&self) -> usize {
        self.recording.nodes.borrow().alive().count()
    }

    /// The gradient of the sum of `target` for each source, or `None` where no recorded op connects them.
    ///
    /// A second call is [`ErrorKind::FailedPrecondition`] unless the tape is persistent. An op on the
    /// way that has no gradient is [`ErrorKind::Invalid`].
    pub fn gradient(
        &self,
        target: &Handle,
        sources: impl IntoIterator<Item: Source>,
    ) -> Result<Vec<Option<Handle>>> {
        self.weighted_gradient(&[(target, None)], sources)
    }

    /// As [`gradient`](Self::gradient), with zeros for unconnected sources.
    pub fn gradient_or_zeros(
        &self,
        target: &Handle,
        sources: impl IntoIterator<Item: Source>,
    ) -> Result<Vec<Handle>> {
        let sources: Vec<_> = sources.into_iter().collect();
        let gradients = self.gradient(target, &sources)?;
        let _pause = Pause::all();
        iter::zip(gradients, sources)
            .map(|(gradient, source)| {
                gradient.map_or_else(|| self.cx.zeros_like(source.value(&self.cx)?), Ok)
            })
            .collect()
    }

    /// As [`gradient`](Self::gradient), summed over several targets. Each comes with its own output
    /// gradient, of its type and shape, or with `None` for ones.
    pub fn weighted_gradient(
        &self,
        targets: &[(&Handle, Option<&Handle>)],
        sources: impl IntoIterator<Item: Source>,
    ) -> Result<Vec<Option<Handle>>> {
        let sources: SmallVec<[Id; 8]> =
            sources.into_iter().map(|source| source.source().identity().id()).collect();
        self.run_backward(targets, &sources)
    }

    fn run_backward(
        &self,
        targets: &[(&Handle, Option<&Handle>)],
        sources: &[Id],
    ) -> Result<Vec<Option<Handle>>> {
        if self.spent.get() {
            let message = "this tape has given its gradients; to ask again, use `persistent_tape`";
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        for (index, &(target, gradient)) in targets.iter().enumerate() {
            if !target.dtype().is_float() {
                return Err(invalid!("target {index} is {}, but only floats have gradients", target.dtype()));
            }
            if let Some(gradient) = gradient {
                check_fit(gradient, target).map_err(|error| error.context(format_args!("target {index}")))?;
            }
        }
        let _pause = self.pause();
        let plan = Plan::new(&self.recording, targets.iter().map(|&(target, _)| target), sources);
        if !self.persistent {
            // The plan now has the only hold on what it needs, and gives that up op by op.
            self.spent.set(true);
            self.release();
        }
        plan.run(&self.cx, targets, sources)
    }

    fn release(&self) {
        self.stop();
        self.recording.nodes.take().alive().for_each(|node| node.leave(self.recording.switch.id));
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        self.release();
    }
}

impl fmt::Debug for Tape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tape = f.debug_struct("Tape");
        tape.field("persistent", &self.persistent).field("ops", &self.recorded_ops()).finish_non_exhaustive()
    }
}

impl Recording {
    /// Whether an op on `value` is to be recorded.
    pub(super) fn tracks(&self, value: &Handle) -> bool {
        is_trainable(value.dtype())
            && (value.identity().producer().is_some_and(|node| node.is_on(self.switch.id))
                || self.watched_since(value).is_some())
    }

    pub(super) fn watched_since(&self, value: &Handle) -> Option<Id> {
        if value.dtype() == DType::Resource && self.watches_variables.get() {
            return Some(self.switch.id);
        }
        self.watched.borrow().get(&value.identity().known_id()?).copied()
    }

    pub(super) fn push(&self, node: &Arc<Node>) {
        self.nodes.borrow_mut().push(node);
    }
}
