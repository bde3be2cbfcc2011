//! Causes of misses, and predictions for other sizes.

use tensorweir_inspect::Prediction;

use super::simulator::workloads;
use super::*;

#[tokio::test(start_paused = true)]
async fn every_missed_byte_has_one_cause() {
    let (cache, origin) = (cache(16, 1), Origin::new(16, 0));
    for (name, version, length) in [("a", "1", 1), ("b", "1", 2), ("a", "1", 4), ("a", "1", 4), ("a", "2", 8)]
    {
        origin.open_version(&cache, name, version).read(0..length).await.unwrap();
    }
    cache.count_uncacheable(None, 16);
    let snapshot = cache.snapshot();
    let missed = snapshot.missed_bytes;
    assert_eq!([missed.first_read, missed.capacity, missed.changed, missed.not_cacheable], [3, 4, 8, 16]);
    assert_eq!(snapshot.read_bytes.origin, 31);
}

#[tokio::test(start_paused = true)]
async fn read_ahead_that_leaves_unread_is_wasted() {
    let (cache, origin) = (cache(KIB, 64), Origin::new(5 * KIB, 0));
    origin.open(&cache, "a").stream(0..u64::MAX).next().await;
    tokio::time::sleep(LATENCY).await;
    cache.clear();
    assert_eq!(cache.snapshot().wasted_bytes, 4 * KIB);
}

#[tokio::test(start_paused = true)]
async fn predictions_are_within_five_points_of_a_rerun() {
    let workloads = workloads(200, 3);
    for name in ["Shuffled epochs, a fifth fits", "A new dataset", "Skewed reads"] {
        let workload = workloads.iter().find(|workload| workload.name == name).unwrap();
        for eviction in [Eviction::Adaptive, Eviction::Lru] {
            let gap = workload.prediction_error(eviction, 200).await;
            assert!(gap <= 5.0, "{name}, {eviction}: {gap}");
        }
    }
}

/// The hit ratio of three shuffled epochs over `files` of `size` in ranges of `length`, and what was predicted.
async fn epochs(memory: u64, (files, size, length): (u64, u64, u64)) -> (f64, Vec<Prediction>) {
    let cache =
        BlockCache::builder().registry(Registry::new()).memory(memory).block_size(1 << 20).build().unwrap();
    let (origin, mut rng) = (Origin::new(size, 0), fastrand::Rng::with_seed(1));
    let mut items: Vec<_> =
        (0..files).flat_map(|file| (0..size / length).map(move |at| (file, at * length))).collect();
    for _ in 0..3 {
        rng.shuffle(&mut items);
        for &(file, start) in &items {
            origin.open(&cache, &file.to_string()).read(start..start + length).await.unwrap();
        }
    }
    let snapshot = cache.snapshot();
    (snapshot.read_bytes.memory as f64 / snapshot.read_bytes.total() as f64, snapshot.predictions)
}

#[tokio::test(start_paused = true)]
async fn the_curve_agrees_with_reruns_for_whole_files_small_ranges_and_tiny_files() {
    for (memory, shape) in [
        (8 << 20, (120, 256 << 10, 256 << 10)),
        (16 << 20, (3, 16 << 20, 64 << 10)),
        (2 << 20, (5000, 900, 900)),
    ] {
        let (_, predictions) = epochs(memory, shape).await;
        let sizes = [memory / 2, memory, memory * 2];
        for predicted in sizes.map(|size| predictions.iter().find(|one| one.capacity_bytes == size).unwrap())
        {
            let (measured, _) = epochs(predicted.capacity_bytes, shape).await;
            assert!((predicted.hit_ratio - measured).abs() < 0.05, "{shape:?}: {predicted:?}, {measured}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_curve_goes_far_below_a_cache_that_is_much_too_large() {
    let (_, predictions) = epochs(1 << 30, (40, 256 << 10, 256 << 10)).await;
    assert!(predictions[0].capacity_bytes <= 1 << 20 && predictions[0].hit_ratio < 0.1, "{predictions:?}");
}

#[tokio::test(start_paused = true)]
async fn warming_is_no_reading_and_an_eviction_on_request_no_lack_of_room() {
    let (cache, origin) = (cache(KIB, 64), Origin::new(5 * KIB, 0));
    let file = origin.open(&cache, "a");
    file.warm(0..u64::MAX, |_| {}).await.unwrap();
    assert_eq!((cache.snapshot().working_set_bytes, cache.snapshot().predictions.len()), (0, 0));
    file.evict();
    file.read(0..u64::MAX).await.unwrap();
    assert_eq!(cache.snapshot().missed_bytes.evicted, 5 * KIB);
}
