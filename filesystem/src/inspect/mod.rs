//! What a dashboard sees of a filesystem, and may ask of it.

mod files;
mod scope;
mod urls;
mod warming;

use tensorweir_monitoring::inspect::{CacheSnapshot, Command, Page, Query, Refusal, Snapshot, Source};

use self::scope::Selection;
pub(crate) use self::scope::canonical;
pub(crate) use self::urls::ReadUrls;
pub(crate) use self::warming::Warmer;
use crate::filesystem::Shared;

/// A stat TTL from here on, a century, stands for `forever`.
const FOREVER_SECONDS: f64 = 100.0 * 365.0 * 86_400.0;

impl Shared {
    pub(crate) fn cache_snapshot(&self) -> CacheSnapshot {
        let mut snapshot = self.cache.snapshot();
        snapshot.origin_bytes = self.metrics.bytes();
        snapshot.origin_requests = self.metrics.requests();
        snapshot.stat_ttl_seconds =
            Some(self.versions.ttl().as_secs_f64()).filter(|&seconds| seconds < FOREVER_SECONDS);
        snapshot.files = self.versions.entries().indexed_len() as u64;
        snapshot.urls = self.read_urls.list().into_iter().map(|url| self.unconfined(url)).collect();
        snapshot.urls.sort_unstable();
        snapshot.warming = self.warmer.progress();
        snapshot
    }

    fn evict(&self, url: &str) -> Result<(), Refusal> {
        // A row of the list of files may have a URL that cannot be typed, such as a wrapped store's.
        let row = url.into();
        let object = match self.versions.entries().peek(&row).and_then(|_| self.known_object(&row)) {
            Some(object) => Ok(object),
            None => match self.select(url)? {
                Selection::Served { url, .. } => self.resolve(&url),
                Selection::Known(_) => self.resolve(url),
            },
        };
        self.versions.evict(&object.map_err(|error| Refusal::Invalid(error.to_string()))?);
        Ok(())
    }
}

impl Source for Shared {
    fn snapshot(&self) -> Snapshot {
        Snapshot::Cache(self.cache_snapshot())
    }

    fn query(&self, query: &Query) -> Result<Page, Refusal> {
        Ok(self.files(query))
    }

    fn command(&self, command: &Command) -> Result<(), Refusal> {
        match command {
            Command::Evict { url } => self.evict(url),
            Command::Warm { url } => self.warmer.start(self.select(url)?, self.versions.runtime()),
            _ => Err(Refusal::Unsupported),
        }
    }
}
