//! What the adaptive policy keeps.

use super::simulator::workloads;
use super::*;

fn adaptive(blocks: u64) -> BlockCache {
    builder(KIB, blocks).eviction(Eviction::Adaptive).build().unwrap()
}

/// A full cache, which admits nothing on its first read.
async fn filled(blocks: u64) -> BlockCache {
    let (cache, origin) = (adaptive(blocks), Origin::new(KIB, 0));
    for name in 0..=blocks {
        origin.open(&cache, &format!("f{name}")).read(0..KIB).await.unwrap();
    }
    cache
}

#[tokio::test(start_paused = true)]
async fn each_workload_reaches_its_target() {
    for workload in workloads(400, 7) {
        let share = workload.replay(Eviction::Adaptive, 400).await.0 / workload.reference(400);
        assert!(share >= workload.target, "{}: {share}", workload.name);
    }
}

#[tokio::test(start_paused = true)]
async fn a_block_that_is_not_admitted_stays_until_its_reader_has_passed_it() {
    let (cache, origin) = (filled(40).await, Origin::new(KIB, 1));
    let files: Vec<_> = (0..16).map(|name| origin.open(&cache, &name.to_string())).collect();
    for offset in (0..KIB).step_by(64) {
        for file in &files {
            file.read(offset..offset + 64).await.unwrap();
        }
    }
    assert_eq!(origin.take_bytes(), 16 * KIB);
}

#[tokio::test(start_paused = true)]
async fn readers_that_only_peek_do_not_flush_the_cache() {
    let (cache, origin) = (filled(200).await, Origin::new(KIB, 0));
    for name in 0..400 {
        origin.open(&cache, &name.to_string()).read(0..16).await.unwrap();
    }
    let left = (0..200).filter(|name| cache.cached_bytes(origin.open(&cache, &format!("f{name}")).key()) > 0);
    assert!(left.count() >= 160);
}

#[tokio::test(start_paused = true)]
async fn warming_bypasses_admission_and_its_blocks_count_as_hits() {
    let (cache, origin) = (filled(40).await, Origin::new(20 * KIB, 1));
    let (read, warmed, mut progress) = (origin.open(&cache, "read"), origin.open(&cache, "warmed"), 0);
    warmed.warm(0..u64::MAX, |bytes| progress += bytes).await.unwrap();
    read.read(0..u64::MAX).await.unwrap();
    assert_eq!((progress, cache.cached_bytes(warmed.key())), (20 * KIB, 20 * KIB));
    assert!(cache.cached_bytes(read.key()) < 20 * KIB);

    warmed.read(0..u64::MAX).await.unwrap();
    assert_eq!(cache.snapshot().read_bytes.memory, 20 * KIB);
}
