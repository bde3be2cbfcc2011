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
    pub(crate) fn new(ttl: Duration, entries: Option<u64>, blocks: BlockCache) -> Self {
        let usual = (blocks.snapshot().memory.capacity_bytes / 2048).max(1 << 17);
        let entries = entries.unwrap_or(usual).min(1 << 22);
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
        self.current_if(object, |_| true, ask).await
    }

    /// As [`current`](Self::current), but what is known must also `suffice`.
    pub(crate) async fn current_if<F>(
        &self,
        object: &Object,
        suffice: impl Fn(&Metadata) -> bool + Send,
        ask: impl FnOnce(Option<Arc<Metadata>>) -> F + Send,
    ) -> Result<Arc<Metadata>>
    where
        F: Future<Output = Result<Arc<Metadata>>> + Send,
    {
        // Without a validator, an entry only records that the file cannot be cached.
        let suffice = move |version: &Arc<Metadata>| version.strong_etag().is_some() && suffice(version);
        let compute = || async move {
            let previous = self.last_known(object);
            let outcome = ask(previous.clone()).await;
            match (&previous, &outcome) {
                (Some(old), Ok(new)) if new.contradicts(old) => self.drop_blocks(object, old),
                (Some(old), Err(error)) if error.kind() == ErrorKind::NotFound => self.discard(object, old),
                _ => {}
            }
            outcome
        };
        self.entries.get_or_compute_if(&object.url, suffice, compute).await
    }

    pub(crate) fn last_known(&self, object: &Object) -> Option<Arc<Metadata>> {
        self.entries.peek(&object.url).map(|(version, _)| version)
    }

    /// Notes what was true at `observed`, unless something newer is known or the object was written since.
    pub(crate) fn observe(&self, object: &Object, mut version: Metadata, observed: Instant) {
        let old = self.last_known(object);
        if let Some(same) = old.as_ref().filter(|old| !old.contradicts(&version)) {
            version.attributes = version.attributes.or_else(|| same.attributes.clone());
        }
        let version = Arc::new(version);
        self.entries.insert_observed(Arc::clone(&object.url), Arc::clone(&version), observed.into_std());
        // If that was declined, either of the two may be the newer, and the next open must ask.
        if let Some(old) = old.filter(|old| old.contradicts(&version))
            && !self.entries.remove_if(&object.url, |known| !known.contradicts(&old))
        {
            self.drop_blocks(object, &old);
        }
    }

    /// Forgets every version, and the answers that are on their way.
    pub(crate) fn forget_all(&self) {
        self.entries.clear();
    }

    /// Forgets `version`, but not a newer one that has taken its place.
    pub(crate) fn discard(&self, object: &Object, version: &Metadata) {
        self.entries.remove_if(&object.url, |known| !known.contradicts(version));
        self.drop_blocks(object, version);
    }

    /// Forgets whatever is known of `object`. No answer to a request that began earlier brings it back.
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
    Some(FileKey::new(object.namespace(), object.public_key(), version.signature()?))
}
