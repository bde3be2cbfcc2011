//! The uploads in progress and those that failed, for a dashboard.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tensorweir_inspect::UploadSnapshot;

use crate::Error;

/// A client of the endpoint may begin uploads and never end them.
const MAX_UPLOADS: NonZeroUsize = NonZeroUsize::new(1024).unwrap();
const MAX_SHOWN: usize = 20;

pub(crate) struct Progress {
    /// The bytes sent, by URL and upload id. A single PUT has an empty id.
    under_way: Mutex<LruCache<(Arc<str>, String), u64>>,
    /// The latest first.
    failed: Mutex<VecDeque<UploadSnapshot>>,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self { under_way: Mutex::new(LruCache::sparse(MAX_UPLOADS)), failed: Mutex::default() }
    }

    pub(super) fn advance(&self, url: &Arc<str>, id: &str, bytes: u64) {
        *self.under_way.lock().get_or_insert_mut((Arc::clone(url), id.to_owned()), || 0) += bytes;
    }

    pub(super) fn end(&self, url: &Arc<str>, id: &str) {
        self.under_way.lock().pop(&(Arc::clone(url), id.to_owned()));
    }

    /// The latest failure of a file stands for its earlier ones.
    pub(crate) fn fail(&self, url: &str, error: &Error) {
        let (mut upload, mut failed) = (UploadSnapshot::default(), self.failed.lock());
        (upload.url, upload.error) = (url.to_owned(), Some(error.to_string()));
        failed.retain(|other| other.url != url);
        failed.push_front(upload);
        failed.truncate(MAX_SHOWN);
    }

    pub(crate) fn snapshot(&self) -> Vec<UploadSnapshot> {
        let describe = |((url, _), &bytes): (&(Arc<str>, String), &u64)| {
            let mut upload = UploadSnapshot::default();
            (upload.url, upload.sent_bytes) = (url.to_string(), bytes);
            upload
        };
        let mut uploads: Vec<_> = self.under_way.lock().iter().take(MAX_SHOWN).map(describe).collect();
        uploads.sort_unstable_by(|a, b| a.url.cmp(&b.url));
        uploads.extend(self.failed.lock().iter().cloned());
        uploads
    }
}
