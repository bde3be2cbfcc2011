//! Opening: which version a file is read at, and how the cache gets its blocks.

use std::ops::Range;
use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use tensorweir_cache::{CachedFile, Fetcher};
use tracing::Instrument;

use crate::filesystem::{Shared, is_a_directory, named};
use crate::location::Shown;
use crate::origin::Object;
use crate::versions::{Lookup, Purpose, file_key};
use crate::{ByteStream, Error, ErrorKind, File, FileSystem, Metadata, Result};

impl FileSystem {
    /// Opens the version of `url` that was current at most the stat TTL ago.
    pub async fn open(&self, url: &str) -> Result<File> {
        self.open_at(url, 0).await
    }

    /// Like [`open`](Self::open), for a reader that starts at `offset`. If the version is not known, the
    /// one request that learns it also fetches the block there.
    pub async fn open_at(&self, url: &str, offset: u64) -> Result<File> {
        self.open_for(url, Some(offset..u64::MAX)).await
    }

    /// Like [`open`](Self::open), for a reader that starts with `first_read`, so that learning the version
    /// fetches little more than that. With `None` it fetches nothing.
    pub async fn open_for(&self, url: &str, first_read: Option<Range<u64>>) -> Result<File> {
        named(url, self.open_with(url, Purpose::Read, first_read)).await
    }

    /// Like [`open_for`](Self::open_for), for a gateway, which has to know the [attributes](Metadata::attributes).
    #[doc(hidden)]
    pub async fn open_with_attributes(&self, url: &str, first_read: Option<Range<u64>>) -> Result<File> {
        named(url, self.open_with(url, Purpose::Serve, first_read)).await
    }

    /// What [`open_for`](Self::open_for) would give, if that takes no waiting and does not fail.
    #[doc(hidden)]
    pub fn open_now(&self, url: &str, first_read: Option<Range<u64>>) -> Option<File> {
        let object = self.locate_file(url).ok()?;
        let resolved =
            self.shared.resolver.resolve_now(&Lookup::new(self, &object, Purpose::Read, first_read))?;
        (!resolved.version.is_dir).then(|| self.open_version(url, object, resolved.version))
    }

    async fn open_with(&self, url: &str, purpose: Purpose, first_read: Option<Range<u64>>) -> Result<File> {
        let object = self.locate_file(url)?;
        let version = self.version(&object, purpose, first_read).await?;
        if version.is_dir {
            return Err(is_a_directory());
        }
        Ok(self.open_version(url, object, version))
    }

    /// The version to open.
    pub(crate) async fn version(
        &self,
        object: &Object,
        purpose: Purpose,
        first_read: Option<Range<u64>>,
    ) -> Result<Arc<Metadata>> {
        let span = tracing::debug_span!("open", job = self.caller.job.as_ref().map(|job| job.name()), url = %Shown(&object.url));
        let lookup = Lookup::new(self, object, purpose, first_read);
        Ok(lookup.resolve().instrument(span).await?.version)
    }

    pub(crate) fn open_version(&self, url: &str, object: Object, version: Arc<Metadata>) -> File {
        if self.is_awaited() {
            self.shared.read_urls.note(&object.url);
            self.shared.cached_writes.note_read(&object.url);
        }
        let url = if *object.url == *url { Arc::clone(&object.url) } else { url.into() };
        let pinned = self.pin(object, version);
        File::new(url, self.cached(&pinned), pinned, self.clone())
    }

    /// Learns the current version with a GET of `range`, and gives the cache those bytes.
    pub(crate) async fn download(&self, object: &Object, range: Range<u64>) -> Result<Arc<Metadata>> {
        let (version, bytes) = object.get(range).await?;
        let pinned = self.pin(object.clone(), Arc::clone(&version));
        if let (Some((range, body)), Some(file)) = (bytes, self.cached(&pinned)) {
            file.adopt(range, pinned.watch(body));
        }
        Ok(version)
    }

    pub(crate) fn pin(&self, object: Object, version: Arc<Metadata>) -> Arc<Pinned> {
        Arc::new(Pinned { object, version, shared: Arc::downgrade(&self.shared) })
    }

    pub(crate) fn cached(&self, pinned: &Arc<Pinned>) -> Option<CachedFile> {
        Some(pinned.cached(&self.shared)?.with_caller(self.caller.clone()))
    }
}

impl Shared {
    /// A handle to look at the blocks of `version` with, if it can be cached.
    pub(crate) fn cached(&self, object: Object, version: Arc<Metadata>) -> Option<CachedFile> {
        Arc::new(Pinned { object, version, shared: Weak::new() }).cached(self)
    }

    /// Whether any bytes of `version` are in memory or on disk.
    pub(crate) async fn holds_bytes(&self, object: &Object, version: &Arc<Metadata>) -> bool {
        let Some(file) = self.cached(object.clone(), Arc::clone(version)) else { return false };
        self.cache.cached_bytes(file.key()) > 0 || file.bytes_on_disk().await > 0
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
    fn cached(self: &Arc<Self>, shared: &Shared) -> Option<CachedFile> {
        Some(shared.cache.open(file_key(&self.object, &self.version)?, Arc::<Self>::clone(self)))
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
        let written = || {
            let key = file_key(&self.object, &self.version)?;
            self.shared.upgrade()?.cached_writes.read(&self.object.url, &key, range.clone())
        };
        if let Some(bytes) = written() {
            return bytes;
        }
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
            let ttl = shared.versions.ttl_of(&self.object);
            shared.rights.prove(&self.object, &self.version, ttl).await.inspect_err(|error| self.note(error))
        })
    }

    fn can_seek(&self) -> bool {
        self.object.origin.can_seek()
    }
}
