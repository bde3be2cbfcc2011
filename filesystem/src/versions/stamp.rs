//! Times that fit eight bytes, and that order this process's requests and writes exactly.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;

/// Nanoseconds on a [`Timeline`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stamp(u64);

impl Stamp {
    /// Before anything that this process has done.
    pub(super) const EARLIER_PROCESS: Self = Self(0);

    /// The oldest stamp that is at most `age` older than this one. Nothing is young enough for an age of zero.
    pub(super) fn oldest_within(self, age: Duration) -> Self {
        if age.is_zero() { Self(u64::MAX) } else { Self(self.0.saturating_sub(nanoseconds(age)).max(1)) }
    }

    pub(super) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

pub(super) struct Timeline {
    start: Instant,
    latest: AtomicU64,
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self { start: Instant::now(), latest: AtomicU64::new(0) }
    }

    /// Now, and later than every earlier tick even if the clock has not moved.
    pub(super) fn tick(&self) -> Stamp {
        let now = self.now().0;
        self.latest.fetch_max(now, Relaxed);
        Stamp(self.latest.fetch_add(1, Relaxed) + 1)
    }

    /// No later than any tick from `time` on.
    pub(super) fn at(&self, time: Instant) -> Stamp {
        Stamp(nanoseconds(time.saturating_duration_since(self.start)).saturating_add(1))
    }

    pub(super) fn now(&self) -> Stamp {
        self.at(Instant::now())
    }
}

fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}
