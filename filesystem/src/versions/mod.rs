//! Which version each file had when its origin was last asked.
//!
//! A [`Resolver`] gives an open or a stat its version. The [`LiveOrigin`] does so from a [`Table`] for each bucket,
//! which `renewal` keeps fresh with listings and `archive` keeps on disk.

mod archive;
mod format;
mod live;
mod metrics;
mod page;
mod renewal;
mod resolver;
mod row;
mod stamp;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tensorweir_cache::{BlockCache, FileKey};
use tensorweir_monitoring::container_memory;
use tokio::time::Instant;

use self::archive::{Archive, Save};
pub(crate) use self::live::LiveOrigin;
use self::renewal::Renewal;
pub(crate) use self::resolver::{Lookup, Purpose, Resolved, Resolver};
use self::row::{Evidence, Interest, Known, State, Status};
use self::stamp::{Stamp, Timeline};
use self::table::{Table, Totals};
use crate::Metadata;
use crate::location::as_directory;
use crate::lock::{Answer, Views};
use crate::origin::{Object, Origin};

/// The tables may always take this much, which holds about half a million files.
const LEAST_ROOM: u64 = 64 << 20;
/// About what a file takes, with its name.
const FILE_BYTES: u64 = 128;
const SAVE_INTERVAL: Duration = Duration::from_secs(5);

/// The tables of all buckets. It keeps the block cache in step: a version that is known to be gone loses its
/// blocks, unless a lock names it.
pub(crate) struct Versions {
    /// By [`Origin::root`].
    buckets: Mutex<BTreeMap<String, Arc<Bucket>>>,
    totals: Arc<Totals>,
    limits: Limits,
    timeline: Timeline,
    ttl: Duration,
    cache: BlockCache,
    pub(crate) views: Views,
}

/// What is known of one bucket.
pub(crate) struct Bucket {
    table: Table,
    /// `None` where listings never stand in for HEADs.
    renewal: Option<Renewal>,
    archive: Option<Archive>,
}

/// How large the tables may grow together.
pub(crate) struct Limits {
    rows: usize,
    bytes: usize,
}

impl Limits {
    /// Enough for the small files that the tiers can hold, or for `files` if the user has named a number.
    pub(crate) fn new(cache: &BlockCache, files: Option<u64>) -> Self {
        let for_tiers = (cache.memory_budget() / 4).max(cache.disk_budget().unwrap_or(0) / 256);
        let wanted = for_tiers.max(files.unwrap_or(0).saturating_mul(FILE_BYTES));
        let bytes = wanted.min(container_memory().map_or(1 << 30, |memory| memory / 8)).max(LEAST_ROOM);
        let fit = |number: u64| number.try_into().unwrap_or(usize::MAX);
        Self { rows: fit(files.unwrap_or(u64::MAX)), bytes: fit(bytes) }
    }
}

impl Versions {
    pub(crate) fn new(ttl: Duration, limits: Limits, cache: BlockCache) -> Arc<Self> {
        let (buckets, totals, views) = Default::default();
        Arc::new(Self { buckets, totals, limits, timeline: Timeline::new(), ttl, cache, views })
    }

    /// How long a version is trusted.
    pub(crate) fn ttl(&self) -> Duration {
        self.ttl
    }

    pub(crate) fn ttl_of(&self, object: &Object) -> Duration {
        object.origin.own_ttl(object.key()).unwrap_or(self.ttl)
    }

    /// How many files the dashboard may show.
    pub(crate) fn shown_files(&self) -> usize {
        self.totals.shown.load(Relaxed)
    }

    /// Shows the URLs of those files from `start` on, in order. `visit` must not look anything up.
    pub(crate) fn visit_shown(&self, start: &str, mut visit: impl FnMut(&str) -> ControlFlow<()>) {
        _ = self.buckets().into_iter().try_for_each(|(mut url, bucket)| {
            let root = url.len();
            let Some(start) = start.strip_prefix(&url).or((*url > *start).then_some("")) else {
                return ControlFlow::Continue(());
            };
            let mut flow = ControlFlow::Continue(());
            bucket.table.visit_shown(start, |key| {
                url.replace_range(root.., key);
                flow = visit(&url);
                flow
            });
            flow
        });
    }

    /// The last known version of a file that a caller has come across, and how long ago that was checked.
    pub(crate) fn shown(&self, url: &str) -> Option<(Arc<Metadata>, Duration)> {
        let buckets = self.buckets.lock();
        let (root, bucket) = buckets.range(..=url.to_owned()).next_back()?;
        let known = bucket.table.row(url.strip_prefix(root)?).filter(|known| known.status.is_shown())?;
        let is_checked = known.status.at > Stamp::EARLIER_PROCESS;
        Some((
            known.version,
            if is_checked { self.timeline.now().since(known.status.at) } else { Duration::MAX },
        ))
    }

    pub(crate) fn last_known(&self, object: &Object) -> Option<Arc<Metadata>> {
        self.table(object).file(object.public_key()).map(|known| known.version)
    }

    /// The last known version, and how long it has been since it was good for a read. If it never was, for ever.
    pub(crate) fn last_confirmed(&self, object: &Object) -> Option<(Arc<Metadata>, Duration)> {
        match object.ask_lock() {
            Some(Answer::File(version)) => return Some((version.into(), Duration::ZERO)),
            Some(_) => return None,
            None => {}
        }
        let known = self.table(object).file(object.public_key())?;
        let checked = known.checked().filter(|_| known.status.evidence >= Evidence::CachedBytes);
        Some((known.version, checked.map_or(Duration::MAX, |at| self.timeline.now().since(at))))
    }

    /// Whether the origin has shown `version` to be current in a request that began after `time`.
    pub(crate) fn was_checked_since(&self, object: &Object, version: &Metadata, time: Instant) -> bool {
        self.table(object).has_checked(object.public_key(), version, self.timeline.at(time))
    }

    /// How long ago a file below `folder` was seen, if that was within the TTL.
    pub(crate) fn age_of_contents(&self, folder: &Object) -> Option<Duration> {
        let (now, prefix) = (self.timeline.now(), as_directory(folder.public_key()));
        // A web server has no folders, and a local one may have gone with its files.
        let table = folder.origin.may_list().then(|| self.table(folder))?;
        Some(now.since(table.check_below(&prefix, now.oldest_within(self.ttl_of(folder)))?))
    }

    /// Notes what a caller's listing showed, which began at `asked`.
    pub(crate) fn observe(&self, object: &Object, version: Metadata, asked: Instant) {
        let news = Status::new(self.timeline.at(asked), State::File, Evidence::Listing, Interest::Listed);
        self.learn(self.table(object), object.public_key(), &version, news);
    }

    /// Notes a version whose bytes this process has written and cached. Someone else may have written since, so the
    /// next open still asks, but with no download.
    pub(crate) fn note_written(&self, object: &Object, version: &Metadata) {
        let news = Status::new(self.timeline.tick(), State::Doubted, Evidence::CachedBytes, Interest::Listed);
        self.learn(self.table(object), object.public_key(), version, news);
    }

    /// Notes that `version` is gone, so that the next open asks. Another version that is known may be older
    /// still, and an answer on its way may be this one, so both are forgotten. The other keeps its blocks.
    pub(crate) fn discard(&self, object: &Object, version: &Metadata) {
        self.forget(object);
        self.drop_blocks(object, version);
    }

    /// Forgets whatever is known of `object`. No answer to a request that began earlier brings it back.
    pub(crate) fn evict(&self, object: &Object) {
        let known = self.last_known(object);
        self.forget(object);
        if let Some(version) = known {
            self.drop_blocks(object, &version);
        }
    }

    /// Forgets every version, and the answers that are on their way.
    pub(crate) fn forget_all(&self) {
        self.buckets().iter().for_each(|(_, bucket)| bucket.table.clear(self.timeline.tick()));
    }

    /// Hands all that has changed to the disk tier.
    pub(crate) async fn save(&self) {
        for (_, bucket) in self.buckets() {
            if let Some(archive) = &bucket.archive {
                archive.save(&self.cache, &bucket.table, Save::Changed).await;
            }
        }
    }

    /// The buckets with their roots, in the order of their files' URLs.
    fn buckets(&self) -> Vec<(String, Arc<Bucket>)> {
        self.buckets.lock().iter().map(|(root, bucket)| (root.clone(), Arc::clone(bucket))).collect()
    }

    fn bucket<'a>(&self, origin: &'a Origin) -> &'a Arc<Bucket> {
        // By the root, since a wrapped store makes an origin for each call that carries extensions.
        origin.known.get_or_init(|| {
            let mut buckets = self.buckets.lock();
            if buckets.len().is_power_of_two() {
                // Those of stores that were dropped, once they have been thinned to nothing.
                buckets.retain(|_, bucket| Arc::strong_count(bucket) > 1 || bucket.table.files() > 0);
            }
            let new = || {
                // Where each file is checked by itself, that request tells all that a record could.
                let is_stored = origin.may_list() && origin.may_persist() && self.cache.has_disk();
                let is_trusted = !self.ttl.max(origin.longest_own_ttl()).is_zero();
                Arc::new(Bucket {
                    table: Table::new(Arc::clone(&self.totals)),
                    renewal: (origin.may_list() && is_trusted).then(Renewal::default),
                    archive: (is_stored && is_trusted).then(|| Archive::new(origin.namespace())),
                })
            };
            Arc::clone(buckets.entry(origin.root().to_owned()).or_insert_with(new))
        })
    }

    fn table<'a>(&self, object: &'a Object) -> &'a Table {
        &self.bucket(&object.origin).table
    }

    fn learn(&self, table: &Table, key: &str, version: &Metadata, news: Status) {
        table.learn(key, version, news);
        self.make_room();
    }

    fn forget(&self, object: &Object) {
        let removed = Status::removed(self.timeline.tick());
        self.learn(self.table(object), object.public_key(), &Metadata::default(), removed);
    }

    fn make_room(&self) {
        let Totals { rows, bytes, .. } = &*self.totals;
        // A page may have little to give, and whoever adds the next row tries again.
        for _ in 0..8 {
            if rows.load(Relaxed) <= self.limits.rows && bytes.load(Relaxed) <= self.limits.bytes {
                return;
            }
            // Each page of any bucket is as likely to be picked.
            let buckets = self.buckets.lock();
            let pages = |bucket: &Arc<Bucket>| bucket.table.pages();
            let (mut passed, pick) =
                (0, fastrand::usize(..buckets.values().map(pages).sum::<usize>().max(1)));
            let picked = buckets.values().find(|bucket| {
                passed += pages(bucket);
                passed > pick
            });
            if let Some(bucket) = picked {
                bucket.table.thin();
            }
        }
    }

    /// Reads what an earlier process knew of `object`.
    async fn load(&self, object: &Object) {
        let bucket = self.bucket(&object.origin);
        if let Some(archive) = &bucket.archive {
            archive.load(&self.cache, &bucket.table, object.public_key()).await;
            self.make_room();
        }
    }

    /// Shows the files below `root` that earlier processes have read.
    pub(crate) async fn show_stored(&self, root: &Object) {
        let Bucket { table, archive: Some(archive), .. } = &**self.bucket(&root.origin) else { return };
        for start in archive.pages_below(&self.cache, table, root.public_key()).await {
            let rows = archive.read_page(&self.cache, &start).await.unpack();
            for (key, version, evidence) in rows.filter(|(key, ..)| key.starts_with(root.public_key())) {
                let status = Status::new(Stamp::EARLIER_PROCESS, State::Doubted, evidence, Interest::Listed);
                self.learn(table, &key, &version, status);
            }
        }
    }

    /// Has the table of `origin` saved in the background, so that a process which is killed loses little.
    fn save_soon(self: &Arc<Self>, origin: &Origin) {
        let bucket = self.bucket(origin);
        let Some(archive) = &bucket.archive else { return };
        archive.has_news.store(true, Relaxed);
        let Ok(turn) = Arc::clone(&archive.task).try_lock_owned() else { return };
        let (versions, bucket) = (Arc::downgrade(self), Arc::clone(bucket));
        tokio::spawn(async move {
            let _turn = turn;
            loop {
                tokio::time::sleep(SAVE_INTERVAL).await;
                let (Some(versions), Some(archive)) = (versions.upgrade(), &bucket.archive) else { return };
                let which = if archive.has_news.swap(false, Relaxed) { Save::HalfNew } else { Save::Changed };
                archive.save(&versions.cache, &bucket.table, which).await;
                if which == Save::Changed && !archive.has_news.load(Relaxed) {
                    return;
                }
            }
        });
    }

    fn drop_blocks(&self, object: &Object, version: &Metadata) {
        if let Some(key) = file_key(object, version).filter(|_| !self.views.name(object, version)) {
            self.cache.remove(&key);
        }
    }
}

/// What the blocks of `version` are filed under, if it can be cached.
pub(crate) fn file_key(object: &Object, version: &Metadata) -> Option<FileKey> {
    Some(FileKey::new(object.namespace(), object.public_key(), version.signature()?))
}
