//! What the server counts, by model, version and signature.

use std::time::Duration;

use tensorweir_inspect::ServedSignature;
use tensorweir_monitoring::{
    BoolGauge, Buckets, Counter, CounterCell, IntGauge, IntGaugeCell, Registry, Result, Sampler, SamplerCell,
};
use tonic::Code;

/// How a request ended.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Ok,
    /// The request was at fault.
    Invalid,
    Overloaded,
    Timeout,
    /// The client went away.
    Cancelled,
    Error,
}

/// The labels of the outcomes, in their order.
const OUTCOMES: [&str; 6] = ["ok", "invalid", "overloaded", "timeout", "cancelled", "error"];

impl From<Code> for Outcome {
    fn from(code: Code) -> Self {
        match code {
            Code::Ok => Self::Ok,
            Code::InvalidArgument | Code::NotFound | Code::ResourceExhausted => Self::Invalid,
            Code::Unauthenticated | Code::PermissionDenied => Self::Invalid,
            Code::Unavailable => Self::Overloaded,
            Code::DeadlineExceeded => Self::Timeout,
            _ => Self::Error,
        }
    }
}

pub(crate) struct Metrics {
    requests: Counter<4>,
    seconds: Sampler<3>,
    batch_size: Sampler<3>,
    queued: IntGauge<3>,
    pub(crate) version_up: BoolGauge<2>,
    pub(crate) source_up: BoolGauge<1>,
}

/// The series of one signature.
pub(crate) struct Cells {
    requests: [CounterCell; OUTCOMES.len()],
    seconds: SamplerCell,
    pub(crate) batch_size: SamplerCell,
    pub(crate) queued: IntGaugeCell,
}

impl Metrics {
    pub(crate) fn new(registry: &Registry) -> Result<Self> {
        let labels @ [model, version, signature] = ["model", "version", "signature"];
        let by_outcome = [model, version, signature, "outcome"];
        Ok(Self {
            requests: Counter::new(
                registry,
                "weir_predict_requests_total",
                "Requests for results.",
                by_outcome,
            )?,
            seconds: Sampler::new(
                registry,
                "weir_predict_request_duration_seconds",
                "Time from a request's head to its result.",
                labels,
                Buckets::exponential(1e-4, 2.0, 20)?.with_native(),
            )?,
            batch_size: Sampler::new(
                registry,
                "weir_predict_batch_requests",
                "Requests that shared one run of a model.",
                labels,
                Buckets::exponential(1.0, 2.0, 11)?,
            )?,
            queued: IntGauge::new(
                registry,
                "weir_predict_queued_requests",
                "Requests that wait for a run.",
                labels,
            )?,
            version_up: BoolGauge::new(
                registry,
                "weir_predict_version_up",
                "1 for a version that is served, and 0 for a newer one that could not be loaded.",
                [model, version],
            )?,
            source_up: BoolGauge::new(
                registry,
                "weir_predict_source_up",
                "Whether the last look for a model's versions found any.",
                [model],
            )?,
        })
    }

    pub(crate) fn cells(&self, labels @ [model, version, signature]: [&str; 3]) -> Cells {
        Cells {
            requests: OUTCOMES.map(|outcome| self.requests.cell([model, version, signature, outcome])),
            seconds: self.seconds.cell(labels),
            batch_size: self.batch_size.cell(labels),
            queued: self.queued.cell(labels),
        }
    }

    /// Ends the series of a signature, so that they do not pile up as versions come and go.
    pub(crate) fn remove(&self, labels @ [model, version, signature]: [&str; 3]) {
        for outcome in OUTCOMES {
            self.requests.remove([model, version, signature, outcome]);
        }
        self.seconds.remove(labels);
        self.batch_size.remove(labels);
        self.queued.remove(labels);
    }
}

impl Cells {
    pub(crate) fn record(&self, outcome: Outcome, duration: Duration) {
        self.requests[outcome as usize].increment();
        self.seconds.add(duration.as_secs_f64());
    }

    pub(crate) fn describe(&self, signature: &mut ServedSignature) {
        let (counts, seconds) = (self.requests.each_ref().map(CounterCell::value), self.seconds.value());
        signature.requests = counts.iter().sum();
        signature.failures = signature.requests - counts[Outcome::Ok as usize];
        signature.median_seconds = seconds.percentile(50.0);
        signature.p99_seconds = seconds.percentile(99.0);
        signature.runs = self.batch_size.value().count();
        signature.queued = self.queued.value().try_into().unwrap_or(0);
    }
}
