//! The stat cache: which version each object had when its origin was last asked.

use std::sync::Arc;
use std::time::Duration;

use tensorweir_cache::{BlockCache, ExpiringLru, FileKey, SystemClock};
use tokio::time::Instant;

use crate::origin::Object;
use crate::{ErrorKind, Metadata, Result};

/// Keeps the block cache in step: a version that is known to be gone loses its blocks.
pub(crate) struct Versions {
    entries: ExpiringLru<Arc<str>, Known>,
    ttl: Duration,
    blocks: BlockCache,
}

#[derive(Clone)]
pub(crate) struct Known {
    pub(crate) metadata: Arc<Metadata>,
    /// When the request began, which for a listing is well before its entries are stored.
    pub(crate) asked: Instant,
}

impl Versions {
    pub(crate) fn new(ttl: Duration, blocks: BlockCache) -> Self {
        let entries = (blocks.snapshot().memory.capacity_bytes / 2048).clamp(1 << 17, 1 << 22);
        Self { entries: ExpiringLru::new(ttl, entries as usize, Arc::new(SystemClock)), ttl, blocks }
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
            Some(known) if self.trusts(&known) => return Ok(known.metadata),
            Some(known) => {
                self.entries.remove_if(&object.url, |entry| entry.asked == known.asked);
                Some(known.metadata)
            }
            None => self.last_known(object),
        };
        let compute = || async move {
            let asked = Instant::now();
            let outcome = ask(previous.clone()).await;
            if let Some(previous) = &previous {
                match &outcome {
                    Ok(metadata) if metadata.contradicts(previous) => self.drop_blocks(object, previous),
                    Err(error) if error.kind() == ErrorKind::NotFound => self.discard(object, previous),
                    _ => {}
                }
            }
            Ok(Known { metadata: outcome?, asked })
        };
        Ok(self.entries.get_or_compute(&object.url, compute).await?.metadata)
    }

    fn trusts(&self, known: &Known) -> bool {
        !self.ttl.is_zero() && known.asked.elapsed() <= self.ttl && known.metadata.strong_etag().is_some()
    }

    fn last_known(&self, object: &Object) -> Option<Arc<Metadata>> {
        self.entries.peek(&object.url).map(|(known, _)| known.metadata)
    }

    /// Notes the answer to a request that began at `asked`, unless a later one has been noted.
    pub(crate) fn observe(&self, object: &Object, mut metadata: Metadata, asked: Instant) {
        if let Some((known, _)) = self.entries.peek(&object.url) {
            if known.asked > asked {
                return;
            } else if known.metadata.contradicts(&metadata) {
                self.drop_blocks(object, &known.metadata);
            } else if metadata.attributes.is_none() {
                metadata.attributes.clone_from(&known.metadata.attributes);
            }
        }
        self.entries.insert(Arc::clone(&object.url), Known { metadata: Arc::new(metadata), asked });
    }

    /// Forgets `version`, but not a newer one that has taken its place.
    pub(crate) fn discard(&self, object: &Object, version: &Metadata) {
        self.entries.remove_if(&object.url, |known| !known.metadata.contradicts(version));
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

    pub(crate) fn for_each(&self, mut visit: impl FnMut(&Arc<str>, &Known)) {
        self.entries.for_each(|url, known, _| visit(url, known));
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
