//! What a training or inference loop says of itself.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tensorweir_jobs::{Accounts, Marks};

use crate::{Buckets, Component, FloatGauge, IntGauge, Registry, Result, Sampler};

/// Marks the steps and epochs of a loop, so that a dashboard can tell waiting from computing.
///
/// Clones are cheap, and all the jobs of one registry share one set of series.
///
/// ```
/// use std::time::Instant;
///
/// use tensorweir_monitoring::{Job, Registry};
///
/// let job = Job::new(&Registry::global())?;
/// let mut asked = Instant::now();
/// for batch in [[1.0, 2.0], [3.0, 4.0]] {
///     let waited = asked.elapsed();
///     job.report("loss", batch.iter().sum());
///     job.step(asked.elapsed(), waited);
///     asked = Instant::now();
/// }
/// job.epoch(2);
/// # Ok::<(), tensorweir_monitoring::Error>(())
/// ```
#[derive(Clone)]
pub struct Job(Arc<Series>, Option<Arc<Accounts>>);

impl Component for Accounts {
    fn register(_: &Registry) -> Result<Self> {
        Ok(Self::default())
    }
}

impl Registry {
    /// The accounts of the jobs that read through this registry's caches.
    pub fn accounts(&self) -> Arc<Accounts> {
        self.component().unwrap_or_default()
    }
}

struct Series {
    step_seconds: Sampler<0>,
    wait_seconds: Sampler<0>,
    epoch_steps: IntGauge<0>,
    workers: IntGauge<0>,
    gauge: FloatGauge<1>,
    values: Mutex<BTreeMap<String, f64>>,
}

impl Component for Series {
    fn register(registry: &Registry) -> Result<Self> {
        let seconds = |name, help| {
            let sampler = Sampler::new(registry, name, help, [], Buckets::exponential(1e-5, 4.0, 12)?)?;
            sampler.cell([]); // Exported from zero on.
            Ok(sampler)
        };
        let count = |name, help| IntGauge::new(registry, name, help, []);
        Ok(Self {
            step_seconds: seconds("weir_step_duration_seconds", "Time of one step.")?,
            wait_seconds: seconds("weir_step_input_wait_seconds", "Time that one step waited for input.")?,
            epoch_steps: count("weir_epoch_steps", "Steps in the latest finished epoch.")?,
            workers: count("weir_loader_workers", "Workers that read for the loop; 0 if it reads itself.")?,
            gauge: FloatGauge::new(registry, "weir_job_value", "A figure that the job reported.", ["name"])?,
            values: Mutex::default(),
        })
    }
}

impl Job {
    /// Fails if something else in the registry has taken the name of one of the series.
    pub fn new(registry: &Registry) -> Result<Self> {
        Ok(Self(registry.component()?, Some(registry.accounts())))
    }

    /// For the marks of another process: they are exported, and kept out of this process's own account.
    #[doc(hidden)]
    pub fn foreign(registry: &Registry) -> Result<Self> {
        Ok(Self(registry.component()?, None))
    }

    /// Counts a step that took `total`, of which it `waited` for its input.
    pub fn step(&self, total: Duration, waited: Duration) {
        self.0.step_seconds.cell([]).add(total.as_secs_f64());
        self.0.wait_seconds.cell([]).add(waited.min(total).as_secs_f64());
        self.1.iter().for_each(|accounts| accounts.own().step(total, waited.min(total)));
    }

    /// Marks the end of an epoch of this many steps, from which the time of an epoch is predicted.
    pub fn epoch(&self, steps: u64) {
        self.0.epoch_steps.cell([]).set(steps.try_into().unwrap_or(i64::MAX));
        self.mark(&Marks { epoch_steps: Some(steps), is_at_rest: true, ..Marks::default() });
    }

    /// Says how many threads or processes read for the loop; 0 if it reads for itself.
    pub fn set_workers(&self, workers: u64) {
        self.0.workers.cell([]).set(workers.try_into().unwrap_or(i64::MAX));
        self.mark(&Marks { workers: Some(workers), is_at_rest: true, ..Marks::default() });
    }

    fn mark(&self, marks: &Marks) {
        self.1.iter().for_each(|accounts| accounts.own().mark(marks));
    }

    /// Publishes one of the job's own figures, such as its loss, as `weir_job_value{name}`.
    pub fn report(&self, name: &str, value: f64) {
        self.1.iter().for_each(|accounts| accounts.own().report(name, value));
        let mut values = self.0.values.lock();
        self.0.gauge.cell([name]).set(value);
        // The gauge's limits on names bound the map too. JSON has no numbers but the finite ones.
        if value.is_finite() && self.0.gauge.get([name]).is_some() {
            values.insert(name.to_owned(), value);
        } else {
            values.remove(name);
        }
    }

    /// What has been marked so far.
    pub fn totals(&self) -> JobTotals {
        let steps = self.0.step_seconds.cell([]).value();
        JobTotals {
            steps: steps.count(),
            step_seconds: steps.sum(),
            wait_seconds: self.0.wait_seconds.cell([]).value().sum(),
            values: self.0.values.lock().clone(),
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").finish_non_exhaustive()
    }
}

/// The sums over all the steps of a [`Job`].
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct JobTotals {
    /// Finished steps.
    pub steps: u64,
    /// Their total time.
    pub step_seconds: f64,
    /// The part of it in which they waited for input.
    pub wait_seconds: f64,
    /// The latest of each reported figure, if that is finite.
    pub values: BTreeMap<String, f64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_share_their_series_and_no_step_waits_longer_than_it_lasts() {
        let registry = Registry::new();
        for (total, waited) in [(4, 1), (2, 9)] {
            Job::new(&registry).unwrap().step(Duration::from_secs(total), Duration::from_secs(waited));
        }
        let totals = Job::new(&registry).unwrap().totals();
        assert_eq!((totals.steps, totals.step_seconds, totals.wait_seconds), (2, 6.0, 3.0));
    }

    #[test]
    fn epochs_and_workers_are_absent_until_they_are_known() {
        let registry = Registry::new();
        let job = Job::new(&registry).unwrap();
        let text = registry.encode_text();
        assert!(!text.contains("\nweir_epoch_steps") && !text.contains("\nweir_loader_workers"), "{text}");
        job.epoch(7);
        job.set_workers(0);
        let text = registry.encode_text();
        assert!(text.contains("\nweir_epoch_steps 7\n") && text.contains("\nweir_loader_workers 0\n"));
    }

    #[test]
    fn totals_hold_only_finite_figures() {
        let job = Job::new(&Registry::new()).unwrap();
        for (name, value) in [("loss", 1.0), ("accuracy", 0.5), ("loss", f64::NAN)] {
            job.report(name, value);
        }
        assert_eq!(job.totals().values, [("accuracy".to_owned(), 0.5)].into());
    }
}
