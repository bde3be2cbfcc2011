//! Locks: which files a dataset has, and which version of each.

mod bucket;
mod diff;
mod format;
mod make;
mod resolver;
mod storage;
mod view;

use std::fmt;
use std::sync::Arc;

pub(crate) use self::bucket::{Answer, LockedBucket};
pub use self::diff::Change;
pub(crate) use self::resolver::LockFirst;
pub(crate) use self::view::{View, Views, as_locked};
use crate::{Entry, glob};

/// The files of some folders, globs or URLs, each at one version. Clones are cheap.
///
/// [`FileSystem::make_lock`](crate::FileSystem::make_lock) makes one, and
/// [`FileSystem::with_lock`](crate::FileSystem::with_lock) reads by it. `docs/compatibility.md` has the format.
#[derive(Clone)]
pub struct Lock(Arc<Contents>);

struct Contents {
    digest: String,
    sources: Vec<Source>,
    /// Sorted by their URLs.
    buckets: Vec<Arc<LockedBucket>>,
}

/// What was asked to be locked, by its whole URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Source {
    url: String,
    kind: SourceKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SourceKind {
    File,
    Folder,
    Glob,
}

impl Lock {
    /// The SHA-256 of its text, in hex. Locks of the same sources and versions have the same.
    pub fn digest(&self) -> &str {
        &self.0.digest
    }

    /// The URLs that it was made of.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.0.sources.iter().map(|source| source.url.as_str())
    }

    /// The folder that all its sources lie in, or nothing if they are in several buckets.
    pub fn folder(&self) -> String {
        match &self.0.buckets[..] {
            [only] => only.folder_url(),
            _ => String::new(),
        }
    }

    /// How many files it has.
    pub fn file_count(&self) -> usize {
        self.0.buckets.iter().map(|bucket| bucket.len()).sum()
    }

    /// Its files, sorted.
    pub fn files(&self) -> impl Iterator<Item = Entry> + Send {
        self.0.buckets.iter().flat_map(|bucket| {
            let folder = bucket.folder_url();
            bucket
                .rows(0)
                .map(move |row| Entry { url: [&folder, row.name].concat(), metadata: row.metadata() })
        })
    }

    fn bucket(&self, root: &str) -> Option<(usize, &Arc<LockedBucket>)> {
        let index = self.0.buckets.binary_search_by(|bucket| bucket.root.as_str().cmp(root)).ok()?;
        Some((index, &self.0.buckets[index]))
    }
}

impl Source {
    /// What the URLs begin with that the lock speaks for. Of a file's source, that is the whole URL.
    fn scope(&self) -> &str {
        match self.kind {
            SourceKind::Glob => glob::literal_start(&self.url),
            _ => &self.url,
        }
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").field("digest", &self.digest()).field("files", &self.file_count()).finish()
    }
}
