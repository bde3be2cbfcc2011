//! What happened in a stretch, read from the metrics.

use super::run::{INPUT_WAIT, READ_BYTES, STALLED, STEPS, Stretch, has_label};

const STEP_SECONDS: &str = "weir_step_duration_seconds_sum";
const STEP_WAIT: &str = "weir_step_input_wait_seconds_sum";
const WORKERS: &str = "weir_loader_workers";
const CPU: &str = "process_cpu_seconds_total";
const READ_WAIT: &str = "weir_read_wait_seconds_total";
const MISSED: &str = "weir_cache_missed_bytes_total";
const CHECKS: &str = "weir_revalidations_total";
const CHECK_WAIT: &str = "weir_revalidation_wait_seconds_total";
const REQUESTS: &str = "weir_origin_requests_total";
const REPLY_SECONDS: &str = "weir_origin_request_duration_seconds_sum";
const REPLIES: &str = "weir_origin_request_duration_seconds_count";
const ORIGIN_BYTES: &str = "weir_origin_bytes_total";
const ORIGIN_BUSY: &str = "weir_origin_busy_seconds_total";
const ORIGIN_ACTIVE: &str = "weir_origin_active_seconds_total";
const ORIGIN_RETRY: &str = "weir_origin_retry_seconds_total";
const DISK_UP: &str = "weir_cache_disk_up";
const SHARED_UP: &str = "weir_cache_shared_up";
const SHARED_REQUESTS: &str = "weir_cache_shared_requests_total";
const LEASE_WAITS: &str = "weir_cache_shared_lease_waits_total";
const STAGE_BUSY: &str = "weir_stage_busy_seconds_total";
const STAGE_THREADS: &str = "weir_stage_parallelism";
const PEER_WAIT: &str = "weir_cluster_wait_seconds_total";
const PEER_REQUESTS: &str = "weir_cluster_requests_total";
const PEER_BYTES: &str = "weir_cluster_bytes_total";

/// Every metric that a diagnosis reads.
#[rustfmt::skip]
pub(super) const METRICS: [&str; 29] = [
    STEPS, STEP_SECONDS, STEP_WAIT, super::run::EPOCH_STEPS, WORKERS, INPUT_WAIT, CPU, READ_BYTES, STALLED,
    READ_WAIT, MISSED, CHECKS, CHECK_WAIT, REQUESTS, REPLY_SECONDS, REPLIES, ORIGIN_BYTES, ORIGIN_BUSY,
    ORIGIN_ACTIVE, ORIGIN_RETRY, DISK_UP, SHARED_UP, SHARED_REQUESTS, LEASE_WAITS, STAGE_BUSY, STAGE_THREADS,
    PEER_WAIT, PEER_REQUESTS, PEER_BYTES,
];

/// The figures of one stretch. Times are in seconds.
pub(super) struct Usage {
    pub(super) seconds: f64,
    pub(super) has_epoch: bool,
    pub(super) cpu_seconds: f64,
    pub(super) steps: Option<Steps>,
    /// What the consumers of this process's pipelines waited.
    pub(super) input_wait: f64,
    /// The stages that worked, the most loaded first.
    pub(super) stages: Vec<Stage>,
    pub(super) reads: Reads,
    pub(super) missed: Missed,
    pub(super) origin: Origin,
    pub(super) has_disk: bool,
    pub(super) shared: Shared,
    pub(super) service: Service,
}

pub(super) struct Steps {
    pub(super) count: f64,
    pub(super) seconds: f64,
    pub(super) waited: f64,
    /// The loader's workers, if it said. With 0 the loop reads for itself.
    pub(super) workers: Option<f64>,
}

pub(super) struct Stage {
    pub(super) pipeline: String,
    pub(super) position: u64,
    pub(super) name: String,
    pub(super) threads: f64,
    /// The time that each of its threads worked.
    pub(super) load: f64,
}

/// What readers got and waited for. Waits are summed over readers.
pub(super) struct Reads {
    pub(super) bytes: f64,
    pub(super) disk_bytes: f64,
    pub(super) shared_bytes: f64,
    /// The time in which at least one reader waited.
    pub(super) stalled: f64,
    pub(super) origin_wait: f64,
    pub(super) disk_wait: f64,
    pub(super) shared_wait: f64,
    pub(super) memory_wait: f64,
    pub(super) check_wait: f64,
    pub(super) unchanged_checks: f64,
    pub(super) changed_checks: f64,
}

/// Bytes that came from the origin, by why.
pub(super) struct Missed {
    pub(super) first: f64,
    pub(super) capacity: f64,
    pub(super) changed: f64,
    pub(super) damaged: f64,
    pub(super) uncacheable: f64,
}

pub(super) struct Origin {
    pub(super) bytes: f64,
    pub(super) requests: f64,
    pub(super) throttled: f64,
    pub(super) failed: f64,
    /// The time of requests, summed.
    pub(super) busy: f64,
    /// The time in which at least one was under way.
    pub(super) active: f64,
    /// The part of `busy` in failed attempts and back-off.
    pub(super) retrying: f64,
    /// The part of `busy` before replies began.
    pub(super) reply_seconds: f64,
    pub(super) replies: f64,
}

/// Requests to the shared tier, and waits for other nodes' downloads.
pub(super) struct Shared {
    /// Its state at the stretch's end, if there is such a tier.
    pub(super) up: Option<bool>,
    pub(super) hits: f64,
    pub(super) failed: f64,
    pub(super) filled_leases: f64,
    pub(super) expired_leases: f64,
}

/// Requests to a tf.data service. Those to remote devices are the steps' own work.
pub(super) struct Service {
    pub(super) worker_wait: f64,
    pub(super) dispatcher_wait: f64,
    /// How many workers sent anything.
    pub(super) workers: f64,
    pub(super) bytes: f64,
    pub(super) answered: f64,
    pub(super) failed: f64,
}

impl Usage {
    pub(super) fn of(stretch: &Stretch) -> Self {
        let waited = |source| stretch.growth_of(READ_WAIT, "source", &[source]);
        let missed = |cause| stretch.growth_of(MISSED, "cause", &[cause]);
        let reading = |name| stretch.growth_of(name, "operation", &["get", "head"]);
        Self {
            seconds: stretch.seconds,
            has_epoch: stretch.epochs.is_some(),
            cpu_seconds: stretch.growth(CPU),
            steps: steps(stretch),
            input_wait: stretch.growth(INPUT_WAIT),
            stages: stages(stretch),
            reads: Reads {
                bytes: stretch.growth(READ_BYTES),
                disk_bytes: stretch.growth_of(READ_BYTES, "source", &["disk"]),
                shared_bytes: stretch.growth_of(READ_BYTES, "source", &["shared"]),
                stalled: stretch.growth(STALLED),
                origin_wait: waited("origin"),
                disk_wait: waited("disk"),
                shared_wait: waited("shared"),
                memory_wait: waited("memory"),
                check_wait: stretch.growth(CHECK_WAIT),
                unchanged_checks: stretch.growth_of(CHECKS, "result", &["unchanged"]),
                changed_checks: stretch.growth_of(CHECKS, "result", &["changed"]),
            },
            missed: Missed {
                first: missed("first_read"),
                capacity: missed("capacity"),
                changed: missed("changed"),
                damaged: missed("damaged"),
                uncacheable: missed("not_cacheable"),
            },
            origin: Origin {
                bytes: stretch.growth(ORIGIN_BYTES),
                requests: stretch.growth(REQUESTS),
                throttled: stretch.growth_of(REQUESTS, "outcome", &["throttled"]),
                failed: stretch.growth_of(REQUESTS, "outcome", &["unavailable", "error"]),
                busy: stretch.growth(ORIGIN_BUSY),
                active: stretch.growth(ORIGIN_ACTIVE),
                retrying: stretch.growth(ORIGIN_RETRY),
                reply_seconds: reading(REPLY_SECONDS),
                replies: reading(REPLIES),
            },
            has_disk: stretch.gauge(DISK_UP).is_some(),
            shared: Shared {
                up: stretch.gauge(SHARED_UP).map(|up| up > 0.0),
                hits: stretch.growth_of(SHARED_REQUESTS, "outcome", &["hit"]),
                failed: stretch.growth_of(SHARED_REQUESTS, "outcome", &["error", "timeout"]),
                filled_leases: stretch.growth_of(LEASE_WAITS, "outcome", &["filled"]),
                expired_leases: stretch.growth_of(LEASE_WAITS, "outcome", &["expired"]),
            },
            service: service(stretch),
        }
    }

    /// Damage is counted for both tiers together, so between two it is divided as their bytes are.
    pub(super) fn damaged_in_shared(&self) -> f64 {
        let Reads { disk_bytes, shared_bytes, .. } = self.reads;
        match self.shared.up {
            None => 0.0,
            Some(_) if self.has_disk => self.missed.damaged * ratio(shared_bytes, shared_bytes + disk_bytes),
            Some(_) => self.missed.damaged,
        }
    }

    pub(super) fn damaged_on_disk(&self) -> f64 {
        self.missed.damaged - self.damaged_in_shared()
    }
}

impl Shared {
    /// The share of the tier's blocks that came only once another node had downloaded them.
    pub(super) fn leased_share(&self) -> f64 {
        ratio(self.filled_leases, self.hits.max(self.filled_leases))
    }
}

impl Reads {
    pub(super) fn wait(&self) -> f64 {
        self.origin_wait + self.disk_wait + self.shared_wait + self.memory_wait + self.check_wait
    }
}

impl Missed {
    pub(super) fn total(&self) -> f64 {
        self.first + self.capacity + self.changed + self.damaged + self.uncacheable
    }
}

impl Origin {
    /// The mean number of requests under way, while any was.
    pub(super) fn in_flight(&self) -> f64 {
        ratio(self.busy, self.active).max(1.0)
    }

    /// The share of requests' time that passed before a reply began.
    pub(super) fn latency_share(&self) -> f64 {
        ratio(self.reply_seconds, self.busy).min(1.0)
    }

    /// Whether more requests at once would help: few are in flight, and they mostly wait to begin.
    pub(super) fn is_latency_bound(&self) -> bool {
        self.latency_share() > 0.6 && self.in_flight() < 12.0
    }
}

/// `part / whole`, or 0 of nothing.
pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

/// Steps that cover little of the stretch, as when one is stuck, do not describe it.
fn steps(stretch: &Stretch) -> Option<Steps> {
    let (count, seconds) = (stretch.growth(STEPS), stretch.growth(STEP_SECONDS));
    let waited = stretch.growth(STEP_WAIT).min(seconds);
    let telling = count >= 1.0 && seconds > 0.0 && seconds >= stretch.seconds / 3.0;
    telling.then(|| Steps { count, seconds, waited, workers: stretch.gauge(WORKERS) })
}

fn service(stretch: &Stretch) -> Service {
    let growths = |name, services: &[&str], label, values: &[&str]| -> Vec<f64> {
        let wanted = |series| has_label(series, "service", services) && has_label(series, label, values);
        stretch.each(name).filter(|&(series, _)| wanted(series)).map(|(_, growth)| growth).collect()
    };
    let requests = |outcomes| growths(PEER_REQUESTS, &["dispatcher", "worker"], "outcome", outcomes);
    let received = growths(PEER_BYTES, &["worker"], "direction", &["received"]);
    Service {
        worker_wait: stretch.growth_of(PEER_WAIT, "service", &["worker"]),
        dispatcher_wait: stretch.growth_of(PEER_WAIT, "service", &["dispatcher"]),
        workers: received.iter().filter(|&&bytes| bytes > 0.0).count() as f64,
        bytes: received.iter().sum(),
        answered: requests(&["ok"]).iter().sum(),
        failed: requests(&["error", "timeout"]).iter().sum(),
    }
}

fn stages(stretch: &Stretch) -> Vec<Stage> {
    let working = stretch.each(STAGE_BUSY).filter(|&(_, busy)| busy > 0.0);
    let mut stages: Vec<_> = working
        .filter_map(|(series, busy)| {
            let threads = stretch.gauge_like(STAGE_THREADS, series).unwrap_or(1.0).max(1.0);
            Some(Stage {
                pipeline: series.labels.get("pipeline")?.clone(),
                position: series.labels.get("position")?.parse().ok()?,
                name: series.labels.get("stage")?.clone(),
                threads,
                load: busy / threads,
            })
        })
        // It only hands elements over, so its time is that of waking threads.
        .filter(|stage| stage.name != "prefetch")
        .collect();
    stages.sort_by(|a, b| b.load.total_cmp(&a.load));
    stages
}
