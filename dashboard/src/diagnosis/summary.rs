//! What is said of jobs, ranks and loaders. These types are also the JSON of the API and of saved summaries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
pub use tensorweir_monitoring::jobs::{End, Identity};

use super::schema::Diagnosis;

/// One run of a job, with all the ranks that are known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct JobSummary {
    /// That of the rank that began first.
    pub id: String,
    /// Its script's, unless it was given one.
    pub name: String,
    /// Whether any rank is.
    pub is_running: bool,
    /// How it ended, once all ranks have.
    pub end: Option<End>,
    /// When it began, in milliseconds since the Unix epoch.
    pub started_ms: u64,
    /// When it last did anything.
    pub latest_ms: u64,
    /// The rank that holds up the others, if one does.
    pub slowest_rank: Option<u32>,
    /// That of the slowest rank, or else of the one that waits most.
    pub diagnosis: Diagnosis,
    /// In order.
    pub ranks: Vec<RankSummary>,
}

/// One process of a job, with its workers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RankSummary {
    /// No other rank of any run has it.
    pub id: String,
    /// Its job's name, and its place there.
    #[serde(flatten)]
    pub identity: Identity,
    /// The address of its node, where several were asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// How it ended, once it has.
    pub end: Option<End>,
    /// When it began, in milliseconds since the Unix epoch.
    pub started_ms: u64,
    /// When it last did anything.
    pub latest_ms: u64,
    /// That of the loader that has taken the most time, or else of its reads.
    pub diagnosis: Diagnosis,
    /// The share of its time in calls that wait for the other ranks, such as a backward pass.
    pub sync_share: f64,
    /// How many steps it has made.
    pub steps: u64,
    /// Bytes handed to its readers.
    pub read_bytes: u64,
    /// The part of them that came from an origin.
    pub missed_bytes: u64,
    /// The memory that its job's data takes, as far as that is known.
    pub data_bytes: u64,
    /// The cache's memory.
    pub cache_memory_bytes: u64,
    /// How many of its bytes each other job has pushed out of memory.
    pub evicted_by: BTreeMap<String, u64>,
    /// The latest of each figure that it has reported; `None` for one that is not finite.
    pub values: BTreeMap<String, Option<f64>>,
    /// Each by itself, in the order in which they began.
    pub loaders: Vec<LoaderSummary>,
}

/// One loop over batches.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LoaderSummary {
    /// What it is called, or where it was made. May be empty.
    pub name: String,
    /// How many steps a pass has, if that is known.
    pub epoch_steps: Option<u64>,
    /// How many workers read for it, if it has said.
    pub workers: Option<u64>,
    /// How many steps it has made.
    pub steps: u64,
    /// Without phases.
    pub diagnosis: Diagnosis,
}
