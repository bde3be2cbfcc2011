//! When each kernel of a run began and ended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A loop could otherwise fill the memory.
const MAX_SPANS: usize = 1 << 20;

/// Collects the kernels of the runs that it is [given to](super::RunOptions::profile). Clones are the same profile.
#[derive(Clone, Debug)]
pub struct Profile(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    began: Instant,
    spans: Mutex<Vec<Span>>,
}

/// One run of one node's kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// The node's name, after optimization.
    pub node: String,
    /// Its op.
    pub op: &'static str,
    /// When it began, since the profile was made.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

impl Default for Profile {
    fn default() -> Self {
        Self(Arc::new(Shared { began: Instant::now(), spans: Mutex::default() }))
    }
}

impl Profile {
    /// Removes and gives what it holds, which is the first 1,048,576 spans at most.
    pub fn take(&self) -> Vec<Span> {
        std::mem::take(&mut self.0.spans.lock())
    }

    /// Whether it has begun to leave spans out.
    pub fn is_full(&self) -> bool {
        self.0.spans.lock().len() == MAX_SPANS
    }

    pub(super) fn record(&self, node: &str, op: &'static str, started: Instant, duration: Duration) {
        let mut spans = self.0.spans.lock();
        if spans.len() < MAX_SPANS {
            spans.push(Span { node: node.to_owned(), op, start: started - self.0.began, duration });
        }
    }
}
