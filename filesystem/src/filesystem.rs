//! The filesystem, and the way from a URL to its origin.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tensorweir_cache::{BlockCache, Caller, Urgency};
use tensorweir_inspect::{CacheSnapshot, Source};
use tensorweir_monitoring::Registry;
use tensorweir_monitoring::jobs::Accounts;

use crate::backend::ListRequest;
use crate::inspect::{ReadUrls, Warmer};
use crate::location::{LOCAL, Location, Shown, as_directory, root};
use crate::lock::{View, as_locked};
use crate::old_versions::OldVersions;
use crate::origin::{Metrics, Object, Origin, RetryConfig};
use crate::plan::Plans;
use crate::rights::Rights;
use crate::stale::or_stale;
use crate::versions::{Lookup, Purpose, Resolved, Resolver, Versions};
use crate::write::{CachedWrites, Journal, ScratchSpace, WriteBudget};
use crate::{Backend, Error, ErrorKind, FileSystemBuilder, Metadata, Result, markers};

pub(crate) type Factory = Arc<dyn Fn(&str) -> Result<Arc<dyn Backend>> + Send + Sync>;

/// Files in any number of stores, behind one cache. Clones share it.
///
/// The async methods need a tokio runtime, and can be cancelled by dropping them. Every error names its URL.
#[derive(Clone)]
pub struct FileSystem {
    pub(crate) shared: Arc<Shared>,
    pub(crate) caller: Caller,
    pub(crate) view: Option<Arc<View>>,
}

pub(crate) struct Shared {
    pub(crate) registry: Registry,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) cache: BlockCache,
    pub(crate) versions: Arc<Versions>,
    pub(crate) resolver: Box<dyn Resolver>,
    pub(crate) rights: Rights,
    pub(crate) old_versions: OldVersions,
    pub(crate) write_budget: WriteBudget,
    pub(crate) scratch: Arc<ScratchSpace>,
    pub(crate) cached_writes: CachedWrites,
    pub(crate) journal: Option<Journal>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) retry: RetryConfig,
    pub(crate) schemes: BTreeMap<String, Factory>,
    /// By [`Origin::root`].
    pub(crate) sources: BTreeMap<String, Vec<crate::sources::Source>>,
    /// By [`Origin::root`].
    pub(crate) origins: DashMap<String, Arc<Origin>, foldhash::fast::RandomState>,
    pub(crate) plans: Plans,
    pub(crate) read_urls: ReadUrls,
    pub(crate) warmer: Warmer,
}

impl FileSystem {
    /// A builder with the default settings, which ignores the environment.
    pub fn builder() -> FileSystemBuilder {
        FileSystemBuilder::default()
    }

    pub(crate) fn publish(shared: Arc<Shared>) -> Self {
        shared.cache.publish(Arc::downgrade(&(Arc::clone(&shared) as Arc<dyn Source>)));
        Self { shared, caller: Caller::default(), view: None }
    }

    /// A handle on the same cache, whose opens and reads are made on behalf of `caller`.
    #[must_use]
    pub fn with_caller(&self, caller: Caller) -> Self {
        Self { shared: Arc::clone(&self.shared), caller, view: self.view.clone() }
    }

    /// On whose behalf this handle reads.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// A handle for work of the same job that no reader waits for, such as opening an announced file.
    pub(crate) fn in_background(&self) -> Self {
        self.with_caller(Caller { urgency: Urgency::Background, ..self.caller.clone() })
    }

    /// Whether its waits count as a reader's, and its files as read.
    pub(crate) fn is_awaited(&self) -> bool {
        self.caller.urgency == Urgency::Demand
    }

    /// The bucket of `location`, as this handle sees it.
    pub(crate) fn origin(&self, location: &Location<'_>) -> Result<Arc<Origin>> {
        let origin = self.shared.origin(location)?;
        Ok(match &self.view {
            Some(view) => view.apply(origin),
            None => origin,
        })
    }

    pub(crate) fn locate(&self, url: &str) -> Result<Object> {
        let location = Location::parse(url)?;
        let object = self.origin(&location)?.object(&location.key);
        let mut object =
            if self.view.is_some() && location.scheme == LOCAL { as_locked(object) } else { object };
        object.job.clone_from(&self.caller.job);
        Ok(object)
    }

    pub(crate) fn locate_file(&self, url: &str) -> Result<Object> {
        Some(self.locate(url)?).filter(|object| !object.key().is_empty()).ok_or_else(is_a_directory)
    }

    /// How long a file's version is trusted without asking.
    pub fn stat_ttl(&self) -> Duration {
        self.shared.versions.ttl()
    }

    /// The same for `url`, whose [source](FileSystemBuilder::source) may have a TTL of its own.
    pub fn stat_ttl_of(&self, url: &str) -> Duration {
        self.locate(url).map_or(self.stat_ttl(), |object| self.shared.versions.ttl_of(&object))
    }

    /// The unit of caching in bytes.
    pub fn block_size(&self) -> u64 {
        self.shared.cache.block_size()
    }

    /// The budget for blocks in memory.
    pub fn cache_memory(&self) -> u64 {
        self.shared.cache.memory_budget()
    }

    /// The budget of the disk tier, if there is one.
    pub fn cache_disk(&self) -> Option<u64> {
        self.shared.cache.disk_budget()
    }

    /// The cache of blocks below it.
    #[doc(hidden)]
    pub fn blocks(&self) -> &BlockCache {
        &self.shared.cache
    }

    /// The registry that holds the metrics.
    pub fn registry(&self) -> &Registry {
        &self.shared.registry
    }

    /// The cache's state and the traffic so far.
    pub fn snapshot(&self) -> CacheSnapshot {
        self.shared.cache_snapshot()
    }

    /// What `url` is, as of at most the stat TTL ago. A key prefix is a directory, and so is its marker.
    pub async fn stat(&self, url: &str) -> Result<Metadata> {
        Ok(self.look_up(url, None).await?.0)
    }

    /// Like [`stat`](Self::stat), and also tells how old the answer was when it was asked for. If `first_read` is
    /// likely to follow, a request that has to be made fetches that too.
    #[doc(hidden)]
    pub async fn look_up(&self, url: &str, first_read: Option<Range<u64>>) -> Result<(Metadata, Duration)> {
        named(url, async { self.stat_object(&self.locate(url)?, first_read).await }).await
    }

    /// Asks the origin for the current version of a file, with its attributes, whatever the stat TTL.
    pub async fn revalidate(&self, url: &str) -> Result<Metadata> {
        named(url, async { self.revalidate_object(&self.locate_file(url)?).await })
            .await
            .map(Arc::unwrap_or_clone)
    }

    /// As [`revalidate`](Self::revalidate), for a file that is within its stat TTL. So if the origin is down,
    /// this soon gives up, and that is no error.
    #[doc(hidden)]
    pub async fn try_revalidate(&self, url: &str) -> Result<()> {
        named(url, async {
            let object = self.locate_file(url)?;
            or_stale(&object.origin, Some(()), async { self.revalidate_object(&object).await.map(drop) })
                .await
        })
        .await
    }

    pub(crate) async fn revalidate_object(&self, object: &Object) -> Result<Arc<Metadata>> {
        let lookup = Lookup::new(self, object, Purpose::Serve, None);
        self.shared.resolver.revalidate(&lookup).await
    }

    pub(crate) async fn stat_object(
        &self,
        object: &Object,
        first_read: Option<Range<u64>>,
    ) -> Result<(Metadata, Duration)> {
        if object.key().is_empty() {
            return has_keys(object).await.map(|_| (Metadata::directory(), Duration::ZERO));
        }
        let lookup = Lookup::new(self, object, Purpose::Stat, first_read);
        if let Some(Resolved { version, age }) = self.shared.resolver.resolve_now(&lookup)
            && (version.is_dir || version.size > 0 || object.is_locked())
        {
            return Ok((Arc::unwrap_or_clone(version), age));
        }
        let stale = self
            .shared
            .resolver
            .is_folder_in_outage(&lookup)
            .then(|| (Metadata::directory(), Duration::ZERO));
        Box::pin(or_stale(&object.origin, stale, self.file_or_folder(lookup))).await
    }

    /// Where there is no file, or an empty one, there may be a folder.
    async fn file_or_folder(&self, lookup: Lookup<'_>) -> Result<(Metadata, Duration)> {
        let (object, mut found) = (lookup.object, lookup.resolve().await);
        let is_answer = |error: &Error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unavailable);
        if lookup.first_read.is_some() && found.as_ref().is_err_and(|error| !is_answer(error)) {
            // What cannot be read may still be described, such as an archived object or a local directory.
            found = Lookup { first_read: None, ..lookup }.resolve().await;
        }
        let age = found.as_ref().map_or(Duration::ZERO, |found| found.age);
        let head = found.map(|found| Arc::unwrap_or_clone(found.version));
        let may_be_folder =
            head.as_ref().map_or_else(|error| error.kind() == ErrorKind::NotFound, |file| file.size == 0);
        if may_be_folder && let Some(contents) = self.shared.versions.age_of_contents(object) {
            return Ok((Metadata::directory(), age.max(contents)));
        }
        Ok((markers::resolve(object, stat_with(object, head).await).await?, age))
    }
}

impl fmt::Debug for FileSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileSystem").field("cache", &self.shared.cache.name()).finish_non_exhaustive()
    }
}

impl Shared {
    pub(crate) fn locate(&self, url: &str) -> Result<Object> {
        let location = Location::parse(url)?;
        Ok(self.origin(&location)?.object(&location.key))
    }

    /// The object whose [`Object::url`] is `url`. Unlike a typed URL, that may be of a wrapped store or
    /// conceal a query, so the object is good for looking into the cache only.
    pub(crate) fn known_object(&self, url: &Arc<str>) -> Option<Object> {
        let (scheme, rest) = url.split_once("://")?;
        Some(self.origins.get(&root(scheme, rest.split_once('/')?.0))?.known_object(url))
    }

    pub(crate) fn origin(&self, location: &Location<'_>) -> Result<Arc<Origin>> {
        let (scheme, bucket, root) = (&*location.scheme, location.bucket, location.root());
        if let Some(origin) = self.origins.get(&*root) {
            return Ok(Arc::clone(&origin));
        }
        let factory = self.schemes.get(scheme).ok_or_else(|| {
            let known = self.schemes.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
            Error::new(
                ErrorKind::Unsupported,
                format!("the scheme {scheme} is not supported (known: {known})"),
            )
        })?;
        let sources = self.sources.get(&*root).cloned().unwrap_or_default();
        let mut own = sources.iter().rev().filter_map(|source| source.backend.as_ref());
        let backend = match (factory(bucket), own.next()) {
            (Ok(usual), Some(own)) if usual.namespace() == own.namespace() => usual,
            // A source has said where this bucket is. At the usual endpoint, its name would be someone else's.
            (_, Some(own)) => Arc::clone(own),
            (usual, None) => usual?,
        };
        let origin =
            Origin::new(scheme, bucket, backend, self.retry, Arc::clone(&self.metrics)).with_sources(sources);
        Ok(Arc::clone(&self.origins.entry(root.into_owned()).or_insert_with(|| Arc::new(origin))))
    }
}

/// What `object` is, given the answer to a HEAD: where there is no file, there may be a directory.
pub(crate) async fn stat_with(object: &Object, head: Result<Metadata>) -> Result<Metadata> {
    let missing = match head {
        Ok(marker) if object.key().ends_with('/') && marker.size == 0 => return Ok(Metadata::directory()),
        Err(error) if error.kind() == ErrorKind::NotFound => error,
        // A policy for `team/*` does not cover the name `team`.
        Err(error) if error.kind() == ErrorKind::Denied && !object.key().ends_with('/') => {
            return if has_keys(object).await == Ok(true) { Ok(Metadata::directory()) } else { Err(error) };
        }
        outcome => return outcome,
    };
    match has_keys(object).await {
        Ok(true) => Ok(Metadata::directory()),
        Err(error) if !matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported) => Err(error),
        // Who may read but not list has still learnt that there is no such file.
        _ => Err(missing),
    }
}

pub(crate) async fn has_keys(directory: &Object) -> Result<bool> {
    let request = ListRequest { limit: Some(1), ..ListRequest::new(as_directory(directory.key())).shallow() };
    let page = directory.origin.list(&request).await?;
    Ok(page.len() > 0 || page.next.is_some())
}

pub(crate) fn is_a_directory() -> Error {
    Error::new(ErrorKind::FailedPrecondition, "is a directory")
}

/// Puts `url` before the error of `work`.
pub(crate) async fn named<T>(url: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    work.await.map_err(|error| error.context(Shown(url)))
}
