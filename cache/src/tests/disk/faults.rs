//! Disks that are damaged, full, read-only, dead, stuck or busy, and processes that are killed.

use std::io::ErrorKind::{Other, ReadOnlyFilesystem, StorageFull};
use std::sync::atomic::Ordering::Relaxed;

use super::*;

#[tokio::test(start_paused = true)]
async fn any_damage_is_found_counted_and_mended() {
    let (dir, file) = (TempDir::new().unwrap(), Sample::new("a", 20));
    let (disk, folder) = (open(&dir, MIB), CacheDir::open(dir.path()).unwrap());
    file.keep(&disk).await;
    let good = fs::read(&files_ending(&dir, "pack")[0]).unwrap();
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();

    for bad in (0..good.len()).flat_map(|at| [flipped(at), good[..at].to_vec()]) {
        for is_verified in [false, true] {
            folder.clear().unwrap();
            file.keep(&disk).await;
            fs::write(&files_ending(&dir, "pack")[0], &bad).unwrap();
            if is_verified {
                assert_eq!((folder.verify(drop).unwrap(), folder.stats().unwrap().blocks), (1, 0));
            }
            assert!(matches!(disk.read(&file.key, 0, [0; 20]).await, DiskRead::Damaged));
            assert!(!file.read_through(&disk).await && file.is_in(&disk).await);
            assert_eq!((folder.verify(drop).unwrap(), folder.stats().unwrap().blocks), (0, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_row_costs_only_its_block() {
    let (dir, files) = (TempDir::new().unwrap(), Sample::many("", 3, 20));
    keep_all(&open(&dir, MIB), &files).await;
    let path = files_ending(&dir, "index").remove(0);
    let mut bytes = fs::read(&path).unwrap();
    bytes[45] ^= 1;
    fs::write(&path, bytes).unwrap();
    assert_eq!(count_hits(&open(&dir, MIB), &files).await, 2);
    let folder = CacheDir::open(dir.path()).unwrap();
    assert_eq!([(); 2].map(|()| folder.verify(drop).unwrap()), [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_block_under_the_name_of_another_is_not_served() {
    let (dir, file) = (TempDir::new().unwrap(), Sample::new("a", 80_000));
    let disk = open(&dir, MIB);
    file.keep_part(&disk, 0..40_000).await;
    file.keep_part(&disk, 40_000..80_000).await;
    let packs = files_ending(&dir, "pack");
    fs::copy(&packs[0], &packs[1]).unwrap();
    assert_ne!(file.has_part(&disk, 0..40_000).await, file.has_part(&disk, 40_000..80_000).await);
}

#[tokio::test(start_paused = true)]
async fn a_failing_disk_fails_no_read_and_comes_back() {
    let others =
        ["open", "read", "write", "truncate", "remove", "stat", "list", "lock"].map(|name| (name, Other));
    for fault in [("write", StorageFull), ("open to write", ReadOnlyFilesystem)].into_iter().chain(others) {
        let (dir, machine, before) =
            (TempDir::new().unwrap(), Machine::new(), Sample::many("before", 4, BLOCK));
        let disk = open_on(&machine, &dir, MIB, Eviction::Lru);
        keep_all(&disk, &before).await;

        *machine.fault.lock() = Some(fault);
        for file in Sample::many("during", 80, BLOCK) {
            file.read_through(&disk).await;
        }
        assert!(allocated(dir.path()) <= MIB);
        if fault.1 == ReadOnlyFilesystem {
            let restarted = open_on(&machine, &dir, MIB, Eviction::Lru);
            assert_eq!((count_hits(&disk, &before).await, count_hits(&restarted, &before).await), (4, 4));
        }

        machine.mend();
        let after = Sample::many("after", 4, BLOCK);
        keep_all(&disk, &after).await;
        assert_eq!(count_hits(&disk, &after).await, 4, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_without_bytes_or_inodes_makes_way_for_new_blocks() {
    for (bytes, inodes) in [(MIB, 1000), (64 * MIB, 12)] {
        let (dir, files) = (TempDir::new().unwrap(), Sample::many("", 250, BLOCK));
        let machine = Machine::with_room(&dir, bytes, inodes);
        let disk = open_on(&machine, &dir, 8 * MIB, Eviction::Lru);
        for file in &files {
            file.keep(&disk).await;
            assert!(file.is_in(&disk).await && machine.is_up("write"));
        }
        assert!((25..64).contains(&count_hits(&disk, &files).await));
    }
}

#[tokio::test(start_paused = true)]
async fn a_kill_at_any_point_leaves_right_bytes_and_the_budget() {
    let (dir, budget) = (TempDir::new().unwrap(), MIB / 4);
    for changes in 0..70 {
        let (machine, files) =
            (Machine::with_room(&dir, MIB, 1000), Sample::many(&format!("{changes}/"), 12, 7000));
        machine.changes_left.store(changes, Relaxed);
        let disk = open_on(&machine, &dir, budget, Eviction::Lru);
        keep_all(&disk, &files).await;
        machine.changes_left.store(0, Relaxed);
        assert!(machine.filesystem.lock().as_ref().unwrap().peak <= budget);
        assert!(count_hits(&open(&dir, budget), &files).await >= count_hits(&disk, &files).await);
        assert_eq!(CacheDir::open(dir.path()).unwrap().verify(drop).unwrap(), 0);
    }
}

// On the real clock, which the timeouts under test are about.
#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "the lock is what makes the disk hang")]
async fn a_disk_that_hangs_has_failed_and_one_that_is_busy_has_not() {
    let file = Sample::new("a", 100);
    let start = async || {
        let (dir, machine) = (TempDir::new().unwrap(), Machine::new());
        let disk = open_on(&machine, &dir, MIB, Eviction::Lru);
        file.keep(&disk).await;
        (dir, machine, disk)
    };
    let hung = async {
        let (_dir, machine, disk) = start().await;
        let stuck = machine.gate.write();
        assert!(!file.is_in(&disk).await && !machine.is_up("read"));
        assert_eq!(disk.extents(&file.key, 0..100), []);
        drop(stuck);
        machine.mend();
        assert!(file.is_in(&disk).await && machine.is_up("read"));
    };
    let busy = async {
        let (_dir, machine, disk) = start().await;
        *machine.read_time.lock() = Duration::from_millis(100);
        // With 32 at a time, the last waits for longer than a disk may stall.
        let reads = (0..32 * 33).map(|_| disk.read(&file.key, 0, [0; 100]));
        let reads = futures::future::join_all(reads).await;
        assert!(reads.iter().all(|read| matches!(read, DiskRead::Hit(_))) && machine.is_up("read"));
    };
    tokio::join!(hung, busy);
}
