//! The thread that samples a registry into a history.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::RwLock;
use tensorweir_monitoring::history::{History, Series, Table};
use tensorweir_monitoring::prometheus::proto::MetricFamily;
use tensorweir_monitoring::{ProcessMetrics, Registry, jobs};

use crate::jobs::{Archive, Jobs};

/// Work is sampled this often when it starts, so that a job of a second or two still has a shape.
const FIRST_INTERVAL: Duration = Duration::from_millis(100);
/// How long work lasts until it is sampled at the configured interval.
const RAMP_MS: u64 = 30_000;
/// What follows a pause of this length is taken for new work, such as a server's next job.
const PAUSE_MS: u64 = 10_000;

/// A registry's history and its jobs.
#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) registry: Registry,
    pub(crate) started_ms: u64,
    pub(crate) interval: Duration,
    pub(crate) jobs: Jobs,
    samples: RwLock<Samples>,
}

impl Timeline {
    /// The samples after `after_ms` of the `wanted` metrics.
    pub(crate) fn sampled(&self, after_ms: u64, wanted: impl Fn(&str) -> bool) -> Table {
        self.samples.read().select(after_ms, &wanted)
    }

    /// All samples of the `wanted` metrics, and one taken now. That one is not kept, or a client that polls
    /// would push the others out.
    pub(crate) fn until_now(&self, wanted: impl Fn(&str) -> bool) -> Table {
        let mut table = self.sampled(0, &wanted);
        let families = self.registry.gather();
        let time_ms = jobs::now_ms().max(table.times_ms.last().map_or(0, |last| last + 1));
        append(&mut table, time_ms, &families, &wanted);
        table
    }

    /// Takes a sample, and returns the time until the next.
    fn sample(&self) -> Duration {
        self.jobs.sample();
        let families = self.registry.gather();
        let mut samples = self.samples.write();
        let time_ms = jobs::now_ms();
        samples.add(time_ms, families);
        delay(time_ms - samples.work_started_ms, self.interval)
    }
}

fn delay(worked_ms: u64, interval: Duration) -> Duration {
    let ramped = (interval / RAMP_MS as u32).saturating_mul(worked_ms as u32);
    if worked_ms < RAMP_MS { ramped.max(FIRST_INTERVAL).min(interval) } else { interval }
}

/// Samples until it is dropped.
#[derive(Debug)]
pub(crate) struct Recorder {
    pub(crate) timeline: Arc<Timeline>,
    running: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Recorder {
    pub(crate) fn start(
        registry: Registry,
        interval: Duration,
        archive: Option<Archive>,
    ) -> io::Result<Self> {
        // The pages show these. If the program exports these names itself, they serve as well.
        let _ = registry.component::<ProcessMetrics>();
        let (started_ms, jobs, samples) = (jobs::now_ms(), Jobs::new(&registry, archive), RwLock::default());
        let timeline = Arc::new(Timeline { registry, started_ms, interval, jobs, samples });
        // Taken before returning, so that the history holds all that the caller does next.
        let mut delay = timeline.sample();

        let (stop, stopped) = mpsc::channel();
        let shared = timeline.clone();
        let thread = thread::Builder::new().name("weir-recorder".into()).spawn(move || {
            while stopped.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
                delay = shared.sample();
            }
        })?;
        Ok(Self { timeline, running: Some((stop, thread)) })
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Keeps only the ends of a stretch in which nothing happened, so that idle hours do not thin out the work.
#[derive(Debug, Default)]
struct Samples {
    history: History,
    activity: Option<u64>,
    changed_ms: u64,
    work_started_ms: u64,
    /// The latest sample of an idle stretch, which enters the history when the stretch ends.
    idle: Option<(u64, Vec<MetricFamily>)>,
}

impl Samples {
    fn add(&mut self, time_ms: u64, families: Vec<MetricFamily>) {
        let activity = Some(activity(&families));
        if activity == self.activity {
            if self.idle.is_none() {
                self.history.record(time_ms, &families);
            }
            self.idle = Some((time_ms, families));
            return;
        }
        let idle = self.idle.take();
        if self.activity.is_none() || idle.is_some() && time_ms - self.changed_ms >= PAUSE_MS {
            self.work_started_ms = time_ms;
        }
        if let Some((idle_ms, idle)) = idle {
            self.history.record(idle_ms, &idle);
        }
        self.history.record(time_ms, &families);
        (self.activity, self.changed_ms) = (activity, time_ms);
    }

    fn select(&self, after_ms: u64, wanted: &impl Fn(&str) -> bool) -> Table {
        let mut table = self.history.select(after_ms, wanted);
        if let Some((time_ms, families)) = &self.idle
            && *time_ms > table.times_ms.last().copied().unwrap_or(after_ms)
        {
            append(&mut table, *time_ms, families, wanted);
        }
        table
    }
}

/// A digest that changes when the job does something. It leaves out the figures of the process, which
/// sampling and serving pages move too, and quantiles, which age by themselves.
fn activity(families: &[MetricFamily]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for family in families.iter().filter(|family| !family.name().starts_with("process_")) {
        family.name().hash(&mut hasher);
        for metric in family.get_metric() {
            metric.get_label().iter().for_each(|label| label.value().hash(&mut hasher));
            // As bits, since a loss of NaN is not equal to itself.
            let values = [metric.get_counter().value(), metric.get_gauge().value()].map(f64::to_bits);
            let counts = [metric.get_histogram().sample_count(), metric.get_summary().sample_count()];
            (values, counts).hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// Adds a sample to the end of `table`.
fn append(table: &mut Table, time_ms: u64, families: &[MetricFamily], wanted: &impl Fn(&str) -> bool) {
    let mut sample = History::default();
    sample.record(time_ms, families);
    let earlier = table.times_ms.len();
    table.times_ms.push(time_ms);
    table.series.iter_mut().for_each(|series| series.values.push(None));

    let key = |series: &Series| (series.name.clone(), series.labels.clone());
    table.series.sort_by_cached_key(key);
    for mut new in sample.select(0, wanted).series {
        match table.series.binary_search_by(|old| (&old.name, &old.labels).cmp(&(&new.name, &new.labels))) {
            Ok(index) => table.series[index].values[earlier] = new.values.pop().flatten(),
            Err(index) => {
                new.values.splice(..0, std::iter::repeat_n(None, earlier));
                table.series.insert(index, new);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tensorweir_monitoring::{Counter, FloatGauge};

    use super::*;

    #[test]
    fn an_idle_stretch_keeps_only_its_ends() {
        let (registry, mut samples) = (Registry::new(), Samples::default());
        let [steps, cpu] =
            ["steps_total", "process_cpu_total"].map(|name| Counter::new(&registry, name, "N.", []).unwrap());
        let loss = FloatGauge::new(&registry, "loss", "Loss.", []).unwrap();
        loss.cell([]).set(f64::NAN);
        for time_ms in 1..=100 {
            if [1, 2, 50].contains(&time_ms) {
                steps.cell([]).increment();
            }
            cpu.cell([]).increment();
            samples.add(time_ms, registry.gather());
        }
        let table = samples.select(0, &|name| name.ends_with("_total"));
        assert_eq!(table.times_ms, [1, 2, 3, 49, 50, 51, 100]);
        assert_eq!(table.series[0].values, [1.0, 2.0, 3.0, 49.0, 50.0, 51.0, 100.0].map(Some));
        assert_eq!(table.series[1].values, [1.0, 2.0, 2.0, 2.0, 3.0, 3.0, 3.0].map(Some));
        assert!(samples.select(100, &|_| true).times_ms.is_empty());
    }

    #[test]
    fn sampling_slows_to_the_interval() {
        let delays = |interval| [0, 15_000, 30_000, u64::MAX].map(|ms| delay(ms, interval).as_millis());
        assert_eq!(delays(Duration::from_secs(3)), [100, 1500, 3000, 3000]);
        assert_eq!(delays(Duration::from_millis(10)), [10; 4]);
    }

    #[test]
    fn work_after_a_long_pause_is_new() {
        let (registry, mut samples) = (Registry::new(), Samples::default());
        let steps = Counter::new(&registry, "steps_total", "N.", []).unwrap();
        let starts = [1, 5, 40, 41].map(|second| {
            samples.add(second * 1000 - 1, registry.gather());
            steps.cell([]).increment();
            samples.add(second * 1000, registry.gather());
            samples.work_started_ms
        });
        assert_eq!(starts, [999, 999, 40_000, 40_000]);
    }

    #[test]
    fn a_fresh_sample_is_shown_and_not_kept() {
        let registry = Registry::new();
        let steps = Counter::new(&registry, "steps_total", "N.", ["kind"]).unwrap();
        steps.cell(["old"]).increment();
        let (jobs, samples) = (Jobs::new(&registry, None), RwLock::default());
        let timeline = Timeline { registry, started_ms: 1, interval: Duration::MAX, jobs, samples };
        timeline.sample();
        ["new", "old"].into_iter().for_each(|kind| steps.cell([kind]).increment());
        for _ in 0..3 {
            let Table { times_ms, series, .. } = timeline.until_now(|_| true);
            assert!(times_ms.len() == 2 && times_ms[0] < times_ms[1]);
            assert_eq!([&series[0].values, &series[1].values], [&[None, Some(1.0)], &[Some(1.0), Some(2.0)]]);
        }
    }
}
