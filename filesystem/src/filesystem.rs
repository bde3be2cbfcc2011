//! The filesystem, and the way from a URL to its origin.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use dashmap::DashMap;
use tensorweir_cache::BlockCache;
use tensorweir_monitoring::Registry;
use tensorweir_monitoring::inspect::{CacheSnapshot, Source};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::backend::ListRequest;
use crate::inspect::{ReadUrls, Warmer};
use crate::location::{Location, Shown, as_directory, root};
use crate::origin::{Metrics, Object, Origin, RetryConfig};
use crate::rights::Rights;
use crate::stale::or_stale;
use crate::versions::Versions;
use crate::write::WriteBudget;
use crate::{Backend, Error, ErrorKind, FileSystemBuilder, Metadata, Result, markers};

pub(crate) type Factory = Arc<dyn Fn(&str) -> Result<Arc<dyn Backend>> + Send + Sync>;

/// Files in any number of stores, behind one cache. Clones share it.
///
/// The async methods need a tokio runtime, and can be cancelled by dropping them. Every error names its URL.
#[derive(Clone)]
pub struct FileSystem {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub(crate) registry: Registry,
    pub(crate) cache: BlockCache,
    pub(crate) versions: Versions,
    pub(crate) rights: Rights,
    pub(crate) write_budget: WriteBudget,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) retry: RetryConfig,
    pub(crate) schemes: BTreeMap<String, Factory>,
    /// By [`Origin::root`].
    pub(crate) origins: DashMap<String, Arc<Origin>, foldhash::fast::RandomState>,
    pub(crate) announcements: Arc<Semaphore>,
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
        Self { shared }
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
        named(url, async { self.shared.stat(&self.shared.resolve(url)?).await }).await
    }

    /// Asks the origin for the current version of a file, with its attributes, whatever the stat TTL.
    pub async fn revalidate(&self, url: &str) -> Result<Metadata> {
        named(url, async { self.shared.revalidate(&self.shared.resolve_file(url)?).await }).await
    }

    /// As [`revalidate`](Self::revalidate), for a file that is within its stat TTL. So if the origin is down,
    /// this soon gives up, and that is no error.
    #[doc(hidden)]
    pub async fn try_revalidate(&self, url: &str) -> Result<()> {
        named(url, async {
            let object = self.shared.resolve_file(url)?;
            or_stale(&object.origin, Some(()), async { self.shared.revalidate(&object).await.map(drop) })
                .await
        })
        .await
    }
}

impl fmt::Debug for FileSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileSystem").field("cache", &self.shared.cache.name()).finish_non_exhaustive()
    }
}

impl Shared {
    pub(crate) fn resolve(&self, url: &str) -> Result<Object> {
        let location = Location::parse(url)?;
        Ok(self.origin(&location)?.object(&location.key))
    }

    /// The object whose [`Object::url`] is `url`. Unlike a typed URL, that may be of a wrapped store or
    /// conceal a query, so the object is good for looking into the cache only.
    pub(crate) fn known_object(&self, url: &Arc<str>) -> Option<Object> {
        let (scheme, rest) = url.split_once("://")?;
        Some(self.origins.get(&root(scheme, rest.split_once('/')?.0))?.known_object(url))
    }

    pub(crate) fn resolve_file(&self, url: &str) -> Result<Object> {
        Some(self.resolve(url)?).filter(|object| !object.key().is_empty()).ok_or_else(is_a_directory)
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
        let origin = Origin::new(scheme, bucket, factory(bucket)?, self.retry, Arc::clone(&self.metrics));
        Ok(Arc::clone(&self.origins.entry(root.into_owned()).or_insert_with(|| Arc::new(origin))))
    }

    pub(crate) async fn revalidate(&self, object: &Object) -> Result<Metadata> {
        let asked = Instant::now();
        let wait = self.versions.begin_wait(self.versions.last_known(object));
        let outcome = object.head().await;
        wait.end(outcome.as_ref().ok());
        match &outcome {
            Ok(metadata) => self.versions.observe(object, metadata.clone(), asked),
            Err(error) if error.kind() == ErrorKind::NotFound => self.versions.evict(object),
            Err(_) => {}
        }
        outcome
    }

    pub(crate) async fn stat(&self, object: &Object) -> Result<Metadata> {
        let key = object.key();
        if key.is_empty() {
            return has_keys(object).await.map(|_| Metadata::directory());
        }
        let ask = async {
            let head = self.versions.current(object, |_| async { object.head().await.map(Arc::new) }).await;
            markers::resolve(object, stat_with(object, head.map(Arc::unwrap_or_clone)).await).await
        };
        or_stale(&object.origin, self.versions.is_stale_directory(object).then(Metadata::directory), ask)
            .await
    }
}

/// What `object` is, given the answer to a HEAD: where there is no file, there may be a directory.
pub(crate) async fn stat_with(object: &Object, head: Result<Metadata>) -> Result<Metadata> {
    let missing = match head {
        Ok(marker) if object.key().ends_with('/') && marker.size == 0 => return Ok(Metadata::directory()),
        Err(error) if error.kind() == ErrorKind::NotFound => error,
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
