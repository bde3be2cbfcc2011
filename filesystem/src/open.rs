//! Opening: which version a file is read at, and how the cache gets its blocks.

use std::ops::Range;
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use tensorweir_cache::{CachedFile, Fetcher};

use crate::background::{is_awaited, unawaited};
use crate::filesystem::{Shared, is_a_directory, named};
use crate::origin::Object;
use crate::versions::file_key;
use crate::{ByteStream, Error, ErrorKind, File, FileSystem, Metadata, Result};

/// How much of an announced file is fetched. Its reader's own read-ahead does the rest.
const ANNOUNCED_BLOCKS: u64 = 4;

impl FileSystem {
    /// Opens the version of `url` that was current at most the stat TTL ago.
    pub async fn open(&self, url: &str) -> Result<File> {
        self.open_at(url, 0).await
    }

    /// Like [`open`](Self::open), for a reader that starts at `offset`. If the version is not known, the
    /// one request that learns it also fetches the block there.
    pub async fn open_at(&self, url: &str, offset: u64) -> Result<File> {
        named(url, self.open_with(url, Some(offset), false)).await
    }

    /// Opens a file for a gateway, which has to know its [attributes](Metadata::attributes), so that what
    /// a listing said is not enough. Without an `offset`, learning the version downloads nothing.
    #[doc(hidden)]
    pub async fn open_object(&self, url: &str, offset: Option<u64>) -> Result<File> {
        named(url, self.open_with(url, offset, true)).await
    }

    async fn open_with(&self, url: &str, offset: Option<u64>, needs_attributes: bool) -> Result<File> {
        let object = self.shared.resolve_file(url)?;
        // Boxed, so that the future of a warm open stays small.
        let ask = |previous| Box::pin(self.learn_version(&object, previous, offset));
        let suffice = |version: &Metadata| !needs_attributes || version.attributes.is_some();
        let only_checks =
            |previous| async { self.worth_downloading(&object, previous, offset).await.is_none() };
        let version = self.shared.versions.current_if(&object, suffice, only_checks, ask).await?;
        if version.is_dir {
            return Err(is_a_directory());
        }
        Ok(self.open_version(url, object, version))
    }

    pub(crate) fn open_version(&self, url: &str, object: Object, version: Arc<Metadata>) -> File {
        if is_awaited() {
            self.shared.read_urls.note(&object.url);
        }
        let pinned = self.pin(object, version);
        File::new(url, pinned.cached(&self.shared), pinned, self.clone())
    }

    /// Says that `url` will be read soon. This never waits, and does nothing outside a tokio runtime or
    /// while many announcements are under way. Errors are left for the open to report.
    pub fn announce(&self, url: &str) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let Ok(permit) = Arc::clone(&self.shared.announcements).try_acquire_owned() else { return };
        let (fs, url) = (self.clone(), url.to_owned());
        runtime.spawn(async move {
            if let Ok(file) = unawaited(fs.open(&url)).await {
                file.prefetch(0..fs.shared.cache.block_size().saturating_mul(ANNOUNCED_BLOCKS));
            }
            drop(permit);
        });
    }

    pub(crate) async fn learn_version(
        &self,
        object: &Object,
        previous: Option<Arc<Metadata>>,
        offset: Option<u64>,
    ) -> Result<Arc<Metadata>> {
        let cache = &self.shared.cache;
        let is_first_read = previous.is_none() && offset.is_some();
        let Some(offset) = self.worth_downloading(object, previous, offset).await else {
            if is_first_read && object.origin.may_share() && cache.is_sharing().await {
                return self.shared.rights.learn_version(object).await;
            }
            return object.head().await.map(Arc::new);
        };
        let start = offset.min(i64::MAX as u64 / 2) / cache.block_size() * cache.block_size();
        let (version, block) = object.get(start..start.saturating_add(cache.block_size())).await?;
        let pinned = self.pin(object.clone(), Arc::clone(&version));
        if let (Some((range, body)), Some(file)) = (block, pinned.cached(&self.shared)) {
            file.adopt(range, pinned.watch(body));
        }
        Ok(version)
    }

    /// `offset`, unless a download there would be wasted: on a file that may be cached already, or cannot be.
    pub(crate) async fn worth_downloading(
        &self,
        object: &Object,
        previous: Option<Arc<Metadata>>,
        offset: Option<u64>,
    ) -> Option<u64> {
        let Shared { cache, versions, .. } = &*self.shared;
        let is_wasted =
            |old: Arc<Metadata>| old.strong_etag().is_none() || versions.cached_bytes(object, &old) > 0;
        let offset = offset.filter(|_| !previous.is_some_and(is_wasted))?;
        if object.origin.may_share() && cache.is_sharing().await {
            return None;
        }
        let may_be_stored =
            object.origin.may_persist() && cache.may_hold(object.namespace(), object.public_key()).await;
        (!may_be_stored).then_some(offset)
    }

    fn pin(&self, object: Object, version: Arc<Metadata>) -> Pinned {
        Pinned { object, version, shared: Arc::downgrade(&self.shared) }
    }
}

impl Shared {
    /// A handle to look at the blocks of `version` with, if it can be cached.
    pub(crate) fn cached(&self, object: Object, version: Arc<Metadata>) -> Option<CachedFile> {
        Pinned { object, version, shared: Weak::new() }.cached(self)
    }
}

/// One version of an object, to be fetched from its origin.
#[derive(Clone)]
pub(crate) struct Pinned {
    pub(crate) object: Object,
    pub(crate) version: Arc<Metadata>,
    /// Weak, because the cache holds its fetchers.
    shared: Weak<Shared>,
}

impl Pinned {
    fn cached(&self, shared: &Shared) -> Option<CachedFile> {
        Some(shared.cache.open(file_key(&self.object, &self.version)?, Arc::new(self.clone())))
    }

    fn watch(&self, body: ByteStream) -> ByteStream {
        let pinned = self.clone();
        body.inspect_err(move |error| pinned.note(error)).boxed()
    }

    /// Forgets the version as soon as a request finds it gone, so that the next open sees the new one.
    fn note(&self, error: &Error) {
        if let (ErrorKind::Changed, Some(shared)) = (error.kind(), self.shared.upgrade()) {
            shared.versions.discard(&self.object, &self.version);
        }
    }
}

impl Fetcher for Pinned {
    fn fetch(&self, range: Range<u64>) -> ByteStream {
        self.watch(self.object.read(Arc::clone(&self.version), range))
    }

    fn may_persist(&self) -> bool {
        self.object.origin.may_persist()
    }

    fn may_share(&self) -> bool {
        self.object.origin.may_share()
    }

    fn prove_access(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let closed = || Error::new(ErrorKind::FailedPrecondition, "the filesystem is closed");
            let shared = self.shared.upgrade().ok_or_else(closed)?;
            shared.rights.prove(&self.object, &self.version).await.inspect_err(|error| self.note(error))
        })
    }

    fn can_seek(&self) -> bool {
        self.object.origin.can_seek()
    }
}
