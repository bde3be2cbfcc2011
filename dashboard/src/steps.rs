//! The step marks that a job in another process sends.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use tensorweir_listener::Peer;
use tensorweir_monitoring::Job;
use tensorweir_monitoring::jobs::{self, Accounts, Client, Declaration, End, Marks};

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
    /// Without it, the steps are put down to the process or machine that sends them.
    job: Option<Declaration>,
    #[serde(default)]
    loader: String,
    length: Option<u64>,
    /// The parts of the steps' work that waited for other ranks, and that saved checkpoints.
    #[serde(default)]
    sync_seconds: f64,
    #[serde(default)]
    checkpoint_seconds: f64,
    /// The time of checkpoints that were saved outside any step.
    #[serde(default)]
    pause_seconds: f64,
    state: Option<State>,
    end: Option<End>,
}

/// What the loop is doing after these steps.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum State {
    /// It is in a pass, and has just begun it, made a step or been saving a checkpoint.
    Stepping,
    /// Its pass has ended.
    Resting,
}

impl Steps {
    /// Adds the steps to their job's account. This may block.
    pub(crate) fn enter(&self, accounts: &Accounts, peer: &Peer) {
        let address = peer.address.ip().to_canonical();
        let account = match (&self.job, peer.socket) {
            (Some(said), socket) => accounts.declare(said, None, socket.is_none().then_some(address)),
            (None, Some(inode)) => accounts.identify_loop(&Client::Socket(inode)),
            (None, None) => accounts.identify_loop(&Client::Remote(address, None)),
        };
        let [waited, worked] = [0, 1].map(|part| self.steps.iter().map(|step| step[part]).sum::<f64>());
        let (saving, count) = (self.checkpoint_seconds.min(worked), self.steps.len() as f64);
        // It comes from samples, each of which may stand for more time than these steps took.
        let syncing = self.sync_seconds;
        if count > 0.0 || self.epoch_steps.or(self.workers).is_some() || self.state.is_some() {
            account.mark(&Marks {
                loader: self.loader.clone(),
                length: self.length,
                workers: self.workers,
                steps: jobs::Steps { count, waited, worked, syncing, saving, saving_between: 0.0 },
                longest_step: self.steps.iter().map(|[waited, worked]| waited + worked).fold(0.0, f64::max),
                epoch_steps: self.epoch_steps,
                // A loop that does not say when it rests cannot be told from one that hangs.
                is_at_rest: self.state.is_none_or(|state| state == State::Resting),
            });
        }
        if self.pause_seconds > 0.0 {
            let steps = jobs::Steps { saving_between: self.pause_seconds, ..jobs::Steps::default() };
            account.mark(&Marks { steps, ..Marks::default() });
        }
        for (name, value) in self.values.iter().flatten() {
            account.report(name, value.unwrap_or(f64::NAN));
        }
        // The node's own account takes the jobs that find no room, and does not end with them.
        if let Some(end) = self.end.filter(|_| account != accounts.own()) {
            account.end(end);
        }
    }

    /// Adds them to the metrics that all jobs share.
    pub(crate) fn export(&self, job: &Job) {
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
    }

    /// Why nothing of it can be recorded.
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_sound = |step: &[f64; 2]| step.iter().all(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
        if let Some(index) = self.steps.iter().position(|step| !is_sound(step)) {
            return Err(format!("steps[{index}]: times must be from 0 to {MAX_SECONDS} seconds"));
        }
        if ![self.sync_seconds, self.checkpoint_seconds, self.pause_seconds]
            .iter()
            .all(|&time| is_sound(&[time; 2]))
        {
            return Err(format!("times must be from 0 to {MAX_SECONDS} seconds"));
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
