//! Blocks are asked for before their reader needs them, and only then.

use futures::FutureExt;
use tokio::time::{Instant, sleep};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_long_read_overlaps_large_requests_and_fetches_each_byte_once() {
    let (cache, origin, began) = (cache(64 * KIB, 4096), Origin::new(48 * MIB + 1, 0), Instant::now());
    assert!(drain(origin.open(&cache, "a").stream(0..u64::MAX)).await.unwrap() == origin.data);
    assert!(began.elapsed() <= LATENCY * 4 && origin.requests.lock().len() <= 50);
    assert_eq!(origin.take_bytes(), 48 * MIB + 1);
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_reads_once_leaves_nothing_behind() {
    let (cache, origin) = (cache(64 * KIB, 4096), Origin::new(MIB + 1, 0));
    assert!(drain(origin.open(&cache, "a").stream(0..u64::MAX).once()).await.unwrap() == origin.data);
    assert_eq!((origin.take_bytes(), cache.snapshot().memory.used_bytes), (MIB + 1, 0));
}

#[tokio::test(start_paused = true)]
async fn cached_blocks_are_left_out_of_requests() {
    let origin = Origin::new(80, 0);
    let file = origin.open(&cache(16, 4096), "a");
    file.read(32..33).await.unwrap();
    file.read(0..80).await.unwrap();
    assert_eq!(origin.take_requests(), [(32, 48), (0, 32), (48, 80)]);
}

#[tokio::test(start_paused = true)]
async fn an_announced_file_is_there_when_it_is_read_and_counts_as_a_miss() {
    let (cache, origin) = (cache(64 * KIB, 256), Origin::new(MIB, 0));
    let file = origin.open(&cache, "a");
    file.prefetch(0..u64::MAX);
    sleep(LATENCY * 2).await;
    assert_eq!(file.read(0..MIB).now_or_never().unwrap().unwrap(), origin.data);
    assert_eq!(cache.snapshot().read_bytes.origin, MIB);
}

#[tokio::test(start_paused = true)]
async fn read_ahead_takes_at_most_a_quarter_and_a_stalled_reader_gives_it_back() {
    let (cache, origin) = (cache(KIB, 64), Origin::new(10 * KIB, 0));
    let announce = async |names: Range<u32>| {
        names.for_each(|name| origin.open(&cache, &name.to_string()).prefetch(0..u64::MAX));
        sleep(LATENCY * 2).await;
        origin.take_bytes()
    };
    assert_eq!([announce(0..10).await, announce(10..20).await], [16 * KIB, 0]);
    sleep(Duration::from_secs(6)).await;
    assert!(announce(20..30).await >= 15 * KIB);
}

#[tokio::test(start_paused = true)]
async fn readers_are_followed_across_their_requests() {
    let (cache, origin, began) = (cache(16 * KIB, 4096), Origin::new(8 * MIB, 0), Instant::now());
    let file = origin.open(&cache, "a");
    let read = async |reader: u64| {
        for offset in (reader * MIB..(reader + 1) * MIB).step_by(4096) {
            assert_eq!(file.read(offset..offset + 4096).await.unwrap(), origin.slice(offset..offset + 4096));
        }
    };
    futures::future::join_all((0..8).map(read)).await;
    assert!(
        began.elapsed() <= LATENCY * 10,
        "block by block it takes 64 round trips, not {:?}",
        began.elapsed()
    );
    assert_eq!(origin.take_bytes(), 8 * MIB);
}

#[tokio::test(start_paused = true)]
async fn random_reads_fetch_little_that_they_do_not_ask_for() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (blocks, length) in [(100, KIB), (1000, KIB), (100, 64)] {
        let (cache, origin) = (cache(KIB, 32), Origin::new(blocks * KIB, 0));
        let file = origin.open(&cache, "a");
        for offset in (0..2000).map(|_| rng.u64(..blocks * KIB / length) * length) {
            file.read(offset..offset + length).await.unwrap();
        }
        assert!(
            cache.snapshot().wasted_bytes <= origin.take_bytes() / 25,
            "{blocks} blocks, read by {length}"
        );
    }
}
