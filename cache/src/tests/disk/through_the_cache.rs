//! The disk tier behind the cache's API.

use super::formats::copy_of_fixture;
use super::*;

/// With memory enough that the write queue drops nothing.
fn on(dir: &TempDir, budget: u64) -> BlockCacheBuilder {
    builder(BLOCK, 4096).dir(dir.path()).disk_budget(budget)
}

/// Reads a whole file past the memory tier, and returns how much of it came from the origin.
async fn pass(cache: &BlockCache, origin: &Arc<Origin>, name: &str) -> u64 {
    cache.clear();
    assert_eq!(origin.open(cache, name).read(0..u64::MAX).await.unwrap(), origin.data);
    cache.flush().await;
    origin.take_bytes()
}

#[tokio::test(start_paused = true)]
async fn a_restart_is_warm_and_another_version_is_no_damage() {
    let (dir, old, new) = (TempDir::new().unwrap(), Origin::new(5 * BLOCK + 7, 1), Origin::new(3 * BLOCK, 2));
    assert_eq!(pass(&on(&dir, MIB).build().unwrap(), &old, "a").await, 5 * BLOCK + 7);

    let cache = on(&dir, MIB).build().unwrap();
    assert!(cache.may_hold("", "a").await && !cache.may_hold("", "b").await);
    assert_eq!(pass(&cache, &old, "a").await, 0);
    assert_eq!(cache.snapshot().read_bytes.disk, 5 * BLOCK + 7);
    assert_eq!(pass(&cache, &new, "a").await, 3 * BLOCK);
    assert_eq!((cache.snapshot().missed_bytes.damaged, pass(&cache, &old, "a").await), (0, 0));
    // Nothing on disk depends on the block size.
    assert_eq!(pass(&on(&dir, MIB).block_size(40 * KIB).build().unwrap(), &old, "a").await, 0);
}

#[tokio::test(start_paused = true)]
async fn only_the_gaps_between_stored_blocks_are_fetched() {
    let (dir, origin) = (TempDir::new().unwrap(), Origin::new(6 * BLOCK, 1));
    let cache = on(&dir, MIB).build().unwrap();
    origin.open(&cache, "a").warm(3 * BLOCK..4 * BLOCK, drop).await.unwrap();
    assert_eq!(origin.take_bytes(), BLOCK);
    assert_eq!(pass(&cache, &origin, "a").await, 5 * BLOCK);
}

/// The release's `weir warm --block-size 4KiB` wrote the first folder, from a web server.
#[tokio::test(start_paused = true)]
async fn folders_of_format_1_open_warm() {
    const SERVER: &str = "http://127.0.0.1:46749/";
    let long: Bytes = (0..1280).flat_map(|line| format!("{line:07}\n").into_bytes()).collect();
    let short = Bytes::from("A weir holds water back.");
    for (fixture, namespace, name, validator, data) in [
        ("release/weir-blocks-v1", SERVER, "long", "one", &long),
        ("release/weir-blocks-v1", SERVER, "short", "one", &short),
        ("weir-blocks-v1", "bucket", "dir/file", "etag", &short),
    ] {
        let dir = copy_of_fixture(fixture);
        let origin = Arc::new(Origin { data: data.clone(), ..Origin::default() });
        let key = FileKey::new(namespace, name, Signature::new(validator, data.len() as u64));
        for _ in 0..2 {
            let cache = on(&dir, MIB).build().unwrap();
            assert!(cache.may_hold(namespace, name).await);
            assert_eq!(cache.open(key.clone(), origin.clone()).read(0..u64::MAX).await.unwrap(), data);
            cache.flush().await;
            assert_eq!((origin.take_bytes(), dir.path().join("weir-blocks-v1").exists()), (0, false));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_whose_key_means_nothing_elsewhere_stays_off_the_disk() {
    struct Private(Arc<Origin>);
    impl Fetcher for Private {
        fn fetch(&self, range: Range<u64>) -> ByteStream {
            self.0.fetch(range)
        }

        fn may_persist(&self) -> bool {
            false
        }
    }
    let (dir, public, private) = (TempDir::new().unwrap(), Origin::new(BLOCK, 1), Origin::new(BLOCK, 2));
    let cache = on(&dir, MIB).build().unwrap();
    pass(&cache, &public, "a").await;
    cache.clear();
    let file = cache.open(public.open(&cache, "a").key().clone(), Arc::new(Private(private.clone())));
    file.warm(0..BLOCK, drop).await.unwrap();
    assert_eq!(file.read(0..BLOCK).await.unwrap(), private.data);
    assert_eq!(pass(&cache, &public, "a").await, 0);
}

#[tokio::test(start_paused = true)]
async fn blocks_read_straight_into_a_buffer_are_checked_counted_and_kept() {
    let (dir, origin) = (TempDir::new().unwrap(), Origin::new(3 * BLOCK + 7, 1));
    let cache = on(&dir, MIB).build().unwrap();
    let (file, mut buffer) = (origin.open(&cache, "a"), vec![0; origin.data.len()]);
    pass(&cache, &origin, "a").await;
    for damaged in [0, 1] {
        for path in files_ending(&dir, "pack").iter().take(damaged) {
            let mut bytes = fs::read(path).unwrap();
            *bytes.last_mut().unwrap() ^= 1;
            fs::write(path, bytes).unwrap();
        }
        cache.clear();
        file.read_into(0, &mut buffer).await.unwrap();
        assert_eq!((&buffer[..], origin.take_requests().len()), (&origin.data[..], damaged));
        assert_eq!(cache.cached_bytes(file.key()), file.size());
    }
    let snapshot = cache.snapshot();
    assert_eq!(snapshot.read_bytes.disk + snapshot.missed_bytes.damaged, 2 * file.size());
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "the lock is what makes the disk hang")]
async fn a_disk_that_hangs_neither_stops_reads_nor_takes_all_memory() {
    let (dir, machine, origin) = (TempDir::new().unwrap(), Machine::new(), Origin::new(40 * BLOCK, 1));
    let cache = builder(BLOCK, 16).dir(dir.path()).disk(Arc::new(machine.clone())).build().unwrap();
    cache.flush().await;
    // Half of the free space, of which our own files are a part.
    assert_eq!(cache.snapshot().disk.unwrap().capacity_bytes / MIB, 32);

    let (stuck, file) = (machine.write_gate.write(), origin.open(&cache, "a"));
    assert_eq!(file.read(0..u64::MAX).await.unwrap(), origin.data);
    drop(stuck);
    cache.flush().await;
    assert_eq!(file.bytes_on_disk().await, 4 * BLOCK, "a quarter of the memory waits for the disk");
}
