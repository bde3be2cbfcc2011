//! One page of a listing, kept compactly until it expires.

use std::time::SystemTime;

use crate::Metadata;
use crate::backend::ListPage;

pub(super) struct Page {
    prefix: String,
    /// The greatest key, unless the page was empty.
    pub(super) last: Option<String>,
    /// Whether no more keys have the prefix.
    is_final: bool,
    /// Sorted. Once they are dropped, the page only tells how far a listing from its start gets.
    pub(super) rows: Vec<Row>,
}

pub(super) struct Row {
    /// The key and then the ETag.
    text: Box<str>,
    key_length: usize,
    size: u64,
    modified: Option<SystemTime>,
}

impl Row {
    fn key(&self) -> &str {
        &self.text[..self.key_length]
    }
}

impl Page {
    pub(super) fn new(prefix: String, listed: ListPage) -> Self {
        let row = |(key, version): &(String, Metadata)| {
            let text = [key, version.strong_etag()?].concat().into();
            Some(Row { text, key_length: key.len(), size: version.size, modified: version.modified })
        };
        let mut rows: Vec<_> = listed.objects.iter().filter_map(row).collect();
        rows.sort_unstable_by(|a, b| a.key().cmp(b.key()));
        let last = listed.objects.into_iter().map(|(key, _)| key).max();
        Self { prefix, last, is_final: listed.next.is_none(), rows }
    }

    /// Whether the page got as far as `key`, which sorts after its start.
    pub(super) fn reaches(&self, key: &str) -> bool {
        key.starts_with(&self.prefix)
            && (self.is_final || self.last.as_deref().is_some_and(|last| key <= last))
    }

    pub(super) fn is_of(&self, prefix: &str) -> bool {
        self.prefix == prefix
    }

    pub(super) fn version(&self, key: &str) -> Option<Metadata> {
        let row = &self.rows[self.rows.binary_search_by(|row| row.key().cmp(key)).ok()?];
        Some(Metadata {
            modified: row.modified,
            ..Metadata::file(row.size, Some(&row.text[row.key_length..]))
        })
    }
}
