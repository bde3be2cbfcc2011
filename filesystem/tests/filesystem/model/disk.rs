//! A disk in memory that fails, rots and loses writes, and measures what it really holds.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use fastrand::Rng;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tensorweir_filesystem::{Disk, DiskFile, DiskStat, OpenMode};

use super::reference::Tally;

pub(super) const CACHE_DIR: &str = "/model-cache";
/// A file that someone else has left in each folder.
const STRANGER: &str = "not-ours.pack";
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
    /// Whether any read may succeed without waiting.
    pub(super) has_page_cache: bool,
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

impl Drive {
    pub(super) fn new(seed: u64) -> Self {
        let state = State {
            health: Health::Sound,
            has_page_cache: true,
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

    /// Ends the process's access at once, so that what it has queued is lost, and tears the newest files.
    pub(super) fn kill(&self) {
        let mut state = self.state();
        state.kills += 1;
        state.locked.clear();
        // As in a power cut, which may keep a later write and lose an earlier one.
        let mut newest: Vec<_> = state.files.iter().map(|(name, (_, time))| (*time, name.clone())).collect();
        newest.sort();
        for (_, name) in newest.iter().rev().take(3) {
            if state.rng.bool() {
                state.tear(name);
                state.tally.add("disk fault", "torn file", 1);
            }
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

    /// Loses the end of a file, though perhaps not its length.
    fn tear(&mut self, name: &str) {
        if self.rng.bool() {
            return self.truncate(name);
        }
        let bytes = &mut self.files.get_mut(name).unwrap().0;
        let kept = self.rng.usize(..=bytes.len());
        bytes[kept..].fill(0);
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
        let names = below.filter(|name| !name.contains('/')).chain([STRANGER]);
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
    fn open(&self, path: &Path, mode: OpenMode) -> io::Result<Box<dyn DiskFile>> {
        let mut state = if mode == OpenMode::Read { self.reading() } else { self.writing() }?;
        state.require_folder(path.parent())?;
        if !state.files.contains_key(name(path)) {
            if mode != OpenMode::Create {
                return Err(ErrorKind::NotFound.into());
            }
            state.put(name(path), Vec::new(), SystemTime::now());
        }
        Ok(Box::new(OpenFile { mount: self.clone(), name: name(path).to_owned(), is_locked: false }))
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
}

/// Unlike a real one, it fails once its file is removed.
#[derive(Debug)]
struct OpenFile {
    mount: Mount,
    name: String,
    is_locked: bool,
}

impl DiskFile for OpenFile {
    fn read_at(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        let state = self.mount.reading()?;
        let bytes = &state.files.get(&self.name).ok_or(ErrorKind::NotFound)?.0;
        let wanted = bytes.get(position as usize..position as usize + out.len());
        out.copy_from_slice(wanted.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn read_now(&self, position: u64, out: &mut [u8]) -> bool {
        let mut state = self.mount.drive.state();
        let is_in_page_cache = state.has_page_cache && state.rng.bool();
        drop(state);
        is_in_page_cache && self.read_at(position, out).is_ok()
    }

    fn write_at(&mut self, position: u64, parts: &[&[u8]]) -> io::Result<()> {
        let (mut state, mut new, start) = (self.mount.writing()?, parts.concat(), position as usize);
        let mut bytes = state.take(&self.name)?.0;
        let is_refused = state.health == Health::Full && (start + new.len()) as u64 > allocation(&bytes);
        if is_refused {
            new.truncate(state.rng.usize(..new.len().max(1)));
        }
        bytes.resize(bytes.len().max(start + new.len()), 0);
        bytes[start..start + new.len()].copy_from_slice(&new);
        state.put(&self.name, bytes, SystemTime::now());
        if is_refused { Err(state.refuse("full", ErrorKind::StorageFull)) } else { Ok(()) }
    }

    fn truncate(&mut self) -> io::Result<()> {
        let mut state = self.mount.writing()?;
        state.take(&self.name)?;
        state.put(&self.name, Vec::new(), SystemTime::now());
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.mount.writing().map(drop)
    }

    fn lock(&mut self) -> io::Result<()> {
        while !self.is_locked {
            let mut state = self.mount.reading()?;
            self.is_locked = state.locked.insert(self.name.clone());
            if !self.is_locked {
                self.mount.drive.unlocked.wait(&mut state);
            }
        }
        Ok(())
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let mut state = self.mount.drive.state();
        if self.is_locked && state.kills == self.mount.kills {
            state.locked.remove(&self.name);
            self.mount.drive.unlocked.notify_all();
        }
    }
}
