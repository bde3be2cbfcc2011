//! Where versions of files were last found, so that a redirect is followed once for a file and not for each block.

use std::num::NonZeroUsize;

use lru::LruCache;
use parking_lot::Mutex;

/// Signed URLs take about a kilobyte each.
const MAX_FILES: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// By a file's name and ETag.
pub(in crate::backend) struct Redirects<T>(Mutex<LruCache<(String, String), T>>);

impl<T: Clone> Redirects<T> {
    pub(in crate::backend) fn new() -> Self {
        Self(Mutex::new(LruCache::sparse(MAX_FILES)))
    }

    pub(in crate::backend) fn get(&self, name: &str, etag: &str) -> Option<T> {
        self.0.lock().get(&(name.to_owned(), etag.to_owned())).cloned()
    }

    pub(in crate::backend) fn note(&self, name: &str, etag: &str, target: T) {
        self.0.lock().put((name.to_owned(), etag.to_owned()), target);
    }
}

/// The targets hold signatures.
impl<T> std::fmt::Debug for Redirects<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Redirects").finish_non_exhaustive()
    }
}
