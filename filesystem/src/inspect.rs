//! What a dashboard sees of a filesystem.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tensorweir_monitoring::inspect::{
    CacheSnapshot, Command, FileRow, Page, Query, Refusal, Snapshot, Source,
};

use crate::Metadata;
use crate::filesystem::Shared;

impl Shared {
    pub(crate) fn cache_snapshot(&self) -> CacheSnapshot {
        let mut snapshot = self.cache.snapshot();
        snapshot.origin_bytes = self.metrics.bytes();
        snapshot.origin_requests = self.metrics.requests();
        // A century or more stands for `forever`.
        let ttl = Some(self.versions.ttl()).filter(|ttl| ttl.as_secs() < 100 * 365 * 86_400);
        snapshot.stat_ttl_seconds = ttl.map(|ttl| ttl.as_secs_f64());
        snapshot
    }

    fn row(&self, url: &str, metadata: &Metadata, age: Duration) -> FileRow {
        let mut row = FileRow::default();
        row.url = url.to_owned();
        row.size = metadata.size;
        row.signature = metadata.strong_etag().map(str::to_owned);
        row.age_seconds = age.as_secs_f64();
        row.cached_bytes =
            self.resolve(url).map_or(0, |object| self.versions.cached_bytes(&object, metadata));
        row
    }
}

impl Source for Shared {
    fn snapshot(&self) -> Snapshot {
        Snapshot::Cache(self.cache_snapshot())
    }

    fn query(&self, query: &Query) -> Result<Page, Refusal> {
        // The first page and one row more, found without sorting or copying the rest.
        let (size, mut first) = (query.page_size(), BTreeMap::<Arc<str>, _>::new());
        self.versions.for_each(|url, metadata, age| {
            let fits = first.len() <= size || first.last_key_value().is_some_and(|(last, _)| url < last);
            if fits && !metadata.is_dir && **url > *query.after && url.contains(&query.search) {
                first.insert(Arc::clone(url), (Arc::clone(metadata), age));
                if first.len() > size + 1 {
                    first.pop_last();
                }
            }
        });
        let mut page = Page::default();
        page.files =
            first.iter().take(size).map(|(url, (metadata, age))| self.row(url, metadata, *age)).collect();
        page.next = page.files.last().filter(|_| first.len() > size).map(|row| row.url.clone());
        Ok(page)
    }

    fn command(&self, command: &Command) -> Result<(), Refusal> {
        let Command::Evict { url } = command else { return Err(Refusal::Unsupported) };
        let object = self.resolve(url).map_err(|error| Refusal::Invalid(error.to_string()))?;
        self.versions.evict(&object);
        Ok(())
    }
}
