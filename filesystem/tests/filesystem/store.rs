//! The caching `ObjectStore`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, CopyOptions, Error, Extensions, GetOptions, GetRange, GetResult, ListResult,
    MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result, integration,
};
use parking_lot::Mutex;
use tensorweir_filesystem::{CachedStore, FileSystem};
use tokio::time::Instant;

use crate::{BLOCK, builder, noise};

type Twist = fn(&GetOptions, GetResult) -> Result<GetResult>;

/// A slow store that records its reads and may tamper with their replies.
#[derive(Debug)]
struct Spy {
    store: InMemory,
    reads: Mutex<Vec<GetOptions>>,
    twist: Twist,
}

const LATENCY: Duration = Duration::from_secs(60);

#[async_trait]
impl ObjectStore for Spy {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.reads.lock().push(options.clone());
        tokio::time::sleep(LATENCY).await;
        (self.twist)(&options, self.store.get_opts(location, options.clone()).await?)
    }
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.store.put_opts(location, payload, options).await
    }
    async fn put_multipart_opts(
        &self,
        at: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.store.put_multipart_opts(at, how).await
    }
    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.store.delete_stream(locations)
    }
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.store.list(prefix)
    }
    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.store.list_with_delimiter(prefix).await
    }
    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.store.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Spy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Spy")
    }
}

/// Trusts versions for ever, so that nothing passes by expiry.
fn trusting() -> FileSystem {
    builder().stat_ttl(Duration::MAX).build().unwrap()
}

async fn wrap(data: &[u8], twist: Twist) -> (CachedStore, Arc<Spy>, Path) {
    let spy = Arc::new(Spy { store: InMemory::new(), reads: Mutex::default(), twist });
    let path = Path::from("set/ü 100%");
    spy.put(&path, data.to_vec().into()).await.unwrap();
    (CachedStore::sharing(Arc::clone(&spy), &trusting()), spy, path)
}

async fn read(store: &CachedStore, path: &Path) -> Result<Vec<u8>> {
    Ok(store.get(path).await?.bytes().await?.into())
}

async fn conformance(store: &CachedStore, supports_update: bool) {
    integration::put_get_delete_list(store).await;
    integration::list_with_offset_exclusivity(store).await;
    integration::get_opts(store).await;
    integration::list_uses_directories_correctly(store).await;
    integration::list_with_delimiter(store).await;
    integration::rename_and_copy(store).await;
    integration::copy_if_not_exists(store).await;
    integration::copy_rename_nonexistent_object(store).await;
    integration::stream_get(store).await;
    integration::put_opts(store, supports_update).await;
    integration::multipart_out_of_order(store).await;
    integration::multipart_race_condition(store, true).await;
    let missing = integration::get_nonexistent_object(store, None).await;
    assert!(matches!(missing, Err(Error::NotFound { .. })));
}

#[tokio::test]
async fn object_stores_own_suite_passes_over_memory() {
    let store = CachedStore::new(InMemory::new()).unwrap();
    conformance(&store, true).await;
    integration::put_get_attributes(&store).await;
}

#[tokio::test]
async fn object_stores_own_suite_passes_over_local_files() {
    let folder = tempfile::tempdir().unwrap();
    let inner = LocalFileSystem::new_with_prefix(folder.path()).unwrap();
    conformance(&CachedStore::new(inner).unwrap(), false).await;
}

#[tokio::test(start_paused = true)]
async fn a_small_file_costs_one_request_and_is_described_as_the_store_described_it() {
    let (store, spy, path) = wrap(b"", |_, mut reply| {
        reply.meta.version = Some("v7".into());
        Ok(reply)
    })
    .await;
    assert_eq!(read(&store, &path).await.unwrap(), b"");
    let attributes = Attributes::from_iter([(Attribute::CacheControl, "no-transform")]);
    store.put_opts(&path, "hello".into(), attributes.clone().into()).await.unwrap();
    let meta = spy.head(&path).await.unwrap();
    spy.reads.lock().clear();
    for _ in 0..3 {
        let reply = store.get(&path).await.unwrap();
        assert_eq!((&reply.meta, &reply.attributes), (&meta, &attributes));
        assert_eq!(reply.bytes().await.unwrap(), "hello");
        assert_eq!(store.head(&path).await.unwrap(), meta);
    }
    assert_eq!(spy.reads.lock().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn ranges_are_fetched_in_parallel_and_from_one_version() {
    let (store, spy, path) = wrap(&noise(64 * BLOCK, 1), |_, reply| Ok(reply)).await;
    store.get_range(&path, 0..9).await.unwrap();
    let new = noise(64 * BLOCK, 2);
    spy.put(&path, new.clone().into()).await.unwrap();

    let mut ranges: Vec<_> = (0..8).map(|n| n * 8 * BLOCK..n * 8 * BLOCK + 9).collect();
    ranges.push(5..5);
    let start = Instant::now();
    let parts = store.get_ranges(&path, &ranges).await.unwrap();
    let expected: Vec<_> =
        ranges.iter().map(|range| &new[range.start as usize..range.end as usize]).collect();
    assert_eq!(parts, expected);
    // Finding the old version gone, learning the new one, and fetching it.
    assert!(start.elapsed() < 4 * LATENCY);
    assert!(store.get_ranges(&path, &[0..1, 64 * BLOCK..65 * BLOCK]).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_change_is_retried_until_bytes_have_been_delivered() {
    let (store, spy, path) = wrap(&noise(4 * BLOCK, 1), |_, reply| Ok(reply)).await;
    store.get_range(&path, 0..9).await.unwrap();
    spy.put(&path, noise(3 * BLOCK, 2).into()).await.unwrap();
    assert!(read(&store, &path).await.unwrap() == noise(3 * BLOCK, 2));

    store.put(&path, vec![1; 64 << 20].into()).await.unwrap();
    let begun = store.get(&path).await.unwrap();
    spy.put(&path, "new".into()).await.unwrap();
    assert!(matches!(begun.bytes().await, Err(Error::Precondition { .. })));
    assert_eq!(read(&store, &path).await.unwrap(), b"new");
}

#[tokio::test(start_paused = true)]
async fn what_the_caller_knows_of_a_newer_version_is_checked_before_it_is_refused() {
    let (store, spy, path) = wrap(b"old", |_, reply| Ok(reply)).await;
    let get = async |options| store.get_opts(&path, options).await.unwrap().bytes().await.unwrap();
    get(GetOptions::new()).await;
    let second = spy.put(&path, "2nd".into()).await.unwrap().e_tag;
    assert_eq!(get(GetOptions::new()).await, "old");
    assert_eq!(get(GetOptions::new().with_if_match(second.clone())).await, "2nd");
    spy.put(&path, "3rd".into()).await.unwrap();
    assert_eq!(get(GetOptions::new().with_if_none_match(second)).await, "3rd");
    spy.put(&path, "longer".into()).await.unwrap();
    assert_eq!(get(GetOptions::new().with_range(Some(GetRange::Offset(4)))).await, "er");
    spy.put(&path, "listed".into()).await.unwrap();
    store.list(None).try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(get(GetOptions::new()).await, "listed");
}

#[tokio::test(start_paused = true)]
async fn versions_and_extensions_reach_the_inner_store() {
    let (store, spy, path) = wrap(&noise(9 * BLOCK, 1), |_, reply| Ok(reply)).await;
    let mut extensions = Extensions::new();
    extensions.insert(7u8);
    store.get_opts(&path, GetOptions::new().with_extensions(extensions)).await.unwrap();
    let reads = std::mem::take(&mut *spy.reads.lock());
    assert!(reads.len() > 1 && reads.iter().all(|read| read.extensions.get() == Some(&7u8)));

    read(&store, &path).await.unwrap();
    store.get_opts(&path, GetOptions::new().with_version(Some("v1"))).await.unwrap();
    let versions: Vec<_> = spy.reads.lock().iter().map(|read| read.version.clone()).collect();
    assert_eq!(versions, [Some("v1".to_owned())]);
}

#[tokio::test(start_paused = true)]
async fn errors_keep_their_variant_and_are_not_retried() {
    let failures: [Twist; 4] = [
        |_, _| Err(Error::Generic { store: "S3", source: "503".into() }),
        |_, _| Err(Error::Unauthenticated { path: "p".into(), source: "who".into() }),
        |_, _| Err(Error::PermissionDenied { path: "p".into(), source: "no".into() }),
        |_, _| Err(Error::NotImplemented { operation: "get".into(), implementer: "Spy".into() }),
    ];
    for twist in failures {
        let (store, spy, path) = wrap(b"data", twist).await;
        let error = read(&store, &path).await.unwrap_err();
        assert_eq!(spy.reads.lock().len(), 1);
        assert_eq!(format!("{error:?}"), format!("{:?}", spy.get(&path).await.unwrap_err()));
    }
    let (store, _, path) = wrap(&noise(2 * BLOCK, 1), |options, reply| match options.if_match {
        Some(_) => Err(Error::Unauthenticated { path: "p".into(), source: "expired".into() }),
        None => Ok(reply),
    })
    .await;
    assert!(matches!(read(&store, &path).await, Err(Error::Unauthenticated { .. })));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_cached_without_a_strong_etag() {
    let (store, spy, path) = wrap(b"old", |_, mut reply| {
        reply.meta.e_tag = Some("W/\"same\"".into());
        Ok(reply)
    })
    .await;
    assert_eq!(read(&store, &path).await.unwrap(), b"old");
    spy.put(&path, "new".into()).await.unwrap();
    assert_eq!(store.get_ranges(&path, &[0..1, 1..9]).await.unwrap(), ["n", "ew"]);
}

#[tokio::test]
async fn stores_share_blocks_only_under_one_namespace() {
    let (fs, path) = (trusting(), Path::from("key"));
    // Both get the same ETag and size.
    let (a, b) = (Arc::new(InMemory::new()), InMemory::new());
    a.put(&path, "a".into()).await.unwrap();
    b.put(&path, "b".into()).await.unwrap();
    for (store, data) in [(CachedStore::sharing(a.clone(), &fs), b"a"), (CachedStore::sharing(b, &fs), b"b")]
    {
        assert_eq!(read(&store, &path).await.unwrap(), data);
        assert!(!store.may_persist());
    }
    for _ in 0..2 {
        let store = CachedStore::with_namespace(a.clone(), &fs, "https://host/a");
        assert_eq!(read(&store, &path).await.unwrap(), b"a");
        assert!(store.may_persist());
    }
    assert_eq!(fs.snapshot().origin_requests, 3);
}

#[tokio::test(start_paused = true)]
async fn a_wrapped_store_shows_its_waits_and_files() {
    let (spy, path) =
        (Spy { store: InMemory::new(), reads: Mutex::default(), twist: |_, reply| Ok(reply) }, "a".into());
    spy.put(&path, "hello".into()).await.unwrap();
    let fs = builder().stat_ttl(Duration::ZERO).build().unwrap();
    let store = CachedStore::sharing(spy, &fs);
    for _ in 0..3 {
        store.get_range(&path, 0..5).await.unwrap();
    }
    let waits = ["read_wait", "revalidation_wait", "read_stalled", "origin_busy"]
        .map(|name| crate::metric(&fs, &format!("weir_{name}_seconds_total"), "") / LATENCY.as_secs_f64());
    assert_eq!(waits, [1.0, 2.0, 3.0, 3.0]);
    let files = fs.registry().sources()[0].1.query(&Default::default()).unwrap().files;
    assert_eq!((files[0].cached_bytes, fs.snapshot().urls), (5, vec![files[0].url.clone()]));
}

#[tokio::test]
async fn a_reader_of_parts_that_starts_after_an_overwrite_gets_one_version() {
    let (inner, path) = (Arc::new(InMemory::new()), Path::from("table"));
    let store =
        CachedStore::sharing(Arc::clone(&inner), &crate::builder().stat_ttl(Duration::MAX).build().unwrap());
    let overwrite = async |version| inner.put(&path, vec![version; 20_000].into()).await.unwrap();
    let version = async |at| store.get_range(&path, at..at + 1).await.map(|bytes| bytes[0]);

    overwrite(0).await;
    assert_eq!(version(100).await.unwrap(), 0);
    overwrite(1).await;
    assert_eq!(version(100).await.unwrap(), 0);
    assert!(matches!(version(10_000).await, Err(Error::Precondition { .. })));

    for new in 2..4 {
        overwrite(new).await;
        store.head(&path).await.unwrap();
        assert_eq!([version(100).await.unwrap(), version(10_000).await.unwrap()], [new; 2]);
    }
}
