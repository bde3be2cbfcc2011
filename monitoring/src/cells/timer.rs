//! Times a scope.

use std::time::{Duration, Instant};

/// Adds the seconds from its creation to its drop to a sampler.
#[must_use = "a timer records when it is dropped, so bind it to a variable"]
pub struct Timer<'a> {
    started: Instant,
    target: Option<&'a (dyn Record + Sync)>,
}

pub(super) trait Record {
    fn record(&self, sample: f64);
}

impl<'a> Timer<'a> {
    pub(super) fn start(target: &'a (dyn Record + Sync)) -> Self {
        Self { started: Instant::now(), target: Some(target) }
    }

    /// Records now, and returns what was recorded.
    pub fn stop(mut self) -> Duration {
        self.finish()
    }

    /// Ends without recording.
    pub fn discard(mut self) {
        self.target = None;
    }

    fn finish(&mut self) -> Duration {
        let Some(target) = self.target.take() else { return Duration::ZERO };
        let elapsed = self.started.elapsed();
        target.record(elapsed.as_secs_f64());
        elapsed
    }
}

impl Drop for Timer<'_> {
    fn drop(&mut self) {
        self.finish();
    }
}

impl std::fmt::Debug for Timer<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Timer").field("started", &self.started).finish_non_exhaustive()
    }
}
