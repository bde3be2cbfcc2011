//! The cache as an `ObjectStore`, in front of any other.

mod adapter;
mod error;
mod read;
mod source;
mod upload;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Extensions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result,
};

pub(crate) use self::adapter::Description;
use self::read::Read;
use self::source::Source;
use self::upload::Upload;
use crate::FileSystem;

/// An [`ObjectStore`] that caches what is read from another. Clones share the cache.
///
/// ```
/// use tensorweir_filesystem::CachedStore;
/// use tensorweir_filesystem::object_store::{ObjectStoreExt, memory::InMemory, path::Path};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let store = InMemory::new();
/// let store = CachedStore::new(store)?; // The one new line.
///
/// let path = Path::from("set/part-0.parquet");
/// store.put(&path, "PAR1...PAR1".into()).await?;
/// assert_eq!(store.get_range(&path, 0..4).await?, "PAR1");
/// assert_eq!(store.get_range(&path, 7..11).await?, "PAR1");
/// assert_eq!(store.file_system().snapshot().origin_requests, 1);
/// # Ok(())
/// # }
/// ```
///
/// Each read holds bytes of one version. Writes made through the wrapper are seen at once, and those of
/// others within the stat TTL. Retries and timeouts are left to the inner store. Reads need a tokio runtime.
#[derive(Clone)]
pub struct CachedStore {
    source: Arc<Source>,
}

impl CachedStore {
    /// Wraps `inner` in a cache of its own, with the defaults of [`FileSystem::builder`].
    pub fn new(inner: impl ObjectStore) -> Result<Self> {
        Ok(Self::sharing(inner, &FileSystem::builder().build().map_err(error::generic)?))
    }

    /// Wraps `inner` in the cache of `fs`, with its budget, stat TTL and metrics.
    pub fn sharing(inner: impl ObjectStore, fs: &FileSystem) -> Self {
        Self { source: Arc::new(Source::new(Arc::new(inner), fs.clone(), None)) }
    }

    /// As [`sharing`](Self::sharing), for a store that `namespace` tells from all others in any process, such
    /// as its endpoint, bucket and prefix. Stores with the same namespace share cached data, whatever their
    /// credentials. The namespace shows on the dashboard, so it must hold no secret.
    pub fn with_namespace(inner: impl ObjectStore, fs: &FileSystem, namespace: &str) -> Self {
        Self { source: Arc::new(Source::new(Arc::new(inner), fs.clone(), Some(namespace))) }
    }

    /// The filesystem that holds the cache and its metrics.
    pub fn file_system(&self) -> &FileSystem {
        &self.source.fs
    }

    /// Whether this store's blocks may be kept beyond the process, which takes a
    /// [namespace](Self::with_namespace).
    pub fn may_persist(&self) -> bool {
        self.source.origin.may_persist()
    }

    fn inner(&self) -> &dyn ObjectStore {
        &*self.source.store
    }

    fn heed(
        &self,
        listing: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let source = Arc::clone(&self.source);
        listing.inspect_ok(move |listed| source.heed(listed)).boxed()
    }
}

#[async_trait]
#[deny(clippy::missing_trait_methods)]
impl ObjectStore for CachedStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        if options.version.is_some() {
            return self.inner().get_opts(location, options).await;
        }
        Read::new(&self.source, location, &options.extensions).get(&options).await
    }

    async fn get_ranges(&self, location: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        Read::new(&self.source, location, &Extensions::new()).ranges(ranges).await
    }

    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let _change = self.source.change(location);
        self.inner().put_opts(location, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let inner = self.inner().put_multipart_opts(location, options).await?;
        Ok(Box::new(Upload { inner, source: Arc::clone(&self.source), location: location.clone() }))
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let _change = self.source.change(to);
        self.inner().copy_opts(from, to, options).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        let _changes = (self.source.change(from), self.source.change(to));
        self.inner().rename_opts(from, to, options).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let forget = || {
            let source = Arc::clone(&self.source);
            move |location: &Path| source.forget(location)
        };
        // Also on the way in, because a deletion that fails or is dropped never gives its path back.
        self.inner().delete_stream(locations.inspect_ok(forget()).boxed()).inspect_ok(forget()).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.heed(self.inner().list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.heed(self.inner().list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let listing = self.inner().list_with_delimiter(prefix).await?;
        listing.objects.iter().for_each(|listed| self.source.heed(listed));
        Ok(listing)
    }
}

impl fmt::Display for CachedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CachedStore({})", self.inner())
    }
}

/// The inner store's `Debug` is left out: it may hold credentials.
impl fmt::Debug for CachedStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
