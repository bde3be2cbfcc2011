//! The promises of docs/cache.md.
//!
//! Other tests hold them too:
//!
//! - One version, and bounded staleness: `faults.rs`, `local.rs` and `writes.rs` here. For clients that read in
//!   ranges, `gateway/src/s3/tests/overwrites.rs`.
//! - A broken cache costs only time: `disk/` and `shared/` in `cache/src/tests/`. With real disks and servers,
//!   `test_disk.py` and `test_shared.py` in `tests/services/`.
//! - Hard budgets: `budget.rs`, `read_ahead.rs`, `schedules.rs` and `disk/store.rs` in `cache/src/tests/`.
//! - All of them at once: `model/` here.

use std::time::Duration;

use futures::future::join_all;
use tensorweir_filesystem::ErrorKind;
use tokio::time::sleep;

use crate::unruly::{Fault, Habits, start};
use crate::{BLOCK, cat, contents, noise};

const TTL: Duration = Duration::from_secs(5);
const URL: &str = "t://b/a";

#[tokio::test(start_paused = true)]
async fn overwrite_during_read_never_mixes_versions() {
    for (ignores_conditions, ignores_ranges) in [(false, false), (true, false), (true, true)] {
        for new_size in [0, 10, 4 * BLOCK, 5 * BLOCK] {
            let (fs, origin) =
                start(Duration::MAX, Habits { ignores_conditions, ignores_ranges, ..Habits::default() });
            let (old, new) = (noise(4 * BLOCK, 1), noise(new_size, 2));
            origin.store.insert("a", old.clone());
            let file = fs.open_at(URL, BLOCK).await.unwrap();
            assert_eq!(file.read(BLOCK..BLOCK + 9).await.unwrap(), old[BLOCK as usize..][..9]);

            origin.store.insert("a", new.clone());
            let error = contents(&file).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Changed, "{error}");
            assert!(error.to_string().starts_with(URL));
            assert_eq!(cat(&fs, URL).await.unwrap(), new, "the next open sees the new version");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn deletion_during_read_is_a_change() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", noise(2 * BLOCK, 1));
    let file = fs.open(URL).await.unwrap();
    origin.store.remove("a");
    assert_eq!(contents(&file).await.unwrap_err().kind(), ErrorKind::Changed);
    assert_eq!(fs.open(URL).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn a_cut_body_is_never_continued_with_another_version() {
    let (fs, origin) = start(TTL, Habits { ignores_conditions: true, ..Habits::default() });
    origin.store.insert("a", noise(BLOCK, 1));
    origin.inject([Fault::Cut]);
    let file = fs.open(URL).await.unwrap();
    origin.store.insert("a", noise(BLOCK, 2));
    assert_eq!(contents(&file).await.unwrap_err().kind(), ErrorKind::Changed);
}

#[tokio::test(start_paused = true)]
async fn staleness_is_bounded_by_the_ttl() {
    let (fs, origin) = start(TTL, Habits::default());
    origin.store.insert("a", "old");
    let old = fs.open(URL).await.unwrap();
    assert_eq!(contents(&old).await.unwrap(), b"old");
    origin.store.insert("a", "new");
    assert_eq!(cat(&fs, URL).await.unwrap(), b"old");
    sleep(TTL).await;
    assert_eq!(cat(&fs, URL).await.unwrap(), b"new");
    assert_eq!(contents(&old).await.unwrap_err().kind(), ErrorKind::Changed, "the old blocks are dropped");
}

#[tokio::test(start_paused = true)]
async fn zero_ttl_checks_every_open_and_keeps_unchanged_blocks() {
    let (fs, origin) = start(Duration::ZERO, Habits::default());
    for seed in 0..3 {
        let data = noise(3 * BLOCK, seed);
        origin.store.insert("a", data.clone());
        assert_eq!(cat(&fs, URL).await.unwrap(), data);
        origin.requests();
        assert_eq!(cat(&fs, URL).await.unwrap(), data);
        assert_eq!(origin.requests(), ["HEAD a"]);
    }
    origin.store.remove("a");
    assert_eq!(fs.open(URL).await.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test(start_paused = true)]
async fn revalidation_ignores_the_ttl() {
    let (fs, origin) = start(Duration::MAX, Habits::default());
    origin.store.insert("a", "old");
    cat(&fs, URL).await.unwrap();
    origin.store.insert("a", "newer");
    assert_eq!(fs.revalidate(URL).await.unwrap().size, 5);
    assert_eq!(cat(&fs, URL).await.unwrap(), b"newer");
}

#[tokio::test(start_paused = true)]
async fn cold_opens_of_a_small_file_share_one_get() {
    let (fs, origin) = start(TTL, Habits::default());
    origin.store.insert("a", "hello");
    assert!(join_all((0..10).map(|_| cat(&fs, URL))).await.into_iter().all(|read| read.unwrap() == b"hello"));
    assert_eq!(origin.requests(), ["GET a 0..4096"]);
    assert_eq!((fs.snapshot().origin_requests, fs.snapshot().origin_bytes), (1, 5));
}

#[tokio::test(start_paused = true)]
async fn a_listing_counts_as_a_check_from_when_it_began() {
    let (fs, origin) = start(TTL, Habits::default());
    origin.store.insert("a", "old");
    cat(&fs, URL).await.unwrap();
    sleep(TTL).await;
    origin.requests();
    fs.list("t://b").await.unwrap();
    assert_eq!(cat(&fs, URL).await.unwrap(), b"old");
    assert!(fs.stat(URL).await.unwrap().attributes.is_some(), "a listing does not erase what is known");
    assert_eq!(origin.requests(), ["LIST "]);

    origin.store.insert("a", "new");
    sleep(TTL - Duration::from_millis(5)).await;
    assert_eq!(cat(&fs, URL).await.unwrap(), b"new");
}

#[tokio::test(start_paused = true)]
async fn without_a_strong_validator_nothing_is_cached() {
    for etag in [None, Some("W/\"same\"")] {
        let (fs, origin) = start(Duration::MAX, Habits { etag: Some(etag), ..Habits::default() });
        for seed in 0..3 {
            let data = noise(2 * BLOCK, seed);
            origin.store.insert("a", data.clone());
            assert_eq!(cat(&fs, URL).await.unwrap(), data);
        }
        let snapshot = fs.snapshot();
        assert_eq!((snapshot.uncacheable_bytes, snapshot.read_bytes.memory), (6 * BLOCK, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_strong_validator_a_cut_body_is_not_resumed() {
    let (fs, origin) = start(TTL, Habits { etag: Some(None), ..Habits::default() });
    origin.store.insert("a", "hello");
    let file = fs.open(URL).await.unwrap();
    origin.inject([Fault::Cut]);
    assert_eq!(contents(&file).await.unwrap_err().kind(), ErrorKind::Unavailable);
    let mut buffer = [0; 9];
    assert_eq!(file.read_into(1, &mut buffer).await.unwrap(), 4);
    assert_eq!(&buffer[..4], b"ello");
}
