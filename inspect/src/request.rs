//! What a source may be asked, and its answers.

use serde::{Deserialize, Serialize};

/// Which part of a source's list is wanted.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Query {
    /// Only rows whose name holds this text; see [`Search`](crate::Search).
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
    /// How many rows match on all pages together, if that is known.
    pub total: Option<u64>,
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
    /// Time since the origin confirmed that version. It is huge if only an earlier process has asked.
    pub age_seconds: f64,
    /// How much of it is in memory.
    pub cached_bytes: u64,
    /// How much of it is in the disk tier.
    pub disk_bytes: u64,
    /// How many blocks it has, cached or not.
    pub blocks: u64,
    /// Where it is cached, in at most 64 equal slices from its start to its end.
    pub map: Vec<Slice>,
}

/// The shares of a stretch of a file that each tier holds, from 0 to 1.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Slice {
    /// In memory.
    pub memory: f64,
    /// In the disk tier.
    pub disk: f64,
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
    /// Starts to bring files into a cache, and returns at once. Snapshots show how far it has come.
    Warm {
        /// A file, a prefix or a glob.
        url: String,
    },
    /// Stops the warming that is under way. What it has brought stays.
    CancelWarming,
}
