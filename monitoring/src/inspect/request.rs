//! What a source may be asked, and its answers.

use serde::{Deserialize, Serialize};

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
