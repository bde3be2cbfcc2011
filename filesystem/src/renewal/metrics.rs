//! What checking expired versions costs, and what it finds.

use std::sync::Arc;
use std::time::Duration;

use tensorweir_monitoring::{Component, Counter, CounterCell, Registry};

use crate::Result;

#[derive(Clone, Copy)]
pub(crate) enum Method {
    /// A HEAD or GET for that file alone.
    Request,
    Listing,
}

const METHODS: [&str; 2] = ["request", "listing"];

#[derive(Clone, Copy)]
pub(crate) enum Finding {
    Unchanged,
    Changed,
    Deleted,
    /// No earlier version was known.
    New,
    Error,
}

const FINDINGS: [&str; 5] = ["unchanged", "changed", "deleted", "new", "error"];

struct Families {
    checks: Counter<3>,
    waited: Counter<1>,
}

impl Component for Families {
    fn register(registry: &Registry) -> tensorweir_monitoring::Result<Self> {
        Ok(Self {
            checks: Counter::new(
                registry,
                "weir_revalidations_total",
                "Checks of which version a file has.",
                ["cache", "method", "result"],
            )?,
            waited: Counter::scaled(
                registry,
                "weir_revalidation_wait_seconds_total",
                "Time that opens waited for a version, with no download under way.",
                ["cache"],
                1e-6,
            )?,
        })
    }
}

/// The cells of one cache.
pub(crate) struct Metrics {
    checks: [[CounterCell; FINDINGS.len()]; METHODS.len()],
    waited_microseconds: CounterCell,
    _families: Arc<Families>,
}

impl Metrics {
    pub(crate) fn new(registry: &Registry, cache: &str) -> Result<Self> {
        let families = registry.component::<Families>()?;
        // The name may have been another cache's, whose totals are not ours.
        families.waited.remove([cache]);
        let checks = METHODS.map(|method| {
            FINDINGS.map(|finding| {
                families.checks.remove([cache, method, finding]);
                families.checks.cell([cache, method, finding])
            })
        });
        Ok(Self { checks, waited_microseconds: families.waited.cell([cache]), _families: families })
    }

    pub(crate) fn checked(&self, method: Method, finding: Finding) {
        self.checks[method as usize][finding as usize].increment();
    }

    pub(crate) fn waited(&self, time: Duration) {
        self.waited_microseconds.increment_by(time.as_micros() as u64);
    }
}
