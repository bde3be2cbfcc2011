//! The past values of a registry's series, in bounded memory.
//!
//! The latest 600 samples are all kept. Older ones are thinned evenly to at most 600 more, so however long
//! a job runs, its history reaches back to its start. Counters are stored as totals, so thinning loses
//! detail but no counts; a gauge's peak between two kept samples is lost.

use std::collections::{BTreeMap, VecDeque};

use prometheus::proto::{Metric, MetricFamily, MetricType};

const RECENT_SAMPLES: usize = 600;
const OLDER_SAMPLES: usize = 600;
const MAX_SERIES: usize = 4096;
/// Keeps one metric with many series from crowding out all others.
const MAX_SERIES_OF_A_METRIC: usize = 256;

type Labels = Vec<(String, String)>;

/// Samples of up to 4,096 series, 256 of any one metric, in at most 38 MiB.
///
/// A histogram or summary is kept as its `_sum` and `_count`.
#[derive(Debug, Default)]
pub struct History {
    /// Each series' place in [`Sample::values`], by metric name and labels.
    columns: BTreeMap<String, BTreeMap<Labels, usize>>,
    width: usize,
    omitted: usize,
    recent: VecDeque<Sample>,
    older: Vec<Sample>,
    /// How many samples have left `recent`. One in `1 << thinnings` of them is in `older`.
    aged: u64,
    thinnings: u32,
}

#[derive(Debug)]
struct Sample {
    time_ms: u64,
    /// NaN, or past the end, where a series did not exist.
    values: Box<[f64]>,
}

/// Part of a [`History`]: series that share one time axis.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "inspect", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Table {
    /// When each sample was taken, in milliseconds since the Unix epoch, oldest first.
    pub times_ms: Vec<u64>,
    /// The series, sorted by name and labels.
    pub series: Vec<Series>,
    /// How many of the registry's series the last sample had no room for.
    pub omitted_series: usize,
}

/// The values of one series.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "inspect", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Series {
    /// The metric's exported name.
    pub name: String,
    /// Label values by label name.
    pub labels: BTreeMap<String, String>,
    /// One for each of [`Table::times_ms`]; `None` where the series did not exist or was not finite.
    pub values: Vec<Option<f64>>,
}

impl History {
    /// Adds a sample of `families`, as [`Registry::gather`](crate::Registry::gather) gives them.
    /// One that is no later than the last is ignored, so that rates never divide by zero.
    pub fn record(&mut self, time_ms: u64, families: &[MetricFamily]) {
        if self.recent.back().is_some_and(|last| time_ms <= last.time_ms) {
            return;
        }
        self.omitted = 0;
        let mut values = vec![f64::NAN; self.width];
        for family in families {
            for (suffix, read) in parts(family.get_field_type()) {
                self.record_metric(
                    format!("{}{suffix}", family.name()),
                    family.get_metric(),
                    *read,
                    &mut values,
                );
            }
        }
        self.recent.push_back(Sample { time_ms, values: values.into() });
        if self.recent.len() > RECENT_SAMPLES
            && let Some(sample) = self.recent.pop_front()
        {
            self.age(sample);
        }
    }

    /// The samples taken after `after_ms` of the metrics whose name `wanted` accepts.
    pub fn select(&self, after_ms: u64, wanted: impl Fn(&str) -> bool) -> Table {
        let samples: Vec<_> =
            self.older.iter().chain(&self.recent).filter(|s| s.time_ms > after_ms).collect();
        let mut series = Vec::new();
        for (name, columns) in self.columns.iter().filter(|(name, _)| wanted(name)) {
            series.extend(columns.iter().map(|(labels, &column)| Series {
                name: name.clone(),
                labels: labels.iter().cloned().collect(),
                values:
                    samples.iter().map(|s| s.values.get(column).copied().filter(|v| v.is_finite())).collect(),
            }));
        }
        Table { times_ms: samples.iter().map(|s| s.time_ms).collect(), series, omitted_series: self.omitted }
    }

    fn record_metric(&mut self, name: String, metrics: &[Metric], read: Reader, values: &mut Vec<f64>) {
        if self.width == MAX_SERIES && !self.columns.contains_key(&name) {
            self.omitted += metrics.len();
            return;
        }
        let columns = self.columns.entry(name).or_default();
        for metric in metrics {
            let labels: Labels = metric
                .get_label()
                .iter()
                .map(|pair| (pair.name().to_owned(), pair.value().to_owned()))
                .collect();
            if let Some(&column) = columns.get(&labels) {
                values[column] = read(metric);
            } else if self.width < MAX_SERIES && columns.len() < MAX_SERIES_OF_A_METRIC {
                columns.insert(labels, self.width);
                self.width += 1;
                values.push(read(metric));
            } else {
                self.omitted += 1;
            }
        }
    }

    fn age(&mut self, sample: Sample) {
        if self.aged.is_multiple_of(1 << self.thinnings) {
            self.older.push(sample);
        }
        self.aged += 1;
        if self.older.len() > OLDER_SAMPLES {
            self.older = std::mem::take(&mut self.older).into_iter().step_by(2).collect();
            self.thinnings += 1;
        }
    }
}

type Reader = fn(&Metric) -> f64;

/// The figures kept of a type of metric, with the suffixes of their names.
fn parts(kind: MetricType) -> &'static [(&'static str, Reader)] {
    match kind {
        MetricType::COUNTER => &[("", |m| m.get_counter().value())],
        MetricType::GAUGE => &[("", |m| m.get_gauge().value())],
        MetricType::HISTOGRAM => &[
            ("_sum", |m| m.get_histogram().sample_sum()),
            ("_count", |m| m.get_histogram().sample_count() as f64),
        ],
        MetricType::SUMMARY => &[
            ("_sum", |m| m.get_summary().sample_sum()),
            ("_count", |m| m.get_summary().sample_count() as f64),
        ],
        MetricType::UNTYPED => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Buckets, Counter, Registry, Sampler};

    #[test]
    fn a_long_job_keeps_its_start_and_its_latest_detail() {
        let registry = Registry::new();
        let counter = Counter::<0>::new(&registry, "steps_total", "Steps.", []).unwrap();
        let mut history = History::default();
        for time in 1..=20_000 {
            counter.cell([]).increment();
            history.record(time, &registry.gather());
        }
        let Table { times_ms, series, .. } = history.select(0, |name| name == "steps_total");
        let (older, recent) = times_ms.split_at(times_ms.len() - RECENT_SAMPLES);
        assert!(recent.iter().copied().eq(19_401..=20_000));
        assert!(older.iter().copied().eq((1..=19_400).step_by(64)));
        assert!(series[0].values.iter().copied().eq(times_ms.iter().map(|&time| Some(time as f64))));
    }

    #[test]
    fn a_late_histogram_has_gaps_then_its_sum_and_count() {
        let registry = Registry::new();
        let mut history = History::default();
        history.record(1, &registry.gather());
        let buckets = Buckets::exponential(1.0, 2.0, 4).unwrap();
        let sampler = Sampler::<1>::new(&registry, "op_seconds", "Time.", ["op"], buckets).unwrap();
        sampler.cell(["Cast"]).add(2.5);
        history.record(2, &registry.gather());
        history.record(2, &registry.gather());

        let table = history.select(0, |name| name.starts_with("op_"));
        let found: Vec<_> = table.series.iter().map(|s| (&*s.name, &*s.labels["op"], &*s.values)).collect();
        assert_eq!(found[0], ("op_seconds_count", "Cast", &[None, Some(1.0)][..]));
        assert_eq!(found[1], ("op_seconds_sum", "Cast", &[None, Some(2.5)][..]));
        assert_eq!(history.select(1, |_| true).times_ms, [2]);
    }

    #[test]
    fn a_metric_with_many_series_leaves_room_for_others() {
        let registry = Registry::new();
        let wide = Counter::<1>::new(&registry, "a_total", "Many.", ["id"]).unwrap();
        (0..5000).for_each(|id| wide.cell([&id.to_string()]).increment());
        let narrow = Counter::<0>::new(&registry, "b_total", "One.", []).unwrap();
        narrow.cell([]).increment();
        let mut history = History::default();
        history.record(1, &registry.gather());
        let table = history.select(0, |name| name == "b_total");
        assert_eq!(table.series[0].values, [Some(1.0)]);
        assert_eq!(table.omitted_series, 5000 - MAX_SERIES_OF_A_METRIC);
    }
}
