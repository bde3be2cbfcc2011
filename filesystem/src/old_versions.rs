//! Opening a version that need not be the current one.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::filesystem::named;
use crate::{Error, ErrorKind, File, FileSystem, Metadata, Result};

const MAX_KNOWN: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// A URL and a version id.
type Name = (Arc<str>, String);

/// The versions that were last opened by their ids, and when the origin was asked.
pub(crate) struct OldVersions(Mutex<LruCache<Name, (Arc<Metadata>, Instant)>>);

impl Default for OldVersions {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_KNOWN)))
    }
}

impl FileSystem {
    /// Opens the version of `url` that has this [id](Metadata::version_id), in a bucket that keeps versions.
    pub async fn open_by_id(&self, url: &str, id: &str) -> Result<File> {
        named(url, async {
            let object = self.locate_file(url)?;
            if object.is_locked() {
                let locked =
                    Some(object.head().await?).filter(|locked| locked.version_id.as_deref() == Some(id));
                let locked =
                    locked.ok_or_else(|| Error::new(ErrorKind::NotFound, "the lock has another version"))?;
                return Ok(self.open_version(url, object, locked.into()));
            }
            // A version never changes, but it may be deleted or barred, so the stat TTL holds here too.
            let (name, asked) = ((Arc::clone(&object.url), id.to_owned()), Instant::now());
            let known = self.shared.old_versions.0.lock().get(&name).cloned();
            let version = match known.filter(|(_, checked)| checked.elapsed() < self.stat_ttl_of(url)) {
                Some((version, _)) => version,
                None => {
                    let version = Arc::new(object.version_by_id(id).await?);
                    self.shared.old_versions.0.lock().put(name, (Arc::clone(&version), asked));
                    version
                }
            };
            Ok(self.open_version(url, object, version))
        })
        .await
    }

    /// Opens again the `version` that an earlier open gave, without asking the origin. It needs a strong ETag.
    #[doc(hidden)]
    pub fn reopen(&self, url: &str, version: Metadata) -> Result<File> {
        let object = self.locate_file(url).map_err(|error| error.context(crate::display_url(url)))?;
        Ok(self.open_version(url, object, version.into()))
    }
}
