//! What a diagnosis says. These types are also its JSON.

use serde::{Deserialize, Serialize};

/// Where a job's time goes, and what would make it faster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Whether the job waits for data.
    pub state: State,
    /// The answer in a sentence or two. Flags and code stand between backticks.
    pub verdict: String,
    /// The start of the stretch that was judged, in milliseconds since the Unix epoch.
    pub from_ms: u64,
    /// Its end.
    pub to_ms: u64,
    /// Whether the job marked its steps in that stretch.
    pub has_steps: bool,
    /// The share of the time, from 0 to 1, that steps waited for data. Without steps, that readers did.
    pub wait_share: f64,
    /// The share of the time in which it saved checkpoints.
    pub checkpoint_share: f64,
    /// The mean time of a step.
    pub step_seconds: Option<f64>,
    /// The time of an epoch at this pace, once its length is known.
    pub epoch_seconds: Option<f64>,
    /// The waiting by cause, largest first. The shares add up to `wait_share`.
    pub waits: Vec<Wait>,
    /// The causes that are worth acting on, largest first.
    pub findings: Vec<Finding>,
    /// The stage of an input pipeline that holds the job back.
    pub bottleneck: Option<Bottleneck>,
    /// The whole run, oldest first. Neighbours differ in state or cause.
    pub phases: Vec<Phase>,
}

/// Whether a job waits for data.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// Too little has happened to tell.
    #[default]
    TooEarly,
    /// Reads hardly wait, and the job marks no steps.
    Healthy,
    /// Steps hardly wait, so their own work sets the pace.
    ComputeBound,
    /// The job loses a tenth of its time or more: to data, to checkpoints or to one rank.
    Slow,
    /// An origin refuses or fails every read.
    Failing,
    /// The job is in the middle of a pass, and its next step is long overdue.
    Stalled,
}

/// A reason to lose time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// Data is downloaded for the first time.
    FirstReads,
    /// Data is downloaded again because the cache could not keep it.
    SmallCache,
    /// First reads wait for replies to begin, with too few requests in flight.
    OriginLatency,
    /// The origin throttles or fails, so requests are repeated.
    OriginErrors,
    /// Opens wait to hear that their file has not changed.
    Revalidation,
    /// Files are downloaded again because they changed.
    ChangingFiles,
    /// The origin gives no strong validator, so nothing of it is cached.
    Uncacheable,
    /// Reads wait for the disk tier.
    SlowDisk,
    /// Reads wait for the shared tier.
    SlowShared,
    /// A stage of the input pipeline, or the loader's own work, is slow.
    SlowStage,
    /// The input pipeline waits for a tf.data service.
    DataService,
    /// The loop waits, but none of its reads come through this cache.
    NoReads,
    /// The loop stands still while it saves checkpoints.
    Checkpoints,
    /// One rank computes for longer than the others.
    SlowRank,
}

impl Cause {
    /// A few words for a legend or a table.
    pub fn label(self) -> &'static str {
        match self {
            Self::FirstReads => "First reads",
            Self::SmallCache => "Cache too small",
            Self::OriginLatency => "Too few reads in flight",
            Self::OriginErrors => "Throttling or errors",
            Self::Revalidation => "Revalidation",
            Self::ChangingFiles => "Files keep changing",
            Self::Uncacheable => "Origin cannot be cached",
            Self::SlowDisk => "Slow disk tier",
            Self::SlowShared => "Slow shared tier",
            Self::SlowStage => "Slow pipeline stage",
            Self::DataService => "Slow data service",
            Self::NoReads => "No reads came through",
            Self::Checkpoints => "Checkpoints",
            Self::SlowRank => "Slow rank",
        }
    }
}

/// The waiting that has one cause.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wait {
    /// The cause.
    pub cause: Cause,
    /// Its share of all time, from 0 to 1.
    pub share: f64,
}

/// A cause with its evidence, its cure and the gain.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The cause.
    pub cause: Cause,
    /// A heading.
    pub title: String,
    /// Its share of all time, from 0 to 1.
    pub share: f64,
    /// What was measured, a sentence each.
    pub evidence: Vec<String>,
    /// What to do.
    pub advice: String,
    /// The advice as a value, where it is one.
    pub change: Option<Change>,
    /// How many times as fast the job would run if the advice were taken.
    pub speedup: f64,
    /// The time that an epoch would then take.
    pub epoch_seconds: Option<f64>,
}

/// A new value for a setting.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// What to change.
    pub setting: Setting,
    /// Bytes, seconds or a count.
    pub value: f64,
    /// The same as arguments of `weir`, if it has a flag for this.
    pub flag: Option<String>,
}

/// What a [`Change`] changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Setting {
    /// The memory tier's budget, in bytes.
    CacheMemory,
    /// The disk tier's budget, in bytes.
    CacheDisk,
    /// How long a file's version is trusted, in seconds.
    StatTtl,
    /// How many workers load data ahead of the steps.
    Readers,
    /// The threads of the bottleneck stage.
    Parallelism,
    /// Whether the job tells the cache what it will read: 1.
    Plan,
}

/// A stage, as a runtime's snapshot names it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bottleneck {
    /// Its pipeline's name.
    pub pipeline: String,
    /// Its place there, from 0 for the source.
    pub position: u64,
}

/// A stretch of a run with one state and leading cause.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Phase {
    /// Its start, in milliseconds since the Unix epoch.
    pub from_ms: u64,
    /// Its end.
    pub to_ms: u64,
    /// Whether the job waited.
    pub state: State,
    /// What it waited for most, if it was slow.
    pub cause: Option<Cause>,
    /// The share of the time that it waited, from 0 to 1.
    pub wait_share: f64,
}
