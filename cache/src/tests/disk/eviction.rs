//! What a full folder keeps.

use super::*;

/// 64 packs of 16 blocks.
const BUDGET: u64 = 4 * MIB;
const SMALL: u64 = 4000;

#[tokio::test(start_paused = true)]
async fn epochs_hit_the_part_that_fits_and_warming_passes_admission() {
    for (eviction, is_shuffled, shares) in [
        (Eviction::Lru, false, 0.0..0.02),
        (Eviction::Adaptive, false, 0.95..1.01),
        (Eviction::Adaptive, true, 0.95..1.01),
    ] {
        let (dir, mut files) = (TempDir::new().unwrap(), Sample::many("", 400, SMALL));
        let (disk, mut rng, mut hits) =
            (open_on(&Machine::new(), &dir, MIB, eviction), fastrand::Rng::with_seed(1), 0);
        for _ in 0..4 {
            if is_shuffled {
                rng.shuffle(&mut files);
            }
            hits = 0;
            for file in &files {
                hits += usize::from(file.read_through(&disk).await);
            }
        }
        let held = count_hits(&disk, &files).await;
        assert!(held > 190 && shares.contains(&(hits as f64 / held as f64)), "{eviction}: {hits} of {held}");

        let new = Sample::new("new", BLOCK);
        new.keep(&disk).await;
        assert!(new.is_in(&disk).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_dataset_replaces_an_abandoned_one() {
    let (dir, new) = (TempDir::new().unwrap(), Sample::many("new", 150, SMALL));
    let disk = open_on(&Machine::new(), &dir, MIB, Eviction::Adaptive);
    keep_all(&disk, &Sample::many("old", 300, SMALL)).await;
    for file in new.iter().cycle().take(4 * new.len()) {
        file.read_through(&disk).await;
    }
    assert!(count_hits(&disk, &new).await >= 145);
}

#[tokio::test(start_paused = true)]
async fn blocks_that_are_read_survive_their_neighbours_whoever_reads_them() {
    for reader in [0, 1] {
        let (dir, files) = (TempDir::new().unwrap(), Sample::many("", 800, SMALL));
        let disks = [open(&dir, BUDGET), open(&dir, BUDGET)];
        keep_all(&disks[0], &files).await;
        let hot: Vec<_> = files.iter().step_by(10).cloned().collect();
        for round in 0..12 {
            assert_eq!(count_hits(&disks[reader], &hot).await, hot.len(), "{reader} in round {round}");
            disks[reader].flush().await;
            keep_all(&disks[0], &Sample::many(&format!("{round}/"), 200, SMALL)).await;
            assert!(allocated(dir.path()) <= BUDGET);
        }
        assert_eq!(count_hits(&disks[0], &files).await, hot.len());
    }
}

#[tokio::test(start_paused = true)]
async fn the_space_of_removed_versions_is_used_before_any_block_leaves() {
    let (dir, old, new) =
        (TempDir::new().unwrap(), Sample::many("old", 860, SMALL), Sample::many("new", 350, SMALL));
    let disk = open_on(&Machine::new(), &dir, BUDGET, Eviction::Adaptive);
    keep_all(&disk, &old).await;
    old.iter().step_by(2).for_each(|file| disk.remove(&file.key));
    for file in &new {
        file.read_through(&disk).await;
    }
    assert_eq!((count_hits(&disk, &old).await, count_hits(&disk, &new).await), (430, 350));
}
