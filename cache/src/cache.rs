//! The cache as a whole.

use std::fmt;
use std::sync::{Arc, Weak};

use tensorweir_monitoring::container_memory;
use tensorweir_monitoring::inspect::{self, CacheSnapshot, Registration};

use crate::disk::{self, DiskTier};
use crate::downloads::Downloads;
use crate::explain::Cause;
use crate::memory::Memory;
use crate::metrics::Metrics;
use crate::readahead::{Allowance, Streams};
use crate::shared::SharedTier;
use crate::timesheet::Exporter;
use crate::{BlockCacheBuilder, CachedFile, Eviction, Fetcher, FileKey, Result, Timesheet};

/// A cache of blocks of files. Clones refer to the same cache.
#[derive(Clone)]
pub struct BlockCache(Arc<Engine>);

/// The parts that open files and their fetches share.
pub(crate) struct Engine {
    pub(crate) block_size: u64,
    pub(crate) memory: Memory,
    pub(crate) disk: Option<DiskTier>,
    pub(crate) shared: Option<Arc<SharedTier>>,
    pub(crate) allowance: Arc<Allowance>,
    pub(crate) streams: Streams,
    pub(crate) downloads: Downloads,
    pub(crate) metrics: Metrics,
    pub(crate) timesheet: Timesheet,
    eviction: Eviction,
    machine_memory: u64,
    registration: Registration,
}

impl Engine {
    /// The free bytes, if read-ahead beyond them would cost hits. With a disk, it costs only a read from there.
    pub(crate) fn room_to_spare(&self) -> Option<u64> {
        (self.disk.is_none() && self.memory.is_room_precious()).then(|| self.memory.free())
    }
}

impl BlockCache {
    /// Starts from the default settings.
    pub fn builder() -> BlockCacheBuilder {
        BlockCacheBuilder::default()
    }

    pub(crate) fn new(settings: BlockCacheBuilder) -> Result<Self> {
        let servers = settings.shared.clone().transpose()?;
        let registration = settings.registry.register_source(&settings.name);
        let metrics = Metrics::new(&settings.registry, registration.name())?;
        let timesheet = Timesheet::new(settings.clock.clone());
        settings.registry.component::<Exporter>()?.add(registration.name(), &timesheet);
        let disk =
            settings.dir.as_ref().map(|dir| DiskTier::new(dir, &settings, registration.name(), &metrics));
        let shared = servers.map(|servers| SharedTier::new(&servers, &settings, registration.name()));
        Ok(Self(Arc::new(Engine {
            disk: disk.transpose()?,
            shared: shared.transpose()?,
            block_size: settings.block_size,
            memory: Memory::new(&settings, &metrics),
            allowance: Arc::new(Allowance::new(settings.memory, settings.block_size, settings.clock)),
            streams: Streams::default(),
            downloads: Downloads::new(settings.memory),
            metrics,
            timesheet,
            machine_memory: container_memory().unwrap_or(0),
            eviction: settings.eviction,
            registration,
        })))
    }

    pub(crate) fn engine(&self) -> &Engine {
        &self.0
    }

    /// A handle on one version of a file, whose missing blocks come from `fetcher`. This does no I/O.
    pub fn open(&self, key: FileKey, fetcher: Arc<dyn Fetcher>) -> CachedFile {
        CachedFile { engine: self.0.clone(), key, fetcher }
    }

    /// The value of this cache's `cache` label.
    pub fn name(&self) -> &str {
        self.0.registration.name()
    }

    /// The unit of caching in bytes.
    pub fn block_size(&self) -> u64 {
        self.0.block_size
    }

    /// How many bytes of this version are in memory.
    pub fn cached_bytes(&self, key: &FileKey) -> u64 {
        self.0.memory.blocks_of(key).iter().map(|block| block.bytes().len() as u64).sum()
    }

    /// Whether the disk holds the block at `offset` of any version of a file. If so, it pays to learn the
    /// signature without a download.
    #[doc(hidden)]
    pub async fn may_hold(&self, namespace: &str, name: &str, offset: u64) -> bool {
        let Some(disk) = &self.0.disk else { return false };
        disk.may_hold(namespace, name, offset / self.0.block_size).await
    }

    /// Whether a shared tier is in use. If so, it pays to learn a signature without a download: another node
    /// may have made that, or be about to.
    #[doc(hidden)]
    pub async fn is_sharing(&self) -> bool {
        let Some(shared) = &self.0.shared else { return false };
        shared.is_up().await
    }

    /// Waits until queued blocks are written. It gives up on the shared tier after 5 s, and on a disk that
    /// gets nowhere for 10 s.
    pub async fn flush(&self) {
        if let Some(shared) = &self.0.shared {
            shared.flush().await;
        }
        if let Some(disk) = &self.0.disk {
            disk.flush().await;
        }
    }

    /// Drops the blocks of this version, those on disk soon after. Reads and fetches under way are not disturbed.
    pub fn remove(&self, key: &FileKey) {
        self.0.memory.remove(key);
        if let Some(disk) = &self.0.disk {
            disk.remove(key);
        }
    }

    /// Drops all blocks from memory. Reads and fetches under way are not disturbed.
    pub fn clear(&self) {
        self.0.memory.clear();
    }

    /// Counts bytes that a reader got past the cache, because their file has no signature.
    #[doc(hidden)]
    pub fn count_uncacheable(&self, bytes: u64) {
        self.0.metrics.uncacheable_bytes.increment_by(bytes);
        self.0.metrics.missed(Cause::NotCacheable, bytes);
    }

    /// Where the time of readers and fetchers is counted. The cache enters the waits for its blocks itself.
    #[doc(hidden)]
    pub fn timesheet(&self) -> &Timesheet {
        &self.0.timesheet
    }

    /// The cache's state. What only the fetchers know, such as the number of requests, is left at 0.
    pub fn snapshot(&self) -> CacheSnapshot {
        let mut snapshot = CacheSnapshot::default();
        snapshot.block_size = self.0.block_size;
        snapshot.eviction = self.0.eviction.to_string();
        snapshot.memory = self.0.memory.usage();
        snapshot.disk = self.0.disk.as_ref().map(DiskTier::usage);
        snapshot.shared = self.0.shared.as_deref().map(SharedTier::snapshot);
        snapshot.read_bytes = self.0.metrics.read_by_source();
        snapshot.uncacheable_bytes = self.0.metrics.uncacheable_bytes.value();
        snapshot.missed_bytes = self.0.metrics.missed_by_cause();
        snapshot.wasted_bytes = self.0.metrics.wasted_bytes.value();
        snapshot.machine_memory_bytes = self.0.machine_memory;
        let working_set = self.0.memory.working_set();
        snapshot.working_set_bytes = working_set.memory;
        snapshot.working_set_disk_bytes = disk::budget_for(working_set.disk);
        snapshot.predictions = self.0.memory.predictions();
        snapshot
    }

    /// Shows `source` on the registry's dashboards, under this cache's name.
    #[doc(hidden)]
    pub fn publish(&self, source: Weak<dyn inspect::Source>) {
        self.0.registration.publish(source);
    }
}

impl fmt::Debug for BlockCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockCache").field("name", &self.name()).finish_non_exhaustive()
    }
}
