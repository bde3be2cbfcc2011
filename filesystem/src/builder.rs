//! Settings of a filesystem.

use std::collections::BTreeMap;
use std::env::{self, VarError};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tensorweir_cache::BlockCache;
use tensorweir_monitoring::Registry;
use tokio::sync::Semaphore;

use crate::filesystem::{Factory, Shared};
use crate::location::{LOCAL, is_scheme};
use crate::origin::{Metrics, Patience};
use crate::versions::Versions;
use crate::{
    Backend, Error, ErrorKind, Eviction, FileSystem, LocalBackend, Result, parse_duration, parse_size,
};

const STAT_TTL: Duration = Duration::from_secs(5);
/// How many announced files are being opened at once.
const ANNOUNCEMENTS: usize = 32;

/// Builds a [`FileSystem`].
#[derive(Clone, Default)]
#[must_use]
pub struct FileSystemBuilder {
    registry: Option<Registry>,
    cache_memory: Option<u64>,
    block_size: Option<u64>,
    eviction: Eviction,
    stat_ttl: Option<Duration>,
    patience: Patience,
    anonymous: bool,
    #[cfg(feature = "aws")]
    s3: crate::S3Config,
    schemes: BTreeMap<String, Factory>,
}

impl FileSystemBuilder {
    /// Starts from the clouds' variables, and `WEIR_CACHE_MEMORY`, `WEIR_BLOCK_SIZE`, `WEIR_STAT_TTL` and
    /// `WEIR_EVICTION`.
    pub fn from_env() -> Result<Self> {
        let eviction = |text: &str| {
            text.parse::<Eviction>().map_err(|error| Error::new(ErrorKind::Invalid, error.to_string()))
        };
        Ok(Self {
            cache_memory: setting("WEIR_CACHE_MEMORY", parse_size)?,
            block_size: setting("WEIR_BLOCK_SIZE", parse_size)?,
            stat_ttl: setting("WEIR_STAT_TTL", parse_duration)?,
            eviction: setting("WEIR_EVICTION", eviction)?.unwrap_or_default(),
            #[cfg(feature = "aws")]
            s3: crate::S3Config::from_env()?,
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

    /// How often a request is made while it brings no progress, by default 8 times.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.patience.attempts = attempts;
        self
    }

    /// How long an origin may send nothing before the attempt fails, by default 10 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.patience.idle_timeout = timeout;
        self
    }

    /// Sends requests unsigned and looks for no credentials, as public buckets need.
    pub fn anonymous(self, anonymous: bool) -> Self {
        Self { anonymous, ..self }
    }

    /// Settings for `s3://`.
    #[cfg(feature = "aws")]
    pub fn s3(self, s3: crate::S3Config) -> Self {
        Self { s3, ..self }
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

    /// Checks the settings. This needs no runtime and makes no request.
    pub fn build(self) -> Result<FileSystem> {
        if self.patience.attempts == 0 || self.patience.idle_timeout.is_zero() {
            return Err(Error::new(ErrorKind::Invalid, "max_attempts and idle_timeout must be above zero"));
        }
        if let Some(name) = self.schemes.keys().find(|name| !is_scheme(name)) {
            return Err(Error::new(ErrorKind::Invalid, format!("{name:?} cannot be a URL's scheme")));
        }
        let mut schemes = self.built_in_schemes();
        schemes.extend(self.schemes);

        let registry = self.registry.unwrap_or_else(Registry::global);
        let mut cache = BlockCache::builder().registry(registry.clone()).eviction(self.eviction);
        if let Some(bytes) = self.cache_memory {
            cache = cache.memory(bytes);
        }
        if let Some(bytes) = self.block_size {
            cache = cache.block_size(bytes);
        }
        let cache = cache.build()?;
        Ok(FileSystem::publish(Shared {
            metrics: Arc::new(Metrics::new(&registry, cache.name())?),
            versions: Versions::new(self.stat_ttl.unwrap_or(STAT_TTL), cache.clone()),
            announcements: Arc::new(Semaphore::new(ANNOUNCEMENTS)),
            origins: DashMap::new(),
            patience: self.patience,
            registry,
            cache,
            schemes,
        }))
    }

    fn built_in_schemes(&self) -> BTreeMap<String, Factory> {
        let mut schemes = BTreeMap::<String, Factory>::new();
        schemes.insert(LOCAL.to_owned(), Arc::new(|_| Ok(Arc::new(LocalBackend::unconfined()))));
        #[cfg(feature = "aws")]
        {
            let s3 = crate::backend::s3::S3::new(self.s3.clone(), self.anonymous, self.patience.idle_timeout);
            schemes.insert("s3".to_owned(), Arc::new(move |bucket| s3.bucket(bucket)));
        }
        schemes
    }
}

impl fmt::Debug for FileSystemBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileSystemBuilder")
            .field("cache_memory", &self.cache_memory)
            .field("block_size", &self.block_size)
            .field("stat_ttl", &self.stat_ttl)
            .field("anonymous", &self.anonymous)
            .finish_non_exhaustive()
    }
}

/// An environment variable, unless it is unset or empty.
pub(crate) fn variable(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Err(VarError::NotUnicode(_)) => Err(Error::new(ErrorKind::Invalid, format!("{name} is not UTF-8"))),
        value => Ok(value.ok().filter(|value| !value.is_empty())),
    }
}

fn setting<T>(name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    variable(name)?.map(|text| parse(&text).map_err(|error| error.context(name))).transpose()
}
