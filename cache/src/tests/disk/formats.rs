//! The fixture of format 2, and the migration from format 1.

use std::sync::atomic::Ordering::Relaxed;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::*;

/// A cache folder with a copy of the subfolder at `path` among the fixtures.
pub(super) fn copy_of_fixture(path: &str) -> TempDir {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/disk/fixture").join(path);
    let dir = TempDir::new().unwrap();
    for path in walk(&fixture).iter().filter(|path| path.is_file()) {
        let copy = dir.path().join(path.strip_prefix(fixture.parent().unwrap()).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::write(copy, fs::read(path).unwrap()).unwrap();
    }
    dir
}

/// Writes a file's blocks as `docs/compatibility.md` describes format 1.
fn write_format_1(dir: &TempDir, file: &Sample, block_size: u64) {
    let text = |text: &str| [&(text.len() as u32).to_le_bytes(), text.as_bytes()].concat();
    let name = [text(file.key.namespace()), text(file.key.name())].concat();
    let size = (file.data.len() as u64).to_le_bytes();
    let key = [&name[..], &text(file.key.signature().validator()), &size].concat();
    for (data, index) in file.data.chunks(block_size as usize).zip(0_u64..) {
        let place = [block_size.to_le_bytes(), index.to_le_bytes()].concat();
        let lengths = [key.len(), data.len()].map(|length| (length as u32).to_le_bytes()).concat();
        let mut bytes = [b"WEIR\x01\0\0\0", &place[..], &lengths, &xxh3_64(&key).to_le_bytes()].concat();
        bytes.extend(crc_fast::crc32_iscsi(data).to_le_bytes());
        bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
        let address = xxh3_128(&[&name[..], &place].concat());
        let shard = dir.path().join(format!("weir-blocks-v1/{:02x}", address % 64));
        fs::create_dir_all(&shard).unwrap();
        fs::write(shard.join(format!("{address:032x}.block")), [&bytes, &key, data].concat()).unwrap();
    }
}

fn folder_of_format_1(files: &[Sample], block_size: u64) -> TempDir {
    let dir = TempDir::new().unwrap();
    files.iter().for_each(|file| write_format_1(&dir, file, block_size));
    dir
}

/// Waits until the migration has ended, or its process is killed.
async fn migrate(disk: &DiskCache, machine: &Machine, dir: &TempDir) {
    // The writer migrates a batch before each job.
    for _ in 0..20 {
        disk.flush().await;
    }
    assert!(machine.is_killed() || files_ending(dir, "block").is_empty());
}

#[tokio::test(start_paused = true)]
async fn format_2_is_read_and_written() {
    let data = (0..2560).flat_map(|line| format!("{line:07}\n").into_bytes()).collect();
    let file = Sample { key: FileKey::new("bucket", "dir/file", Signature::new("etag", 20_480)), data };
    let (fixture, fresh) = (copy_of_fixture("weir-blocks-v2"), TempDir::new().unwrap());
    let disk = open(&fresh, MIB);
    file.keep_part(&disk, 0..20_000).await;
    file.keep_part(&disk, 20_000..20_480).await;
    disk.save("page", "A weir holds water back.".into()).await;

    let disk = open(&fixture, MIB);
    assert!(file.is_in(&disk).await);
    assert_eq!(disk.load("page").await.unwrap(), "A weir holds water back.");
    // What follows the two blocks depends on the time.
    let start =
        |dir, extension, length| fs::read(&files_ending(dir, extension)[0]).unwrap()[..length].to_vec();
    assert!(start(&fresh, "pack", 20_596) == start(&fixture, "pack", 20_596));
    assert_eq!(start(&fresh, "index", 32), start(&fixture, "index", 32));
    let ledger = fs::read(copy_of_fixture("weir-blocks-v2").path().join(LEDGER)).unwrap();
    assert!(crate::disk::ledger::Ledger::decode(&ledger.try_into().unwrap()).is_some());
}

#[tokio::test(start_paused = true)]
#[expect(clippy::await_holding_lock, reason = "the lock is what holds the migration up")]
async fn format_1_is_served_before_during_and_after_its_migration() {
    let files = Sample::many("", 40, 2 * BLOCK + 7);
    let (dir, machine) = (folder_of_format_1(&files[1..], BLOCK), Machine::new());
    write_format_1(&dir, &files[0], 10_000);
    let theirs = dir.path().join("weir-blocks-v1/notes.txt");
    fs::write(&theirs, "keep me").unwrap();

    let held_up = machine.write_gate.write();
    // This one cannot write, so it learns of the migration from the other alone.
    let read_only = Machine::new();
    *read_only.fault.lock() = Some(("open to write", std::io::ErrorKind::ReadOnlyFilesystem));
    let disks = [&machine, &read_only].map(|machine| open_on(machine, &dir, 16 * MIB, Eviction::Lru));
    assert_eq!(count_hits(&disks[1], &files).await, 40);
    assert!(files[1].has_part(&disks[1], 100..20_000).await && disks[1].has_any_version("bucket", "1").await);
    assert_eq!(disks[1].extents(&files[1].key, 1..BLOCK + 1), [0..BLOCK, BLOCK..2 * BLOCK]);
    assert!(!Sample::version("1", "2", 2 * BLOCK + 7).is_in(&disks[1]).await);
    assert_eq!(CacheDir::open(dir.path()).unwrap().stats().unwrap().blocks, 121);

    drop(held_up);
    for disk in &disks {
        assert_eq!(count_hits(disk, &files).await, 40);
    }
    migrate(&disks[0], &machine, &dir).await;
    for disk in disks.iter().chain([&open(&dir, 16 * MIB)]) {
        assert_eq!(count_hits(disk, &files).await, 40);
    }
    assert_eq!(walk(&dir.path().join("weir-blocks-v1")), [theirs]);
}

#[tokio::test(start_paused = true)]
async fn a_migration_that_is_killed_at_any_point_loses_nothing_and_keeps_the_budget() {
    let files = Sample::many("", 3, 2 * BLOCK);
    // With room for all twice, for two blocks more, and with the least that format 1 left.
    for (spare, most_lost) in [(MIB, 0), (64 * KIB, 0), (24 * KIB, 1)] {
        for changes in 0.. {
            let dir = folder_of_format_1(&files, BLOCK);
            let (machine, budget) = (Machine::with_room(&dir, 64 * MIB, 1000), allocated(dir.path()) + spare);
            machine.changes_left.store(changes, Relaxed);
            migrate(&open_on(&machine, &dir, budget, Eviction::Lru), &machine, &dir).await;
            let is_done = files_ending(&dir, "block").is_empty();

            machine.changes_left.store(usize::MAX, Relaxed);
            machine.mend();
            let disk = open_on(&machine, &dir, budget, Eviction::Lru);
            migrate(&disk, &machine, &dir).await;
            assert!(
                count_hits(&disk, &files).await + most_lost >= 3,
                "{spare} spare, killed after {changes}"
            );
            assert!(machine.filesystem.lock().as_ref().unwrap().peak <= budget);
            assert!(!dir.path().join("weir-blocks-v1").exists());
            if is_done {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_folder_that_used_up_the_inodes_is_migrated() {
    let files = Sample::many("", 100, 2000);
    let dir = folder_of_format_1(&files, BLOCK);
    let machine = Machine::with_room(&dir, 64 * MIB, walk(dir.path()).len());
    let disk = open_on(&machine, &dir, 16 * MIB, Eviction::Lru);
    migrate(&disk, &machine, &dir).await;
    assert_eq!(count_hits(&disk, &files).await, 100);
}

#[tokio::test(start_paused = true)]
async fn damage_in_format_1_is_not_carried_over_and_a_smaller_budget_holds() {
    let files = Sample::many("", 100, BLOCK);
    let dir = folder_of_format_1(&files, BLOCK);
    for path in &files_ending(&dir, "block")[..2] {
        let mut bytes = fs::read(path).unwrap();
        bytes[1000] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    let machine = Machine::new();
    let disk = open_on(&machine, &dir, MIB, Eviction::Lru);
    migrate(&disk, &machine, &dir).await;
    assert!((30..64).contains(&count_hits(&disk, &files).await) && allocated(dir.path()) <= MIB);
}

#[test]
fn a_folder_of_format_1_is_verified_and_cleared() {
    let dir = copy_of_fixture("release/weir-blocks-v1");
    fs::write(&files_ending(&dir, "block")[0], "rot").unwrap();
    let folder = CacheDir::open(dir.path()).unwrap();
    assert_eq!((folder.verify(drop).unwrap(), folder.stats().unwrap().blocks), (1, 3));
    assert_eq!(folder.clear().unwrap(), 3);
    assert!(!dir.path().join("weir-blocks-v1").exists());
}

#[test]
fn a_block_that_is_never_readable_does_not_stop_a_migration() {
    let (dir, machine) = (folder_of_format_1(&Sample::many("", 1, 100), BLOCK), Machine::new());
    let legacy = crate::disk::legacy::Legacy::new(Arc::new(machine.clone()), dir.path());
    let name = files_ending(&dir, "block")[0].file_stem().unwrap().to_str().unwrap().to_owned();
    let address = crate::entry::Address(u128::from_str_radix(&name, 16).unwrap());
    assert!(legacy.read_or_give_up(address).unwrap().is_some());
    *machine.fault.lock() = Some(("read", std::io::ErrorKind::Other));
    let outcomes = [(); 3].map(|()| legacy.read_or_give_up(address).map(|block| block.is_some()).ok());
    assert_eq!(outcomes, [None, None, Some(false)]);
}
