//! What a cache reports.

use serde::{Deserialize, Serialize};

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
    /// The memory of the machine, or of the container if that is less. 0 if unknown.
    pub machine_memory_bytes: u64,
    /// How long a file's version is trusted, unless that is forever.
    pub stat_ttl_seconds: Option<f64>,
    /// The disk tier, if there is one. What other processes keep in its folder counts too.
    pub disk: Option<TierUse>,
    /// The tier that machines share, if there is one.
    pub shared: Option<SharedTier>,
    /// Bytes handed to readers.
    pub read_bytes: BySource,
    /// Bytes downloaded.
    pub origin_bytes: u64,
    /// Bytes of the listings that were downloaded besides.
    pub listing_bytes: u64,
    /// Requests sent to origins, retries included.
    pub origin_requests: u64,
    /// The origins whose reads keep failing.
    pub failing: Vec<FailingOrigin>,
    /// Bytes read past the cache because their origin gives no strong validator.
    pub uncacheable_bytes: u64,
    /// The bytes that readers got from the origin.
    pub missed_bytes: ByCause,
    /// Bytes that were fetched ahead of a reader, and left memory unread.
    pub wasted_bytes: u64,
    /// The size of all that has been read, each block counted once: the memory that a cache needs to miss
    /// nothing, bookkeeping included.
    pub working_set_bytes: u64,
    /// The room that the same takes in a disk tier, where each block fills whole pages.
    pub working_set_disk_bytes: u64,
    /// What the policy in use would have done with other sizes, by rising size. The last holds all that
    /// has been read, so nothing larger does better.
    pub predictions: Vec<Prediction>,
    /// How many files are known: the length of the list that a query pages through.
    pub files: u64,
    /// What has been read, sorted: the files, or prefixes in their place where they are many.
    pub urls: Vec<String>,
    /// The locks that readers have gone by, the latest first.
    pub locks: Vec<LockSnapshot>,
    /// The uploads in progress, and then the latest that failed.
    pub uploads: Vec<UploadSnapshot>,
    /// The latest warming that a command started, running or not.
    pub warming: Option<Warming>,
}

/// An object on its way to an origin.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct UploadSnapshot {
    /// Where it goes.
    pub url: String,
    /// How much the origin has taken.
    pub sent_bytes: u64,
    /// Why it failed, if it has.
    pub error: Option<String>,
}

/// A lock file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LockSnapshot {
    /// The SHA-256 on its last line.
    pub digest: String,
    /// The folder that its files lie in, or nothing if they are in several buckets.
    pub folder: String,
    /// How many files it has.
    pub files: u64,
}

/// An origin that has refused or failed its latest reads.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FailingOrigin {
    /// The URL of its bucket.
    pub url: String,
    /// What it last said, or what became of the request.
    pub reason: String,
}

/// How far the warming of a file, a prefix or a glob has come.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Warming {
    /// Whether it is still listing or fetching.
    pub is_running: bool,
    /// How many files it has found.
    pub files: u64,
    /// How much of them it has brought into the cache.
    pub done_bytes: u64,
    /// Their size.
    pub total_bytes: u64,
    /// The first thing that went wrong.
    pub error: Option<String>,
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

/// The state of the servers that machines share as a tier.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SharedTier {
    /// Their URL, without user or password.
    pub address: String,
    /// Whether they have turned out to be a cluster.
    pub cluster: bool,
    /// Whether reads use them.
    pub up: bool,
    /// Why not.
    pub error: Option<String>,
    /// The memory that they use, for whatever they hold.
    pub used_bytes: u64,
    /// The memory that they may use. 0 if there is no limit.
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
    /// Someone had asked for their file to be evicted.
    pub evicted: u64,
}

/// What a cache of some size would have done on the reads so far, estimated from a sample of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Prediction {
    /// The size.
    pub capacity_bytes: u64,
    /// The share of readers' bytes that would have hit, from 0 to 1.
    pub hit_ratio: f64,
    /// The bytes that would have missed.
    pub missed_bytes: u64,
}
