//! What a failing disk costs: a pause, a counter and one warning.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tensorweir_monitoring::{
    Component, Counter, CounterCell, IntGauge, IntGaugeCell, Registry, Result as MetricResult,
};

use crate::clock::Clock;
use crate::metrics::from_zero;

/// How long the disk is left alone after a failure.
const PAUSE: Duration = Duration::from_secs(5);

/// A burst may cost a few writes on any disk. This many mean that it is slow.
const SKIPS_TO_WARN: u64 = 64;

/// Each fails by itself: a full or read-only disk still serves what it holds.
#[derive(Debug, Clone, Copy)]
pub(super) enum Access {
    Read,
    Write,
}

struct Families {
    errors: Counter<2>,
    up: IntGauge<2>,
    skipped: Counter<1>,
}

impl Component for Families {
    fn register(registry: &Registry) -> MetricResult<Self> {
        Ok(Self {
            errors: Counter::new(
                registry,
                "weir_cache_disk_errors_total",
                "Reads and writes of the disk tier that failed or timed out.",
                ["cache", "operation"],
            )?,
            up: IntGauge::new(
                registry,
                "weir_cache_disk_up",
                "0 from when a read or write of the disk tier fails until one succeeds, else 1.",
                ["cache", "operation"],
            )?,
            skipped: Counter::new(
                registry,
                "weir_cache_disk_skipped_writes_total",
                "Blocks that were not stored because the disk was slower than the origin, or failing.",
                ["cache"],
            )?,
        })
    }
}

pub(super) struct Health {
    states: [State; 2],
    skipped: CounterCell,
    folder: PathBuf,
    clock: Arc<dyn Clock>,
    /// Apart, so that a harmless slow spell does not hide a later failure.
    warned_slow: Once,
    warned_failing: Once,
}

struct State {
    paused_until: Mutex<Option<Instant>>,
    errors: CounterCell,
    up: IntGaugeCell,
}

impl Health {
    pub(super) fn new(
        registry: &Registry,
        cache: &str,
        folder: PathBuf,
        clock: Arc<dyn Clock>,
    ) -> MetricResult<Self> {
        let families = registry.component::<Families>()?;
        let states = ["read", "write"].map(|operation| {
            let up = families.up.cell([cache, operation]);
            up.set(1);
            State {
                paused_until: Mutex::new(None),
                errors: from_zero(&families.errors, [cache, operation]),
                up,
            }
        });
        let skipped = from_zero(&families.skipped, [cache]);
        Ok(Self { states, skipped, folder, clock, warned_slow: Once::new(), warned_failing: Once::new() })
    }

    pub(super) fn allows(&self, access: Access) -> bool {
        self.states[access as usize].paused_until.lock().is_none_or(|until| self.clock.now() >= until)
    }

    pub(super) fn succeed(&self, access: Access) {
        let state = &self.states[access as usize];
        if state.paused_until.lock().take_if(|until| self.clock.now() >= *until).is_some() {
            state.up.set(1);
        }
    }

    pub(super) fn fail(&self, access: Access, error: &io::Error) {
        let state = &self.states[access as usize];
        *state.paused_until.lock() = Some(self.clock.now() + PAUSE);
        state.errors.increment();
        state.up.set(0);
        if error.kind() == io::ErrorKind::TimedOut {
            return self.warn_slow();
        }
        let verb = ["read", "write to"][access as usize];
        self.warned_failing.call_once(|| {
            tracing::warn!(
                "cannot {verb} the disk cache {:?}: {error}; reads go on, and the disk will be tried again",
                self.folder
            );
        });
    }

    /// Counts a write that found the disk full. There is no pause, since evicting makes room.
    pub(super) fn note_full(&self, error: &io::Error) {
        self.states[Access::Write as usize].errors.increment();
        self.warned_failing.call_once(|| {
            tracing::warn!(
                "the disk cache {:?} cannot grow: {error}; old blocks make way for new",
                self.folder
            );
        });
    }

    /// Counts a block that was not written.
    pub(super) fn skip(&self) {
        self.skipped.increment();
        if self.states[Access::Write as usize].up.value() == 1
            && !self.warned_failing.is_completed()
            && self.skipped.value() >= SKIPS_TO_WARN
        {
            self.warn_slow();
        }
    }

    fn warn_slow(&self) {
        self.warned_slow.call_once(|| {
            tracing::warn!("the disk cache {:?} does not keep up, so some blocks pass it by", self.folder);
        });
    }
}
