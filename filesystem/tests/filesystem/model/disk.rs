//! A disk in memory that fails, rots and loses writes, and measures what it really holds.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tensorweir_filesystem::{Disk, DiskStat, LockedFile};

use super::reference::Tally;

pub(super) const CACHE_DIR: &str = "/model-cache";
/// A file that someone else has left in some of the folders.
const STRANGER: &str = "not-ours.block";
const CLUSTER: u64 = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Health {
    Sound,
    Full,
    ReadOnly,
    /// One operation in five fails.
    Flaky,
}

#[derive(Debug)]
pub(super) struct Drive {
    state: Mutex<State>,
    unlocked: Condvar,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) health: Health,
    /// The most that the cache's files ever took.
    pub(super) peak: u64,
    pub(super) tally: Tally,
    allocated: u64,
    files: BTreeMap<String, (Vec<u8>, SystemTime)>,
    folders: BTreeSet<String>,
    locked: BTreeSet<String>,
    /// How often the process has been killed.
    kills: u64,
    rng: Rng,
}

fn allocation(bytes: &[u8]) -> u64 {
    (bytes.len() as u64).next_multiple_of(CLUSTER)
}

fn name(path: &Path) -> &str {
    let name = path.to_str().unwrap();
    assert!(name.starts_with(CACHE_DIR) && !name.ends_with(STRANGER), "{name} is not the cache's");
    name
}

fn has_stranger(folder: &str) -> bool {
    folder.ends_with('0')
}

impl Drive {
    pub(super) fn new(seed: u64) -> Self {
        let state = State {
            health: Health::Sound,
            peak: 0,
            tally: Tally::default(),
            allocated: 0,
            files: BTreeMap::new(),
            folders: BTreeSet::new(),
            locked: BTreeSet::new(),
            kills: 0,
            rng: Rng::with_seed(seed),
        };
        Self { state: Mutex::new(state), unlocked: Condvar::new() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub(super) fn mount(self: &Arc<Self>) -> Arc<dyn Disk> {
        Arc::new(Mount { drive: self.clone(), kills: self.state().kills })
    }

    /// Ends the process's access at once, so that what it has queued is lost, and tears the newest file.
    pub(super) fn kill(&self) {
        let mut state = self.state();
        state.kills += 1;
        state.locked.clear();
        let newest = state.files.iter().max_by_key(|(_, (_, modified))| modified);
        if let Some(name) = newest.map(|(name, _)| name.clone()) {
            state.truncate(&name);
            state.tally.add("disk fault", "torn file", 1);
        }
        self.unlocked.notify_all();
    }
}

impl State {
    /// Damages a file behind the cache's back.
    pub(super) fn damage(&mut self) {
        let Some(name) = self.rng.choice(self.files.keys()).cloned() else { return };
        let fault =
            self.rng.choice(["flipped bit", "flipped bit", "truncated", "swapped", "vanished"]).unwrap();
        match fault {
            "flipped bit" => {
                let bytes = &mut self.files.get_mut(&name).unwrap().0;
                // Half of the flips go to the start, where the headers are.
                let reach = if self.rng.bool() { bytes.len().min(128) } else { bytes.len() };
                let Some(byte) = self.rng.choice(&mut bytes[..reach]) else { return };
                *byte ^= 1 << self.rng.u8(..8);
            }
            "truncated" => self.truncate(&name),
            "swapped" => {
                // No budget could hold if files grew by themselves.
                let first = self.files[&name].clone();
                let alike =
                    self.files.iter().filter(|(_, (bytes, _))| allocation(bytes) == allocation(&first.0));
                let other = self.rng.choice(alike.collect::<Vec<_>>()).unwrap().0.clone();
                let second = self.files.insert(other, first).unwrap();
                self.files.insert(name, second);
            }
            _ => drop(self.take(&name)),
        }
        self.tally.add("disk fault", fault, 1);
    }

    fn truncate(&mut self, name: &str) {
        let (mut bytes, modified) = self.take(name).unwrap();
        bytes.truncate(self.rng.usize(..=bytes.len()));
        self.put(name, bytes, modified);
    }

    fn take(&mut self, name: &str) -> io::Result<(Vec<u8>, SystemTime)> {
        let file = self.files.remove(name).ok_or(ErrorKind::NotFound)?;
        self.allocated -= allocation(&file.0);
        Ok(file)
    }

    fn put(&mut self, name: &str, bytes: Vec<u8>, modified: SystemTime) {
        self.allocated += allocation(&bytes);
        if let Some((old, _)) = self.files.insert(name.to_owned(), (bytes, modified)) {
            self.allocated -= allocation(&old);
        }
        self.peak = self.peak.max(self.allocated);
    }

    fn names_in(&self, folder: &str) -> Vec<String> {
        let prefix = format!("{folder}/");
        let below = self.files.range(prefix.clone()..).map_while(|(name, _)| name.strip_prefix(&prefix));
        let names = below.filter(|name| !name.contains('/')).chain(has_stranger(folder).then_some(STRANGER));
        names.map(str::to_owned).collect()
    }

    fn require_folder(&self, folder: Option<&Path>) -> io::Result<()> {
        if self.folders.contains(name(folder.unwrap())) { Ok(()) } else { Err(ErrorKind::NotFound.into()) }
    }

    fn refuse(&mut self, fault: &'static str, kind: ErrorKind) -> io::Error {
        self.tally.add("disk fault", fault, 1);
        kind.into()
    }
}

/// One process's way to the drive.
#[derive(Debug, Clone)]
struct Mount {
    drive: Arc<Drive>,
    kills: u64,
}

impl Mount {
    fn reading(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.drive.state();
        if state.kills != self.kills {
            return Err(io::Error::other("the process is dead"));
        }
        if state.health == Health::Flaky && state.rng.u8(..5) == 0 {
            return Err(state.refuse("I/O error", ErrorKind::Other));
        }
        Ok(state)
    }

    fn writing(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.reading()?;
        if state.health == Health::ReadOnly {
            return Err(state.refuse("read-only", ErrorKind::ReadOnlyFilesystem));
        }
        Ok(state)
    }
}

impl Disk for Mount {
    fn read(&self, path: &Path, head: &mut [u8], body: &mut Vec<u8>) -> io::Result<()> {
        let state = self.reading()?;
        let mut bytes = &state.files.get(name(path)).ok_or(ErrorKind::NotFound)?.0[..];
        bytes.read_exact(head)?;
        body.extend_from_slice(&bytes[..bytes.len().min(body.capacity() - body.len())]);
        Ok(())
    }

    fn write(&self, path: &Path, head: &[u8], body: &[u8]) -> io::Result<()> {
        let mut state = self.writing()?;
        state.require_folder(path.parent())?;
        if state.files.contains_key(name(path)) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        state.put(name(path), [head, body].concat(), SystemTime::now());
        if state.health == Health::Full {
            state.truncate(name(path));
            return Err(state.refuse("full", ErrorKind::StorageFull));
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.writing()?;
        state.require_folder(to.parent())?;
        let (bytes, modified) = state.take(name(from))?;
        state.put(name(to), bytes, modified);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (mut state, name) = (self.writing()?, name(path));
        if !state.folders.contains(name) {
            return state.take(name).map(drop);
        }
        if !state.names_in(name).is_empty() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        state.folders.remove(name);
        state.allocated -= CLUSTER;
        Ok(())
    }

    fn touch(&self, path: &Path, time: SystemTime) -> io::Result<()> {
        self.writing()?.files.get_mut(name(path)).ok_or(ErrorKind::NotFound)?.1 = time;
        Ok(())
    }

    fn stat(&self, path: &Path) -> io::Result<DiskStat> {
        let state = self.reading()?;
        match state.files.get(name(path)) {
            Some((bytes, modified)) => Ok(DiskStat::new(bytes.len() as u64, allocation(bytes), *modified)),
            None => {
                state.require_folder(Some(path)).map(|()| DiskStat::new(0, CLUSTER, SystemTime::UNIX_EPOCH))
            }
        }
    }

    fn list(&self, folder: &Path, visit: &mut dyn FnMut(&OsStr)) -> io::Result<()> {
        let state = self.reading()?;
        state.require_folder(Some(folder))?;
        let names = state.names_in(name(folder));
        drop(state);
        names.iter().for_each(|name| visit(name.as_ref()));
        Ok(())
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        if self.reading()?.require_folder(Some(folder)).is_err() {
            let mut state = self.writing()?;
            for folder in folder.ancestors().take_while(|folder| folder.starts_with(CACHE_DIR)) {
                if state.folders.insert(name(folder).to_owned()) {
                    state.allocated += CLUSTER;
                }
            }
        }
        Ok(())
    }

    fn free_space(&self, _: &Path) -> io::Result<u64> {
        Ok(if self.reading()?.health == Health::Full { 0 } else { 1 << 40 })
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn LockedFile>> {
        let name = name(path).to_owned();
        loop {
            let mut state = self.writing()?;
            state.require_folder(path.parent())?;
            if state.locked.insert(name.clone()) {
                state.files.entry(name.clone()).or_insert((Vec::new(), SystemTime::now()));
                return Ok(Box::new(Lock { mount: self.clone(), name, position: 0 }));
            }
            self.drive.unlocked.wait(&mut state);
        }
    }
}

struct Lock {
    mount: Mount,
    name: String,
    position: u64,
}

impl Lock {
    fn edit<T>(
        &mut self,
        access: fn(&Mount) -> io::Result<MutexGuard<'_, State>>,
        edit: impl FnOnce(&mut Cursor<Vec<u8>>) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut state = access(&self.mount)?;
        let mut cursor = Cursor::new(state.take(&self.name)?.0);
        cursor.set_position(self.position);
        let outcome = edit(&mut cursor);
        self.position = cursor.position();
        state.put(&self.name, cursor.into_inner(), SystemTime::now());
        outcome
    }
}

impl Read for Lock {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.edit(Mount::reading, |file| file.read(buffer))
    }
}

impl Write for Lock {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.edit(Mount::writing, |file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Lock {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.edit(Mount::reading, |file| file.seek(to))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let mut state = self.mount.drive.state();
        if state.kills == self.mount.kills {
            state.locked.remove(&self.name);
            self.mount.drive.unlocked.notify_all();
        }
    }
}
