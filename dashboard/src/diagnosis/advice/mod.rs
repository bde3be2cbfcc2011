//! For each cause: why it holds, what to change, and how long the stretch would then have taken.

mod cache;
mod loader;
mod origin;
mod service;
mod shared;
mod stage;

use std::collections::BTreeMap;

use tensorweir_inspect::CacheSnapshot;

use super::data::Data;
use super::pace::Pace;
use super::schema::{Cause, Change};
use super::usage::{Usage, ratio};
use super::words::{percent, size};

/// Gains are extrapolated no further than this many times the present readers or threads.
const MOST_GROWTH: f64 = 16.0;

/// What advice is drawn from.
pub(super) struct Facts<'a> {
    pub(super) usage: &'a Usage<'a>,
    pub(super) pace: &'a Pace,
    /// The cache that has read most.
    pub(super) cache: &'a CacheSnapshot,
    pub(super) data: &'a Data,
    pub(super) evicted_by: &'a BTreeMap<String, u64>,
    /// Those that this rank can use.
    pub(super) cores: f64,
    pub(super) has_plan: bool,
}

pub(super) struct Advice {
    /// Continues "..., because".
    pub(super) because: String,
    /// Begins "... an epoch would take".
    pub(super) remedy: String,
    pub(super) text: String,
    pub(super) evidence: Vec<String>,
    pub(super) change: Option<Change>,
    /// The stretch's time without checkpoints, had the advice been taken.
    pub(super) seconds: f64,
}

impl Facts<'_> {
    pub(super) fn advice(&self, cause: Cause) -> Advice {
        match cause {
            Cause::FirstReads => self.with_outage(self.first_reads()),
            Cause::SmallCache => self.with_outage(self.small_cache()),
            Cause::OriginLatency => self.with_outage(self.origin_latency()),
            Cause::OriginErrors => self.origin_errors(),
            Cause::Revalidation => self.revalidation(),
            Cause::ChangingFiles => self.changing_files(),
            Cause::Uncacheable => self.uncacheable(),
            Cause::SlowDisk => self.slow_disk(),
            Cause::SlowShared => self.with_outage(self.slow_shared()),
            Cause::DataService => self.data_service(),
            Cause::NoReads => self.no_reads(),
            Cause::Checkpoints => self.checkpoints(),
            Cause::SlowStage | Cause::SlowRank => match self.usage.loads.first() {
                Some(stage) => self.slow_stage(stage),
                None => self.slow_loader(),
            },
        }
    }

    /// Advice that has no setting, and would end `cause` altogether.
    fn plain(&self, cause: Cause, because: &str, remedy: &str, text: &str, evidence: Vec<String>) -> Advice {
        let [because, remedy, text] = [because, remedy, text].map(String::from);
        Advice { because, remedy, text, evidence, change: None, seconds: self.without(cause) }
    }

    fn without(&self, cause: Cause) -> f64 {
        self.pace.total_without(cause, self.pace.cost(cause))
    }

    fn bytes_that(&self, bytes: f64, predicate: &str) -> String {
        let share = percent(ratio(bytes, self.usage.reads.bytes()));
        format!("{} ({share} of the bytes read) {predicate}.", size(bytes))
    }
}

impl Advice {
    /// Makes a flag the remedy.
    fn adopt(&mut self, change: Change) {
        let flag = change.flag.as_deref().unwrap_or_default();
        (self.remedy, self.text) = (format!("With `{flag}`"), format!("Run with `{flag}`."));
        self.change = Some(change);
    }
}

/// By what power of two to multiply the threads that do `work`, so that it fits well within `time`.
fn growth_to_hide(work: f64, time: f64) -> f64 {
    let needed = if time > 0.0 { 1.25 * work / time } else { MOST_GROWTH };
    needed.log2().ceil().exp2().clamp(2.0, MOST_GROWTH)
}
