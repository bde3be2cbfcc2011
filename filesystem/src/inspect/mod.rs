//! What a dashboard sees of a filesystem, and may ask of it.

mod files;
mod scope;
mod urls;
mod warming;

use tensorweir_inspect::{CacheSnapshot, Command, FailingOrigin, Page, Query, Refusal, Snapshot, Source};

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
        snapshot.listing_bytes = self.metrics.listing_bytes();
        snapshot.origin_requests = self.metrics.requests();
        snapshot.stat_ttl_seconds =
            Some(self.versions.ttl().as_secs_f64()).filter(|&seconds| seconds < FOREVER_SECONDS);
        snapshot.files = self.versions.shown_files() as u64;
        snapshot.urls = self.read_urls.list().into_iter().map(|url| self.unconfined(url)).collect();
        snapshot.urls.sort_unstable();
        snapshot.locks = self.versions.views.latest();
        snapshot.uploads = self.metrics.uploads.snapshot();
        for upload in &mut snapshot.uploads {
            upload.url = self.unconfined(std::mem::take(&mut upload.url));
        }
        snapshot.warming = self.warmer.progress();
        snapshot.failing = self.failing_origins();
        snapshot
    }

    fn failing_origins(&self) -> Vec<FailingOrigin> {
        let mut failures: Vec<_> = self
            .origins
            .iter()
            .filter_map(|origin| Some((origin.key().clone(), origin.health.failure()?)))
            .collect();
        failures.sort_unstable();
        let describe = |(root, reason)| {
            let mut origin = FailingOrigin::default();
            (origin.url, origin.reason) = (self.unconfined(root), reason);
            origin
        };
        failures.into_iter().map(describe).collect()
    }
}

impl Source for Shared {
    fn snapshot(&self) -> Snapshot {
        self.warmer.show_stored_files();
        Snapshot::Cache(self.cache_snapshot())
    }

    fn query(&self, query: &Query) -> Result<Page, Refusal> {
        self.warmer.show_stored_files();
        Ok(self.files(query))
    }

    fn command(&self, command: &Command) -> Result<(), Refusal> {
        match command {
            Command::Evict { url } => self.evict(url),
            Command::Warm { url } => self.warmer.start(self.select(url)?),
            Command::CancelWarming => {
                self.warmer.cancel();
                Ok(())
            }
            _ => Err(Refusal::Unsupported),
        }
    }
}
