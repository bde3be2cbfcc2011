//! What a session needs to call kernels as the context would.

use std::sync::Arc;

use rayon::ThreadPool;

use super::Context;
use crate::metrics::Metrics;

impl Context {
    /// `None` stands for the process's global pool.
    pub(crate) fn kernel_pool(&self) -> Option<&Arc<ThreadPool>> {
        self.0.pool.as_ref()
    }

    /// The metrics, unless the context is not instrumented.
    pub(crate) fn kernel_metrics(&self) -> Option<&Metrics> {
        self.0.instrumented.then_some(&*self.0.metrics)
    }
}
