//! Time as a collaborator.

use std::fmt::Debug;
use std::time::Instant;

/// Tells the time, so that tests can move it.
pub trait Clock: Send + Sync + Debug {
    /// The time now. It never goes back.
    fn now(&self) -> Instant;
}

/// The machine's monotonic clock, or tokio's where a test has paused that.
#[derive(Debug, Clone, Copy, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }
}
