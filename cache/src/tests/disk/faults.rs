//! Disks that are full, read-only, dead or stuck.

use std::ffi::OsStr;
use std::io;
use std::time::{Instant, SystemTime};

use parking_lot::RwLock;

use super::*;

/// The real disk, and a clock that stands still.
#[derive(Debug)]
struct Machine {
    /// The operation that fails, and how.
    fault: Mutex<Option<(&'static str, io::ErrorKind)>>,
    /// Reads and writes of blocks hang while this is locked.
    gate: RwLock<()>,
    now: Mutex<Instant>,
}

impl Machine {
    fn new() -> Arc<Self> {
        Arc::new(Self { fault: Mutex::default(), gate: RwLock::default(), now: Instant::now().into() })
    }

    fn attach(self: &Arc<Self>, builder: BlockCacheBuilder) -> BlockCache {
        builder.disk(self.clone()).clock(self.clone()).build().unwrap()
    }

    fn check(&self, operation: &str) -> io::Result<SystemDisk> {
        let fault = self.fault.lock().filter(|(name, _)| *name == operation);
        fault.map_or(Ok(SystemDisk), |(_, kind)| Err(kind.into()))
    }

    fn mend(&self) {
        *self.fault.lock() = None;
        *self.now.lock() += Duration::from_secs(5);
    }
}

impl Clock for Machine {
    fn now(&self) -> Instant {
        *self.now.lock()
    }
}

impl Disk for Machine {
    fn read(&self, path: &Path, head: &mut [u8], body: &mut Vec<u8>) -> io::Result<()> {
        drop(self.gate.read());
        self.check("read")?.read(path, head, body)
    }

    fn write(&self, path: &Path, head: &[u8], body: &[u8]) -> io::Result<()> {
        drop(self.gate.read());
        SystemDisk.write(path, head, body).and(self.check("write")).map(drop)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.check("rename")?.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.check("remove")?.remove(path)
    }

    fn touch(&self, path: &Path, time: SystemTime) -> io::Result<()> {
        self.check("touch")?.touch(path, time)
    }

    fn stat(&self, path: &Path) -> io::Result<DiskStat> {
        self.check("stat")?.stat(path)
    }

    fn list(&self, folder: &Path, visit: &mut dyn FnMut(&OsStr)) -> io::Result<()> {
        self.check("list")?.list(folder, visit)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.check("create_folder")?.create_folder(folder)
    }

    fn free_space(&self, _folder: &Path) -> io::Result<u64> {
        Ok(64 * MIB)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn LockedFile>> {
        self.check("lock")?.lock(path)
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_disk_fails_no_read_and_comes_back() {
    use io::ErrorKind::{Other, ReadOnlyFilesystem, StorageFull};
    let others =
        ["read", "rename", "remove", "touch", "stat", "list", "create_folder"].map(|name| (name, Other));
    for fault in [("write", StorageFull), ("lock", ReadOnlyFilesystem)].into_iter().chain(others) {
        let (dir, machine) = (TempDir::new().unwrap(), Machine::new());
        let (small, large) = (Origin::new(4 * BLOCK, 1), Origin::new(80 * BLOCK, 2));
        let cache = machine.attach(on(&dir, MIB));
        pass(&cache, &small, "before").await;

        *machine.fault.lock() = Some(fault);
        pass(&cache, &large, "during").await;
        assert!(allocated(&dir) <= MIB && !dir.path().join("weir-blocks-v1/incoming.block").exists());
        if fault.1 != Other {
            assert_eq!(pass(&cache, &small, "before").await, 0, "{fault:?}");
        }

        machine.mend();
        pass(&cache, &small, "after").await;
        assert_eq!(pass(&cache, &small, "after").await, 0, "{fault:?}");
    }
}

#[tokio::test]
#[expect(clippy::await_holding_lock, reason = "the lock is what makes the disk hang")]
async fn a_disk_that_hangs_neither_stops_reads_nor_takes_all_memory() {
    let (dir, machine, origin) = (TempDir::new().unwrap(), Machine::new(), Origin::new(40 * BLOCK, 1));
    let cache = machine.attach(builder(BLOCK, 16).dir(dir.path()));
    cache.flush().await;
    // Half of the free space, of which our own files are a part.
    assert_eq!(cache.snapshot().disk.unwrap().capacity_bytes / MIB, 32);

    let stuck = machine.gate.write();
    assert_eq!(origin.open(&cache, "a").read(0..u64::MAX).await.unwrap(), origin.data);
    drop(stuck);
    cache.flush().await;
    assert_eq!(block_files(dir.path()).len(), 4, "a quarter of the memory waits for the disk");
}
