//! What a stage knows of the pass that it belongs to.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Context;

#[derive(Clone)]
pub(super) struct Pass {
    pub(super) context: Context,
    /// The pipeline's name in metrics.
    pub(super) pipeline: Arc<str>,
    /// How many copies of these stages run at once.
    pub(super) copies: usize,
    /// Differs between passes, repetitions and interleaved datasets, but not with the timing of threads.
    identity: u64,
    /// One flag for each later stage that has threads.
    stops: Vec<Arc<AtomicBool>>,
}

impl Pass {
    pub(super) fn new(context: &Context, pipeline: &Arc<str>, number: u64) -> Self {
        let (context, pipeline) = (context.clone(), Arc::clone(pipeline));
        Self { context, pipeline, copies: 1, identity: mix(0, number), stops: Vec::new() }
    }

    /// One of several passes that this one is made of.
    pub(super) fn part(&self, number: u64) -> Self {
        Self { identity: mix(self.identity, number), ..self.clone() }
    }

    /// The same pass, for stages that are also to stop when `flag` is set.
    pub(super) fn until(&self, flag: &Arc<AtomicBool>) -> Self {
        let mut pass = self.clone();
        pass.stops.push(Arc::clone(flag));
        pass
    }

    #[inline]
    pub(super) fn is_stopped(&self) -> bool {
        self.stops.iter().any(|flag| flag.load(Ordering::Relaxed))
    }

    pub(super) fn random(&self, seed: u64) -> fastrand::Rng {
        fastrand::Rng::with_seed(mix(self.identity, seed))
    }
}

/// Hashes each number in turn, so that neighbouring seeds and passes have nothing in common.
fn mix(state: u64, number: u64) -> u64 {
    let hash = |value| fastrand::Rng::with_seed(value).u64(..);
    hash(hash(state) ^ number)
}
