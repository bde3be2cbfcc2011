//! Requests to origins, counted, timed and traced.

use std::sync::Arc;
use std::time::Duration;

use tensorweir_cache::{Activity, BlockCache, Meter, Span};
use tensorweir_monitoring::jobs::Account;
use tensorweir_monitoring::{
    Buckets, Component, Counter, CounterCell, Registry, Sampler, SamplerCell, trace,
};
use tokio::time::Instant;

use crate::backend::{Failure, ListPage};
use crate::{ErrorKind, Result};

#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    Get,
    Head,
    List,
    Put,
    Copy,
    Delete,
}

impl Operation {
    /// Whether its time is a part of what reading costs.
    pub(super) fn is_read(self) -> bool {
        matches!(self, Self::Get | Self::Head)
    }

    pub(super) fn name(self) -> &'static str {
        OPERATIONS[self as usize]
    }
}

const OPERATIONS: [&str; 6] = ["get", "head", "list", "put", "copy", "delete"];

/// What a hedged request was late with.
#[derive(Debug, Clone, Copy)]
pub(super) enum Phase {
    Reply,
    Body,
}

const PHASES: [&str; 2] = ["reply", "body"];

#[derive(Debug, Clone, Copy)]
enum Outcome {
    Ok,
    NotFound,
    Changed,
    Denied,
    Throttled,
    Unavailable,
    Error,
    Cancelled,
}

const OUTCOMES: [&str; 8] =
    ["ok", "not_found", "changed", "denied", "throttled", "unavailable", "error", "cancelled"];

impl Outcome {
    fn of(failure: &Failure) -> Self {
        match failure.error.kind() {
            _ if failure.throttled => Self::Throttled,
            // This is how a store says that an object is empty.
            ErrorKind::OutOfRange => Self::Ok,
            ErrorKind::NotFound => Self::NotFound,
            ErrorKind::Changed | ErrorKind::AlreadyExists => Self::Changed,
            ErrorKind::Denied => Self::Denied,
            ErrorKind::Unavailable => Self::Unavailable,
            _ => Self::Error,
        }
    }
}

/// Shared by the caches of a registry.
struct Families {
    bytes: Counter<1>,
    listing_bytes: Counter<1>,
    requests: Counter<3>,
    seconds: Sampler<2>,
    hedges: Counter<2>,
    hedge_wins: Counter<2>,
}

impl Component for Families {
    fn register(registry: &Registry) -> tensorweir_monitoring::Result<Self> {
        Ok(Self {
            bytes: Counter::new(
                registry,
                "weir_origin_bytes_total",
                "Bytes downloaded from origins.",
                ["cache"],
            )?,
            listing_bytes: Counter::new(
                registry,
                "weir_origin_listing_bytes_total",
                "Bytes of listings downloaded from origins.",
                ["cache"],
            )?,
            requests: Counter::new(
                registry,
                "weir_origin_requests_total",
                "Requests to origins that have ended, retries included.",
                ["cache", "operation", "outcome"],
            )?,
            seconds: Sampler::new(
                registry,
                "weir_origin_request_duration_seconds",
                "Time until an origin began to reply.",
                ["cache", "operation"],
                Buckets::exponential(0.0005, 2.0, 16)?.with_native(),
            )?,
            hedges: Counter::new(
                registry,
                "weir_origin_hedges_total",
                "Second requests sent to race a slow one.",
                ["cache", "phase"],
            )?,
            hedge_wins: Counter::new(
                registry,
                "weir_origin_hedge_wins_total",
                "Second requests that took the place of the slow one.",
                ["cache", "phase"],
            )?,
        })
    }
}

/// The cells of one cache.
pub(crate) struct Metrics {
    pub(crate) uploads: super::progress::Progress,
    bytes: CounterCell,
    requests: [[CounterCell; OUTCOMES.len()]; OPERATIONS.len()],
    seconds: [SamplerCell; OPERATIONS.len()],
    hedges: [CounterCell; PHASES.len()],
    hedge_wins: [CounterCell; PHASES.len()],
    listing_bytes: CounterCell,
    /// Not the cache itself, whose fetches hold this.
    meter: Meter,
    _families: Arc<Families>,
}

impl Metrics {
    pub(crate) fn new(registry: &Registry, cache: &BlockCache) -> Result<Self> {
        let (meter, cache) = (cache.meter(None), cache.name());
        let families = registry.component::<Families>()?;
        // The name may have been another cache's, whose totals are not ours.
        families.bytes.remove([cache]);
        families.listing_bytes.remove([cache]);
        let by_phase = |family: &Counter<2>| {
            PHASES.map(|phase| {
                family.remove([cache, phase]);
                family.cell([cache, phase])
            })
        };
        Ok(Self {
            uploads: super::progress::Progress::new(),
            hedges: by_phase(&families.hedges),
            hedge_wins: by_phase(&families.hedge_wins),
            bytes: families.bytes.cell([cache]),
            requests: OPERATIONS.map(|operation| {
                OUTCOMES.map(|outcome| {
                    families.requests.remove([cache, operation, outcome]);
                    families.requests.cell([cache, operation, outcome])
                })
            }),
            seconds: OPERATIONS.map(|operation| {
                families.seconds.remove([cache, operation]);
                families.seconds.cell([cache, operation])
            }),
            listing_bytes: families.listing_bytes.cell([cache]),
            meter,
            _families: families,
        })
    }

    /// Counts the origin as busy with a read.
    pub(super) fn busy(&self, job: Option<&Account>) -> Span {
        self.meter.of(job).begin(Activity::Request)
    }

    /// Counts a pause of a read that failures have caused.
    pub(super) fn backing_off(&self, job: Option<&Account>) -> Span {
        self.meter.of(job).begin(Activity::Retry)
    }

    /// Counts the time that a read lost to `failure`, unless that is an answer such as "not found".
    pub(super) fn lost(&self, job: Option<&Account>, time: Duration, failure: &Failure) {
        if failure.error.kind() == ErrorKind::Unavailable {
            self.meter.of(job).add_failure(time);
        }
    }

    pub(super) fn hedged(&self, phase: Phase) {
        self.hedges[phase as usize].increment();
    }

    pub(super) fn hedge_won(&self, phase: Phase) {
        self.hedge_wins[phase as usize].increment();
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.value()
    }

    pub(super) fn listed(&self, page: &ListPage) {
        self.listing_bytes.increment_by(page.reply_bytes);
    }

    pub(crate) fn listing_bytes(&self) -> u64 {
        self.listing_bytes.value()
    }

    pub(crate) fn requests(&self) -> u64 {
        self.requests.iter().flatten().map(|cell| cell.value()).sum()
    }
}

/// One request. It is counted when dropped, so that a body which breaks off counts as a failure.
pub(super) struct Attempt {
    metrics: Arc<Metrics>,
    operation: Operation,
    began: Instant,
    outcome: Outcome,
    job: Account,
    /// How long its reply took to begin, and how much of it has come.
    latency: Option<Duration>,
    bytes: u64,
    /// Open until the body has ended.
    span: tracing::Span,
}

impl Attempt {
    pub(super) fn begin(
        metrics: &Arc<Metrics>,
        operation: Operation,
        job: Option<&Account>,
        span: tracing::Span,
    ) -> Self {
        Self {
            metrics: Arc::clone(metrics),
            operation,
            began: Instant::now(),
            outcome: Outcome::Cancelled,
            job: job.unwrap_or(metrics.meter.account()).clone(),
            latency: None,
            bytes: 0,
            span,
        }
    }

    pub(super) fn age(&self) -> Duration {
        self.began.elapsed()
    }

    pub(super) fn answered(&mut self) {
        self.metrics.seconds[self.operation as usize]
            .add_in_span(self.latency.insert(self.began.elapsed()).as_secs_f64(), trace::ids(&self.span));
        self.outcome = Outcome::Ok;
    }

    pub(super) fn received(&mut self, bytes: usize) {
        self.bytes += bytes as u64;
        self.metrics.bytes.increment_by(bytes as u64);
    }

    pub(super) fn failed(&mut self, failure: &Failure) {
        self.outcome = Outcome::of(failure);
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.metrics.requests[self.operation as usize][self.outcome as usize].increment();
        self.job.count(|all| {
            let origin = &mut all.origin;
            origin.requests += 1.0;
            origin.bytes += self.bytes as f64;
            origin.throttled += f64::from(matches!(self.outcome, Outcome::Throttled));
            origin.denied += f64::from(matches!(self.outcome, Outcome::Denied));
            origin.failed += f64::from(matches!(self.outcome, Outcome::Unavailable | Outcome::Error));
            if let Some(latency) = self.latency.filter(|_| self.operation.is_read()) {
                origin.replies += 1.0;
                origin.reply_seconds += latency.as_secs_f64();
            }
        });
        tracing::debug!(parent: &self.span, outcome = %OUTCOMES[self.outcome as usize], took = ?self.age(), "ended");
    }
}
