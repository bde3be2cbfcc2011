//! What epochs over many small files cost at the origin. It takes 30 ms to reply, and the clock is paused.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tensorweir_filesystem::{Attributes, FileSystem, FileSystemBuilder, MemoryBackend, WriteOptions};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::{builder, cat, contents, metric};

const TTL: Duration = Duration::from_secs(5);
const LATENCY: Duration = Duration::from_millis(30);

struct Dataset {
    store: Arc<MemoryBackend>,
    /// Shuffled.
    urls: Vec<String>,
}

impl Dataset {
    fn new(files: usize, folders: usize) -> Self {
        let store = Arc::new(MemoryBackend::new().with_delay(LATENCY, 0));
        let mut urls: Vec<_> =
            (0..files).map(|at| format!("t://b/train/{:04}/{at:06}", at % folders)).collect();
        urls.iter().for_each(|url| store.insert(&url[6..], "x"));
        fastrand::Rng::with_seed(1).shuffle(&mut urls);
        Self { store, urls }
    }

    fn connect(&self, builder: FileSystemBuilder) -> FileSystem {
        let store = self.store.clone();
        builder.scheme("t", move |_| Ok(store.clone())).build().unwrap()
    }

    fn on_disk(&self, folder: &Path) -> FileSystem {
        self.connect(builder().cache_dir(folder).cache_disk(256 << 20))
    }

    async fn epoch(&self, fs: &FileSystem) {
        let read = async |url: &String| assert_eq!(cat(fs, url).await.unwrap(), b"x");
        stream::iter(&self.urls).for_each_concurrent(64, read).await;
    }
}

/// GETs, HEADs and listings.
fn requests(fs: &FileSystem) -> [usize; 3] {
    ["\"get\"", "\"head\"", "\"list\""].map(|kind| metric(fs, "weir_origin_requests_total", kind) as usize)
}

async fn cost(fs: &FileSystem, work: impl Future<Output = ()>) -> [usize; 3] {
    let before = requests(fs);
    work.await;
    let after = requests(fs);
    [0, 1, 2].map(|kind| after[kind] - before[kind])
}

/// Asks what a mount asks for a thread that reads small files: each name on the path, and then the file.
async fn read_by_path(fs: &FileSystem, url: &str) {
    for end in url.match_indices('/').skip(3).map(|(slash, _)| slash).chain([url.len()]) {
        let (found, _) = fs.look_up(&url[..end], Some(0..u64::MAX)).await.unwrap();
        assert_eq!(found.is_dir, end < url.len());
    }
    assert_eq!(cat(fs, url).await.unwrap(), b"x");
}

async fn second_epoch(files: usize, memory: u64) {
    let data = Dataset::new(files, 1);
    let fs = data.connect(builder().cache_memory(memory).stat_ttl(Duration::MAX));
    assert_eq!(cost(&fs, data.epoch(&fs)).await, [files, 0, 0]);
    assert_eq!(cost(&fs, data.epoch(&fs)).await, [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_second_epoch_makes_no_request() {
    second_epoch(3000, 8 << 20).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow in a debug build"]
async fn a_second_epoch_over_150_000_files_makes_no_request() {
    second_epoch(150_000, 256 << 20).await;
}

#[tokio::test(start_paused = true)]
async fn the_first_epoch_after_warming_takes_a_listing_for_a_thousand_files() {
    let (data, folder) = (Dataset::new(3000, 10), tempfile::tempdir().unwrap());
    let (fs, mut attributes) = (data.on_disk(folder.path()), Attributes::default());
    attributes.content_type = Some("image/jpeg".into());
    attributes.user.insert("label".into(), "cat".into());
    let (special, body) = (&data.urls[2000], stream::iter([Ok("x".into())]).boxed());
    fs.put_object(special, 1, body, WriteOptions::default().attributes(attributes.clone())).await.unwrap();
    let warm = async |file: tensorweir_filesystem::Entry| drop(fs.warm(&file.url, drop).await.unwrap());
    stream::iter(fs.list_recursive("t://b/train").await.unwrap()).for_each_concurrent(64, warm).await;
    fs.flush_disk().await;
    drop(fs);

    let fs = data.on_disk(folder.path());
    for url in &data.urls {
        let file = fs.open_with_attributes(url, Some(0..u64::MAX)).await.unwrap();
        let expected = if url == special { &attributes } else { &Attributes::default() };
        assert_eq!(file.metadata().attributes.as_deref(), Some(expected));
        assert_eq!(contents(&file).await.unwrap(), b"x");
    }
    // It takes 32 checks to see that listing pays.
    let [gets, heads, listings] = requests(&fs);
    assert!(gets == 0 && heads <= 32 && listings <= 5, "{gets} {heads} {listings}");
}

#[tokio::test(start_paused = true)]
async fn processes_that_share_a_folder_keep_each_others_signatures() {
    let (data, folder) = (Dataset::new(1200, 2), tempfile::tempdir().unwrap());
    let processes = [data.on_disk(folder.path()), data.on_disk(folder.path())];
    for url in &data.urls {
        processes[usize::from(url.contains("/0000/"))].open_with_attributes(url, None).await.unwrap();
    }
    for fs in processes {
        fs.flush_disk().await;
    }
    let fs = data.on_disk(folder.path());
    for url in &data.urls {
        fs.open_with_attributes(url, None).await.unwrap();
    }
    // The first page of each has the same name, so one of the two may be lost.
    assert!(requests(&fs)[1] <= 32 + 256, "{:?}", requests(&fs));
}

#[tokio::test(start_paused = true)]
async fn a_signature_from_the_disk_is_checked_before_it_is_used() {
    let (data, folder) = (Dataset::new(2, 1), tempfile::tempdir().unwrap());
    let start =
        || data.connect(builder().cache_dir(folder.path()).stat_ttl(Duration::MAX).stale_if_error(TTL));
    let fs = start();
    data.epoch(&fs).await;
    fs.flush_disk().await;
    data.store.insert(&data.urls[0][6..], "y");
    data.store.remove(&data.urls[1][6..]);

    let fs = start();
    assert_eq!(cat(&fs, &data.urls[0]).await.unwrap(), b"y");
    assert!(!fs.exists(&data.urls[1]).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn class_folders_cost_no_more_than_one_folder() {
    for folders in [1, 1000] {
        let data = Dataset::new(3000, folders);
        let fs = data.connect(builder());
        let epoch = async || {
            for url in &data.urls {
                read_by_path(&fs, url).await;
                sleep(Duration::from_millis(5)).await;
            }
        };
        data.epoch(&fs).await;
        sleep(TTL * 2).await;
        let began = Instant::now();
        let total: usize = cost(&fs, epoch()).await.iter().sum();
        let waited = began.elapsed() - Duration::from_millis(5) * 3000;
        // All but a few of these come before listing is seen to pay.
        assert!(total <= 111 && waited <= LATENCY * 70, "{folders} folders: {total} requests, {waited:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cold_file_by_its_path_takes_one_request_and_a_stat_downloads_nothing() {
    let data = Dataset::new(200, 1);
    let fs = data.connect(builder().stat_ttl(Duration::MAX));
    read_by_path(&fs, &data.urls[0]).await;
    read_by_path(&fs, &data.urls[1]).await;
    let reads = stream::iter(&data.urls[2..100]).for_each(|url| read_by_path(&fs, url));
    assert_eq!(cost(&fs, reads).await, [98, 0, 0]);
    let stats = stream::iter(&data.urls[100..]).for_each(async |url| drop(fs.stat(url).await.unwrap()));
    assert_eq!(cost(&fs, stats).await[0], 0);
}

#[tokio::test(start_paused = true)]
async fn a_small_range_of_an_unknown_file_fetches_little_more() {
    let data = Dataset::new(0, 1);
    data.store.insert("table", vec![7; 4 << 20]);
    let (fs, range) = (data.connect(builder().block_size(1 << 20)), 300_000..304_096);
    let file = fs.open_for("t://b/table", Some(range.clone())).await.unwrap();
    assert_eq!(file.read(range).await.unwrap(), vec![7; 4096]);
    assert!(requests(&fs) == [1, 0, 0] && fs.snapshot().origin_bytes <= 2 * 4096 + (64 << 10));
}

/// Reads at random, once every `interval`.
async fn slow_shuffled_reads(files: usize, interval: Duration) {
    let data = Dataset::new(files, 100);
    let fs = data.connect(builder().cache_memory(256 << 20));
    data.epoch(&fs).await;
    sleep(TTL * 2).await;
    let mut urls = data.urls.iter();
    let mut read_for = async |time: Duration| {
        let mut reads = JoinSet::new();
        // The readers keep their pace while one of them waits.
        for url in urls.by_ref().take(time.div_duration_f64(interval) as usize) {
            let (fs, url) = (fs.clone(), url.clone());
            reads.spawn(async move {
                let began = Instant::now();
                cat(&fs, &url).await.unwrap();
                began.elapsed()
            });
            sleep(interval).await;
        }
        reads.join_all().await.iter().filter(|wait| !wait.is_zero()).count()
    };
    read_for(TTL).await;
    let [gets, heads, listings] = cost(&fs, async { assert_eq!(read_for(TTL * 3).await, 0, "waits") }).await;
    assert!(gets + heads == 0 && listings <= 5 * (files / 1000 + 1), "{gets} {heads} {listings}");

    sleep(TTL).await;
    assert_eq!(cost(&fs, sleep(TTL * 20)).await, [0; 3], "renewal stops with the readers");
}

#[tokio::test(start_paused = true)]
async fn signatures_are_renewed_ahead_of_slow_shuffled_readers() {
    slow_shuffled_reads(10_000, Duration::from_millis(50)).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "slow in a debug build"]
async fn signatures_are_renewed_ahead_of_200_reads_a_second_over_100_000_files() {
    slow_shuffled_reads(100_000, Duration::from_millis(5)).await;
}
