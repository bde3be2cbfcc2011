//! The budget holds, whatever readers do.

use futures::FutureExt;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::*;

#[tokio::test(start_paused = true)]
async fn more_downloads_than_fit_take_turns_at_the_budget() {
    let (cache, origin) = (cache(KIB, 4), Origin::new(64 * KIB, 0));
    let file = origin.open(&cache, "a");
    // Backwards, so that nothing is read ahead.
    let reads = join_all((0..64).rev().map(|index| file.read(index * KIB..(index + 1) * KIB)));
    let reads = reads.await;
    assert_eq!(reads.into_iter().rev().flat_map(Result::unwrap).collect::<Vec<_>>(), origin.data);
    assert_eq!(origin.take_bytes(), 64 * KIB, "no block left before its reader saw it");
}

#[tokio::test(start_paused = true)]
async fn hung_downloads_neither_empty_the_cache_nor_hold_up_other_origins() {
    for fault in [Fault::Hang, Fault::HangInBody] {
        let (cache, origin) = (cache(64 * KIB, 16), Origin::new(64 * KIB, 0));
        let hot = Origin::new(8 * 64 * KIB, 1);
        hot.open(&cache, "hot").read(0..u64::MAX).await.unwrap();

        origin.faults.lock().extend([fault; 100]);
        for index in 0..100 {
            let key = FileKey::new("hung", &index.to_string(), Signature::new("1", 64 * KIB));
            assert!(cache.open(key, origin.clone()).read(0..1).now_or_never().is_none());
        }
        sleep(2 * LATENCY).await;
        assert_eq!(cache.cached_bytes(hot.open(&cache, "hot").key()), 8 * 64 * KIB, "{fault:?}");
        let cold = origin.open(&cache, "cold");
        assert_eq!(timeout(2 * LATENCY, cold.read(0..u64::MAX)).await.unwrap().unwrap(), origin.data);
    }
}

#[tokio::test(start_paused = true)]
async fn an_origin_that_hangs_does_not_take_anothers_read_ahead() {
    let (cache, origin) = (cache(64 * KIB, 1024), Origin::new(16 * MIB, 0));
    origin.faults.lock().extend([Fault::Hang; 1000]);
    for index in 0..100 {
        let key = FileKey::new("hung", &index.to_string(), Signature::new("1", 16 * MIB));
        assert!(cache.open(key, origin.clone()).read(0..u64::MAX).now_or_never().is_none());
    }
    sleep(LATENCY).await;
    origin.faults.lock().clear();
    let healthy = origin.open(&cache, "healthy");
    assert!(timeout(8 * LATENCY, healthy.read(0..u64::MAX)).await.unwrap().unwrap() == origin.data);
}

#[tokio::test(start_paused = true)]
async fn a_hundred_slow_streams_in_little_memory_download_about_once() {
    for eviction in [Eviction::Adaptive, Eviction::Lru] {
        let cache = builder(MIB, 0).memory(64 * MIB).eviction(eviction).build().unwrap();
        let origin = Origin::new(6 * MIB, 0);
        let read = async |index: u64| {
            let (mut reader, mut at) = (origin.open(&cache, &index.to_string()).stream(0..u64::MAX), 0);
            while let Some(piece) = reader.next().await {
                let piece = piece.unwrap();
                assert!(piece == origin.slice(at..at + piece.len() as u64));
                at += piece.len() as u64;
                // From 1 to 2 MB/s, with the piece in hand.
                sleep(Duration::from_micros(piece.len() as u64 * (50 + index / 2) / 100)).await;
            }
        };
        join_all((0..100).map(read)).await;
        let ratio = origin.take_bytes() as f64 / (600 * MIB) as f64;
        assert!(ratio <= 1.3, "{eviction}: {ratio}");
    }
}

#[tokio::test(start_paused = true)]
async fn interleaved_readers_with_room_for_half_as_many_blocks_download_about_once() {
    for (eviction, files) in [(Eviction::Adaptive, 1), (Eviction::Adaptive, 8), (Eviction::Lru, 8)] {
        let cache = builder(MIB, 4).eviction(eviction).build().unwrap();
        let origin = Origin::new(32 * MIB, 0);
        for offset in (0..4 * MIB).step_by(64 << 10) {
            for reader in 0..8 {
                let range = reader * 4 * MIB + offset..reader * 4 * MIB + offset + 64 * KIB;
                let file = origin.open(&cache, &(reader % files).to_string());
                assert!(file.read(range.clone()).await.unwrap() == origin.slice(range));
            }
        }
        let ratio = origin.take_bytes() as f64 / (32 * MIB) as f64;
        assert!(ratio <= 1.5, "{eviction}, {files} files: {ratio}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_piece_keeps_its_blocks_share_until_it_is_dropped() {
    let (cache, origin) = (cache(MIB, 8), Origin::new(MIB, 0));
    let piece = origin.open(&cache, "a").stream(0..MIB).next().await.unwrap().unwrap();
    cache.clear();
    assert!(cache.snapshot().memory.used_bytes > MIB && piece == origin.data);
    drop(piece);
    assert_eq!(cache.snapshot().memory.used_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn stalled_readers_neither_exhaust_the_budget_nor_hold_up_others() {
    let block = 64 * KIB;
    let (cache, origin) = (cache(block, 16), Origin::new(40 * block, 0));
    let mut stalled = Vec::new();
    for index in 0..200 {
        let mut reader = origin.open(&cache, &index.to_string()).stream(0..u64::MAX);
        // Half stall with a piece in hand, and half while they wait for their first.
        let piece = if index % 2 == 0 { reader.next().await } else { reader.next().now_or_never().flatten() };
        stalled.push((reader, piece));
    }
    let lent =
        stalled.iter().filter(|(_, piece)| matches!(piece, Some(Ok(piece)) if piece.len() as u64 == block));
    assert_eq!(lent.count(), 4, "a quarter of the budget is lent, and the other pieces are copies");

    let healthy = drain(origin.open(&cache, "healthy").stream(0..u64::MAX));
    assert_eq!(timeout(LATENCY * 50, healthy).await.unwrap().unwrap(), origin.data);

    for (reader, piece) in stalled.into_iter().step_by(33) {
        let first = piece.map(Result::unwrap).unwrap_or_default();
        assert_eq!([first.to_vec(), drain(reader).await.unwrap()].concat(), origin.data);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_whose_blocks_always_leave_first_still_gets_its_bytes() {
    let (cache, origin) = (cache(16, 1), Origin::new(16, 0));
    let mut reader = origin.open(&cache, "a").stream(2..9);
    for _ in 0..10 {
        if let Some(piece) = reader.next().now_or_never() {
            let rest = drain(reader).await.unwrap();
            return assert_eq!([piece.unwrap().unwrap().to_vec(), rest].concat(), origin.slice(2..9));
        }
        sleep(LATENCY * 2).await;
        cache.clear();
    }
    panic!("the reader starved");
}

#[tokio::test(start_paused = true)]
async fn a_read_goes_past_the_cache_when_memory_never_comes_back() {
    let (cache, origin) = (cache(16, 1), Origin::new(16, 0));
    origin.faults.lock().push_back(Fault::HangInBody);
    let hung = cache.open(FileKey::new("x", "b", Signature::new("1", 16)), origin.clone());
    assert!(timeout(2 * LATENCY, hung.read(0..1)).await.is_err());
    assert_eq!(origin.open(&cache, "a").read(0..16).await.unwrap(), origin.data);
}

#[test]
fn threads_that_fight_over_a_small_cache_read_the_right_bytes() {
    struct Prompt(Bytes);
    impl Fetcher for Prompt {
        fn fetch(&self, range: Range<u64>) -> ByteStream {
            stream::iter([Ok(self.0.slice(range.start as usize..range.end as usize))]).boxed()
        }
    }
    let (cache, data) = (cache(256, 12), noise(16 * KIB, 0));
    let file =
        cache.open(FileKey::new("", "a", Signature::new("1", 16 * KIB)), Arc::new(Prompt(data.clone())));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    std::thread::scope(|scope| {
        for seed in 0..4 {
            let (mut rng, file, data, cache, runtime) =
                (fastrand::Rng::with_seed(seed), &file, &data, &cache, &runtime);
            scope.spawn(move || {
                for step in 0..1000 {
                    let start = rng.usize(..data.len());
                    let end = data.len().min(start + rng.usize(..1000));
                    assert_eq!(
                        runtime.block_on(file.read(start as u64..end as u64)).unwrap(),
                        data[start..end]
                    );
                    if step % 100 == 0 {
                        cache.remove(file.key());
                    }
                }
            });
        }
    });
    drop(runtime);
    cache.clear();
    assert_eq!(cache.snapshot().memory.used_bytes, 0, "every share of the budget came back");
}
