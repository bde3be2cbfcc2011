//! The switches that choose how ops and traced functions run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::Context;
use crate::graph::Graph;

#[derive(Debug, Default)]
pub(super) struct Switches {
    pub(super) op_as_function: AtomicBool,
    pub(super) jit: AtomicBool,
}

impl Context {
    /// Wraps each eager op in a function of its own, which a session runs and never optimizes. Ops without
    /// inputs, and those that an async executor or a custom device takes, run as before.
    pub fn set_run_eager_op_as_function(&self, on: bool) {
        self.0.switches.op_as_function.store(on, Relaxed);
    }

    /// See [`set_run_eager_op_as_function`](Self::set_run_eager_op_as_function).
    #[inline]
    pub fn runs_eager_op_as_function(&self) -> bool {
        self.0.switches.op_as_function.load(Relaxed)
    }

    /// The graphs of the one-op functions that the context keeps, the latest first.
    pub fn op_functions(&self) -> Vec<Graph> {
        self.1.as_ref().map(|functions| functions.graphs()).unwrap_or_default()
    }

    /// Gives a [traced function](crate::trace::Traced) a plan for each set of exact input shapes, in place
    /// of one plan for all.
    pub fn set_jit_compile_rewrite(&self, on: bool) {
        self.0.switches.jit.store(on, Relaxed);
    }

    /// See [`set_jit_compile_rewrite`](Self::set_jit_compile_rewrite).
    pub fn jit_compile_rewrite(&self) -> bool {
        self.0.switches.jit.load(Relaxed)
    }

    /// The same context, for a session to hold. It neither wraps ops nor owns the sessions that do.
    pub(crate) fn without_op_functions(&self) -> Self {
        Self(Arc::clone(&self.0), None)
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }
}
