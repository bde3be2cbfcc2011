//! A cache's settings and collaborators.

use std::path::PathBuf;
use std::sync::Arc;

use tensorweir_monitoring::{Registry, container_memory};

use crate::shared::Servers;
use crate::{BlockCache, Clock, Disk, Error, ErrorKind, Eviction, Result, SystemClock, SystemDisk};

const MAX_BLOCK_SIZE: u64 = 1 << 30;

/// Sets up a [`BlockCache`].
#[derive(Debug, Clone)]
#[must_use]
pub struct BlockCacheBuilder {
    pub(crate) registry: Registry,
    pub(crate) name: String,
    pub(crate) memory: u64,
    pub(crate) block_size: u64,
    pub(crate) eviction: Eviction,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) dir: Option<PathBuf>,
    pub(crate) disk_budget: Option<u64>,
    pub(crate) disk: Arc<dyn Disk>,
    /// Settings that are wrong are reported by `build`.
    pub(crate) shared: Option<Result<Servers>>,
}

impl Default for BlockCacheBuilder {
    fn default() -> Self {
        Self {
            registry: Registry::global(),
            name: "default".into(),
            memory: container_memory().map_or(u64::MAX, |all| all / 4).min(1 << 30),
            block_size: 1 << 20,
            eviction: Eviction::default(),
            clock: Arc::new(SystemClock),
            dir: None,
            disk_budget: None,
            disk: Arc::new(SystemDisk),
            shared: None,
        }
    }
}

impl BlockCacheBuilder {
    /// Where the metrics go. The default is the global registry.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    /// The value of the `cache` label, `default` unless set. A name that is in use gets a number.
    pub fn name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The budget in bytes for cached, in-flight and read-ahead blocks and their bookkeeping.
    ///
    /// The default is 1 GiB, or a quarter of the container's memory if that is less. Where not even one
    /// block fits, reads pass straight through.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }

    /// The unit of caching in bytes, up to 1 GiB. The default is 1 MiB.
    pub fn block_size(self, bytes: u64) -> Self {
        Self { block_size: bytes, ..self }
    }

    /// What a full cache keeps.
    pub fn eviction(self, eviction: Eviction) -> Self {
        Self { eviction, ..self }
    }

    /// What tells the time.
    pub fn clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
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
        if !(1..=MAX_BLOCK_SIZE).contains(&self.block_size) {
            let message = format!("the block size must be from 1 byte to 1 GiB, not {}", self.block_size);
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        if self.disk_budget.is_some() && self.dir.is_none() {
            return Err(Error::new(ErrorKind::Invalid, "a budget for the disk cache needs a folder for it"));
        }
        BlockCache::new(self)
    }
}
