//! Settings of a filesystem.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tensorweir_cache::BlockCache;
use tensorweir_monitoring::Registry;

use crate::environment::{TensorFlow, setting};
use crate::filesystem::{Factory, Shared};
use crate::inspect::{ReadUrls, Warmer};
use crate::location::is_scheme;
use crate::lock::LockFirst;
use crate::old_versions::OldVersions;
use crate::origin::{Metrics, RetryConfig};
use crate::plan::Plans;
use crate::rights::Rights;
use crate::schemes::Schemes;
use crate::versions::{Limits, LiveOrigin, Versions};
use crate::write::{CachedWrites, Journal, ScratchSpace, WriteBudget};
use crate::{
    Backend, Disk, Error, ErrorKind, Eviction, FileSystem, Lock, Result, SourceConfig, check_budget,
    parse_duration, parse_local_path, parse_size,
};

const STAT_TTL: Duration = Duration::from_secs(5);

/// Builds a [`FileSystem`].
#[derive(Clone, Default)]
#[must_use]
pub struct FileSystemBuilder {
    registry: Option<Registry>,
    cache_memory: Option<u64>,
    shareable_memory: bool,
    cache_dir: Option<PathBuf>,
    cache_disk: Option<u64>,
    disk: Option<Arc<dyn Disk>>,
    #[cfg(feature = "shared")]
    shared_cache: Option<crate::SharedCache>,
    write_memory: Option<u64>,
    write_disk: Option<u64>,
    cache_writes: bool,
    upload_journal: Option<PathBuf>,
    block_size: Option<u64>,
    eviction: Eviction,
    stat_ttl: Option<Duration>,
    stale_if_error: Duration,
    stat_entries: Option<u64>,
    retry: RetryConfig,
    lock: Option<Lock>,
    built_in: Schemes,
    sources: Vec<(String, SourceConfig)>,
    schemes: BTreeMap<String, Factory>,
}

impl FileSystemBuilder {
    /// Starts from the clouds' variables, and `WEIR_CACHE_MEMORY`, `WEIR_CACHE_DIR`, `WEIR_CACHE_DISK`,
    /// `WEIR_BLOCK_SIZE`, `WEIR_STAT_TTL`, `WEIR_STALE_IF_ERROR`, `WEIR_ORIGIN_TIMEOUT`, `WEIR_EVICTION` and
    /// `WEIR_SHARED_CACHE` with its `_PASSWORD`, `_CA`, `_CERT` and `_KEY`.
    /// TensorFlow's `GCS_READ_CACHE_*` and `GCS_STAT_CACHE_*` stand in for those that are unset.
    pub fn from_env() -> Result<Self> {
        let eviction = |text: &str| {
            text.parse::<Eviction>().map_err(|error| Error::new(ErrorKind::Invalid, error.to_string()))
        };
        let cache_dir = std::env::var_os("WEIR_CACHE_DIR").filter(|dir| !dir.is_empty());
        let (tensorflow, retry) = (TensorFlow::from_env(STAT_TTL)?, RetryConfig::default());
        Ok(Self {
            cache_memory: setting("WEIR_CACHE_MEMORY", parse_budget)?.or(tensorflow.cache_memory),
            cache_dir: cache_dir.map(|dir| parse_local_path(dir.into())).transpose()?,
            cache_disk: setting("WEIR_CACHE_DISK", parse_budget)?,
            block_size: setting("WEIR_BLOCK_SIZE", parse_size)?.or(tensorflow.block_size),
            stat_ttl: setting("WEIR_STAT_TTL", parse_duration)?.or(tensorflow.stat_ttl),
            stale_if_error: setting("WEIR_STALE_IF_ERROR", parse_duration)?.unwrap_or_default(),
            stat_entries: tensorflow.stat_entries,
            retry: RetryConfig {
                timeout: setting("WEIR_ORIGIN_TIMEOUT", parse_duration)?.unwrap_or(retry.timeout),
                ..retry
            },
            eviction: setting("WEIR_EVICTION", eviction)?.unwrap_or_default(),
            #[cfg(feature = "shared")]
            shared_cache: crate::environment::shared_cache()?,
            built_in: Schemes::from_env()?,
            ..Self::default()
        })
    }

    /// Where metrics go. By default, the global registry.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// The budget for blocks. By default 1 GiB, and at most a quarter of the container's memory.
    pub fn cache_memory(self, bytes: u64) -> Self {
        Self { cache_memory: Some(bytes), ..self }
    }

    /// Keeps blocks in memory that other processes can map, as a node does for its clients.
    pub fn shareable_memory(self, is_shareable: bool) -> Self {
        Self { shareable_memory: is_shareable, ..self }
    }

    /// Keeps blocks in this folder too, where they outlive the process. Processes may share a folder.
    ///
    /// Call `FileSystem::flush_disk` before the program exits, or the blocks that are still queued are not stored.
    pub fn cache_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { cache_dir: Some(dir.into()), ..self }
    }

    /// The budget for the [`cache_dir`](Self::cache_dir). By default 10 GiB, and at most half the free space.
    pub fn cache_disk(self, bytes: u64) -> Self {
        Self { cache_disk: Some(bytes), ..self }
    }

    /// Keeps no blocks anywhere, whatever has been set.
    #[doc(hidden)]
    pub fn without_tiers(self) -> Self {
        Self {
            cache_memory: Some(0),
            cache_dir: None,
            cache_disk: None,
            #[cfg(feature = "shared")]
            shared_cache: None,
            ..self
        }
    }

    /// What does the file operations in the [`cache_dir`](Self::cache_dir).
    pub fn disk(self, disk: Arc<dyn Disk>) -> Self {
        Self { disk: Some(disk), ..self }
    }

    /// Shares blocks with other machines through these servers. Local files stay out of them.
    #[cfg(feature = "shared")]
    pub fn shared_cache(self, servers: crate::SharedCache) -> Self {
        Self { shared_cache: Some(servers), ..self }
    }

    /// The memory that all writes share, by default 128 MiB. What does not fit waits in temporary files.
    pub fn write_memory(self, bytes: u64) -> Self {
        Self { write_memory: Some(bytes), ..self }
    }

    /// The room in `TMPDIR` for a mount's open files and for writes on their way into the cache. By default, half of
    /// what is free there.
    pub fn write_disk(self, bytes: u64) -> Self {
        Self { write_disk: Some(bytes), ..self }
    }

    /// Keeps what is written in the cache, where that pushes out nothing that has been read. A node does so.
    ///
    /// A write goes to the disk tier if there is one, and else to memory, where it may take half of the free room.
    /// Until then its copy waits in `TMPDIR` and serves reads from there. On a busy machine, a read right after the
    /// write may still download one block.
    pub fn cache_writes(self, cache_writes: bool) -> Self {
        Self { cache_writes, ..self }
    }

    /// Notes each unfinished upload in this folder, for [`FileSystem::abort_orphaned_uploads`].
    pub fn upload_journal(self, folder: impl Into<PathBuf>) -> Self {
        Self { upload_journal: Some(folder.into()), ..self }
    }

    /// The unit of caching, by default 1 MiB.
    pub fn block_size(self, bytes: u64) -> Self {
        Self { block_size: Some(bytes), ..self }
    }

    /// Which blocks make room for new ones.
    pub fn eviction(self, eviction: Eviction) -> Self {
        Self { eviction, ..self }
    }

    /// How long a file's version is trusted without asking, by default 5 s. With zero, every open asks.
    pub fn stat_ttl(self, ttl: Duration) -> Self {
        Self { stat_ttl: Some(ttl), ..self }
    }

    /// While an origin is down, goes on trusting a file's version for this long after the stat TTL has ended.
    /// By default an open waits for the origin, and fails after the [`origin_timeout`](Self::origin_timeout).
    pub fn stale_if_error(self, grace: Duration) -> Self {
        Self { stale_if_error: grace, ..self }
    }

    /// How long a request is retried while it brings no progress, by default 60 s. Zero is one attempt.
    pub fn origin_timeout(mut self, timeout: Duration) -> Self {
        self.retry.timeout = timeout;
        self
    }

    /// How often a request is made while it brings no progress. By default, only the
    /// [`origin_timeout`](Self::origin_timeout) limits that.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.retry.attempts = attempts;
        self
    }

    /// How long an origin may send nothing before the attempt fails, by default 10 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.retry.idle_timeout = timeout;
        self
    }

    /// Sends requests unsigned and looks for no credentials, as public buckets need.
    pub fn anonymous(mut self, anonymous: bool) -> Self {
        self.built_in.anonymous = anonymous;
        self
    }

    /// Agrees to pay for requests and downloads, as a Requester Pays bucket on S3 demands.
    pub fn requester_pays(mut self, requester_pays: bool) -> Self {
        self.built_in.requester_pays = requester_pays;
        self
    }

    /// Reads by `lock`, as [`FileSystem::with_lock`] does.
    pub fn lock(self, lock: Lock) -> Self {
        Self { lock: Some(lock), ..self }
    }

    /// Settings for `s3://`.
    #[cfg(feature = "aws")]
    pub fn s3(mut self, s3: crate::S3Config) -> Self {
        self.built_in.s3 = s3;
        self
    }

    /// Settings for `gs://`.
    #[cfg(feature = "gcp")]
    pub fn gcs(mut self, gcs: crate::GcsConfig) -> Self {
        self.built_in.gcs = gcs;
        self
    }

    /// Settings for `az://`.
    #[cfg(feature = "azure")]
    pub fn azure(mut self, azure: crate::AzureConfig) -> Self {
        self.built_in.azure = azure;
        self
    }

    /// Settings for `http://` and `https://`.
    #[cfg(feature = "http")]
    pub fn http(mut self, http: crate::HttpConfig) -> Self {
        self.built_in.http = http;
        self
    }

    /// Settings for `hf://`.
    #[cfg(feature = "http")]
    pub fn hub(mut self, hub: crate::HubConfig) -> Self {
        self.built_in.hub = hub;
        self
    }

    /// Settings for what is below `url` only. Where sources lie inside each other, the innermost wins.
    pub fn source(mut self, url: impl Into<String>, config: SourceConfig) -> Self {
        self.sources.push((url.into(), config));
        self
    }

    /// Serves `name://bucket/key`, in place of a built-in scheme of that name. `backend` is given each
    /// bucket when it is first used, and should do no slow I/O.
    pub fn scheme(
        mut self,
        name: &str,
        backend: impl Fn(&str) -> Result<Arc<dyn Backend>> + Send + Sync + 'static,
    ) -> Self {
        self.schemes.insert(name.to_ascii_lowercase(), Arc::new(backend));
        self
    }

    /// Checks the settings. This needs no runtime and waits for no server.
    pub fn build(mut self) -> Result<FileSystem> {
        if self.retry.attempts == 0 || self.retry.idle_timeout.is_zero() {
            return Err(Error::new(ErrorKind::Invalid, "max_attempts and idle_timeout must be above zero"));
        }
        if let Some(name) = self.schemes.keys().find(|name| !is_scheme(name)) {
            return Err(Error::new(ErrorKind::Invalid, format!("{name:?} cannot be a URL's scheme")));
        }
        // One silent attempt must not outlast the limit on all of them.
        if !self.retry.timeout.is_zero() {
            self.retry.idle_timeout = self.retry.idle_timeout.min(self.retry.timeout);
        }
        let sources = self.built_in.sources(&self.sources)?;
        let mut schemes = self.built_in.factories(&SourceConfig::default())?;
        schemes.extend(self.schemes);

        let registry = self.registry.unwrap_or_else(Registry::global);
        let mut cache = BlockCache::builder()
            .registry(registry.clone())
            .eviction(self.eviction)
            .shareable_memory(self.shareable_memory);
        if let Some(bytes) = self.cache_memory {
            cache = cache.memory(bytes);
        }
        if let Some(bytes) = self.block_size {
            cache = cache.block_size(bytes);
        }
        if let Some(dir) = self.cache_dir {
            cache = cache.dir(dir);
        }
        if let Some(bytes) = self.cache_disk {
            cache = cache.disk_budget(bytes);
        }
        if let Some(disk) = self.disk {
            cache = cache.disk(disk);
        }
        #[cfg(feature = "shared")]
        if let Some(servers) = &self.shared_cache {
            cache = cache.shared(servers);
        }
        let cache = cache.build()?;
        let metrics = Arc::new(Metrics::new(&registry, &cache)?);
        let ttl = self.stat_ttl.unwrap_or(STAT_TTL);
        let versions = Versions::new(ttl, Limits::new(&cache, self.stat_entries), cache.clone());
        let resolver =
            Box::new(LockFirst(LiveOrigin::new(Arc::clone(&versions), self.stale_if_error, &registry)?));
        let fs = FileSystem::publish(Arc::new_cyclic(|shared| Shared {
            accounts: registry.accounts(),
            plans: Plans::default(),
            write_budget: WriteBudget::new(self.write_memory.unwrap_or(WriteBudget::DEFAULT)),
            scratch: ScratchSpace::new(self.write_disk),
            cached_writes: CachedWrites::new(self.cache_writes),
            journal: self.upload_journal.map(Journal::new),
            origins: DashMap::default(),
            read_urls: ReadUrls::default(),
            warmer: Warmer::new(shared.clone()),
            retry: self.retry,
            metrics,
            versions,
            resolver,
            rights: Rights::default(),
            old_versions: OldVersions::default(),
            registry,
            cache,
            schemes,
            sources,
        }));
        Ok(self.lock.map_or_else(|| fs.clone(), |lock| fs.with_lock(&lock)))
    }
}

/// A variable's size, unless it has evidently lost its unit. The block size may yet be set, so it is not known here.
fn parse_budget(text: &str) -> Result<u64> {
    let bytes = parse_size(text)?;
    if !text.contains(char::is_alphabetic) {
        check_budget(bytes, 64 << 10)?;
    }
    Ok(bytes)
}

impl fmt::Debug for FileSystemBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileSystemBuilder")
            .field("cache_memory", &self.cache_memory)
            .field("cache_dir", &self.cache_dir)
            .field("block_size", &self.block_size)
            .field("stat_ttl", &self.stat_ttl)
            .field("anonymous", &self.built_in.anonymous)
            .finish_non_exhaustive()
    }
}
