//! All that is known of a rank at one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::identity::Identity;
use crate::loaders::Loader;
use crate::timeline::Timeline;
use crate::totals::Totals;
use crate::working_set::WorkingSet;

/// A copy of an [`Account`](crate::Account), which shares most of its memory.
#[derive(Debug, Clone)]
pub struct Record {
    /// No other account of this process has had it.
    pub id: u64,
    /// Whose it is.
    pub identity: Identity,
    /// Whether it is the account of this process itself.
    pub is_own: bool,
    /// How it ended, once it has.
    pub end: Option<End>,
    /// How many cores it may use, if it has said.
    pub cores: Option<u32>,
    /// Its totals, from when it began.
    pub timeline: Timeline,
    /// The same for each loader whose steps it marks.
    pub loaders: Vec<Loader>,
    /// When it last ended a step, began a pass or saved a checkpoint, if it has been inside a pass since.
    pub expects_step_since_ms: Option<u64>,
    /// The blocks that it has read.
    pub read: Arc<WorkingSet>,
    /// The files that it has listed, or that its lock names.
    pub listed: Arc<WorkingSet>,
    /// The share of its latest plan that has been read, if it has had one.
    pub plan_progress: Option<f64>,
    /// The bytes of other accounts that left memory to make room for its own, by their ids.
    pub evicted: BTreeMap<u64, u64>,
    /// The latest of each figure that it has reported; `None` for one that is not finite.
    pub values: BTreeMap<String, Option<f64>>,
}

/// How a rank ended. Of a job's ranks, the greatest tells how the job did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum End {
    /// It has gone, and nothing says that it failed.
    Finished,
    /// It was stopped or killed.
    Interrupted,
    /// It ended with an error.
    Failed,
}

impl Record {
    /// The record of a rank that has done nothing yet.
    pub fn new(id: u64, identity: Identity, time_ms: u64) -> Self {
        Self {
            id,
            identity,
            is_own: false,
            end: None,
            cores: None,
            timeline: Timeline::new(time_ms, Totals::default()),
            loaders: Vec::new(),
            expects_step_since_ms: None,
            read: Arc::default(),
            listed: Arc::default(),
            plan_progress: None,
            evicted: BTreeMap::new(),
            values: BTreeMap::new(),
        }
    }

    /// Whether it has neither read nor waited, nor begun a loop, nor failed.
    pub fn is_blank(&self) -> bool {
        self.loaders.is_empty()
            && self.end != Some(End::Failed)
            && self.values.is_empty()
            && self.timeline.last().totals.activity() == self.timeline.first().totals.activity()
    }

    /// Whether both are ranks of one job, or the same rank.
    pub fn is_same_job(&self, other: &Self) -> bool {
        self.id == other.id || self.identity.is_peer_of(&other.identity)
    }

    /// The loader that has taken the most time, which is the one that trains.
    pub fn main_loader(&self) -> Option<&Loader> {
        self.loaders.iter().max_by(|a, b| a.seconds().total_cmp(&b.seconds()))
    }
}
