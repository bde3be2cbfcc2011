//! What the runtime counts, and how it appears on a dashboard.

mod live;
mod op;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use parking_lot::Mutex;
use tensorweir_inspect::{ModelInfo, OpTime, RuntimeSnapshot, Snapshot, Source};
use tensorweir_monitoring::inspect::Registration;
use tensorweir_monitoring::jobs::{Probe, Totals};
use tensorweir_monitoring::{
    Buckets, CallbackGauge, Component, Counter, CounterCell, IntGauge, IntGaugeCell, Job, Registry, Result,
    Sampler,
};

pub(crate) use live::Live;
pub(crate) use op::OpMetrics;

use crate::data::PipelineMetrics;
use crate::device::DeviceList;
use crate::executor::ExecutorMetrics;
use crate::session::SessionMetrics;
use crate::tensor::live_bytes;

/// The one runtime source of a registry, which all its contexts feed.
pub(crate) struct Published(pub(crate) Arc<Metrics>);

impl Component for Published {
    fn register(registry: &Registry) -> Result<Self> {
        let metrics = Arc::new(Metrics::new(registry)?);
        metrics.registration.publish(Arc::<Metrics>::downgrade(&metrics));
        registry.accounts().add_probe(Arc::<Metrics>::downgrade(&metrics));
        Ok(Self(metrics))
    }
}

pub(crate) struct Metrics {
    pub(crate) pipeline: PipelineMetrics,
    pub(crate) sessions: SessionMetrics,
    pub(crate) records: CounterCell,
    pub(crate) record_bytes: CounterCell,
    pub(crate) input_wait_nanos: CounterCell,
    pub(crate) tape_ops: IntGaugeCell,
    pub(crate) executors: ExecutorMetrics,
    /// One list for each context.
    pub(crate) devices: Live<DeviceList>,
    pub(crate) models: Live<ModelInfo>,
    /// Asked once, since finding out reads files.
    cores: u64,
    pub(crate) pass_nanos: Counter<1>,
    op_runs: Counter<1>,
    op_errors: Counter<1>,
    op_nanos: Counter<1>,
    op_durations: Sampler<1>,
    ops: Mutex<BTreeMap<&'static str, Arc<OpMetrics>>>,
    pub(crate) job: Job,
    /// `input_wait_nanos` when the last step ended.
    charged_wait_nanos: AtomicU64,
    /// A cell alone does not keep its metric exported.
    _exported: Box<dyn Any + Send + Sync>,
    registration: Registration,
}

impl Metrics {
    fn new(registry: &Registry) -> Result<Self> {
        let records = Counter::new(registry, "weir_records_total", "Intact TFRecord records read.", [])?;
        let bytes =
            Counter::new(registry, "weir_record_bytes_total", "Payload bytes of the records read.", [])?;
        let help = "Time that consumers waited for the next element of a dataset.";
        let wait = Counter::scaled(registry, "weir_input_wait_seconds_total", help, [], 1e-9)?;
        let tape = IntGauge::new(registry, "weir_tape_ops", "Ops that gradient tapes hold.", [])?;
        let help = "Ops that are queued or running in async executors.";
        let queued = IntGauge::new(registry, "weir_executor_queued_ops", help, [])?;
        let live = CallbackGauge::new(registry, "weir_tensor_bytes", "Bytes of the live tensors.", [])?;
        live.cell([]).set(|| live_bytes() as f64);
        let (help, buckets) =
            ("Time of one op, for the runs that were timed.", Buckets::exponential(1e-6, 4.0, 12)?);
        Ok(Self {
            pipeline: PipelineMetrics::new(registry)?,
            sessions: SessionMetrics::new(registry)?,
            records: records.cell([]),
            record_bytes: bytes.cell([]),
            input_wait_nanos: wait.cell([]),
            tape_ops: tape.cell([]),
            executors: ExecutorMetrics::new(queued.cell([])),
            devices: Live::default(),
            models: Live::default(),
            cores: thread::available_parallelism().map_or(1, |cores| cores.get() as u64),
            pass_nanos: Counter::scaled(
                registry,
                "weir_optimizer_pass_seconds_total",
                "Time in the graph optimizer's passes.",
                ["pass"],
                1e-9,
            )?,
            op_runs: Counter::new(registry, "weir_op_runs_total", "Ops run, failed ones included.", ["op"])?,
            op_errors: Counter::new(registry, "weir_op_errors_total", "Ops that failed.", ["op"])?,
            op_nanos: Counter::scaled(registry, "weir_op_seconds_total", "Time in ops.", ["op"], 1e-9)?,
            op_durations: Sampler::new(registry, "weir_op_duration_seconds", help, ["op"], buckets)?,
            ops: Mutex::default(),
            job: Job::new(registry)?,
            charged_wait_nanos: AtomicU64::new(0),
            _exported: Box::new((records, bytes, wait, tape, queued, live)),
            registration: registry.register_source("runtime"),
        })
    }

    /// The cells of one op, which are exported from this call on.
    pub(crate) fn op(&self, name: &'static str) -> Arc<OpMetrics> {
        let create = || {
            Arc::new(OpMetrics {
                runs: self.op_runs.cell([name]),
                errors: self.op_errors.cell([name]),
                nanos: self.op_nanos.cell([name]),
                durations: self.op_durations.cell([name]),
                streak: 0.into(),
            })
        };
        Arc::clone(self.ops.lock().entry(name).or_insert_with(create))
    }

    pub(crate) fn totals(&self) -> RuntimeSnapshot {
        let mut snapshot = RuntimeSnapshot::default();
        for (&name, cells) in self.ops.lock().iter() {
            let mut op = OpTime::default();
            op.name = name.to_owned();
            op.count = cells.runs.value();
            op.errors = cells.errors.value();
            op.seconds = cells.nanos.value() as f64 / 1e9;
            snapshot.ops.push(op);
        }
        snapshot.ops.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        self.pipeline.describe(&mut snapshot);
        self.sessions.describe(&mut snapshot);
        self.executors.describe(&mut snapshot);
        let devices = self.devices.all();
        let devices: BTreeMap<_, _> =
            devices.iter().flat_map(|list| list.lock().clone()).map(|one| (one.name.clone(), one)).collect();
        snapshot.devices = devices.into_values().collect();
        snapshot.models = self.models.all().into_iter().map(Arc::unwrap_or_clone).collect();
        snapshot.cores = self.cores;
        snapshot.records = self.records.value();
        snapshot.record_bytes = self.record_bytes.value();
        snapshot.input_wait_seconds = self.input_wait_nanos.value() as f64 / 1e9;
        snapshot.tensor_bytes = live_bytes();
        snapshot.tape_ops = self.tape_ops.value().try_into().unwrap_or(0);
        let job = self.job.totals();
        snapshot.steps = job.steps;
        snapshot.step_seconds = job.step_seconds;
        snapshot.step_input_wait_seconds = job.wait_seconds;
        snapshot.values = job.values;
        snapshot
    }
}

impl Probe for Metrics {
    fn add_to(&self, totals: &mut Totals) {
        totals.input_wait += self.input_wait_nanos.value() as f64 / 1e9;
        self.pipeline.add_to(totals);
    }
}

impl Source for Metrics {
    fn snapshot(&self) -> Snapshot {
        Snapshot::Runtime(self.totals())
    }
}

/// Times one step of a job until it is dropped. See [`Context::step`](crate::Context::step).
#[must_use = "the step ends when this is dropped"]
pub struct Step<'a>(Option<Started<'a>>);

struct Started<'a> {
    metrics: &'a Metrics,
    at: Instant,
    wait_nanos: u64,
}

impl<'a> Step<'a> {
    pub(crate) fn start(metrics: Option<&'a Metrics>) -> Self {
        Self(metrics.map(|metrics| Started {
            metrics,
            at: Instant::now(),
            wait_nanos: metrics.input_wait_nanos.value(),
        }))
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        let Some(Started { metrics, at, wait_nanos }) = self.0 else { return };
        let waited = metrics.input_wait_nanos.value();
        let charged = metrics.charged_wait_nanos.fetch_max(waited, Relaxed);
        let uncharged = |nanos: u64| Duration::from_nanos(nanos.saturating_sub(charged));
        // The wait for a batch that was fetched before the step began is part of the step too.
        metrics.job.step(at.elapsed() + uncharged(wait_nanos), uncharged(waited));
    }
}

impl fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").finish_non_exhaustive()
    }
}
