//! The cases of TensorFlow's `RamFileBlockCache`, and those that it gets wrong.

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::*;

#[test]
fn a_block_size_of_zero_is_refused_by_name() {
    let error = builder(0, 1).build().unwrap_err();
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains("block size"));
}

#[tokio::test(start_paused = true)]
async fn reads_pass_through_when_no_block_fits() {
    let origin = Origin::new(2000, 0);
    for (block_size, memory) in [(1, 0), (16, 1), (1000, 1000)] {
        let file = origin.open(&builder(block_size, 0).memory(memory).build().unwrap(), "a");
        assert_eq!(file.read(42..1066).await.unwrap(), origin.slice(42..1066));
        assert_eq!(origin.take_requests(), [(42, 1066)]);
    }
}

#[tokio::test(start_paused = true)]
async fn blocks_of_one_version_never_serve_another() {
    let (cache, old, new) = (cache(16, 8), Origin::new(32, 1), Origin::new(32, 2));
    for _ in 0..2 {
        assert_eq!(old.open_version(&cache, "a", "123").read(0..32).await.unwrap(), old.data);
    }
    assert_eq!(new.open_version(&cache, "a", "321").read(0..32).await.unwrap(), new.data);
    assert_eq!((old.take_bytes(), new.take_bytes()), (32, 32));
}

#[tokio::test(start_paused = true)]
async fn every_alignment_gives_exact_bytes() {
    let origin = Origin::new(256, 0);
    for block_size in 2..=4 {
        let file = origin.open(&cache(block_size, 1), "a");
        for offset in (0..10).chain(250..260) {
            for length in block_size - 2..=block_size + 2 {
                let (range, mut buffer) = (offset..offset + length, vec![0; length as usize]);
                let expected = origin.slice(range.clone());
                assert_eq!(file.read(range.clone()).await.unwrap(), expected);
                assert_eq!(drain(file.stream(range)).await.unwrap(), expected);
                let count = file.read_into(offset, &mut buffer).await.unwrap();
                assert_eq!(buffer[..count], expected);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn each_block_is_fetched_once_and_whole() {
    let (cache, origin) = (cache(16, 256), Origin::new(16 * 256, 0));
    let file = origin.open(&cache, "a");
    for offset in (0..256).chain(0..256).map(|index| index * 16) {
        file.read(offset + 3..offset + 5).await.unwrap();
    }
    assert_eq!(
        origin.take_requests(),
        (0..256).map(|index| (index * 16, index * 16 + 16)).collect::<Vec<_>>()
    );
}

#[tokio::test(start_paused = true)]
async fn a_read_past_the_end_fetches_nothing_and_spoils_nothing() {
    let origin = Origin::new(24, 0);
    let file = origin.open(&cache(16, 1), "a");
    for range in [28..32, 5..5, u64::MAX - 1..u64::MAX] {
        assert!(file.read(range).await.unwrap().is_empty());
    }
    assert_eq!(file.read_into(u64::MAX, &mut [0; 4]).await.unwrap(), 0);
    assert_eq!(origin.take_requests(), []);
    assert_eq!(file.read(16..32).await.unwrap(), origin.slice(16..24));
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_not_exactly_the_block_is_never_cached() {
    let (cache, origin) = (cache(16, 2), Origin::new(32, 0));
    let file = origin.open(&cache, "a");
    for (fault, kind) in [
        (Fault::Short, ErrorKind::Corrupt),
        (Fault::Long, ErrorKind::Corrupt),
        (Fault::Retract, ErrorKind::Changed),
    ] {
        origin.faults.lock().push_back(fault);
        assert_eq!(file.read(0..1).await.unwrap_err().kind(), kind);
        assert_eq!(cache.snapshot().memory.used_bytes, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_least_recently_read_block_leaves() {
    let origin = Origin::new(48, 0);
    let file = origin.open(&cache(16, 2), "a");
    for index in [0, 0, 1, 1, 2, 2, 0, 2, 1, 0] {
        file.read(index * 16..index * 16 + 1).await.unwrap();
    }
    assert_eq!(
        origin.take_requests().iter().map(|(start, _)| start / 16).collect::<Vec<_>>(),
        [0, 1, 2, 0, 1, 0]
    );
}

#[tokio::test(start_paused = true)]
async fn blocks_do_not_go_stale() {
    let origin = Origin::new(16, 0);
    let file = origin.open(&cache(16, 1), "a");
    file.read(0..1).await.unwrap();
    sleep(Duration::from_secs(365 * 86_400)).await;
    file.read(0..1).await.unwrap();
    assert_eq!(origin.take_requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn removing_a_file_leaves_the_others_and_clearing_leaves_none() {
    let (cache, origin) = (cache(16, 400), Origin::new(16 * 100, 0));
    let (a, b) = (origin.open(&cache, "a"), origin.open(&cache, "b"));
    let refetched = async |file: &CachedFile| {
        file.read(0..32).await.unwrap();
        origin.take_bytes()
    };
    assert_eq!([refetched(&a).await, refetched(&b).await], [32, 32]);
    cache.remove(a.key());
    assert_eq!([cache.cached_bytes(a.key()), cache.cached_bytes(b.key())], [0, 32]);
    assert_eq!([refetched(&a).await, refetched(&b).await], [32, 0]);
    cache.clear();
    assert_eq!(cache.snapshot().memory.used_bytes, 0);
    assert_eq!(refetched(&b).await, 32);
}

#[tokio::test(start_paused = true)]
async fn clearing_during_a_fetch_does_not_disturb_it() {
    let (cache, origin) = (cache(16, 4), Origin::new(16, 0));
    let file = origin.open(&cache, "a");
    let (read, ()) = tokio::join!(file.read(0..16), async {
        sleep(LATENCY / 2).await;
        cache.clear();
    });
    assert_eq!(read.unwrap(), origin.data);
}

#[tokio::test(start_paused = true)]
async fn different_blocks_are_fetched_side_by_side() {
    let (file, began) = (Origin::new(64, 0).open(&cache(16, 4), "a"), Instant::now());
    join_all((0..4).map(|index| file.read(index * 16..index * 16 + 1))).await;
    assert_eq!(began.elapsed(), LATENCY);
}

#[tokio::test(start_paused = true)]
async fn concurrent_misses_share_one_fetch_that_outlives_the_first_reader() {
    let origin = Origin::new(16, 0);
    let file = origin.open(&cache(16, 1), "a");
    let first = tokio::time::timeout(LATENCY / 2, file.read(0..8));
    let (first, others) = tokio::join!(first, join_all((0..9).map(|_| file.read(8..16))));
    assert!(first.is_err() && others.into_iter().all(|read| read.unwrap() == origin.slice(8..16)));
    assert_eq!(origin.take_requests(), [(0, 16)]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_reaches_every_waiter_and_is_not_remembered() {
    let origin = Origin::new(16, 0);
    let file = origin.open(&cache(16, 1), "a");
    origin.faults.lock().push_back(Fault::Refuse(ErrorKind::Denied));
    let mut reader = file.stream(0..16);
    let (read, piece) = tokio::join!(file.read(0..1), reader.next());
    assert_eq!([read.unwrap_err().kind(), piece.unwrap().unwrap_err().kind()], [ErrorKind::Denied; 2]);
    assert!(reader.next().await.is_none());
    assert_eq!(file.read(0..16).await.unwrap(), origin.data);
}

#[tokio::test(start_paused = true)]
async fn an_adopted_download_saves_the_request() {
    let origin = Origin::new(40, 0);
    let file = origin.open(&cache(16, 4), "a");
    for range in [3..19, 16..32, 32..40] {
        file.adopt(range.clone(), origin.fetch(range));
    }
    origin.take_requests();
    assert_eq!(file.read(0..40).await.unwrap(), origin.data);
    assert_eq!(origin.take_requests(), [(0, 16)], "a download across two cells is of no use");
}

#[tokio::test(start_paused = true)]
async fn the_first_pass_counts_under_the_origin_and_later_ones_under_memory() {
    let (cache, origin) = (cache(64 * KIB, 64), Origin::new(MIB + 5, 0));
    let file = origin.open(&cache, "a");
    for pass in 0..2 {
        for offset in (0..file.size()).step_by(5000) {
            file.read(offset..offset + 5000).await.unwrap();
        }
        let read = cache.snapshot().read_bytes;
        assert_eq!((read.origin, read.memory), (file.size(), pass * file.size()));
    }
}

#[test]
fn without_a_runtime_a_miss_is_an_error() {
    let file = Origin::new(16, 0).open(&cache(16, 1), "a");
    let error = futures::executor::block_on(file.read(0..1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FailedPrecondition);
}

#[tokio::test(start_paused = true)]
async fn two_caches_share_families_under_their_own_labels() {
    let registry = Registry::new();
    let caches = [(); 2].map(|()| builder(16, 1).registry(registry.clone()).build().unwrap());
    Origin::new(16, 0).open(&caches[1], "a").read(0..7).await.unwrap();
    let text = registry.encode_text();
    assert!(text.contains("weir_read_bytes_total{cache=\"default\",source=\"origin\"} 0\n"), "{text}");
    assert!(text.contains("weir_read_bytes_total{cache=\"default-2\",source=\"origin\"} 7\n"), "{text}");
}
