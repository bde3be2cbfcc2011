//! A cache's settings and collaborators.

use std::path::PathBuf;
use std::sync::Arc;

use tensorweir_monitoring::{Registry, container_memory};

use crate::cache::BlockCache;
use crate::clock::{Clock, SystemClock};
use crate::disk::{Disk, DiskCache, DiskSettings, SystemDisk};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::eviction::Eviction;
use crate::metrics::Metrics;
use crate::settings::Settings;
use crate::shared::{Servers, SharedTier};

const MAX_BLOCK_SIZE: u64 = 1 << 30;

/// Sets up a [`BlockCache`].
#[derive(Debug, Clone)]
#[must_use]
pub struct BlockCacheBuilder {
    pub(crate) settings: Settings,
    pub(crate) name: String,
    pub(crate) dir: Option<PathBuf>,
    pub(crate) disk_budget: Option<u64>,
    pub(crate) disk: Arc<dyn Disk>,
    /// Settings that are wrong are reported by `build`.
    pub(crate) shared: Option<Result<Servers>>,
}

impl Default for BlockCacheBuilder {
    fn default() -> Self {
        let settings = Settings {
            registry: Registry::global(),
            memory: container_memory().map_or(u64::MAX, |all| all / 4).min(1 << 30),
            is_shareable: false,
            block_size: 1 << 20,
            eviction: Eviction::default(),
            clock: Arc::new(SystemClock),
        };
        Self {
            settings,
            name: "default".into(),
            dir: None,
            disk_budget: None,
            disk: Arc::new(SystemDisk),
            shared: None,
        }
    }
}

impl BlockCache {
    /// Starts from the default settings.
    pub fn builder() -> BlockCacheBuilder {
        BlockCacheBuilder::default()
    }
}

impl BlockCacheBuilder {
    /// Where the metrics go. The default is the global registry.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.settings.registry = registry;
        self
    }

    /// The value of the `cache` label, `default` unless set. A name that is in use gets a number.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The budget in bytes for cached, in-flight and read-ahead blocks and their bookkeeping.
    ///
    /// The default is 1 GiB, or a quarter of the container's memory if that is less. Where not even one
    /// block fits, reads pass straight through.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.settings.memory = bytes;
        self
    }

    /// On Linux, keeps blocks in memory that other processes could map, which a forked child then lacks. New pages
    /// of that kind cost half as much again, so by default they are private.
    pub fn shareable_memory(mut self, is_shareable: bool) -> Self {
        self.settings.is_shareable = is_shareable;
        self
    }

    /// The unit of caching in bytes, up to 1 GiB. The default is 1 MiB.
    pub fn block_size(mut self, bytes: u64) -> Self {
        self.settings.block_size = bytes;
        self
    }

    /// What a full cache keeps.
    pub fn eviction(mut self, eviction: Eviction) -> Self {
        self.settings.eviction = eviction;
        self
    }

    /// What tells the time.
    pub fn clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.settings.clock = clock;
        self
    }

    /// Adds a disk tier in this folder, which is made if need be and which processes may share.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// The space in bytes that the blocks in the [`dir`](Self::dir) may take, whichever process wrote them.
    ///
    /// The default is 10 GiB, or half of the free space if that is less. Our own files count as free.
    pub fn disk_budget(self, bytes: u64) -> Self {
        Self { disk_budget: Some(bytes), ..self }
    }

    /// What does the disk tier's file operations.
    pub fn disk(self, disk: Arc<dyn Disk>) -> Self {
        Self { disk, ..self }
    }

    /// Adds a tier that machines share, between the disk and the origin.
    #[cfg(feature = "shared")]
    pub fn shared(self, servers: &crate::SharedCache) -> Self {
        Self { shared: Some(servers.servers()), ..self }
    }

    /// Makes the cache. This needs no runtime, waits for no disk or server, and allocates nothing for blocks yet.
    pub fn build(self) -> Result<BlockCache> {
        let settings = &self.settings;
        if !(1..=MAX_BLOCK_SIZE).contains(&settings.block_size) {
            let message = format!("the block size must be from 1 byte to 1 GiB, not {}", settings.block_size);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        if self.disk_budget.is_some() && self.dir.is_none() {
            return Err(Error::new(ErrorKind::Invalid, "a budget for the disk cache needs a folder for it"));
        }
        let servers = self.shared.clone().transpose()?;
        if settings.memory <= settings.block_size && (self.dir.is_some() || servers.is_some()) {
            tracing::warn!("blocks reach the other tiers through memory, whose budget is too small for one");
        }
        let registration = settings.registry.register_source(&self.name);
        let name = registration.name();
        let metrics = Metrics::new(&settings.registry, name)?;
        let disk = self.open_disk(name, &metrics).transpose()?;
        let shared = servers.map(|servers| SharedTier::new(&servers, settings, name)).transpose()?;
        Ok(BlockCache::new(Engine::new(settings, registration, metrics, disk, shared)?))
    }

    fn open_disk(&self, name: &str, metrics: &Metrics) -> Option<Result<DiskCache>> {
        Some(DiskCache::new(DiskSettings {
            dir: self.dir.as_ref()?,
            budget: self.disk_budget,
            memory: self.settings.memory,
            eviction: self.settings.eviction,
            clock: Arc::clone(&self.settings.clock),
            disk: Arc::clone(&self.disk),
            registry: &self.settings.registry,
            name,
            gauges: metrics.disk.clone(),
        }))
    }
}
