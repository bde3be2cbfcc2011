//! The real disk with faults on demand, and a clock that stands still.

use std::ffi::OsStr;
use std::io;
use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use parking_lot::RwLock;

use super::*;

#[derive(Debug, Clone)]
pub(super) struct Machine(Arc<State>);

#[derive(Debug)]
pub(super) struct State {
    pub(super) registry: Registry,
    /// The operation that fails, and how.
    pub(super) fault: Mutex<Option<(&'static str, io::ErrorKind)>>,
    /// Reads and writes hang while this is locked.
    pub(super) gate: RwLock<()>,
    /// Only writes hang while this is locked.
    pub(super) write_gate: RwLock<()>,
    /// How long a read takes.
    pub(super) read_time: Mutex<Duration>,
    /// How many more changes are made before the process is as good as killed.
    pub(super) changes_left: AtomicUsize,
    /// A folder that is all there is on a small filesystem.
    pub(super) filesystem: Mutex<Option<Filesystem>>,
    pub(super) writes: AtomicUsize,
    pub(super) bytes_read: AtomicUsize,
    pub(super) open_files: AtomicUsize,
    now: Mutex<Instant>,
}

#[derive(Debug)]
pub(super) struct Filesystem {
    root: PathBuf,
    bytes: u64,
    inodes: usize,
    /// The most space that was ever in use.
    pub(super) peak: u64,
}

impl Deref for Machine {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Machine {
    pub(super) fn new() -> Self {
        Self(Arc::new(State {
            registry: Registry::new(),
            fault: Mutex::default(),
            gate: RwLock::default(),
            write_gate: RwLock::default(),
            read_time: Mutex::default(),
            changes_left: usize::MAX.into(),
            filesystem: Mutex::default(),
            writes: 0.into(),
            bytes_read: 0.into(),
            open_files: 0.into(),
            now: Instant::now().into(),
        }))
    }

    pub(super) fn with_room(dir: &TempDir, bytes: u64, inodes: usize) -> Self {
        let machine = Self::new();
        *machine.filesystem.lock() = Some(Filesystem { root: dir.path().into(), bytes, inodes, peak: 0 });
        machine
    }

    pub(super) fn mend(&self) {
        *self.fault.lock() = None;
        *self.now.lock() += Duration::from_secs(5);
    }

    pub(super) fn is_killed(&self) -> bool {
        self.changes_left.load(Relaxed) == 0
    }

    pub(super) fn is_up(&self, operation: &str) -> bool {
        let line = format!("weir_cache_disk_up{{cache=\"test\",operation=\"{operation}\"}} 1");
        self.registry.encode_text().contains(&line)
    }

    fn check(&self, operation: &str) -> io::Result<SystemDisk> {
        let fault = self.fault.lock().filter(|(name, _)| *name == operation);
        fault.map_or(Ok(SystemDisk), |(_, kind)| Err(kind.into()))
    }

    fn change(&self, operation: &str) -> io::Result<SystemDisk> {
        let left = self.changes_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        left.map_err(|_| io::Error::other("killed")).and(self.check(operation))
    }

    fn take_inode(&self, path: &Path) -> io::Result<()> {
        match &*self.filesystem.lock() {
            Some(limits) if !path.exists() && walk(&limits.root).len() >= limits.inodes => {
                Err(io::ErrorKind::StorageFull.into())
            }
            _ => Ok(()),
        }
    }

    fn wrap(&self, file: Box<dyn DiskFile>, path: &Path) -> Box<dyn DiskFile> {
        self.open_files.fetch_add(1, Relaxed);
        Box::new(File { machine: self.clone(), path: path.into(), file })
    }
}

impl Clock for Machine {
    fn now(&self) -> Instant {
        *self.now.lock()
    }
}

impl Disk for Machine {
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        if mode != OpenMode::Read {
            self.change("open to write")?;
        }
        if mode == OpenMode::Create {
            self.take_inode(path)?;
        }
        Ok(self.wrap(self.check("open")?.open(path, mode)?, path))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change("remove")?.remove(path)
    }

    fn stat(&self, path: &Path) -> io::Result<DiskStat> {
        self.check("stat")?.stat(path)
    }

    fn list(&self, folder: &Path, visit: &mut dyn FnMut(&OsStr)) -> io::Result<()> {
        self.check("list")?.list(folder, visit)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        self.take_inode(folder)?;
        self.change("create_folder")?.create_folder(folder)
    }

    fn free_space(&self, _folder: &Path) -> io::Result<u64> {
        Ok(64 * MIB)
    }
}

#[derive(Debug)]
struct File {
    machine: Machine,
    path: PathBuf,
    file: Box<dyn DiskFile>,
}

impl DiskFile for File {
    fn read_at(&self, position: u64, bytes: &mut [u8]) -> io::Result<()> {
        drop(self.machine.gate.read());
        let time = *self.machine.read_time.lock();
        std::thread::sleep(time);
        self.machine.check("read")?;
        self.machine.bytes_read.fetch_add(bytes.len(), Relaxed);
        self.file.read_at(position, bytes)
    }

    /// As if all were in the page cache, which not every filesystem lets a program ask.
    fn read_now(&self, position: u64, bytes: &mut [u8]) -> bool {
        let is_quick = !self.machine.gate.is_locked_exclusive() && self.machine.read_time.lock().is_zero();
        is_quick && self.machine.check("read").is_ok() && self.file.read_at(position, bytes).is_ok()
    }

    fn write_at(&mut self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        drop(self.machine.gate.read());
        drop(self.machine.write_gate.read());
        self.machine.change("write")?;
        self.machine.writes.fetch_add(1, Relaxed);
        let bytes = parts.concat();
        let mut filesystem = self.machine.filesystem.lock();
        let Some(limits) = &mut *filesystem else { return self.file.write_at(position, parts) };
        let free = limits.bytes.saturating_sub(allocated(&limits.root));
        let room = (SystemDisk.stat(&self.path)?.allocated + free).saturating_sub(position);
        self.file.write_at(position, &[&bytes[..bytes.len().min(room as usize)]])?;
        limits.peak = limits.peak.max(allocated(&limits.root));
        if bytes.len() as u64 > room { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&mut self) -> io::Result<()> {
        self.machine.change("truncate").and_then(|_| self.file.truncate())
    }

    /// Syncing would only make the tests slow.
    fn sync(&mut self) -> io::Result<()> {
        self.machine.change("sync").map(drop)
    }

    fn lock(&mut self) -> io::Result<()> {
        self.machine.check("lock").and_then(|_| self.file.lock())
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.machine.open_files.fetch_sub(1, Relaxed);
    }
}
