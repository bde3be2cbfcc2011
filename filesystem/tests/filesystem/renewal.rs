//! One listing checks many files, where that pays.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tensorweir_filesystem::{ErrorKind, FileSystem, MemoryBackend, Result};
use tokio::time::{Instant, sleep};

use crate::unruly::{Fault, Habits, start};
use crate::{builder, metric};

const TTL: Duration = Duration::from_secs(5);
const LATENCY: Duration = Duration::from_millis(30);

struct Dataset {
    fs: FileSystem,
    store: Arc<MemoryBackend>,
    keys: Vec<String>,
}

#[derive(Debug)]
struct Cost {
    heads: f64,
    listings: f64,
    time: Duration,
}

impl Cost {
    fn in_heads(&self) -> f64 {
        self.heads + 12.5 * self.listings
    }
}

impl Dataset {
    fn new(files: usize, in_a_folder: usize, ttl: Duration) -> Self {
        let store = Arc::new(MemoryBackend::new().with_delay(LATENCY, 0));
        let keys: Vec<_> = (0..files).map(|at| format!("set/{:04}/{at:06}.jpg", at / in_a_folder)).collect();
        keys.iter().for_each(|key| store.insert(key, "x"));
        let backend = store.clone();
        let fs = builder().stat_ttl(ttl).scheme("t", move |_| Ok(backend.clone())).build().unwrap();
        Self { fs, store, keys }
    }

    /// Makes the files known, as a first epoch would, and lets them expire.
    async fn expired(self) -> Self {
        let open = async |key| self.fs.revalidate(&format!("t://b/{key}")).await.map(drop).unwrap();
        stream::iter(&self.keys).for_each_concurrent(16, open).await;
        sleep(TTL * 2).await;
        self
    }

    /// Opens each file as a gateway does, and works on it for `work`.
    async fn pass(&self, readers: usize, work: Duration) -> Cost {
        let count = |operation| metric(&self.fs, "weir_origin_requests_total", operation);
        let (heads, listings, began) = (count("\"head\""), count("\"list\""), Instant::now());
        let open = async |key| {
            let file = self.fs.open_with_attributes(&format!("t://b/{key}"), None).await.unwrap();
            assert!(file.metadata().attributes.is_some());
            if !work.is_zero() {
                sleep(work).await;
            }
        };
        stream::iter(&self.keys).for_each_concurrent(readers, open).await;
        Cost {
            heads: count("\"head\"") - heads,
            listings: count("\"list\"") - listings,
            time: began.elapsed(),
        }
    }

    async fn size(&self, at: usize) -> Result<u64> {
        self.fs.stat(&format!("t://b/{}", self.keys[at])).await.map(|file| file.size)
    }

    /// Asks for just enough files that a listing pays, and returns when that began.
    async fn provoke_listing(&self) -> Instant {
        for at in 0..31 {
            self.size(at).await.unwrap();
        }
        let began = Instant::now();
        self.size(31).await.unwrap();
        assert_eq!(metric(&self.fs, "weir_revalidations_total", "\"listing\""), 1.0);
        began
    }

    fn shuffle(&mut self) {
        fastrand::Rng::with_seed(1).shuffle(&mut self.keys);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_takes_about_one_listing_for_a_thousand_files() {
    for in_a_folder in [usize::MAX, 1300, 10] {
        let mut data = Dataset::new(10_000, in_a_folder, TTL).expired().await;
        for (shuffled, readers) in [(false, 1), (false, 16), (true, 16), (true, 1)] {
            if shuffled {
                data.shuffle();
            }
            let cost = data.pass(readers, Duration::ZERO).await;
            let case = format!("{in_a_folder} {shuffled} {readers}: {cost:?}");
            assert!(cost.heads <= 100.0 && cost.listings <= 22.0, "{case}");
            assert!(cost.time * 20 < LATENCY * 10_000 / readers as u32, "{case}");
            sleep(TTL * 2).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_pass_may_outlast_the_ttl() {
    let mut data = Dataset::new(6000, 1300, TTL).expired().await;
    for _ in ["in order", "shuffled"] {
        let cost = data.pass(16, Duration::from_millis(80)).await;
        assert!(cost.time > TTL * 5 && cost.in_heads() < 900.0, "{cost:?}");
        data.shuffle();
        sleep(TTL * 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_listing_is_trusted_from_its_start() {
    let data = Dataset::new(900, usize::MAX, TTL).expired().await;
    let began = data.provoke_listing().await;
    [503, 504].into_iter().for_each(|at| data.store.insert(&data.keys[at], "later"));
    tokio::time::sleep_until(began + TTL).await;
    assert_eq!(data.size(503).await, Ok(1));
    sleep(Duration::from_millis(1)).await;
    assert_eq!((data.size(503).await, data.size(504).await), (Ok(5), Ok(5)));
    assert!(metric(&data.fs, "weir_revalidation_wait_seconds_total", "") >= 32.0 * 0.03);
}

#[tokio::test(start_paused = true)]
async fn a_listing_hides_no_earlier_change_and_no_own_write() {
    let data = Dataset::new(900, usize::MAX, TTL).expired().await;
    data.store.insert(&data.keys[500], "changed");
    data.store.remove(&data.keys[501]);
    data.provoke_listing().await;

    assert_eq!(data.size(500).await, Ok(7));
    assert_eq!(data.size(501).await.unwrap_err().kind(), ErrorKind::NotFound);
    data.fs.delete_object(&format!("t://b/{}", data.keys[502])).await.unwrap();
    assert!(data.size(502).await.is_err());
    assert_eq!(metric(&data.fs, "weir_revalidations_total", "\"deleted\""), 1.0);
}

#[tokio::test(start_paused = true)]
async fn listings_stop_where_they_do_not_pay() {
    let mut data = Dataset::new(30_000, usize::MAX, TTL);
    data.keys = data.keys.into_iter().step_by(500).collect();
    let (data, mut total) = (data.expired().await, 0.0);
    for _ in 0..50 {
        total += data.pass(16, Duration::ZERO).await.in_heads();
        sleep(TTL * 2).await;
    }
    assert!(total < 1.06 * 50.0 * 60.0, "{total}");
    assert!(metric(&data.fs, "weir_revalidations_total", "") <= 50.0 * 60.0);

    for ttl in [Duration::ZERO, LATENCY * 9 / 10] {
        let cost = Dataset::new(1000, usize::MAX, ttl).expired().await.pass(16, Duration::ZERO).await;
        assert!(cost.heads == 1000.0 && cost.listings <= 3.0, "{ttl:?}: {cost:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_listing_is_not_repeated() {
    for kind in [ErrorKind::Denied, ErrorKind::Unsupported] {
        let (fs, origin) = start(TTL, Habits::default());
        (0..200).for_each(|at| origin.store.insert(format!("{at:03}"), "x"));
        for at in 0..200 {
            fs.revalidate(&format!("t://b/{at:03}")).await.unwrap();
        }
        for pass in 0..3 {
            sleep(TTL * 2).await;
            for at in 0..200 {
                origin.inject(((pass, at) == (0, 31)).then_some(Fault::Fail(kind)));
                fs.stat(&format!("t://b/{at:03}")).await.unwrap();
            }
        }
        assert_eq!(origin.requests().iter().filter(|request| request.starts_with("LIST")).count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn listings_with_other_etags_than_gets_cost_only_time() {
    let (fs, origin) = start(TTL, Habits { lists_other_etags: true, ..Habits::default() });
    (0..200).for_each(|at| origin.store.insert(format!("{at:03}"), "x"));
    for pass in 0..6 {
        if pass % 3 == 0 {
            fs.list("t://b").await.unwrap();
        }
        for at in 0..200 {
            assert_eq!(crate::cat(&fs, &format!("t://b/{at:03}")).await.unwrap(), b"x");
        }
        sleep(TTL * 2).await;
    }
    let listings = origin.requests().iter().filter(|request| request.starts_with("LIST")).count();
    assert!(fs.snapshot().origin_bytes == 200 && listings <= 6, "{listings}");
}

#[tokio::test(start_paused = true)]
async fn a_folder_is_trusted_no_longer_than_its_files_and_follows_own_writes() {
    let data = Dataset::new(900, 1, TTL).expired().await;
    let began = data.provoke_listing().await;
    let is_folder =
        async |name| data.fs.stat(&format!("t://b/set/{name}")).await.map(|found| found.is_dir).ok();
    let requests = data.fs.snapshot().origin_requests;
    assert_eq!((is_folder("0500").await, data.fs.snapshot().origin_requests), (Some(true), requests));

    data.fs.delete_object(&format!("t://b/{}", data.keys[500])).await.unwrap();
    let body = stream::iter([Ok("x".into())]).boxed();
    data.fs.put_object("t://b/set/0501", 1, body, Default::default()).await.unwrap();
    assert_eq!([is_folder("0500").await, is_folder("0501").await], [None, Some(false)]);

    data.store.remove(&data.keys[502]);
    data.store.insert("set/0503", "a file hides a folder");
    tokio::time::sleep_until(began + TTL + Duration::from_millis(1)).await;
    assert_eq!([is_folder("0502").await, is_folder("0503").await], [None, Some(false)]);
}

#[tokio::test(start_paused = true)]
async fn listings_also_check_what_the_disk_holds_after_a_restart() {
    let (data, folder) = (Dataset::new(600, 100, TTL), tempfile::tempdir().unwrap());
    let epoch = async || {
        let backend = data.store.clone();
        let fs = builder().cache_dir(folder.path().to_owned()).cache_disk(64 << 20);
        let fs = fs.scheme("t", move |_| Ok(backend.clone())).build().unwrap();
        for key in &data.keys {
            assert_eq!(crate::cat(&fs, &format!("t://b/{key}")).await.unwrap(), b"x");
            fs.flush_disk().await;
        }
        fs.snapshot().origin_requests
    };
    assert!(epoch().await >= 600);
    let requests = epoch().await;
    assert!(requests < 60, "{requests}");
}
