//! A fetch is sized by what its readers use.

use tokio::time::sleep;

use super::*;

const SLACK: u64 = 64 * KIB;

/// Reads `ranges` twice from a file of `size`, and returns the bytes and the requests that this cost the origin.
async fn cost(size: u64, ranges: &[Range<u64>]) -> (u64, u64) {
    let origin = Origin::new(size, 0);
    let file = origin.open(&cache(MIB, 256), "a");
    for range in ranges.iter().chain(ranges) {
        assert!(file.read(range.clone()).await.unwrap() == origin.slice(range.clone()), "{range:?}");
    }
    sleep(10 * LATENCY).await;
    let requests = origin.requests.lock().len() as u64;
    (origin.take_bytes(), requests)
}

#[tokio::test(start_paused = true)]
async fn sparse_reads_fetch_at_most_twice_their_bytes_and_the_slack() {
    let mut rng = fastrand::Rng::with_seed(1);
    let size = 64 * MIB;
    let mut random = |count, length| {
        Vec::from_iter((0..count).map(|_| rng.u64(..size - length)).map(|at| at..at + length))
    };
    let column = |width| Vec::from_iter((4..size - MIB).step_by(900_000).map(|at| at..at + width));
    // A page's header and then its data, as some readers of Parquet ask.
    let pages = column(9000).into_iter().flat_map(|chunk| {
        [0..30, 30..4000, 4000..4030, 4030..9000].map(|part| chunk.start + part.start..chunk.start + part.end)
    });
    for ranges in [
        random(300, 4 * KIB),
        random(50, 1),
        random(20, 300 * KIB),
        column(4000),
        column(90_000),
        pages.collect(),
    ] {
        let allowed: u64 = ranges.iter().map(|range| 2 * (range.end - range.start) + SLACK).sum();
        let (bytes, requests) = cost(size, &ranges).await;
        assert!(
            bytes <= allowed && requests <= 2 * ranges.len() as u64,
            "{bytes} in {requests} for {:?}",
            ranges[0]
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_read_densely_grows_into_large_requests() {
    for (length, most_requests) in [(4 * KIB, 17), (16 * KIB, 6), (64 * KIB, 12)] {
        let mut ranges = Vec::from_iter((0..16 * MIB).step_by(length as usize).map(|at| at..at + length));
        fastrand::Rng::with_seed(1).shuffle(&mut ranges);
        let (bytes, requests) = cost(16 * MIB, &ranges).await;
        assert!(bytes <= 18 * MIB && requests <= 16 * most_requests, "by {length}: {bytes} in {requests}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_that_stops_in_mid_file_has_fetched_under_three_times_what_it_used() {
    for step in [4 * KIB, 128 * KIB, MIB] {
        let ranges = Vec::from_iter((40 * MIB..49 * MIB).step_by(step as usize).map(|at| at..at + step));
        let (bytes, requests) = cost(100 * MIB, &ranges).await;
        assert!(bytes <= 20 * MIB && requests <= 30, "by {step}: {bytes} in {requests}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_file_that_is_read_from_its_start_is_one_request() {
    let ranges = Vec::from_iter((0..600 * KIB).step_by(8 << 10).map(|at| at..at + 8 * KIB));
    assert_eq!(cost(600 * KIB, &ranges).await, (600 * KIB, 1));
}

#[tokio::test(start_paused = true)]
async fn the_first_fetch_of_an_unknown_file_serves_its_reader() {
    for (offset, length, fetched) in
        [(5000, Some(100), 4 * KIB), (0, Some(8), SLACK), (MIB, None, MIB), (MIB, Some(MIB), MIB)]
    {
        let (cache, origin) = (cache(MIB, 8), Origin::new(4 * MIB, 0));
        let (file, first) = (origin.open(&cache, "a"), cache.first_fetch(offset, length));
        file.adopt(first.clone(), origin.fetch(first));
        let range = offset..offset + length.unwrap_or(1);
        assert_eq!(file.read(range.clone()).await.unwrap(), origin.slice(range));
        assert_eq!(origin.take_bytes(), fetched);
    }
}

#[tokio::test(start_paused = true)]
async fn readers_of_any_ranges_get_the_right_bytes_from_parts_and_whole_blocks() {
    let origin = Origin::new(3 * MIB + 17, 0);
    for blocks in [1, 3, 6, 100] {
        let cache = cache(256 * KIB, blocks);
        let file = origin.open(&cache, "a");
        let read = async |seed| {
            let (mut rng, mut start) = (fastrand::Rng::with_seed(seed), 0);
            for _ in 0..150 {
                if rng.u8(..4) == 0 || start >= file.size() {
                    start = rng.u64(..file.size());
                }
                let longest = 2 << rng.u8(..20);
                let range = start..start + rng.u64(1..longest);
                start = range.end;
                match rng.u8(..20) {
                    0 => cache.remove(file.key()),
                    1 => file.warm(range, drop).await.unwrap(),
                    2 => file.prefetch(range),
                    _ => assert!(drain(file.stream(range.clone())).await.unwrap() == origin.slice(range)),
                }
            }
        };
        futures::future::join_all((0..6).map(read)).await;
        sleep(100 * LATENCY).await;
        cache.clear();
        assert_eq!(cache.snapshot().memory.used_bytes, 0);
    }
}
