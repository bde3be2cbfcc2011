//! How versions are checked, and what the checks find.

use std::sync::Arc;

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
        })
    }
}

/// The cells of one cache.
pub(crate) struct Metrics {
    checks: [[CounterCell; FINDINGS.len()]; METHODS.len()],
    _families: Arc<Families>,
}

impl Metrics {
    pub(crate) fn new(registry: &Registry, cache: &str) -> Result<Self> {
        let families = registry.component::<Families>()?;
        // The name may have been another cache's, whose totals are not ours.
        let checks = METHODS.map(|method| {
            FINDINGS.map(|finding| {
                families.checks.remove([cache, method, finding]);
                families.checks.cell([cache, method, finding])
            })
        });
        Ok(Self { checks, _families: families })
    }

    pub(crate) fn checked(&self, method: Method, finding: Finding) {
        self.checks[method as usize][finding as usize].increment();
    }
}
