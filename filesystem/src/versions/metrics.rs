//! How versions are checked, and what the checks find.

use std::sync::Arc;

use tensorweir_monitoring::{Component, Counter, CounterCell, Registry};

use crate::{ErrorKind, Metadata, Result};

#[derive(Clone, Copy)]
pub(super) enum Method {
    /// A HEAD or GET for that file alone.
    Request,
    Listing,
}

const METHODS: [&str; 2] = ["request", "listing"];

#[derive(Clone, Copy)]
pub(super) enum Finding {
    Unchanged,
    Changed,
    Deleted,
    /// No earlier version was known.
    New,
    Error,
}

impl Finding {
    pub(super) fn of(previous: Option<&Metadata>, outcome: &Result<Arc<Metadata>>) -> Self {
        match (previous, outcome) {
            (Some(old), Ok(new)) if new.contradicts(old) => Self::Changed,
            (Some(_), Ok(_)) => Self::Unchanged,
            (Some(_), Err(error)) if error.kind() == ErrorKind::NotFound => Self::Deleted,
            (None, Ok(_)) => Self::New,
            (_, Err(_)) => Self::Error,
        }
    }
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
pub(super) struct Metrics {
    checks: [[CounterCell; FINDINGS.len()]; METHODS.len()],
    _families: Arc<Families>,
}

impl Metrics {
    pub(super) fn new(registry: &Registry, cache: &str) -> Result<Self> {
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

    pub(super) fn checked(&self, method: Method, finding: Finding) {
        self.checks[method as usize][finding as usize].increment();
    }
}
