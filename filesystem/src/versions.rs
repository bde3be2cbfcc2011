//! The stat cache: which version each object had when its origin was last asked.

use std::sync::Arc;
use std::time::Duration;

use tensorweir_cache::{BlockCache, ExpiringLru, FileKey, SystemClock};
use tokio::time::Instant;

use crate::origin::Object;
use crate::{ErrorKind, Metadata, Result};

/// Keeps the block cache in step: a version that is known to be gone loses its blocks.
pub(crate) struct Versions {
    entries: ExpiringLru<Arc<str>, Arc<Metadata>>,
    blocks: BlockCache,
}

impl Versions {
    pub(crate) fn new(ttl: Duration, blocks: BlockCache) -> Self {
        let entries = (blocks.snapshot().memory.capacity_bytes / 2048).clamp(1 << 17, 1 << 22);
        Self { entries: ExpiringLru::new(ttl, entries as usize, Arc::new(SystemClock)), blocks }
    }

    /// The version that may still be trusted, or else what `ask` finds when given the last known one.
    /// Concurrent callers share one `ask`.
    pub(crate) async fn current<F>(
        &self,
        object: &Object,
        ask: impl FnOnce(Option<Arc<Metadata>>) -> F + Send,
    ) -> Result<Arc<Metadata>>
    where
        F: Future<Output = Result<Arc<Metadata>>> + Send,
    {
        let previous = match self.entries.get(&object.url) {
            Some(version) if version.strong_etag().is_some() => return Ok(version),
            // Without a validator, an entry only records that the file cannot be cached.
            Some(unproven) => {
                self.discard(object, &unproven);
                Some(unproven)
            }
            None => self.last_known(object),
        };
        let compute = || async move {
            let outcome = ask(previous.clone()).await;
            match (&previous, &outcome) {
                (Some(old), Ok(new)) if new.contradicts(old) => self.drop_blocks(object, old),
                (Some(old), Err(error)) if error.kind() == ErrorKind::NotFound => self.discard(object, old),
                _ => {}
            }
            outcome
        };
        self.entries.get_or_compute(&object.url, compute).await
    }

    fn last_known(&self, object: &Object) -> Option<Arc<Metadata>> {
        self.entries.peek(&object.url).map(|(version, _)| version)
    }

    /// Notes the answer to a request that began at `asked`, unless a later one has been noted.
    pub(crate) fn observe(&self, object: &Object, mut version: Metadata, asked: Instant) {
        let answer_age = asked.elapsed();
        let replaced = match self.entries.peek(&object.url) {
            Some((_, age)) if age < answer_age => return,
            Some((old, _)) if old.contradicts(&version) => Some(old),
            Some((same, _)) => {
                version.attributes = version.attributes.or_else(|| same.attributes.clone());
                None
            }
            None => None,
        };
        self.entries.insert_observed(Arc::clone(&object.url), Arc::new(version), asked.into_std());
        // The insertion may be declined, and the old version must go even then.
        if let Some(old) = replaced {
            self.discard(object, &old);
        }
    }

    /// Forgets `version`, but not a newer one that has taken its place.
    pub(crate) fn discard(&self, object: &Object, version: &Metadata) {
        self.entries.remove_if(&object.url, |known| !known.contradicts(version));
        self.drop_blocks(object, version);
    }

    /// Forgets whatever is known of `object`.
    pub(crate) fn evict(&self, object: &Object) {
        let known = self.last_known(object);
        self.entries.remove(&object.url);
        if let Some(version) = known {
            self.drop_blocks(object, &version);
        }
    }

    pub(crate) fn cached_bytes(&self, object: &Object, version: &Metadata) -> u64 {
        file_key(object, version).map_or(0, |key| self.blocks.cached_bytes(&key))
    }

    /// Shows each URL with its version and that version's age.
    pub(crate) fn for_each(&self, visit: impl FnMut(&Arc<str>, &Arc<Metadata>, Duration)) {
        self.entries.for_each(visit);
    }

    fn drop_blocks(&self, object: &Object, version: &Metadata) {
        if let Some(key) = file_key(object, version) {
            self.blocks.remove(&key);
        }
    }
}

/// What the blocks of `version` are filed under, if it can be cached.
pub(crate) fn file_key(object: &Object, version: &Metadata) -> Option<FileKey> {
    Some(FileKey::new(object.namespace(), object.key(), version.signature()?))
}
