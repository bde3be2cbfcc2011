//! Extents, versions, records, and several processes on one folder.

use std::sync::atomic::Ordering::Relaxed;

use super::*;

#[tokio::test(start_paused = true)]
async fn extents_agree_with_a_list_before_and_after_a_restart() {
    for seed in 0..6 {
        let (dir, file, mut rng) =
            (TempDir::new().unwrap(), Sample::new("a", 300_000), fastrand::Rng::with_seed(seed));
        let (disk, other) = (open(&dir, 16 * MIB), open(&dir, 16 * MIB));
        let mut pick = |longest: usize| {
            let start = rng.usize(..300) * 1000;
            start..300_000.min(start + rng.usize(1..longest) * 1000)
        };
        let mut stored: Vec<Range<usize>> = Vec::new();
        let covers = |stored: &[Range<usize>], range: &Range<usize>| {
            range.clone().step_by(1000).all(|at| stored.iter().any(|extent| extent.contains(&at)))
        };
        for _ in 0..14 {
            let new = pick(60);
            file.keep_part(&disk, new.clone()).await;
            if !covers(&stored, &new) {
                stored.retain(|old| old.start < new.start || old.end > new.end);
                stored.push(new);
            }
            other.refresh().await;
        }
        stored.sort_by_key(|range| range.start);

        for disk in [disk, other, open(&dir, 16 * MIB)] {
            for _ in 0..40 {
                let range = pick(80);
                assert_eq!(file.has_part(&disk, range.clone()).await, covers(&stored, &range), "{range:?}");
                let mut out = vec![0; range.len()];
                let is_hit = disk.read_now(&file.key, range.start as u64, &mut out);
                assert_eq!(is_hit && out == file.data[range.clone()], covers(&stored, &range));

                let overlapping = stored.iter().filter(|old| old.start < range.end && range.start < old.end);
                let expected: Vec<_> = overlapping.map(|old| old.start as u64..old.end as u64).collect();
                assert_eq!(disk.extents(&file.key, range.start as u64..range.end as u64), expected);
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_read_checks_little_more_than_it_asks_for() {
    let (dir, machine, file) = (TempDir::new().unwrap(), Machine::new(), Sample::new("a", 3 * MIB));
    let disk = open_on(&machine, &dir, 16 * MIB, Eviction::Lru);
    file.keep(&disk).await;
    assert!(file.is_in(&disk).await);
    machine.bytes_read.store(0, Relaxed);
    assert!(file.has_part(&disk, 500_000..504_096).await);
    assert!(machine.bytes_read.load(Relaxed) < 20_000);
}

#[tokio::test(start_paused = true)]
async fn versions_lie_side_by_side_and_one_can_be_removed() {
    let dir = TempDir::new().unwrap();
    let [old, new] = ["1", "2"].map(|validator| Sample::version("a", validator, BLOCK));
    let disk = open(&dir, MIB);
    keep_all(&disk, &[old.clone(), new.clone()]).await;
    assert!(old.is_in(&disk).await && new.is_in(&disk).await);
    assert!(!Sample::version("a", "3", BLOCK).is_in(&disk).await);

    disk.remove(&old.key);
    disk.flush().await;
    for disk in [disk, open(&dir, MIB)] {
        assert!(disk.has_any_version("bucket", "a").await && !disk.has_any_version("bucket", "b").await);
        assert!(!old.is_in(&disk).await && new.is_in(&disk).await);
    }
}

#[tokio::test(start_paused = true)]
#[expect(clippy::await_holding_lock, reason = "the lock is what makes the blocks wait")]
async fn small_blocks_are_written_together_into_few_files() {
    let (dir, machine, files) = (TempDir::new().unwrap(), Machine::new(), Sample::many("", 3000, 2000));
    let slow = machine.write_gate.write();
    let disk = open_on(&machine, &dir, 64 * MIB, Eviction::Lru);
    // Each comes twice, and is stored once.
    files.iter().flat_map(|file| [file; 2]).for_each(|file| disk.offer(&file.key, 0, file.data.clone()));
    drop(slow);
    disk.flush().await;
    assert!(machine.writes.load(Relaxed) < 30 && walk(dir.path()).len() < 20);
    assert!(allocated(dir.path()) < 3000 * 2150);
    assert_eq!(count_hits(&open(&dir, 64 * MIB), &files).await, 3000);
}

#[tokio::test(start_paused = true)]
async fn the_estimated_budget_holds_the_data() {
    for (count, size) in [(1, 1), (300, 1), (1000, 2000), (70, 40_000), (5, MIB)] {
        let (dir, files) = (TempDir::new().unwrap(), Sample::many("", count, size));
        let budget =
            crate::disk::budget_for(files.iter().map(|file| crate::disk::footprint(&file.key, size)).sum());
        let disk = open(&dir, budget);
        keep_all(&disk, &files).await;
        assert_eq!(count_hits(&disk, &files).await, count, "{size}");
    }
}

#[tokio::test(start_paused = true)]
async fn few_files_are_open_however_many_packs_there_are() {
    let (dir, machine, files) = (TempDir::new().unwrap(), Machine::new(), Sample::many("", 200, 10));
    let disk = open_on(&machine, &dir, 16 * MIB, Eviction::Lru);
    for file in &files {
        file.keep(&disk).await;
        // The writer then starts another pack.
        fs::remove_file(dir.path().join(LEDGER)).unwrap();
    }
    assert_eq!((files_ending(&dir, "pack").len(), count_hits(&disk, &files).await), (200, 200));
    assert!(machine.open_files.load(Relaxed) <= 132);
}

#[tokio::test(start_paused = true)]
async fn the_latest_record_wins_across_processes_and_outlives_blocks() {
    let dir = TempDir::new().unwrap();
    let disks = [open(&dir, MIB), open(&dir, MIB)];
    disks[0].save("empty", Bytes::new()).await;
    disks[0].save("too long", noise(MIB + 1, 0)).await;
    for round in 0..6 {
        let page = noise(50_000 + round, round);
        disks[round as usize % 2].save("page", page.clone()).await;
        keep_all(&disks[0], &Sample::many(&format!("{round}/"), 80, BLOCK)).await;
        for disk in disks.iter().chain([&open(&dir, MIB)]) {
            assert!(disk.load("page").await == Some(page.clone()), "{round}");
            assert_eq!((disk.load("empty").await, disk.load("too long").await), (Some(Bytes::new()), None));
        }
        assert!(allocated(dir.path()) <= MIB);
    }
}

#[tokio::test(start_paused = true)]
async fn records_do_not_take_over_the_budget() {
    let (dir, files) = (TempDir::new().unwrap(), Sample::many("", 100, BLOCK));
    let disk = open(&dir, MIB);
    for name in 0..100 {
        disk.save(&name.to_string(), noise(BLOCK, name)).await;
    }
    assert!(allocated(dir.path()) <= MIB);
    keep_all(&disk, &files).await;
    assert!(count_hits(&disk, &files).await >= 30);
}

#[tokio::test(start_paused = true)]
async fn two_caches_of_tiny_files_keep_one_budget_and_a_smaller_one_shrinks_it() {
    let (dir, files) = (TempDir::new().unwrap(), Sample::many("", 600, 3000));
    let disks = [open(&dir, MIB), open(&dir, MIB)];
    for (index, file) in files.iter().enumerate() {
        file.keep(&disks[index % 2]).await;
        assert!(file.is_in(&disks[(index + 1) % 2]).await, "{index}");
    }
    assert!((MIB * 3 / 4..=MIB).contains(&allocated(dir.path())), "{}", allocated(dir.path()));

    let smaller = open(&dir, MIB / 8);
    smaller.flush().await;
    assert!((MIB / 32..=MIB / 8).contains(&allocated(dir.path())), "{}", allocated(dir.path()));
    assert!(smaller.usage().used_bytes >= allocated(dir.path()));
}

#[tokio::test(start_paused = true)]
async fn a_lost_or_outdated_ledger_is_counted_again() {
    let dir = TempDir::new().unwrap();
    let (disk, ledger) = (open(&dir, MIB), dir.path().join(LEDGER));
    disk.flush().await;
    let empty = fs::read(&ledger).unwrap();
    for (name, content) in [("a", &empty[..]), ("b", b"torn"), ("c", &empty), ("d", b"")] {
        if content.is_empty() { fs::remove_dir_all(dir.path()) } else { fs::write(&ledger, content) }
            .unwrap();
        keep_all(&disk, &Sample::many(name, 100, BLOCK)).await;
        assert!((MIB / 2..=MIB).contains(&allocated(dir.path())), "{name}: {}", allocated(dir.path()));
    }
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn our_files_are_private_and_those_of_others_stay() {
    use std::os::unix::fs::PermissionsExt;

    let dir = TempDir::new().unwrap();
    let disk = open(&dir, MIB);
    keep_all(&disk, &Sample::many("a", 100, BLOCK)).await;
    for path in walk(dir.path()) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    let theirs = ["0000abcd.pack", "weir-blocks-v2/C0FFEE00.pack", "weir-blocks-v2/c0ffee.pack"];
    let theirs = theirs.map(|name| dir.path().join(name));
    theirs.iter().for_each(|path| fs::write(path, "keep me").unwrap());

    let files = Sample::many("b", 100, BLOCK);
    keep_all(&disk, &files).await;
    let (folder, held) = (CacheDir::open(dir.path()).unwrap(), count_hits(&disk, &files).await as u64);
    assert_eq!((folder.stats().unwrap().blocks, folder.verify(drop).unwrap()), (held, 0));
    assert_eq!(folder.clear().unwrap(), held);
    assert_eq!((files_ending(&dir, "pack"), count_hits(&disk, &files).await), (theirs.into(), 0));
}

#[cfg(unix)]
#[test]
fn a_child_that_inherits_the_ledger_does_not_keep_it_locked() {
    use std::os::unix::process::CommandExt;

    let dir = TempDir::new().unwrap();
    let path = dir.path().join("ledger");
    let mut ledger = SystemDisk.open(&path, OpenMode::Create).unwrap();
    ledger.lock().unwrap();
    // Between its fork and its exec, the child waits for us while it has all our files open.
    let (mut ours, theirs) = std::os::unix::net::UnixStream::pair().unwrap();
    let mut command = std::process::Command::new("true");
    let wait = move || {
        rustix::io::write(&theirs, b"!")?;
        rustix::io::read(&theirs, &mut [0])?;
        Ok(())
    };
    // SAFETY: `wait` makes two system calls and allocates nothing, which is allowed after a fork.
    unsafe { command.pre_exec(wait) };
    let child = std::thread::spawn(move || command.status().unwrap());
    std::io::Read::read_exact(&mut ours, &mut [0]).unwrap();

    drop(ledger);
    let is_free = fs::File::open(&path).unwrap().try_lock().is_ok();
    std::io::Write::write_all(&mut ours, b"!").unwrap();
    assert!(child.join().unwrap().success() && is_free);
}
