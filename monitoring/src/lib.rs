//! Counters, gauges and samplers in the style of TensorFlow's `TFE_Monitoring`, exported to Prometheus.
//!
//! A metric has a name and label names, and hands out one *cell* for each tuple of label values.
//! Keep a cell to skip the lookup. Dropping a metric unregisters it.
//!
//! ```
//! use tensorweir_monitoring::{Buckets, Counter, Registry, Sampler};
//!
//! let registry = Registry::new();
//! let runs = Counter::new(&registry, "/jobs/runs", "Runs by outcome.", ["outcome"])?;
//! let buckets = Buckets::exponential(0.001, 2.0, 12)?;
//! let seconds = Sampler::new(&registry, "run_seconds", "Time of one run.", [], buckets)?;
//!
//! runs.cell(["ok"]).increment();
//! seconds.cell([]).add(0.25);
//!
//! assert!(registry.encode_text().contains("jobs_runs_total{outcome=\"ok\"} 1\n"));
//! # Ok::<(), tensorweir_monitoring::Error>(())
//! ```
//!
//! Metric and label names are printable ASCII. For export, the runs of letters, digits and underscores are
//! joined with one underscore each, a leading digit gains an underscore, and a counter gains `_total` unless it
//! ends so. Empty help text is replaced with the name.
//!
//! A counter's or sampler's cell on which threads collide grows a copy for each thread. These copies take at
//! most 16 MiB in a process, and their counts outlive the threads.
//!
//! This crate knows nothing of caches or tensors.

mod buckets;
mod cells;
mod error;
mod export;
mod family;
mod histogram;
pub mod history;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "inspect")]
pub mod inspect;
mod job;
mod memory;
mod metric;
mod name;
#[cfg(feature = "otlp")]
pub mod otlp;
mod periodic;
mod registry;
#[cfg(feature = "inspect")]
#[doc(hidden)]
pub mod reported;
mod statics;
mod summary;
pub mod trace;

pub use buckets::Buckets;
pub use cells::callback::{CallbackGauge, CallbackGaugeCell};
pub use cells::counter::{Counter, CounterCell};
pub use cells::exemplar::SpanIds;
pub use cells::gauge::{
    BoolGauge, BoolGaugeCell, FloatGauge, FloatGaugeCell, IntGauge, IntGaugeCell, StringGauge,
    StringGaugeCell,
};
pub use cells::percentile::{PercentileSampler, PercentileSamplerCell};
pub use cells::sampler::{Sampler, SamplerCell};
pub use cells::timer::Timer;
pub use cells::{Kind, kind};
pub use error::{Error, Result};
pub use export::collector::Joined;
pub use export::process::ProcessMetrics;
pub use family::{DEFAULT_SERIES_LIMIT, MAX_LABEL_BYTES, OVERFLOW_LABEL};
pub use histogram::Histogram;
pub use job::{Job, JobTotals};
pub use memory::container_memory;
pub use metric::{Cell, Metric};
pub use periodic::Periodic;
pub use prometheus;
pub use registry::{Component, Registry};
pub use statics::Static;
pub use summary::{Summary, Window};
pub use tensorweir_jobs as jobs;
