//! The step marks that a job in another process sends.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use tensorweir_monitoring::Job;

/// Thirty days. More is a mistake, such as a date in place of a duration, and would spoil the totals for good.
const MAX_SECONDS: f64 = 30.0 * 86_400.0;
const MAX_EPOCH_STEPS: u64 = 1 << 53;
const MAX_WORKERS: u64 = 1 << 20;
const MAX_VALUES: usize = 256;
const MAX_NAME_BYTES: usize = 256;

/// The limit on a request's body bounds the number of steps.
#[derive(Debug, Deserialize)]
pub(crate) struct Steps {
    /// Seconds waited and seconds worked.
    steps: Vec<[f64; 2]>,
    epoch_steps: Option<u64>,
    workers: Option<u64>,
    /// `null` stands for a figure that is not finite, which JSON cannot spell.
    values: Option<BTreeMap<String, Option<f64>>>,
}

impl Steps {
    /// Records everything or, with the reason, nothing.
    pub(crate) fn record(&self, job: &Job) -> Result<(), String> {
        self.check()?;
        for &[waited, worked] in &self.steps {
            job.step(Duration::from_secs_f64(waited + worked), Duration::from_secs_f64(waited));
        }
        if let Some(steps) = self.epoch_steps {
            job.epoch(steps);
        }
        if let Some(workers) = self.workers {
            job.set_workers(workers);
        }
        for (name, value) in self.values.iter().flatten() {
            job.report(name, value.unwrap_or(f64::NAN));
        }
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        let is_sound = |step: &[f64; 2]| step.iter().all(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
        if let Some(index) = self.steps.iter().position(|step| !is_sound(step)) {
            return Err(format!("steps[{index}]: times must be from 0 to {MAX_SECONDS} seconds"));
        }
        for (name, number, most) in
            [("epoch_steps", self.epoch_steps, MAX_EPOCH_STEPS), ("workers", self.workers, MAX_WORKERS)]
        {
            if number > Some(most) {
                return Err(format!("{name}: must be at most {most}"));
            }
        }
        match &self.values {
            Some(values) if values.len() > MAX_VALUES => {
                Err(format!("values: a request may hold at most {MAX_VALUES}"))
            }
            Some(values) if values.keys().any(|name| !(1..=MAX_NAME_BYTES).contains(&name.len())) => {
                Err(format!("values: a name must have from 1 to {MAX_NAME_BYTES} bytes"))
            }
            _ => Ok(()),
        }
    }
}
