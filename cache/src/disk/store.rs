//! A folder and its index in memory: keeping the two in step, and reading. All of it blocks, but for the
//! methods that say otherwise.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use super::device::{Disk, DiskFile, OpenMode, found};
use super::extent::{self, Key};
use super::folder::Folder;
use super::index::{Index, Location, PackId};
use super::ledger::{self, Ledger};
use super::legacy::Legacy;
use super::row::{self, Row};
use crate::key::FileKey;

/// How long a read whose block has moved waits for this process's writer to finish moving it.
const MOVE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Store {
    pub(super) folder: Folder,
    pub(super) legacy: Legacy,
    /// Never held during I/O.
    pub(super) index: RwLock<Index>,
    /// Held by whoever changes the folder, or brings the index up to date with it.
    pub(super) updating: Mutex<()>,
    /// Whether this process has the folder locked and its index is up to date, so no other can add anything.
    pub(super) is_writing: AtomicBool,
    /// Rises with each step of a read, or of loading the index.
    pub(super) read_progress: AtomicU64,
    /// Rises with each step of a change.
    pub(super) write_progress: AtomicU64,
    is_loaded: AtomicBool,
    seen: RwLock<Seen>,
}

/// The ledger as of the index.
#[derive(Debug, Clone, Default)]
struct Seen {
    ledger: Option<Ledger>,
    file: Option<Arc<dyn DiskFile>>,
}

/// What came of a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Hit,
    Miss,
    /// The pack was evicted under the read. The extent may live on in another.
    Gone,
    Damaged(Location),
}

impl Store {
    pub(super) fn new(disk: Arc<dyn Disk>, dir: &Path) -> Self {
        let dir = std::path::absolute(dir).unwrap_or_else(|_| dir.into());
        Self {
            legacy: Legacy::new(Arc::clone(&disk), &dir),
            folder: Folder::new(disk, &dir),
            index: RwLock::default(),
            updating: Mutex::default(),
            is_writing: AtomicBool::new(false),
            read_progress: AtomicU64::new(0),
            write_progress: AtomicU64::new(0),
            is_loaded: AtomicBool::new(false),
            seen: RwLock::default(),
        }
    }

    pub(super) fn is_loaded(&self) -> bool {
        self.is_loaded.load(Acquire)
    }

    /// Whether it can be told without waiting that no other process has changed the folder.
    pub(super) fn is_up_to_date(&self) -> bool {
        if self.is_writing.load(Acquire) {
            return true;
        }
        let Seen { ledger: Some(seen), file: Some(file) } = self.seen.read().clone() else { return false };
        let mut bytes = [0; ledger::LENGTH];
        file.read_now(0, &mut bytes)
            && Ledger::decode(&bytes).is_some_and(|now| now.change_stamp == seen.change_stamp)
    }

    /// Loads the index, or takes in what other processes have changed.
    pub(super) fn refresh(&self) -> io::Result<()> {
        // The writer may hold the lock for long, but then there is nothing to take in.
        while !self.is_writing.load(Acquire) {
            if let Some(_updating) = self.updating.try_lock_for(Duration::from_millis(5)) {
                return self.catch_up(false).map(drop);
            }
        }
        Ok(())
    }

    /// Brings the index up to date, and returns the ledger. It lists the folder if the ledger gives a reason, or
    /// the caller does. [`updating`](Self::updating) must be held.
    pub(super) fn catch_up(&self, must_list: bool) -> io::Result<Option<Ledger>> {
        // The ledger is read first, so that a change during the listing is seen next time. It is opened anew,
        // since the folder may have been deleted.
        let file = found(self.folder.disk.open(&self.folder.ledger_path(), OpenMode::Read))?;
        let ledger = file.as_deref().map(Ledger::read).transpose()?.flatten();
        let seen = self.seen.read().ledger;
        let pack_stamp = |ledger: Option<Ledger>| ledger.map(|ledger| ledger.pack_stamp);
        if !self.is_loaded() {
            self.load()?;
        } else if must_list || pack_stamp(ledger) != pack_stamp(seen) {
            self.list_again()?;
        } else if let Some((ledger, seen)) = ledger.zip(seen)
            && ledger.change_stamp != seen.change_stamp
            && ledger.open_pack != 0
        {
            self.read_new_rows(ledger.open_pack)?;
        }
        let _closed_after_the_lock =
            std::mem::replace(&mut *self.seen.write(), Seen { ledger, file: file.map(Arc::from) });
        self.read_progress.fetch_add(1, Relaxed);
        Ok(ledger)
    }

    /// Notes a ledger that this process has written.
    pub(super) fn set_seen(&self, ledger: Ledger) {
        self.seen.write().ledger = Some(ledger);
    }

    fn load(&self) -> io::Result<()> {
        // Format 1 comes first, so that a block which another process migrates meanwhile is found in either.
        self.legacy.load(&self.read_progress)?;
        let mut index = Index::default();
        for pack in self.folder.list()? {
            let size = self.folder.measure_pack(pack)?;
            index.add_slots(pack, size, &self.folder.read_rows(pack, 0, size.rows)?);
            self.read_progress.fetch_add(1, Relaxed);
        }
        index.link_all();
        *self.index.write() = index;
        self.is_loaded.store(true, Release);
        Ok(())
    }

    fn list_again(&self) -> io::Result<()> {
        let packs = self.folder.list()?;
        // New packs come first, so that a block which has moved is never missing.
        for &pack in &packs {
            self.read_new_rows(pack)?;
        }
        let gone: Vec<_> =
            self.index.read().packs().keys().filter(|pack| !packs.contains(pack)).copied().collect();
        for pack in gone {
            self.forget_pack(pack);
        }
        Ok(())
    }

    fn read_new_rows(&self, pack: PackId) -> io::Result<()> {
        let known = self.index.read().packs().get(&pack).map_or(0, |pack| pack.slots.len());
        let size = self.folder.measure_pack(pack)?;
        let rows = self.folder.read_rows(pack, known, size.rows)?;
        self.index.write().extend(pack, size, &rows);
        self.read_progress.fetch_add(1, Relaxed);
        Ok(())
    }

    pub(super) fn forget_pack(&self, pack: PackId) {
        self.index.write().remove_pack(pack);
        self.folder.close(pack);
    }

    /// The stored ranges of a file that overlap `within`, by their starts. This does no I/O.
    pub(super) fn extents(&self, file: &FileKey, within: Range<u64>) -> Vec<Range<u64>> {
        // A block that is being migrated enters the index before it leaves this list.
        let legacy = self.legacy.blocks_in(file, within.clone());
        let blocks = self.index.read().blocks_in(Key::of_file(file).id, within);
        let mut extents: Vec<_> = blocks.iter().map(|(_, row)| row.offset..row.end()).collect();
        if !legacy.is_empty() {
            extents.extend(legacy.into_iter().map(|(_, range)| range));
            extents.sort_by_key(|range| (range.start, range.end));
            extents.dedup();
        }
        extents
    }

    /// Fills `out` if that needs no waiting, and says whether it did. `on_pass` is told of each block whose
    /// first byte is read.
    pub(super) fn read_now(
        &self,
        file: &FileKey,
        offset: u64,
        out: &mut [u8],
        on_pass: impl Fn(&Row),
    ) -> bool {
        let key = Key::of_file(file);
        let mut filled = 0;
        while filled < out.len() {
            let at = offset.saturating_add(filled as u64);
            let Some((location, row)) = self.use_block(key.id, at) else { return false };
            let Some(pack) = self.folder.open_now(location.pack) else { return false };
            let part = up_to(&mut out[filled..], row.end() - at);
            let read_at = |position, bytes: &mut [u8]| {
                if pack.read_now(position, bytes) { Ok(()) } else { Err(io::ErrorKind::WouldBlock.into()) }
            };
            if !matches!(extent::read(&row, Some(&key), (at - row.offset) as usize, part, read_at), Ok(true))
            {
                return false;
            }
            filled += part.len();
            if at == row.offset {
                on_pass(&row);
            }
        }
        true
    }

    /// As [`read_now`](Self::read_now), but it waits for the disk, and says why it failed.
    pub(super) fn read(
        &self,
        file: &FileKey,
        offset: u64,
        out: &mut [u8],
        on_pass: impl Fn(&Row),
    ) -> io::Result<Outcome> {
        let key = Key::of_file(file);
        let mut filled = 0;
        while filled < out.len() {
            let (at, mut count) = (offset.saturating_add(filled as u64), 0);
            let outcome = self.following_moves(|| {
                let legacy = self.legacy.blocks_in(file, at..at.saturating_add(1));
                if let Some((location, row)) = self.use_block(key.id, at) {
                    let part = up_to(&mut out[filled..], row.end() - at);
                    count = part.len();
                    let outcome =
                        self.read_extent(location, &row, Some(&key), (at - row.offset) as usize, part)?;
                    if outcome == Outcome::Hit && at == row.offset {
                        on_pass(&row);
                    }
                    return Ok(outcome);
                }
                let mut outcome = Outcome::Miss;
                for (address, range) in legacy {
                    let block = self.legacy.read(address)?;
                    self.read_progress.fetch_add(1, Relaxed);
                    match block {
                        Some(block) if block.file == *file => {
                            let part = up_to(&mut out[filled..], range.end - at);
                            count = part.len();
                            part.copy_from_slice(&block.data[(at - block.offset) as usize..][..count]);
                            return Ok(Outcome::Hit);
                        }
                        Some(_) => {}
                        None => outcome = Outcome::Gone,
                    }
                }
                Ok(outcome)
            })?;
            if outcome != Outcome::Hit {
                return Ok(outcome);
            }
            filled += count;
        }
        Ok(Outcome::Hit)
    }

    /// Puts the latest record of a name in `out`.
    pub(super) fn read_record(&self, key: &Key, out: &mut Vec<u8>) -> io::Result<Outcome> {
        self.following_moves(|| {
            let index = self.index.read();
            let Some((location, row)) = index.record(key.id) else { return Ok(Outcome::Miss) };
            index.touch(location, row::now());
            drop(index);
            out.resize(row.length as usize, 0);
            self.read_extent(location, &row, Some(key), 0, out)
        })
    }

    /// Does `read`, and once more if an eviction or the migration has just moved what it wants.
    fn following_moves(&self, mut read: impl FnMut() -> io::Result<Outcome>) -> io::Result<Outcome> {
        let outcome = read()?;
        if outcome != Outcome::Gone {
            return Ok(outcome);
        }
        if let Some(_updating) = self.updating.try_lock_for(MOVE_TIMEOUT) {
            // The process that moved it may not have updated the ledger yet.
            self.catch_up(true)?;
        }
        read()
    }

    /// Finds the block that holds a byte, and notes that it is being read.
    fn use_block(&self, id: u64, offset: u64) -> Option<(Location, Row)> {
        let index = self.index.read();
        index.block_at(id, offset).inspect(|&(location, _)| index.touch(location, row::now()))
    }

    /// Reads part of an extent. One that cannot be read is forgotten, so that it can be stored again.
    pub(super) fn read_extent(
        &self,
        location: Location,
        row: &Row,
        key: Option<&Key>,
        start: usize,
        out: &mut [u8],
    ) -> io::Result<Outcome> {
        let is_intact = self.folder.open(location.pack).and_then(|pack| {
            extent::read(row, key, start, out, |position, bytes| {
                pack.read_at(position, bytes).inspect(|()| _ = self.read_progress.fetch_add(1, Relaxed))
            })
        });
        let outcome = match is_intact {
            Ok(true) => return Ok(Outcome::Hit),
            Ok(false) => Ok(Outcome::Damaged(location)),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => {
                    // An eviction removes the index file first.
                    let index = found(self.folder.disk.stat(&self.folder.index_path(location.pack)))?;
                    Ok(if index.is_some() { Outcome::Damaged(location) } else { Outcome::Gone })
                }
                io::ErrorKind::PermissionDenied => Err(error),
                // The disk may recover.
                _ => return Err(error),
            },
        };
        self.index.write().remove(location);
        outcome
    }
}

/// The first `count` bytes, or all if there are fewer.
fn up_to(bytes: &mut [u8], count: u64) -> &mut [u8] {
    let count = count.min(bytes.len() as u64);
    &mut bytes[..count as usize]
}
