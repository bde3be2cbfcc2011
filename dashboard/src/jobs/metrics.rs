//! The figures of each rank, as metrics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tensorweir_monitoring::jobs::{Record, Totals};
use tensorweir_monitoring::{Component, Counter, FloatGauge, Registry, Result};

/// Prometheus sets `job` itself, to the name of what it scrapes.
const LABELS: [&str; 2] = ["job_name", "rank"];
/// The series of a rank stay this long after its end, so that a scrape sees their last values.
const LINGER_MS: u64 = 5 * 60_000;

/// The name, help, unit and value of a counter.
type Figure = (&'static str, &'static str, f64, fn(&Totals) -> f64);

const FIGURES: [Figure; 8] = [
    ("weir_rank_steps_total", "Steps that a rank has made.", 1.0, |all| all.steps.count),
    ("weir_rank_step_seconds_total", "Time of its steps, and of checkpoints between them.", 1e-6, |all| {
        all.steps.seconds()
    }),
    ("weir_rank_input_wait_seconds_total", "Time that its steps waited for input.", 1e-6, |all| {
        all.steps.waited
    }),
    ("weir_rank_sync_seconds_total", "Time in calls that wait for the other ranks.", 1e-6, |all| {
        all.steps.syncing
    }),
    ("weir_rank_checkpoint_seconds_total", "Time in which it saved checkpoints.", 1e-6, |all| {
        all.steps.checkpoint_seconds()
    }),
    ("weir_rank_read_bytes_total", "Bytes handed to its readers.", 1.0, |all| all.reads.bytes()),
    ("weir_rank_missed_bytes_total", "The part of them that came from an origin.", 1.0, |all| {
        all.reads.origin_bytes
    }),
    (
        "weir_rank_read_stalled_seconds_total",
        "Time in which at least one of its readers waited.",
        1e-6,
        |all| all.reads.stalled,
    ),
];

#[derive(Debug)]
pub(super) struct Exporter {
    /// In the order of [`FIGURES`].
    counters: Vec<Counter<2>>,
    values: FloatGauge<3>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// What has been exported of each account.
    exported: HashMap<u64, Arc<Totals>>,
    /// For each pair of labels, when it was last in use and the names of its values.
    series: HashMap<[String; 2], (u64, BTreeSet<String>)>,
}

impl Component for Exporter {
    fn register(registry: &Registry) -> Result<Self> {
        let counter = |&(name, help, unit, _): &Figure| Counter::scaled(registry, name, help, LABELS, unit);
        let help = "A figure that a rank has reported.";
        Ok(Self {
            counters: FIGURES.iter().map(counter).collect::<Result<_>>()?,
            values: FloatGauge::new(registry, "weir_rank_value", help, [LABELS[0], LABELS[1], "name"])?,
            state: Mutex::default(),
        })
    }
}

impl Exporter {
    /// Adds what the ranks have done since the last call. Runs that share a name and rank share their series.
    pub(super) fn update(&self, records: &[Record], time_ms: u64) {
        let State { exported, series } = &mut *self.state.lock();
        let earlier = std::mem::take(exported);
        for Record { id, identity, timeline, values, .. } in records {
            let (now, before) =
                (&timeline.last().totals, earlier.get(id).unwrap_or(&timeline.first().totals));
            let (name, rank) =
                (&identity.name, identity.rank.map(|rank| rank.to_string()).unwrap_or_default());
            for (counter, (_, _, unit, figure)) in self.counters.iter().zip(FIGURES) {
                let units = |totals| (figure(totals) / unit).round() as u64;
                counter.increment_by([name, &rank], units(now).saturating_sub(units(before)));
            }
            for (key, value) in values {
                self.values.cell([name, &rank, key]).set(value.unwrap_or(f64::NAN));
            }
            let is_exported = |key: &&String| self.values.get([name, &rank, key]).is_some();
            let keys: Vec<_> = values.keys().filter(is_exported).cloned().collect();
            if self.counters[0].get([name, &rank]).is_some() {
                let (used_ms, known) = series.entry([name.clone(), rank]).or_default();
                *used_ms = time_ms;
                known.extend(keys);
            }
            exported.insert(*id, Arc::clone(now));
        }
        for ([name, rank], (_, keys)) in series.extract_if(|_, (used_ms, _)| *used_ms + LINGER_MS < time_ms) {
            self.counters.iter().for_each(|counter| _ = counter.remove([&name, &rank]));
            keys.iter().for_each(|key| _ = self.values.remove([&name, &rank, key]));
        }
    }
}
