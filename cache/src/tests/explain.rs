//! Causes of misses, and predictions for other sizes.

use tensorweir_inspect::Prediction;

use super::simulator::{BLOCK, workloads};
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

/// The largest gap in points between a prediction made at `size` and a real run at the predicted size,
/// and where it is.
async fn worst_prediction(size: u64, names: &[&str]) -> (f64, String) {
    let mut worst = (0.0, String::new());
    for workload in
        workloads(size, 3).iter().filter(|workload| names.iter().any(|name| workload.name.contains(name)))
    {
        for eviction in [Eviction::Adaptive, Eviction::Lru] {
            let predictions = workload.replay(eviction, size).await.1.snapshot().predictions;
            let others = [size / 2, size * 2].map(|other| other * BLOCK);
            let predictions: Vec<_> =
                predictions.iter().filter(|one| others.contains(&one.capacity_bytes)).collect();
            assert!(!predictions.is_empty());
            for prediction in predictions {
                let read = workload
                    .replay(eviction, prediction.capacity_bytes / BLOCK)
                    .await
                    .1
                    .snapshot()
                    .read_bytes;
                let gap = 100.0 * (prediction.hit_ratio - read.memory as f64 / read.total() as f64).abs();
                if gap > worst.0 {
                    worst = (gap, format!("{}, {eviction}, {prediction:?}", workload.name));
                }
            }
        }
    }
    worst
}

#[tokio::test(start_paused = true)]
async fn predictions_are_within_five_points_of_a_rerun() {
    let (gap, case) = worst_prediction(200, &["a fifth", "new dataset", "Skewed"]).await;
    assert!(gap <= 5.0, "{gap}: {case}");
}

/// `scripts/simulate` runs this. At this size the predictions come from a sample.
#[tokio::test(start_paused = true)]
#[ignore = "prints a figure of docs/eviction.md"]
async fn table() {
    let (gap, case) = worst_prediction(5000, &[""]).await;
    println!("The worst prediction is off by {gap:.1} points: {case}");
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
