//! The timesheets of a registry as counters, computed at each scrape.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tensorweir_monitoring::jobs::{Activity, Times, Timesheet};
use tensorweir_monitoring::prometheus::core::{Collector, Desc};
use tensorweir_monitoring::prometheus::proto::MetricFamily;
use tensorweir_monitoring::prometheus::{CounterVec, Opts};
use tensorweir_monitoring::{Component, Error, Joined, Registry, Result};

const SOURCES: [(&str, Activity); 4] = [
    ("memory", Activity::MemoryWait),
    ("disk", Activity::DiskWait),
    ("shared", Activity::SharedWait),
    ("origin", Activity::OriginWait),
];

/// The name, help and value of a counter whose only label is the cache.
type Figure = (&'static str, &'static str, fn(&Times) -> Duration);

const FIGURES: [Figure; 5] = [
    (
        "weir_revalidation_wait_seconds_total",
        "Time that readers waited for checks that found a file unchanged, summed over readers.",
        |totals| totals.of(Activity::RevalidationWait),
    ),
    ("weir_read_stalled_seconds_total", "Time in which at least one reader waited.", |totals| totals.stalled),
    (
        "weir_origin_busy_seconds_total",
        "Time of requests for bytes or versions, retries included, summed over requests.",
        |totals| totals.of(Activity::Request),
    ),
    (
        "weir_origin_active_seconds_total",
        "Time in which at least one request for bytes or a version was under way.",
        |totals| totals.active,
    ),
    (
        "weir_origin_retry_seconds_total",
        "The part of the origins' busy time that went into failed attempts and back-off.",
        Times::retrying,
    ),
];

/// By the cache's name.
type Sheets = Arc<Mutex<BTreeMap<String, Timesheet>>>;

pub(crate) struct Exporter {
    sheets: Sheets,
    _joined: Joined,
}

impl Exporter {
    /// Exports `sheet`, in the place of one whose cache had the name before.
    pub(crate) fn add(&self, cache: &str, sheet: &Timesheet) {
        self.sheets.lock().insert(cache.to_owned(), sheet.clone());
    }
}

impl Component for Exporter {
    fn register(registry: &Registry) -> Result<Self> {
        let family = |name, help, labels: &[&str]| {
            CounterVec::new(Opts::new(name, help), labels)
                .map_err(|error| Error::InvalidArgument(error.to_string()))
        };
        let counters = Counters {
            sheets: Sheets::default(),
            waits: family(
                "weir_read_wait_seconds_total",
                "Time that readers waited, summed over readers, by what they waited for.",
                &["cache", "source"],
            )?,
            figures: FIGURES
                .iter()
                .map(|&(name, help, _)| family(name, help, &["cache"]))
                .collect::<Result<_>>()?,
        };
        Ok(Self { sheets: Arc::clone(&counters.sheets), _joined: registry.join(counters)? })
    }
}

struct Counters {
    sheets: Sheets,
    waits: CounterVec,
    /// In the order of [`FIGURES`].
    figures: Vec<CounterVec>,
}

impl Counters {
    fn families(&self) -> impl Iterator<Item = &CounterVec> {
        self.figures.iter().chain([&self.waits])
    }
}

impl Collector for Counters {
    fn desc(&self) -> Vec<&Desc> {
        self.families().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        // Held to the end, so that no other scrape sees the counters half filled.
        let sheets = self.sheets.lock();
        self.families().for_each(CounterVec::reset);
        for (cache, sheet) in &*sheets {
            let totals = sheet.totals();
            for (source, wait) in SOURCES {
                self.waits.with_label_values(&[cache, source]).inc_by(totals.of(wait).as_secs_f64());
            }
            for (family, (_, _, value)) in self.figures.iter().zip(FIGURES) {
                family.with_label_values(&[cache]).inc_by(value(&totals).as_secs_f64());
            }
        }
        self.families().flat_map(Collector::collect).collect()
    }
}
