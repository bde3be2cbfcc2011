//! Requests to the endpoint, counted and timed.

use std::time::Duration;

use http::{Method, Request, StatusCode};
use tensorweir_monitoring::{Buckets, Component, Counter, Registry, Result, Sampler, trace};
use tracing::Span;

#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    Get,
    Head,
    List,
    Write,
}

impl Operation {
    pub(super) fn of<B>(request: &Request<B>) -> Self {
        let has_key = request.uri().path().splitn(3, '/').nth(2).is_some_and(|key| !key.is_empty());
        match *request.method() {
            Method::GET if has_key => Self::Get,
            Method::GET => Self::List,
            Method::HEAD => Self::Head,
            _ => Self::Write,
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Head => "head",
            Self::List => "list",
            Self::Write => "write",
        }
    }
}

#[derive(Debug)]
pub(super) struct Metrics {
    requests: Counter<2>,
    seconds: Sampler<1>,
}

impl Component for Metrics {
    fn register(registry: &Registry) -> Result<Self> {
        Ok(Self {
            requests: Counter::new(
                registry,
                "weir_gateway_requests_total",
                "Requests that the S3 endpoint has answered.",
                ["operation", "status"],
            )?,
            seconds: Sampler::new(
                registry,
                "weir_gateway_request_duration_seconds",
                "Time until the S3 endpoint began to reply.",
                ["operation"],
                Buckets::exponential(0.000_025, 4.0, 11)?.with_native(),
            )?,
        })
    }
}

impl Metrics {
    pub(super) fn record(&self, operation: Operation, status: StatusCode, elapsed: Duration, span: &Span) {
        self.requests.increment_by([operation.label(), status.as_str()], 1);
        self.seconds.add_in_span([operation.label()], elapsed.as_secs_f64(), trace::ids(span));
    }
}
