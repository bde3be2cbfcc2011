//! The cache as a whole.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use tensorweir_inspect::{self as inspect, CacheSnapshot};
use tensorweir_monitoring::container_memory;
use tensorweir_monitoring::jobs::{Account, Footprint};

use crate::block::SharedPlace;
use crate::caller::Caller;
use crate::disk::{self, DiskCache};
use crate::engine::{Engine, measure};
use crate::error::Result;
use crate::explain::Cause;
use crate::fetcher::Fetcher;
use crate::file::CachedFile;
use crate::key::FileKey;
use crate::open_file::OpenFile;
use crate::read_plan::ReadPlan;
use crate::shared::SharedTier;
use crate::timesheet::Meter;
use crate::{ranges, sizing};

/// A cache of blocks of files. Clones refer to the same cache.
#[derive(Clone)]
pub struct BlockCache {
    pub(crate) engine: Arc<Engine>,
    machine_memory: u64,
}

impl BlockCache {
    pub(crate) fn new(engine: Engine) -> Self {
        Self { engine: Arc::new(engine), machine_memory: container_memory().unwrap_or(0) }
    }

    /// A handle on one version of a file, whose missing blocks come from `fetcher`. This does no I/O.
    pub fn open(&self, key: FileKey, fetcher: Arc<dyn Fetcher>) -> CachedFile {
        CachedFile(OpenFile { engine: Arc::clone(&self.engine), key, fetcher, caller: Caller::default() })
    }

    /// An empty plan of what `job` will read.
    pub fn plan(&self, job: Option<&Account>) -> ReadPlan {
        ReadPlan::new(Arc::clone(&self.engine), self.engine.account(job).clone())
    }

    /// What to ask for in the request that learns an unknown file's version, if its reader wants `length` bytes
    /// from `offset`, or reads on from there. The reply is for [`CachedFile::adopt`].
    pub fn first_fetch(&self, offset: u64, length: Option<u64>) -> Range<u64> {
        sizing::first_fetch(offset, length, self.engine.block_size)
    }

    /// The value of this cache's `cache` label.
    pub fn name(&self) -> &str {
        self.engine.registration.name()
    }

    /// The unit of caching in bytes.
    pub fn block_size(&self) -> u64 {
        self.engine.block_size
    }

    /// The budget of the memory tier.
    pub fn memory_budget(&self) -> u64 {
        self.engine.memory.capacity()
    }

    /// The budget of the disk tier, if there is one. A default one is 0 until the folder has been opened.
    pub fn disk_budget(&self) -> Option<u64> {
        Some(self.engine.disk.as_ref()?.usage().capacity_bytes)
    }

    /// Whether there is a disk tier.
    pub fn has_disk(&self) -> bool {
        self.engine.disk.is_some()
    }

    /// How many bytes of this version are in memory.
    pub fn cached_bytes(&self, key: &FileKey) -> u64 {
        ranges::covered(
            self.engine.memory.blocks_of(key).iter().map(|block| &block.key.range),
            &(0..key.size()),
        )
    }

    /// Whether the disk holds any bytes of any version of a file. If so, it pays to learn the signature without
    /// a download.
    pub async fn may_hold(&self, namespace: &str, name: &str) -> bool {
        let Some(disk) = &self.engine.disk else { return false };
        disk.has_any_version(namespace, name).await
    }

    /// Keeps up to 1 MiB under `name` with the disk tier, if there is one. Like a block, it may be lost.
    pub async fn save_record(&self, name: &str, bytes: Bytes) {
        if let Some(disk) = &self.engine.disk {
            disk.save(name, bytes).await;
        }
    }

    /// What any process has last saved under `name`.
    pub async fn load_record(&self, name: &str) -> Option<Bytes> {
        self.engine.disk.as_ref()?.load(name).await
    }

    /// Whether a shared tier is in use. If so, it pays to learn a signature without a download: another node
    /// may have made that, or be about to.
    #[doc(hidden)]
    pub async fn is_sharing(&self) -> bool {
        let Some(shared) = &self.engine.shared else { return false };
        shared.is_up().await
    }

    /// Waits until queued blocks are written. It gives up on the shared tier after 5 s, and on a disk that
    /// gets nowhere for 10 s.
    pub async fn flush(&self) {
        if let Some(shared) = &self.engine.shared {
            shared.flush().await;
        }
        if let Some(disk) = &self.engine.disk {
            disk.flush().await;
        }
    }

    /// Drops the blocks of this version, those on disk soon after. Reads and fetches under way are not disturbed.
    pub fn remove(&self, key: &FileKey) {
        self.engine.memory.remove(key);
        if let Some(disk) = &self.engine.disk {
            disk.remove(key);
        }
    }

    /// Drops all blocks from memory. Reads and fetches under way are not disturbed.
    pub fn clear(&self) {
        self.engine.memory.clear();
    }

    /// Where a piece from a [`Reader`](crate::Reader) lies in [shareable memory](crate::BlockCacheBuilder::shareable_memory),
    /// if it does. The bytes there stay as they are until the piece is dropped.
    pub fn locate(&self, piece: &[u8]) -> Option<SharedPlace> {
        self.engine.memory.budget().locate(piece)
    }

    /// A segment of shareable memory as a read-only file, for another process to map.
    pub fn open_segment(&self, segment: usize) -> Result<std::fs::File> {
        Ok(self.engine.memory.budget().open_segment(segment)?)
    }

    /// Counts bytes that a reader got past the cache, because their file has no signature.
    #[doc(hidden)]
    pub fn count_uncacheable(&self, job: Option<&Account>, bytes: u64) {
        self.engine.metrics.uncacheable_bytes.increment_by(bytes);
        self.engine.metrics.missed(self.engine.account(job), Cause::NotCacheable, bytes);
    }

    /// Where the time of a job's readers and fetchers is counted. The cache enters the waits for its blocks itself.
    #[doc(hidden)]
    pub fn meter(&self, job: Option<&Account>) -> Meter {
        self.engine.meter(job)
    }

    /// Notes a file that `job` has been told of, so that the size of its data is known before it has read them all.
    #[doc(hidden)]
    pub fn note_listed(&self, job: Option<&Account>, key: &FileKey) {
        let (place, _) = measure(&key.block(0..key.size()));
        self.engine.account(job).note_listed(&place, self.footprint(key));
    }

    /// About the room that all of this version takes.
    #[doc(hidden)]
    pub fn footprint(&self, key: &FileKey) -> Footprint {
        let (size, block_size) = (key.size(), self.engine.block_size);
        let (_, first) = measure(&key.block(0..size.min(block_size)));
        let whole = |bytes: u64| (bytes as f64 * (size as f64 / block_size as f64).max(1.0)) as u64;
        Footprint { memory: whole(first.memory), disk: whole(first.disk) }
    }

    /// The budget that a disk tier needs for blocks of this footprint.
    #[doc(hidden)]
    pub fn disk_budget_for(footprint: u64) -> u64 {
        disk::budget_for(footprint)
    }

    /// The cache's state. What only the fetchers know, such as the number of requests, is left at 0.
    pub fn snapshot(&self) -> CacheSnapshot {
        let mut snapshot = CacheSnapshot::default();
        snapshot.block_size = self.engine.block_size;
        snapshot.eviction = self.engine.eviction.to_string();
        snapshot.memory = self.engine.memory.usage();
        snapshot.disk = self.engine.disk.as_ref().map(DiskCache::usage);
        snapshot.shared = self.engine.shared.as_deref().map(SharedTier::snapshot);
        snapshot.read_bytes = self.engine.metrics.read_by_source();
        snapshot.uncacheable_bytes = self.engine.metrics.uncacheable_bytes.value();
        snapshot.missed_bytes = self.engine.metrics.missed_by_cause();
        snapshot.wasted_bytes = self.engine.metrics.wasted_bytes.value();
        snapshot.machine_memory_bytes = self.machine_memory;
        let working_set = self.engine.working_set.lock().total();
        snapshot.working_set_bytes = working_set.memory;
        snapshot.working_set_disk_bytes = disk::budget_for(working_set.disk);
        snapshot.predictions = self
            .engine
            .forecast
            .predictions(snapshot.read_bytes.total().saturating_sub(snapshot.uncacheable_bytes));
        snapshot
    }

    /// Shows `source` on the registry's dashboards, under this cache's name.
    #[doc(hidden)]
    pub fn publish(&self, source: Weak<dyn inspect::Source>) {
        self.engine.registration.publish(source);
    }
}

impl fmt::Debug for BlockCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockCache").field("name", &self.name()).finish_non_exhaustive()
    }
}
