//! One piece of work for a worker, and what came of it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use tensorweir_runtime_core::{Error, PartialShape};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// An op or a call, with this many outputs.
    Run(u32),
    Register,
    Fetch,
}

#[derive(Debug)]
pub(super) enum Answer {
    /// One for each output; or none, if the reply was lost to the failure of a later step.
    Shapes(Vec<PartialShape>),
    Tensor(Bytes),
}

/// An error, shared by the step that met it and by all that depend on that step.
#[derive(Debug)]
pub(super) struct Failure {
    error: Error,
    seen: AtomicBool,
}

impl Failure {
    pub(super) fn new(error: Error) -> Arc<Self> {
        Arc::new(Self { error, seen: AtomicBool::new(false) })
    }

    pub(super) fn is_seen(&self) -> bool {
        self.seen.load(Ordering::Relaxed)
    }

    /// The error, for handing to the job.
    pub(super) fn see(&self) -> Error {
        self.seen.store(true, Ordering::Relaxed);
        self.error.clone()
    }
}

#[derive(Debug)]
pub(super) struct Step {
    /// Even, which leaves the odd ids to markers.
    pub(super) id: i64,
    pub(super) name: String,
    pub(super) kind: Kind,
    /// Set under the queue's lock, so that no waiter misses it.
    pub(super) outcome: OnceLock<Result<Answer, Arc<Failure>>>,
}

impl Step {
    pub(super) fn failure(&self) -> Option<&Arc<Failure>> {
        self.outcome.get()?.as_ref().err()
    }

    /// The id of the value that shows that the worker has reached this step.
    pub(super) fn marker(&self) -> i64 {
        self.id + 1
    }
}

/// What waits in a queue.
#[derive(Debug)]
pub(super) enum Entry {
    Step {
        step: Arc<Step>,
        /// The step's [`item_count`](Self::item_count) items, as a serialized request.
        request: Bytes,
        /// The steps that make its inputs, and the one that registers its function.
        needs: Vec<Arc<Step>>,
    },
    Release {
        step: Arc<Step>,
        output: u32,
    },
}

impl Entry {
    pub(super) fn step(&self) -> Option<&Arc<Step>> {
        match self {
            Self::Step { step, .. } => Some(step),
            Self::Release { .. } => None,
        }
    }

    pub(super) fn is_fetch(&self) -> bool {
        self.step().is_some_and(|step| step.kind == Kind::Fetch)
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Step { request, .. } => request.len(),
            Self::Release { .. } => 0,
        }
    }

    /// A worker waits for an op only to learn its outputs' shapes. One without outputs is therefore followed
    /// by an item that waits, or its error would be blamed on the next.
    pub(super) fn item_count(&self) -> usize {
        if self.step().is_some_and(|step| step.kind == Kind::Run(0)) { 2 } else { 1 }
    }
}
