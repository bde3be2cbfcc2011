//! Causes of misses, and predictions for other sizes.

use super::simulator::{BLOCK, workloads};
use super::*;

#[tokio::test(start_paused = true)]
async fn every_missed_byte_has_one_cause() {
    let (cache, origin) = (cache(16, 1), Origin::new(16, 0));
    for (name, version, length) in [("a", "1", 1), ("b", "1", 2), ("a", "1", 4), ("a", "1", 4), ("a", "2", 8)]
    {
        origin.open_version(&cache, name, version).read(0..length).await.unwrap();
    }
    cache.count_uncacheable(16);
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
