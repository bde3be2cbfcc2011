//! Where the time of readers goes. The origin takes 10 ms to reply, and the clock is paused.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tensorweir_filesystem::{ErrorKind, FileSystem};
use tokio::time::{Instant, sleep};

use crate::unruly::{Fault, Habits, Unruly, start};
use crate::{BLOCK, builder, cat, metric, noise};

const URL: &str = "t://b/a";

fn milliseconds(fs: &FileSystem, name: &str, label: &str) -> u64 {
    (metric(fs, &format!("weir_{name}_seconds_total"), label) * 1e3).round() as u64
}

/// The waits for the origin and for revalidation, and the time with any wait.
fn waits(fs: &FileSystem) -> [u64; 3] {
    [("read_wait", "origin"), ("revalidation_wait", ""), ("read_stalled", "")]
        .map(|(name, label)| milliseconds(fs, name, label))
}

fn requests(fs: &FileSystem) -> [u64; 3] {
    ["origin_busy", "origin_active", "origin_retry"].map(|name| milliseconds(fs, name, ""))
}

#[tokio::test(start_paused = true)]
async fn waits_add_up_over_readers_and_hits_add_nothing() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", "hello");
    origin.store.insert("b", "hello");
    for _ in 0..2 {
        join_all([URL, URL, "t://b/b"].map(async |url| cat(&fs, url).await.unwrap())).await;
        assert_eq!((waits(&fs), requests(&fs)), ([30, 0, 10], [20, 10, 0]));
        sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_check_that_finds_no_change_is_a_revalidation() {
    let (fs, origin) = start(Duration::ZERO, Habits::default());
    origin.store.insert("a", "hello");
    cat(&fs, URL).await.unwrap();
    cat(&fs, URL).await.unwrap();
    assert_eq!(waits(&fs), [10, 10, 20]);
    origin.store.insert("a", "changed");
    cat(&fs, URL).await.unwrap();
    assert_eq!(waits(&fs), [30, 10, 40]);
    fs.revalidate(URL).await.unwrap();
    assert_eq!(waits(&fs), [30, 20, 50]);
}

#[tokio::test(start_paused = true)]
async fn uncacheable_reads_wait_for_the_origin() {
    let (fs, origin) = start(Duration::MAX, Habits { etag: Some(None), ..Habits::default() });
    origin.store.insert("a", "hello");
    cat(&fs, URL).await.unwrap();
    cat(&fs, URL).await.unwrap();
    assert_eq!(waits(&fs), [40, 0, 40]);
}

#[tokio::test(start_paused = true)]
async fn work_ahead_of_readers_is_no_wait_until_one_catches_up() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", noise(2 * BLOCK, 1));
    origin.store.insert("b", noise(2 * BLOCK, 2));
    fs.warm("t://b/b", drop).await.unwrap();
    fs.announce(URL);
    sleep(Duration::from_millis(14)).await;
    assert_eq!(waits(&fs), [0, 0, 0]);
    cat(&fs, URL).await.unwrap();
    assert_eq!((waits(&fs), requests(&fs)), ([6, 0, 6], [40, 40, 0]));
}

#[tokio::test(start_paused = true)]
async fn a_wait_shows_while_it_lasts_and_ends_with_its_reader() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", "hello");
    let file = fs.open_with_attributes(URL, None).await.unwrap();
    origin.inject([Fault::Stall; 8]);
    let reader = tokio::spawn(async move { file.read(0..5).await });
    sleep(Duration::from_millis(40)).await;
    assert_eq!((waits(&fs), requests(&fs)), ([50, 0, 50], [50, 50, 0]));
    reader.abort();
    sleep(Duration::from_millis(20)).await;
    assert_eq!((waits(&fs), requests(&fs)), ([50, 0, 50], [70, 70, 0]));
}

#[tokio::test(start_paused = true)]
async fn all_but_the_attempt_that_succeeds_is_retry_time() {
    for fault in [Fault::Fail(ErrorKind::Unavailable), Fault::Throttle, Fault::Stall] {
        let (fs, origin) = start(Duration::MAX, Habits::default());
        origin.store.insert("a", "hello");
        origin.inject([fault]);
        let began = Instant::now();
        cat(&fs, URL).await.unwrap();
        let all = began.elapsed().as_millis() as u64;
        assert_eq!((waits(&fs), requests(&fs)), ([all, 0, all], [all, all, all - 10]), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_budget_is_waited_for_and_none_is_read_past() {
    for (memory, waits_for_room) in [(BLOCK * 3 / 2, true), (0, false)] {
        let (_, origin) = start(Duration::MAX, Habits::default());
        origin.store.insert("a", noise(2 * BLOCK, 1));
        let fs = builder().cache_memory(memory).scheme("t", move |_| Ok(origin.clone())).build().unwrap();
        let file = fs.open_with_attributes(URL, None).await.unwrap();
        join_all([BLOCK, 0].map(async |at| file.read(at..at + BLOCK).await.unwrap())).await;
        assert_eq!(milliseconds(&fs, "read_wait", "origin"), 30);
        assert_eq!(milliseconds(&fs, "read_wait", "memory") >= 10, waits_for_room);
    }
}

#[tokio::test]
async fn a_warm_disk_is_waited_for_and_counts_in_the_working_set() {
    let (dir, origin) = (tempfile::tempdir().unwrap(), Arc::new(Unruly::default()));
    origin.store.insert("a", noise(40 * BLOCK, 1));
    let mut sizes = Vec::new();
    for is_warm in [false, true] {
        let origin = origin.clone();
        let fs = builder().cache_dir(dir.path()).scheme("t", move |_| Ok(origin.clone())).build().unwrap();
        let file = fs.open(URL).await.unwrap();
        let waited = |source| metric(&fs, "weir_read_wait_seconds_total", source);
        let before = [waited("origin"), waited("disk")];
        file.read(0..20 * BLOCK).await.unwrap();
        file.read_into(20 * BLOCK, &mut [0; 20 * BLOCK as usize]).await.unwrap();
        assert_eq!([waited("origin") > before[0], waited("disk") > before[1]], [!is_warm, true]);
        fs.flush_disk().await;
        sizes.push(fs.snapshot().working_set_bytes);
    }
    assert!(sizes[0] == sizes[1] && sizes[0] > 40 * BLOCK, "{sizes:?}");
}
