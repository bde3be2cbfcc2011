//! Following the jobs of a registry: those that run, and the summaries of those that have ended.

mod archive;
mod metrics;

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;

use parking_lot::Mutex;
use tensorweir_inspect::Snapshot;
use tensorweir_monitoring::Registry;
use tensorweir_monitoring::jobs::{Accounts, Record, now_ms};

pub use self::archive::Archive;
use self::metrics::Exporter;
use crate::diagnosis::{self, Diagnosis, End, JobSummary, RankSummary, join_ranks};

/// The summaries of this many ranks that have ended are kept in memory.
const MAX_ENDED_RANKS: usize = 256;
const MAX_ENDED_JOBS: usize = 50;
/// Their records are kept this long, since they tell whose data they have evicted, and are part of a job's.
const RECORD_LIFE_MS: u64 = 30_000;

#[derive(Debug)]
pub(crate) struct Jobs {
    registry: Registry,
    accounts: Arc<Accounts>,
    archive: Option<Archive>,
    cores: u32,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The oldest first.
    ended: VecDeque<RankSummary>,
    lingering: Vec<Record>,
    /// `None` if the program has taken the names of its metrics.
    exporter: Option<Arc<Exporter>>,
}

impl Jobs {
    pub(crate) fn new(registry: &Registry, archive: Option<Archive>) -> Self {
        let state =
            State { ended: VecDeque::new(), lingering: Vec::new(), exporter: registry.component().ok() };
        Self {
            registry: registry.clone(),
            accounts: registry.accounts(),
            archive,
            cores: std::thread::available_parallelism().map_or(1, NonZeroUsize::get) as u32,
            state: Mutex::new(state),
        }
    }

    /// Brings the timelines and the metrics up to date, and sums up the ranks that have ended.
    pub(crate) fn sample(&self) {
        // Locked first, so that nobody looks while a rank is neither among the open nor among the ended.
        let (mut state, time_ms) = (self.state.lock(), now_ms());
        let closed = self.accounts.sample();
        let is_new: Vec<_> = closed.iter().map(|record| record.id).collect();
        let mut records = self.accounts.records();
        records.retain(|record| record.end.is_none() || record.is_own && !is_new.contains(&record.id));
        records.extend(closed.iter().cloned());
        state.exporter.iter().for_each(|exporter| exporter.update(&records, time_ms));

        state.lingering.retain(|record| record.timeline.last().time_ms + RECORD_LIFE_MS > time_ms);
        if !closed.is_empty() {
            records.extend(state.lingering.iter().cloned());
            let ranks = self.judge(&records, |record| is_new.contains(&record.id), &self.snapshots());
            let ids: Vec<_> = ranks.iter().map(|rank| rank.id.clone()).collect();
            state.ended.extend(ranks);
            state.lingering.extend(closed);
            self.save(state.ended.iter().cloned().collect(), |rank| ids.contains(&rank.id));
            let excess = state.ended.len().saturating_sub(MAX_ENDED_RANKS);
            state.ended.drain(..excess);
            let excess = state.lingering.len().saturating_sub(MAX_ENDED_RANKS);
            state.lingering.drain(..excess);
        }
    }

    /// What is said of the node as a whole, and of each job.
    pub(crate) fn verdicts(&self) -> (Diagnosis, Vec<JobSummary>) {
        self.sample_ended();
        let (snapshots, state) = (self.snapshots(), self.state.lock());
        let mut records = self.accounts.records();
        let open: Vec<_> = records.iter().map(|record| record.id).collect();
        records.extend(state.lingering.iter().cloned());
        let mut ranks: Vec<_> = state.ended.iter().cloned().collect();
        drop(state);

        ranks.extend(self.judge(&records, |record| open.contains(&record.id), &snapshots));
        let (mut jobs, mut ended) = (join_ranks(ranks), 0);
        jobs.retain(|job| {
            ended += usize::from(!job.is_running);
            job.is_running || ended <= MAX_ENDED_JOBS
        });
        (diagnosis::of_node(&jobs, &snapshots), jobs)
    }

    pub(crate) fn archive(&self) -> Option<&Archive> {
        self.archive.as_ref()
    }

    /// Saves what is known of the jobs that are still running, since this process is about to end.
    pub(crate) fn save_all(&self) {
        if self.archive.is_some() {
            let running =
                self.verdicts().1.into_iter().filter(|job| job.is_running).flat_map(|job| job.ranks);
            let ended = running.map(|rank| RankSummary { end: rank.end.or(Some(End::Finished)), ..rank });
            self.save(ended.collect(), |_| true);
        }
    }

    /// Whoever asks just after a job has gone is told so, and not only at the next sample.
    fn sample_ended(&self) {
        if self.accounts.has_any_gone() {
            self.sample();
        }
    }

    fn save(&self, ranks: Vec<RankSummary>, has_changed: impl Fn(&RankSummary) -> bool) {
        let Some(archive) = &self.archive else { return };
        for job in join_ranks(ranks).iter().filter(|job| job.ranks.iter().any(&has_changed)) {
            if let Err(error) = archive.save(job) {
                tracing::warn!("cannot save the summary of a job: {error}");
            }
        }
    }

    fn judge(
        &self,
        records: &[Record],
        wanted: impl Fn(&Record) -> bool,
        states: &[Snapshot],
    ) -> Vec<RankSummary> {
        diagnosis::judge_ranks(records, wanted, states, self.cores, now_ms())
    }

    fn snapshots(&self) -> Vec<Snapshot> {
        self.registry.sources().iter().map(|(_, source)| source.snapshot()).collect()
    }
}
