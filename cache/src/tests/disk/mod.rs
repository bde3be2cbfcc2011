//! The disk tier, on real folders.

mod faults;

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;

const BLOCK: u64 = 16 * KIB;
const LEDGER: &str = "weir-blocks-v1/ledger";

/// With memory enough that the write queue drops nothing.
fn on(dir: &TempDir, budget: u64) -> BlockCacheBuilder {
    builder(BLOCK, 4096).dir(dir.path()).disk_budget(budget)
}

/// Everything under `folder`, in order.
fn walk(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.extend(paths.clone().iter().filter(|path| path.is_dir()).flat_map(|path| walk(path)));
    paths.sort();
    paths
}

fn block_files(dir: &Path) -> Vec<PathBuf> {
    walk(dir).into_iter().filter(|path| path.extension().is_some_and(|end| end == "block")).collect()
}

#[cfg(unix)]
fn allocated(dir: &TempDir) -> u64 {
    use std::os::unix::fs::MetadataExt;
    walk(dir.path()).iter().map(|path| path.metadata().unwrap().blocks() * 512).sum()
}

#[cfg(not(unix))]
fn allocated(dir: &TempDir) -> u64 {
    walk(dir.path()).iter().map(|path| path.metadata().unwrap().len()).sum()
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
    assert!(cache.may_hold("", "a", 5 * BLOCK).await && !cache.may_hold("", "b", 0).await);
    assert_eq!(pass(&cache, &old, "a").await, 0);
    assert_eq!(cache.snapshot().read_bytes.disk, 5 * BLOCK + 7);
    assert_eq!(pass(&cache, &new, "a").await, 3 * BLOCK);
    assert_eq!((cache.snapshot().missed_bytes.damaged, block_files(dir.path()).len()), (0, 6));

    cache.remove(new.open(&cache, "a").key());
    cache.flush().await;
    assert_eq!(block_files(dir.path()).len(), 3);
}

#[tokio::test(start_paused = true)]
async fn only_the_gaps_between_stored_blocks_are_fetched() {
    let (dir, origin) = (TempDir::new().unwrap(), Origin::new(6 * BLOCK, 1));
    let cache = on(&dir, MIB).build().unwrap();
    let file = origin.open(&cache, "a");
    file.read(3 * BLOCK..3 * BLOCK + 1).await.unwrap();
    cache.flush().await;
    cache.clear();
    origin.take_requests();

    let mut run = crate::fetch::Run::new(&file);
    assert!((0..6).all(|index| run.claim(index, None)));
    run.start();
    assert_eq!(file.read(0..u64::MAX).await.unwrap(), origin.data);
    assert_eq!(origin.take_requests(), [(0, 3 * BLOCK), (4 * BLOCK, 6 * BLOCK)]);
}

#[tokio::test(start_paused = true)]
async fn any_damage_is_found_counted_and_mended() {
    let (dir, origin) = (TempDir::new().unwrap(), Origin::new(20, 1));
    let cache = on(&dir, MIB).build().unwrap();
    pass(&cache, &origin, "a").await;
    let path = block_files(dir.path()).remove(0);
    let good = fs::read(&path).unwrap();
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    let folder = CacheDir::open(dir.path()).unwrap();

    for bad in (0..good.len()).flat_map(|at| [flipped(at), good[..at].to_vec()]) {
        fs::write(&path, &bad).unwrap();
        assert_eq!(pass(&cache, &origin, "a").await, 20);
        assert_eq!(fs::read(&path).unwrap(), good);
        fs::write(&path, &bad).unwrap();
        assert_eq!((folder.verify(drop).unwrap(), path.exists()), (1, false));
        pass(&cache, &origin, "a").await;
    }
    assert_eq!(origin.open(&cache, "a").engine.metrics.corrupt_blocks.value(), 2 * good.len() as u64);
    assert_eq!(folder.verify(drop).unwrap(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_block_under_the_name_of_another_is_not_served() {
    let (dir, origin) = (TempDir::new().unwrap(), Origin::new(2 * BLOCK, 1));
    let cache = on(&dir, MIB).build().unwrap();
    pass(&cache, &origin, "a").await;
    let files = block_files(dir.path());
    fs::copy(&files[0], &files[1]).unwrap();
    assert_eq!(pass(&cache, &origin, "a").await, BLOCK);
}

#[tokio::test(start_paused = true)]
async fn two_caches_of_tiny_files_keep_one_budget_and_a_smaller_one_shrinks_it() {
    let (dir, origin) = (TempDir::new().unwrap(), Origin::new(10, 1));
    let caches = [(); 2].map(|()| on(&dir, MIB).build().unwrap());
    for index in 0..600 {
        origin.open(&caches[index % 2], &index.to_string()).read(0..10).await.unwrap();
    }
    futures::future::join_all(caches.iter().map(BlockCache::flush)).await;
    assert!((MIB / 2..=MIB).contains(&allocated(&dir)), "{}", allocated(&dir));

    let smaller = on(&dir, MIB / 8).build().unwrap();
    smaller.flush().await;
    assert!((1..=MIB / 8).contains(&allocated(&dir)), "{}", allocated(&dir));
    assert!(smaller.snapshot().disk.unwrap().used_bytes >= allocated(&dir));
}

#[tokio::test(start_paused = true)]
async fn a_lost_or_outdated_ledger_is_counted_again() {
    let (dir, origin) = (TempDir::new().unwrap(), Origin::new(100 * BLOCK, 1));
    let (cache, ledger) = (on(&dir, MIB).build().unwrap(), dir.path().join(LEDGER));
    cache.flush().await;
    let empty = fs::read(&ledger).unwrap();
    for (name, content) in [("a", &empty[..]), ("b", b"torn"), ("c", &empty)] {
        fs::write(&ledger, content).unwrap();
        pass(&cache, &origin, name).await;
        assert!((MIB / 2..=MIB).contains(&allocated(&dir)), "{name}: {}", allocated(&dir));
    }
    fs::remove_dir_all(dir.path()).unwrap();
    pass(&cache, &origin, "d").await;
    assert!((MIB / 2..=MIB).contains(&allocated(&dir)));
}

#[tokio::test(start_paused = true)]
async fn epochs_hit_the_part_that_fits_and_warming_passes_admission() {
    for (eviction, share) in [(Eviction::Lru, 0.0), (Eviction::Adaptive, 1.0)] {
        let (dir, origin) = (TempDir::new().unwrap(), Origin::new(BLOCK, 1));
        let cache = on(&dir, MIB).eviction(eviction).build().unwrap();
        let mut hits = 0;
        for step in 0..400 {
            let missed = pass(&cache, &origin, &(step % 100).to_string()).await;
            hits += usize::from(step >= 300 && missed == 0);
        }
        let held = block_files(dir.path()).len();
        assert!(
            held > 30 && (hits as f64 / held as f64 - share).abs() < 0.05,
            "{eviction}: {hits} of {held}"
        );

        let file = origin.open(&cache, "new");
        file.warm(0..BLOCK, drop).await.unwrap();
        assert_eq!(file.bytes_on_disk().await, BLOCK);
    }
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn our_files_are_private_and_those_of_others_stay() {
    use std::os::unix::fs::PermissionsExt;

    let (dir, origin) = (TempDir::new().unwrap(), Origin::new(100 * BLOCK, 1));
    let cache = on(&dir, MIB).build().unwrap();
    pass(&cache, &origin, "a").await;
    let mut folders = vec![dir.path().to_owned()];
    for path in walk(dir.path()) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        folders.extend(path.is_dir().then_some(path));
    }
    let mut theirs: Vec<_> = folders.iter().map(|folder| folder.join("c0ffee.block")).collect();
    theirs.iter().for_each(|path| fs::write(path, "keep me").unwrap());
    theirs.sort();

    pass(&cache, &origin, "b").await;
    let folder = CacheDir::open(dir.path()).unwrap();
    let blocks = folder.stats().unwrap().blocks;
    assert_eq!((folder.verify(drop).unwrap(), folder.clear().unwrap()), (0, blocks));
    assert_eq!(block_files(dir.path()), theirs);
}

#[tokio::test(start_paused = true)]
async fn the_first_format_is_read_and_written() {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/tests/disk/fixture");
    let contents = |dir: &Path| -> Vec<_> {
        let content = |path: PathBuf| (path.strip_prefix(dir).unwrap().to_owned(), fs::read(&path).unwrap());
        block_files(dir).into_iter().map(content).collect()
    };
    let origin = Arc::new(Origin { data: "A weir holds water back.".into(), ..Origin::default() });
    for is_copied in [true, false] {
        let dir = TempDir::new().unwrap();
        for (path, bytes) in contents(&fixture).into_iter().filter(|_| is_copied) {
            fs::create_dir_all(dir.path().join(&path).parent().unwrap()).unwrap();
            fs::write(dir.path().join(path), bytes).unwrap();
        }
        if is_copied {
            fs::copy(fixture.join(LEDGER), dir.path().join(LEDGER)).unwrap();
        }
        let cache = on(&dir, MIB).block_size(16).build().unwrap();
        let file = cache.open(FileKey::new("bucket", "dir/file", Signature::new("etag", 24)), origin.clone());
        assert_eq!(file.read(0..24).await.unwrap(), origin.data);
        cache.flush().await;
        assert_eq!(origin.take_bytes(), if is_copied { 0 } else { 24 });
        assert_eq!(contents(dir.path()), contents(&fixture));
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
        for path in block_files(dir.path()).iter().take(damaged) {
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
