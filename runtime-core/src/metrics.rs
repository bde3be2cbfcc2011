//! What the runtime counts, and how it appears on a dashboard.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tensorweir_monitoring::inspect::{OpTime, Registration, RuntimeSnapshot, Snapshot, Source};
use tensorweir_monitoring::{
    Buckets, Component, Counter, CounterCell, Registry, Result, Sampler, SamplerCell,
};

/// The one runtime source of a registry, which all its contexts feed.
pub(crate) struct Published(pub(crate) Arc<Metrics>);

impl Component for Published {
    fn register(registry: &Registry) -> Result<Self> {
        let metrics = Arc::new(Metrics::new(registry)?);
        metrics.registration.publish(Arc::<Metrics>::downgrade(&metrics));
        Ok(Self(metrics))
    }
}

pub(crate) struct Metrics {
    pub(crate) records: CounterCell,
    pub(crate) record_bytes: CounterCell,
    pub(crate) input_wait_nanos: CounterCell,
    op_seconds: Sampler<1>,
    op_errors: Counter<1>,
    ops: Mutex<BTreeMap<&'static str, OpMetrics>>,
    /// A cell alone does not keep its metric exported.
    _counters: [Counter<0>; 3],
    registration: Registration,
}

#[derive(Clone)]
pub(crate) struct OpMetrics {
    pub(crate) seconds: SamplerCell,
    pub(crate) errors: CounterCell,
}

impl Metrics {
    fn new(registry: &Registry) -> Result<Self> {
        let records = Counter::new(registry, "weir_records_total", "Intact TFRecord records read.", [])?;
        let bytes =
            Counter::new(registry, "weir_record_bytes_total", "Payload bytes of the records read.", [])?;
        let help = "Time that consumers waited for the next element of a dataset.";
        let wait = Counter::scaled(registry, "weir_input_wait_seconds_total", help, [], 1e-9)?;
        let buckets = Buckets::exponential(1e-6, 4.0, 12)?;
        Ok(Self {
            records: records.cell([]),
            record_bytes: bytes.cell([]),
            input_wait_nanos: wait.cell([]),
            op_seconds: Sampler::new(
                registry,
                "weir_op_duration_seconds",
                "Time of one op.",
                ["op"],
                buckets,
            )?,
            op_errors: Counter::new(registry, "weir_op_errors_total", "Ops that failed.", ["op"])?,
            ops: Mutex::default(),
            _counters: [records, bytes, wait],
            registration: registry.register_source("runtime"),
        })
    }

    /// The cells of one op, which are exported from this call on.
    pub(crate) fn op(&self, name: &'static str) -> OpMetrics {
        let create =
            || OpMetrics { seconds: self.op_seconds.cell([name]), errors: self.op_errors.cell([name]) };
        self.ops.lock().entry(name).or_insert_with(create).clone()
    }

    pub(crate) fn totals(&self) -> RuntimeSnapshot {
        let mut snapshot = RuntimeSnapshot::default();
        for (&name, cells) in self.ops.lock().iter() {
            let (mut op, seconds) = (OpTime::default(), cells.seconds.value());
            op.name = name.to_owned();
            op.count = seconds.count();
            op.errors = cells.errors.value();
            op.seconds = seconds.sum();
            snapshot.ops.push(op);
        }
        snapshot.ops.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        snapshot.records = self.records.value();
        snapshot.record_bytes = self.record_bytes.value();
        snapshot.input_wait_seconds = self.input_wait_nanos.value() as f64 / 1e9;
        snapshot
    }
}

impl Source for Metrics {
    fn snapshot(&self) -> Snapshot {
        Snapshot::Runtime(self.totals())
    }
}
