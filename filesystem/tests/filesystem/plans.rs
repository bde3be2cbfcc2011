//! What plans fetch, keep and leave alone. The origin takes 30 ms to reply, and the clock is paused.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::{join, join_all};
use tensorweir_filesystem::backend::{Failure, GetReply, GetRequest, ListPage, ListRequest};
use tensorweir_filesystem::{
    Backend, Caller, Error, ErrorKind, FileSystem, FileSystemBuilder, MemoryBackend, Metadata, Plan,
};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::{builder, cat, metric, noise};

const LATENCY: Duration = Duration::from_millis(30);
const SIZE: u64 = 16 << 10;
/// What a file takes of the budget, with its bookkeeping.
const CHARGE: u64 = SIZE + 700;
const BATCH: usize = 16;
const STEP: Duration = Duration::from_millis(20);
const WHOLE: Range<u64> = 0..u64::MAX;

/// Works on a limited number of GETs at once. Further ones queue, or are refused.
#[derive(Debug)]
struct Origin {
    store: MemoryBackend,
    slots: Semaphore,
    refuses: bool,
    waiting: AtomicUsize,
    most_waiting: AtomicUsize,
    refused: AtomicUsize,
}

impl Origin {
    fn new(files: usize) -> Arc<Self> {
        Self::limited(files, 10_000, false)
    }

    fn limited(files: usize, slots: usize, refuses: bool) -> Arc<Self> {
        let store = MemoryBackend::new().with_delay(LATENCY, 0);
        (0..files).for_each(|file| store.insert(&url(file)[6..], content(file)));
        let (waiting, most_waiting, refused) = Default::default();
        Arc::new(Self { store, slots: Semaphore::new(slots), refuses, waiting, most_waiting, refused })
    }

    fn connect(self: &Arc<Self>, builder: FileSystemBuilder) -> FileSystem {
        let origin = Arc::clone(self);
        builder.block_size(64 << 10).scheme("t", move |_| Ok(origin.clone())).build().unwrap()
    }

    /// With a cache for so many files, whose signatures never expire.
    fn with_room(self: &Arc<Self>, files: u64) -> FileSystem {
        self.connect(builder().cache_memory(files * CHARGE).stat_ttl(Duration::MAX))
    }
}

#[async_trait]
impl Backend for Origin {
    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        self.store.head(key).await
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        if self.refuses && self.slots.available_permits() == 0 {
            self.refused.fetch_add(1, Relaxed);
            return Err(Failure::throttled(Error::new(ErrorKind::Unavailable, "slow down")));
        }
        self.most_waiting.fetch_max(self.waiting.fetch_add(1, Relaxed) + 1, Relaxed);
        let _slot = self.slots.acquire().await;
        let reply = self.store.get(key, request).await;
        self.waiting.fetch_sub(1, Relaxed);
        reply
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        self.store.list(request).await
    }
}

fn url(file: usize) -> String {
    format!("t://b/{file:06}")
}

fn content(file: usize) -> Vec<u8> {
    (file as u64).to_le_bytes().repeat(SIZE as usize / 8)
}

fn shuffled(files: Range<usize>, seed: u64) -> Vec<usize> {
    let mut order: Vec<_> = files.collect();
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    order
}

fn job(fs: &FileSystem, name: &str) -> FileSystem {
    fs.with_caller(Caller::of(fs.registry().accounts().named(name)))
}

async fn plan(fs: &FileSystem, order: &[usize]) -> Plan {
    let plan = fs.plan("test").unwrap();
    plan.extend(fs, &order.iter().map(|&file| (url(file), WHOLE)).collect::<Vec<_>>()).await;
    plan
}

/// Reads batch by batch, computing for `step` after each. Returns how long it waited for data.
async fn train(fs: &FileSystem, order: &[usize], step: Duration) -> Duration {
    let mut waited = Duration::ZERO;
    for batch in order.chunks(BATCH) {
        let began = Instant::now();
        join_all(
            batch.iter().map(async |&file| assert!(cat(fs, &url(file)).await.unwrap() == content(file))),
        )
        .await;
        waited += began.elapsed();
        sleep(step).await;
    }
    waited
}

async fn epoch(fs: &FileSystem, order: &[usize], step: Duration) -> Duration {
    let plan = plan(fs, order).await;
    let waited = train(fs, order, step).await;
    assert_eq!(plan.progress().done, order.len() as u64);
    waited
}

/// How many files' worth the origin has sent.
fn fetched(fs: &FileSystem) -> u64 {
    fs.snapshot().origin_bytes / SIZE
}

#[tokio::test(start_paused = true)]
async fn a_first_epoch_waits_once_and_fetches_each_file_once_even_if_a_tenth_fits() {
    for room in [4000, 400] {
        let fs = Origin::new(4000).with_room(room);
        assert!(epoch(&fs, &shuffled(0..4000, 1), STEP).await <= 2 * LATENCY, "{room}");
        assert_eq!(fetched(&fs), 4000);
    }
}

#[tokio::test(start_paused = true)]
async fn four_jobs_with_room_for_half_hit_seven_reads_in_ten() {
    let fs = Origin::new(2000).with_room(1000);
    let run = async |epochs: Range<u64>| {
        join_all((0..4).map(async |number| {
            let fs = job(&fs, &number.to_string());
            for seed in epochs.clone() {
                epoch(&fs, &shuffled(0..2000, 100 * number + seed), STEP).await;
            }
        }))
        .await;
        fetched(&fs)
    };
    let (before, after) = (run(0..1).await, run(1..4).await);
    let hits = 1.0 - (after - before) as f64 / (4.0 * 3.0 * 2000.0);
    assert!(hits >= 0.70, "{hits}");
}

#[tokio::test(start_paused = true)]
async fn a_planned_job_keeps_its_share_of_hits_and_leaves_another_its_hot_files() {
    let fs = Origin::new(2100).with_room(1000);
    let (planned, other, hot) = (job(&fs, "planned"), job(&fs, "other"), Vec::from_iter(2000..2100));
    train(&other, &hot, STEP).await;
    for seed in 0..4 {
        let (before, order, again) = (fetched(&fs), shuffled(0..2000, seed), hot.repeat(20));
        let (_, waited) = join(epoch(&planned, &order, STEP), train(&other, &again, STEP)).await;
        assert_eq!(waited, Duration::ZERO);
        assert!(seed == 0 || fetched(&fs) - before <= 1250, "{}", fetched(&fs) - before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_dataset_replaces_an_old_one() {
    let fs = Origin::new(1600).with_room(1000);
    epoch(&fs, &shuffled(0..800, 0), STEP).await;
    for seed in 0..4 {
        epoch(&fs, &shuffled(800..1600, seed), STEP).await;
    }
    let before = fetched(&fs);
    epoch(&fs, &shuffled(800..1600, 9), STEP).await;
    assert_eq!(fetched(&fs), before);
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_nobody_reads_stops_within_its_part_of_the_budget() {
    let fs = Origin::new(4000).connect(builder().cache_memory(1000 * CHARGE));
    let requests = || metric(&fs, "weir_origin_requests_total", "");
    let abandoned = plan(&fs, &shuffled(0..4000, 1)).await;
    sleep(Duration::from_secs(1)).await;
    let early = requests();
    assert!((240.0..=270.0).contains(&early), "{early}");
    sleep(Duration::from_secs(600)).await;
    assert_eq!(requests(), early);

    drop(abandoned);
    train(&fs, &shuffled(0..4000, 1)[..500], STEP).await;
    assert_eq!((fetched(&fs), fs.plans().len()), (500, 0));
}

#[tokio::test(start_paused = true)]
async fn a_reader_may_skip_items_and_meets_errors_only_at_their_own() {
    let (fs, order) = (Origin::new(3000).with_room(1000), shuffled(0..3020, 1));
    let plan = plan(&fs, &order).await;
    let read: Vec<_> = order.iter().copied().filter(|file| file % 10 > 0 && *file < 3000).collect();
    assert!(train(&fs, &read, 10 * STEP).await <= 2 * LATENCY);
    assert!(plan.progress().head > 2000);
    assert_eq!(cat(&fs, &url(3010)).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn blocks_come_up_from_disk_and_signatures_are_renewed_ahead_of_a_slow_reader() {
    let (origin, folder) = (Origin::new(1500), tempfile::tempdir().unwrap());
    let settings = || builder().cache_memory(2000 * CHARGE).cache_dir(folder.path()).cache_disk(256 << 20);
    let fs = origin.connect(settings());
    epoch(&fs, &shuffled(0..1500, 1), STEP).await;
    fs.flush_disk().await;
    drop(fs);

    let (fs, order) = (origin.connect(settings()), shuffled(0..1500, 2));
    let _plan = plan(&fs, &order).await;
    train(&fs, &order[..100], 10 * STEP).await;
    let from_disk = metric(&fs, "weir_read_wait_seconds_total", "disk");
    // This takes three times the stat TTL.
    assert_eq!(train(&fs, &order[100..], 10 * STEP).await, Duration::ZERO);
    assert_eq!((fetched(&fs), metric(&fs, "weir_read_wait_seconds_total", "disk")), (0, from_disk));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_changes_after_its_prefetch_is_read_anew_once_the_ttl_has_passed() {
    let origin = Origin::new(10);
    let fs = origin.connect(builder());
    let _plan = plan(&fs, &[0, 1, 2]).await;
    sleep(Duration::from_secs(1)).await;
    origin.store.insert(&url(1)[6..], "new");
    sleep(Duration::from_secs(5)).await;
    assert_eq!(cat(&fs, &url(1)).await.unwrap(), b"new");
}

#[tokio::test(start_paused = true)]
async fn concurrency_grows_for_an_origin_that_keeps_up_and_not_for_one_that_queues() {
    let (origin, order) = (Origin::new(4000), shuffled(0..4000, 1));
    epoch(&origin.with_room(20_000), &order, Duration::ZERO).await;
    assert!((512..=512 + BATCH).contains(&origin.most_waiting.load(Relaxed)));

    let origin = Origin::limited(4000, 40, false);
    let fs = origin.with_room(20_000);
    let _plan = plan(&fs, &order).await;
    train(&fs, &order[..3000], Duration::ZERO).await;
    let settled = origin.waiting.load(Relaxed);
    assert!((40..=200).contains(&settled), "{settled}");
}

#[tokio::test(start_paused = true)]
async fn prefetching_backs_off_when_it_is_throttled() {
    let origin = Origin::limited(4000, 40, true);
    let waited = epoch(&origin.with_room(20_000), &shuffled(0..4000, 1), Duration::ZERO).await;
    let (refused, best) = (origin.refused.load(Relaxed), LATENCY * 4000 / 40);
    assert!(refused < 200 && waited < 2 * best, "{refused} refusals, {waited:?}");
}

#[tokio::test(start_paused = true)]
async fn a_reader_does_not_queue_behind_prefetches_and_jobs_share_the_origin_evenly() {
    let origin = Origin::new(12_001);
    let fs = origin.with_room(50_000);
    let (greedy, modest) = (job(&fs, "greedy"), job(&fs, "modest"));
    let orders = [0..3000, 3000..6000, 6000..9000, 9000..12_000].map(|files| shuffled(files, 1));
    let jobs = [&greedy, &greedy, &greedy, &modest];
    let plans = join_all(jobs.iter().zip(&orders).map(|(fs, order)| plan(fs, order))).await;
    sleep(10 * LATENCY).await;
    assert_eq!(train(&fs, &[12_000], Duration::ZERO).await, LATENCY);

    let reached: Vec<_> = plans.iter().map(|plan| plan.progress().frontier).collect();
    let share = reached[3] as f64 / reached.iter().sum::<u64>() as f64;
    assert!((0.4..0.6).contains(&share), "{reached:?}");
}

#[tokio::test(start_paused = true)]
async fn a_large_file_is_prefetched_whole_though_its_first_or_last_bytes_are_read_at_once() {
    for first_read in [0..100, (6 << 20) - 100..6 << 20] {
        let origin = Origin::new(0);
        origin.store.insert("a", noise(6 << 20, 1));
        let fs = origin.connect(builder());
        let plan = fs.plan("test").unwrap();
        plan.extend(&fs, &[("t://b/a", WHOLE)]).await;
        fs.open_for("t://b/a", Some(first_read.clone())).await.unwrap().read(first_read).await.unwrap();
        sleep(10 * LATENCY).await;
        assert_eq!(fs.open("t://b/a").await.unwrap().bytes_in_memory(), 6 << 20);
    }
}

#[tokio::test(start_paused = true)]
async fn ranges_and_large_files_are_fetched_ahead_and_nothing_else() {
    let (origin, data) = (Origin::new(0), noise(16 << 20, 1));
    ["sparse", "a", "b"].into_iter().for_each(|key| origin.store.insert(key, data.clone()));
    let fs = origin.connect(builder().cache_memory(16 << 20).stat_ttl(Duration::MAX));

    let ranges = shuffled(0..200, 1).into_iter().map(|at| (at as u64 + 1) * 80_000).map(|at| at..at + 3000);
    let mut items: Vec<_> = ranges.map(|range| ("t://b/sparse", range)).collect();
    items.extend([("t://b/a", WHOLE), ("t://b/b", WHOLE)]);
    let plan = fs.plan("test").unwrap();
    plan.extend(&fs, &items).await;
    sleep(5 * LATENCY).await;

    let mut waited = Duration::ZERO;
    for (url, range) in items {
        for start in (range.start..range.end.min(16 << 20)).step_by(128 << 10) {
            let (piece, began) = (start..range.end.min(start + (128 << 10)), Instant::now());
            let bytes = fs.open(url).await.unwrap().read(piece.clone()).await.unwrap();
            assert!(bytes == data[piece.start as usize..piece.end as usize]);
            waited += began.elapsed();
            sleep(STEP).await;
        }
    }
    plan.finished().await;
    assert_eq!(waited, Duration::ZERO);
    assert!(fs.snapshot().origin_bytes <= (32 << 20) + 200 * (2 * 3000 + (64 << 10)));
}
