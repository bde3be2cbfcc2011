//! What both clients count, for each peer.

use std::sync::Arc;
use std::time::Duration;

use tensorweir_monitoring::jobs::Account;
use tensorweir_monitoring::{
    Buckets, Component, Counter, CounterCell, IntGauge, IntGaugeCell, Registry, Sampler, SamplerCell,
};
use tensorweir_runtime_core::Result;

/// The label `service`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Service {
    Eager,
    Dispatcher,
    Worker,
}

impl Service {
    fn label(self) -> &'static str {
        match self {
            Self::Eager => "eager",
            Self::Dispatcher => "dispatcher",
            Self::Worker => "worker",
        }
    }
}

/// The label `outcome`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ok,
    Error,
    Timeout,
}

#[derive(Debug)]
struct Families {
    requests: Counter<4>,
    duration: Sampler<3>,
    bytes: Counter<3>,
    retries: Counter<2>,
    wait: Counter<2>,
    up: IntGauge<2>,
}

impl Component for Families {
    fn register(registry: &Registry) -> tensorweir_monitoring::Result<Self> {
        const PEER: [&str; 2] = ["service", "peer"];
        Ok(Self {
            requests: Counter::new(
                registry,
                "weir_cluster_requests_total",
                "Requests to TensorFlow's servers. Each attempt counts.",
                ["service", "peer", "method", "outcome"],
            )?,
            duration: Sampler::new(
                registry,
                "weir_cluster_request_duration_seconds",
                "Time from sending a request to its reply.",
                ["service", "peer", "method"],
                Buckets::exponential(0.000_05, 2.0, 21)?.with_native(),
            )?,
            bytes: Counter::new(
                registry,
                "weir_cluster_bytes_total",
                "Bytes of the messages that were sent and received.",
                ["service", "peer", "direction"],
            )?,
            retries: Counter::new(
                registry,
                "weir_cluster_retries_total",
                "Requests that were repeated.",
                PEER,
            )?,
            wait: Counter::scaled(
                registry,
                "weir_cluster_wait_seconds_total",
                "Time that the job waited for a peer.",
                PEER,
                1e-9,
            )?,
            up: IntGauge::new(registry, "weir_cluster_peer_up", "1 while a peer answers, else 0.", PEER)?,
        })
    }
}

/// The series of one peer.
#[derive(Debug, Clone)]
pub(crate) struct PeerMetrics {
    families: Arc<Families>,
    service: &'static str,
    peer: Arc<str>,
    pub(crate) sent: CounterCell,
    received: CounterCell,
    /// Whom a data service's figures count for. Requests to remote devices are the steps' own work.
    account: Option<Account>,
    pub(crate) retries: CounterCell,
    wait: CounterCell,
    up: IntGaugeCell,
}

impl PeerMetrics {
    pub(crate) fn new(registry: &Registry, service: Service, peer: &str) -> Result<Self> {
        let account = (service != Service::Eager).then(|| registry.accounts().own());
        let (families, service) = (registry.component::<Families>()?, service.label());
        Ok(Self {
            sent: families.bytes.cell([service, peer, "sent"]),
            received: families.bytes.cell([service, peer, "received"]),
            retries: families.retries.cell([service, peer]),
            wait: families.wait.cell([service, peer]),
            up: families.up.cell([service, peer]),
            peer: peer.into(),
            account,
            service,
            families,
        })
    }

    /// The series of one method, to keep where requests are frequent.
    pub(crate) fn method(&self, method: &str) -> MethodMetrics {
        let requests = |outcome| self.families.requests.cell([self.service, &self.peer, method, outcome]);
        MethodMetrics {
            requests: ["ok", "error", "timeout"].map(requests),
            duration: self.families.duration.cell([self.service, &self.peer, method]),
            account: self.account.clone(),
        }
    }

    pub(crate) fn count_received(&self, bytes: u64) {
        self.received.increment_by(bytes);
        if let Some(account) = self.account.as_ref().filter(|_| self.is_worker()) {
            account
                .count(|all| *all.service.received.entry(self.peer.to_string()).or_default() += bytes as f64);
        }
    }

    fn is_worker(&self) -> bool {
        self.service == Service::Worker.label()
    }

    /// Counts time in which the job, not a background task, waited for this peer.
    pub(crate) fn waited(&self, time: Duration) {
        self.wait.increment_by(u64::try_from(time.as_nanos()).unwrap_or(u64::MAX));
        if let Some(account) = &self.account {
            account.count(|all| match self.is_worker() {
                true => all.service.worker_wait += time.as_secs_f64(),
                false => all.service.dispatcher_wait += time.as_secs_f64(),
            });
        }
    }

    pub(crate) fn set_up(&self, up: bool) {
        self.up.set(up.into());
    }

    /// Stops exporting whether the peer is up: one that left in good order is not down.
    pub(crate) fn retire(&self) {
        self.families.up.remove([self.service, &self.peer]);
    }
}

#[derive(Debug, Clone)]
pub(crate) struct MethodMetrics {
    /// In the order of [`Outcome`].
    requests: [CounterCell; 3],
    duration: SamplerCell,
    account: Option<Account>,
}

impl MethodMetrics {
    pub(crate) fn record(&self, outcome: Outcome, time: Duration) {
        self.requests[outcome as usize].increment();
        self.duration.add(time.as_secs_f64());
        if let Some(account) = &self.account {
            account.count(|all| match outcome {
                Outcome::Ok => all.service.answered += 1.0,
                Outcome::Error | Outcome::Timeout => all.service.failed += 1.0,
            });
        }
    }
}
