//! A run's history as running totals, and the stretches of it that are judged.

use tensorweir_monitoring::history::{Series, Table};

pub(super) const STEPS: &str = "weir_step_duration_seconds_count";
pub(super) const READ_BYTES: &str = "weir_read_bytes_total";
pub(super) const STALLED: &str = "weir_read_stalled_seconds_total";
pub(super) const INPUT_WAIT: &str = "weir_input_wait_seconds_total";
pub(super) const EPOCH_STEPS: &str = "weir_epoch_steps";

/// What is judged while the length of an epoch is unknown.
const DEFAULT_SECONDS: f64 = 60.0;
/// A job that has only waited for this long is judged by that, however well it ran before.
const STUCK_SECONDS: f64 = 10.0;

/// The samples of one run.
pub(super) struct Run<'a> {
    table: &'a Table,
    steps: Vec<f64>,
    bytes: Vec<f64>,
    /// Seconds up to each sample in which the job did anything. Idle time says nothing of its pace.
    active: Vec<f64>,
    working_set: f64,
}

/// The time between two samples.
#[derive(Clone, Copy)]
pub(super) struct Stretch<'a> {
    table: &'a Table,
    pub(super) from: usize,
    to: usize,
    /// Its seconds in which the job did anything.
    pub(super) seconds: f64,
    /// How many epochs it holds, once their length is known.
    pub(super) epochs: Option<f64>,
}

impl<'a> Run<'a> {
    pub(super) fn new(table: &'a Table, working_set: u64) -> Self {
        let [steps, bytes, stalled, waited] =
            [STEPS, READ_BYTES, STALLED, INPUT_WAIT].map(|name| totals(table, name));
        let mut active = vec![0.0; table.times_ms.len()];
        for (i, times) in table.times_ms.windows(2).enumerate() {
            let worked = [&steps, &bytes, &stalled, &waited].iter().any(|total| total[i + 1] > total[i]);
            let seconds = if worked { times[1].saturating_sub(times[0]) as f64 / 1e3 } else { 0.0 };
            active[i + 1] = active[i] + seconds;
        }
        Self { table, steps, bytes, active, working_set: working_set as f64 }
    }

    pub(super) fn last_sample(&self) -> usize {
        self.active.len().saturating_sub(1)
    }

    pub(super) fn active_seconds(&self) -> f64 {
        self.active.last().copied().unwrap_or(0.0)
    }

    /// The latest epoch of activity up to sample `limit`, and no less than `least_seconds` if there are as many.
    ///
    /// A whole epoch, because a cache that holds part of the data hits in one part of it and misses in another.
    pub(super) fn stretch_until(&self, limit: usize, least_seconds: f64) -> Option<Stretch<'a>> {
        let to = (1..=limit).rev().find(|&i| self.active[i] > self.active[i - 1])?;
        let reach = |total: &[f64], amount: f64| {
            let enough = (0..to).rev().find(|&i| total[to] - total[i] >= amount);
            enough.or_else(|| (0..to).rev().find(|&i| self.active[i] == 0.0)).unwrap_or(0)
        };
        let stretch = |from: usize, epochs| Stretch {
            table: self.table,
            from,
            to,
            seconds: self.active[to] - self.active[from],
            epochs,
        };
        let moved = reach(&self.steps, 1.0).max(reach(&self.bytes, 1.0)) + 1;
        if self.active[to] - self.active[moved] >= STUCK_SECONDS {
            return Some(stretch(moved, None));
        }
        let recently = reach(&self.active, DEFAULT_SECONDS);
        let epoch_steps = gauge(self.table, EPOCH_STEPS, to).or_else(|| {
            // The mark of an epoch's end may come a sample after its last step.
            gauge(self.table, EPOCH_STEPS, self.last_sample())
        });
        let epoch = match epoch_steps {
            Some(steps) if steps > 0.0 && self.steps[to] > self.steps[recently] => Some((&self.steps, steps)),
            // Without marks, data that is read again shows how long an epoch is.
            _ if self.working_set > 0.0 && self.bytes[self.last_sample()] > 1.5 * self.working_set => {
                Some((&self.bytes, self.working_set))
            }
            _ => None,
        };
        let least = reach(&self.active, least_seconds);
        // Whole epochs, or the stretch before this one would mix two, and hide a cause that only one of them had.
        let from = epoch.map_or(recently.min(least), |(total, amount)| {
            reach(total, amount * ((total[to] - total[least]) / amount).ceil().max(1.0)).min(least)
        });
        // A step is counted at its end, so the reads of one that spans samples come before its count.
        let from = match epoch {
            Some((total, _)) => (0..from)
                .rev()
                .take_while(|&i| total[i] == total[from] && self.active[i] < self.active[i + 1])
                .last()
                .unwrap_or(from),
            None => from,
        };
        let epochs = epoch.map(|(total, amount)| (total[to] - total[from]) / amount).filter(|&n| n > 0.0);
        Some(stretch(from, epochs))
    }
}

impl<'a> Stretch<'a> {
    pub(super) fn times_ms(&self) -> (u64, u64) {
        (self.table.times_ms[self.from], self.table.times_ms[self.to])
    }

    /// How much the counter `name` grew, in all its series.
    pub(super) fn growth(&self, name: &str) -> f64 {
        self.each(name).map(|(_, growth)| growth).sum()
    }

    /// How much it grew in the series whose `label` is one of `values`.
    pub(super) fn growth_of(&self, name: &str, label: &str, values: &[&str]) -> f64 {
        self.each(name).filter(|(series, _)| has_label(series, label, values)).map(|(_, growth)| growth).sum()
    }

    /// Each series of the counter `name`, with how much it grew.
    pub(super) fn each(&self, name: &str) -> impl Iterator<Item = (&'a Series, f64)> {
        let (from, to) = (self.from, self.to);
        named(self.table, name).map(move |series| (series, (from + 1..=to).map(|i| rise(series, i)).sum()))
    }

    /// The gauge `name` at the stretch's end.
    pub(super) fn gauge(&self, name: &str) -> Option<f64> {
        gauge(self.table, name, self.to)
    }

    /// The gauge `name` at the stretch's end, in the series that has the labels of `like`.
    pub(super) fn gauge_like(&self, name: &str, like: &Series) -> Option<f64> {
        value(named(self.table, name).find(|series| series.labels == like.labels)?, self.to)
    }
}

pub(super) fn has_label(series: &Series, label: &str, values: &[&str]) -> bool {
    series.labels.get(label).is_some_and(|is| values.contains(&&**is))
}

fn named<'a>(table: &'a Table, name: &str) -> impl Iterator<Item = &'a Series> {
    table.series.iter().filter(move |series| series.name == name)
}

fn value(series: &Series, sample: usize) -> Option<f64> {
    series.values.get(sample).copied().flatten().filter(|value| value.is_finite())
}

fn gauge(table: &Table, name: &str, sample: usize) -> Option<f64> {
    named(table, name).find_map(|series| value(series, sample))
}

/// How much a counter grew up to `sample` from the one before. One that fell has started again from 0.
fn rise(series: &Series, sample: usize) -> f64 {
    let [before, now] = [sample - 1, sample].map(|sample| value(series, sample).unwrap_or(0.0));
    // Sums of floats may round differently from one sample to the next.
    if now < before * (1.0 - 1e-9) { now.max(0.0) } else { (now - before).max(0.0) }
}

fn totals(table: &Table, name: &str) -> Vec<f64> {
    let series: Vec<_> = named(table, name).collect();
    let mut totals = vec![0.0; table.times_ms.len()];
    for sample in 1..totals.len() {
        totals[sample] = totals[sample - 1] + series.iter().map(|series| rise(series, sample)).sum::<f64>();
    }
    totals
}
