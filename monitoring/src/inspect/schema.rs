//! What sources report and accept. These types are the dashboard's JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The state of one source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Snapshot {
    /// A cache and the origins behind it.
    Cache(CacheSnapshot),
    /// A tensor runtime and its input pipelines.
    Runtime(RuntimeSnapshot),
}

/// A cache and the origins behind it. Totals count from the start of the process.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct CacheSnapshot {
    /// The size of a block in bytes.
    pub block_size: u64,
    /// The eviction policy's name.
    pub eviction: String,
    /// The memory tier.
    pub memory: TierUse,
    /// The disk tier, if there is one. What other processes keep in its folder counts too.
    pub disk: Option<TierUse>,
    /// Bytes handed to readers.
    pub read_bytes: BySource,
    /// Bytes downloaded.
    pub origin_bytes: u64,
    /// Requests sent to origins, retries included.
    pub origin_requests: u64,
    /// Bytes read past the cache because their origin gives no strong validator.
    pub uncacheable_bytes: u64,
    /// The bytes that readers got from the origin.
    pub missed_bytes: ByCause,
    /// Bytes that were fetched ahead of a reader, and left memory unread.
    pub wasted_bytes: u64,
    /// What the policy in use would have done with other sizes, by rising size. The last holds all that
    /// has been read, so nothing larger does better.
    pub predictions: Vec<Prediction>,
}

/// How full a tier is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct TierUse {
    /// Bytes in use, bookkeeping included.
    pub used_bytes: u64,
    /// The budget.
    pub capacity_bytes: u64,
}

/// Bytes by the tier that supplied them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct BySource {
    /// From memory.
    pub memory: u64,
    /// From the disk tier.
    pub disk: u64,
    /// From the shared tier.
    pub shared: u64,
    /// From the origin.
    pub origin: u64,
}

impl BySource {
    /// Bytes from all sources.
    pub fn total(&self) -> u64 {
        self.memory + self.disk + self.shared + self.origin
    }
}

/// Missed bytes by the reason that no tier had them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ByCause {
    /// The process had not read them before.
    pub first_read: u64,
    /// It had, and could not keep them.
    pub capacity: u64,
    /// It had read them of another version.
    pub changed: u64,
    /// The stored copy failed its checks.
    pub damaged: u64,
    /// Their origin gives no strong validator.
    pub not_cacheable: u64,
}

/// What a cache of some size would have done on the reads so far, estimated from a sample of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Prediction {
    /// The size.
    pub capacity_bytes: u64,
    /// The share of the blocks' bytes that would have hit, from 0 to 1.
    pub hit_ratio: f64,
    /// The bytes that would have missed.
    pub missed_bytes: u64,
}

/// A tensor runtime and its input pipelines. Totals count from the start of the process.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RuntimeSnapshot {
    /// The ops that have run, those with the most time first.
    pub ops: Vec<OpTime>,
    /// Records read.
    pub records: u64,
    /// Bytes in those records.
    pub record_bytes: u64,
    /// Damaged records that were skipped. A stretch in which none could be told apart counts once.
    pub damaged_records: u64,
    /// The stages of input pipelines, by pipeline and then from the source on.
    pub stages: Vec<StageTime>,
    /// Time that consumers waited for input.
    pub input_wait_seconds: f64,
    /// Bytes of the process's live tensors.
    pub tensor_bytes: u64,
    /// Ops that are queued or running in async executors.
    pub queued_ops: u64,
    /// Ops that gradient tapes hold.
    pub tape_ops: u64,
    /// Steps that the job has finished.
    pub steps: u64,
    /// Their total time.
    pub step_seconds: f64,
    /// The wait for input that was charged to them.
    pub step_input_wait_seconds: f64,
    /// The latest of each figure that the job reported, such as its loss, if that is finite.
    pub values: BTreeMap<String, f64>,
}

/// What one stage of an input pipeline has done, in all passes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StageTime {
    /// The pipeline's name. The datasets that the interleave at position 2 of `train` opens are `train/2`.
    pub pipeline: String,
    /// Its place in the pipeline, from 0 for the source. It reads from the stage one before.
    pub position: u64,
    /// What it does, such as `records`, `batch` or `parallel_map`.
    pub name: String,
    /// How many threads can do its work at once.
    pub parallelism: u64,
    /// The elements that it gave.
    pub elements: u64,
    /// The time of its own work, summed over its threads.
    pub busy_seconds: f64,
    /// Time that it was asked for an element and waited: for earlier stages, files or its own threads.
    pub waiting_seconds: f64,
}

/// The time spent in one op.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OpTime {
    /// The op's TensorFlow name.
    pub name: String,
    /// How often it ran.
    pub count: u64,
    /// How often it failed.
    pub errors: u64,
    /// Its total time.
    pub seconds: f64,
}

/// Which part of a source's list is wanted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Query {
    /// Only rows whose name holds this text.
    pub search: String,
    /// Only rows after this one: the `next` of the page before.
    pub after: String,
    /// The most rows to return; see [`Query::page_size`].
    pub limit: usize,
}

impl Query {
    /// The limit to apply: 100 if none is set, and never above 1,000.
    pub fn page_size(&self) -> usize {
        if self.limit == 0 { 100 } else { self.limit.min(1000) }
    }
}

/// The answer to a [`Query`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Page {
    /// Files that a cache knows, sorted by URL.
    pub files: Vec<FileRow>,
    /// The `after` of the next page, if there is one.
    pub next: Option<String>,
}

/// A file that a cache knows.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FileRow {
    /// Where it lives.
    pub url: String,
    /// Its size in bytes.
    pub size: u64,
    /// What identifies its version beside the size, unless it cannot be cached.
    pub signature: Option<String>,
    /// Time since the origin confirmed that version.
    pub age_seconds: f64,
    /// How much of it is in memory.
    pub cached_bytes: u64,
}

/// A change asked of a source.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Command {
    /// Drops what a cache holds of one file.
    Evict {
        /// The file, as in [`FileRow::url`].
        url: String,
    },
}
