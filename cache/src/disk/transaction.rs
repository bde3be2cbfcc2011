//! Changing the folder, under the lock that all its processes share.
//!
//! Nothing is synced: whatever a crash tears fails its checksum and is fetched again. The ledger is marked dirty
//! before the first change, so the next holder of the lock counts the folder again if this one gets no further.

use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::Ordering::{Relaxed, Release};

use parking_lot::MutexGuard;

use super::device::{DiskFile, OpenMode, found};
use super::extent::Extent;
use super::index::{Location, PackId, PackSize};
use super::ledger::Ledger;
use super::row::{self, Kind, ROW, Row};
use super::space::{OVERHEAD, PAGE};
use super::store::Store;
use crate::entry::Address;

pub(super) struct Transaction<'a> {
    pub(super) store: &'a Store,
    ledger: Ledger,
    /// The space of the folder itself.
    folder_space: u64,
    /// Extents that will be written together, and their length.
    pending: Vec<Extent>,
    pending_bytes: u64,
    /// The packs that were written to since the last [`sync`](Self::sync).
    unsynced: BTreeSet<PackId>,
    has_changed_packs: bool,
    _updating: MutexGuard<'a, ()>,
    /// Locked.
    ledger_file: Box<dyn DiskFile>,
}

impl<'a> Transaction<'a> {
    /// Waits for the lock, and brings the index up to date.
    pub(super) fn begin(store: &'a Store) -> io::Result<Self> {
        let folder = &store.folder;
        let open = || folder.disk.open(&folder.ledger_path(), OpenMode::Create);
        let mut ledger_file = match found(open())? {
            Some(file) => file,
            None => folder.disk.create_folder(&folder.root).and_then(|()| open())?,
        };
        ledger_file.lock()?;
        // Only now, so that a process which is stopped while it has the lock holds up no read of ours.
        let updating = store.updating.lock();
        let clean = Ledger::read(&*ledger_file)?.filter(|ledger| !ledger.is_dirty);
        store.catch_up(clean.is_none())?;
        let mut transaction = Self {
            store,
            // After a failure this leaves the open pack behind, since its end may be torn.
            ledger: clean.unwrap_or_default(),
            folder_space: folder.measure(&folder.root)?.1,
            pending: Vec::new(),
            pending_bytes: 0,
            unsynced: BTreeSet::new(),
            has_changed_packs: clean.is_none(),
            _updating: updating,
            ledger_file,
        };
        store.is_writing.store(true, Release);
        if !store.legacy.is_present() {
            transaction.ledger.legacy_space = 0;
        } else if transaction.ledger.legacy_space == 0 {
            transaction.measure_legacy()?;
        }
        if clean.is_none() {
            transaction.mark_dirty()?;
        }
        Ok(transaction)
    }

    /// Writes what is pending, and tells other processes of the changes.
    pub(super) fn commit(mut self) -> io::Result<()> {
        self.write_pending()?;
        if self.ledger.is_dirty {
            self.ledger.is_dirty = false;
            self.ledger.change_stamp = fastrand::u64(..);
            if self.has_changed_packs {
                self.ledger.pack_stamp = fastrand::u64(..);
            }
            self.ledger_file.write_at(0, &[&self.ledger.encode()])?;
            self.store.set_seen(self.ledger);
        }
        Ok(())
    }

    fn mark_dirty(&mut self) -> io::Result<()> {
        self.store.write_progress.fetch_add(1, Relaxed);
        if self.ledger.is_dirty {
            return Ok(());
        }
        self.ledger.is_dirty = true;
        match self.ledger_file.write_at(0, &[&self.ledger.encode()]) {
            // A full disk must still be able to make room. An empty ledger counts as dirty too.
            Err(error) if is_full(&error) => self.ledger_file.truncate(),
            outcome => outcome,
        }
    }

    /// The space that the folder takes, or at most will once what is pending is written.
    pub(super) fn used(&self) -> u64 {
        self.used_with(0, 0)
    }

    /// The same, with `count` more extents of `bytes` in all.
    pub(super) fn used_with(&self, count: usize, bytes: u64) -> u64 {
        let rows = ((self.pending.len() + count) * ROW) as u64;
        let growth = (self.pending_bytes + bytes).next_multiple_of(PAGE) + rows.next_multiple_of(PAGE);
        let stored = self.store.index.read().space().saturating_add(self.ledger.legacy_space);
        stored.saturating_add(OVERHEAD + self.folder_space + growth)
    }

    /// Adds an extent to the open pack, which is closed once it has `pack_size` bytes.
    pub(super) fn append(&mut self, extent: Extent, pack_size: u64) -> io::Result<()> {
        let length = extent.row.stored_length();
        // An extent that would fill a pack gets its own, so that none grows beyond twice the size.
        if length >= pack_size {
            self.close_pack()?;
        }
        self.pending_bytes += length;
        self.pending.push(extent);
        let written = self.store.index.read().packs().get(&self.ledger.open_pack).map(|pack| pack.size);
        if written.unwrap_or_default().data_length.saturating_add(self.pending_bytes) >= pack_size {
            self.close_pack()?;
        }
        Ok(())
    }

    fn close_pack(&mut self) -> io::Result<()> {
        self.write_pending()?;
        self.mark_dirty()?;
        self.ledger.open_pack = 0;
        self.has_changed_packs = true;
        Ok(())
    }

    /// Writes the pending extents in one call, and their rows in another.
    pub(super) fn write_pending(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        self.mark_dirty()?;
        let extents = std::mem::take(&mut self.pending);
        self.pending_bytes = 0;
        let (pack, size) = self.open_pack()?;
        let (mut parts, mut rows, mut position) = (Vec::new(), Vec::new(), size.data_length);
        for extent in &extents {
            parts.extend([&extent.head[..], &extent.data[..]]);
            rows.push(Row { position: position as u32, ..extent.row }.encode(extent.last_read));
            position += extent.row.stored_length();
        }
        let folder = &self.store.folder;
        // The data comes first, so that no process sees a row without it.
        folder.disk.open(&folder.data_path(pack), OpenMode::Create)?.write_at(size.data_length, &parts)?;
        let mut index_file = folder.disk.open(&folder.index_path(pack), OpenMode::Create)?;
        index_file.write_at((size.rows * ROW) as u64, &[rows.as_flattened()])?;
        self.unsynced.insert(pack);
        if size.rows == 0 {
            self.folder_space = folder.measure(&folder.root)?.1;
        }
        let size = folder.measure_pack(pack)?;
        let replaced = self.store.index.write().extend(pack, size, &rows);
        // Otherwise an old record would come back when the new one is evicted.
        self.erase(replaced)
    }

    /// The pack to write to: the open one if it is as the index knows it, or else a new one.
    fn open_pack(&mut self) -> io::Result<(PackId, PackSize)> {
        let (store, open) = (self.store, self.ledger.open_pack);
        let known =
            store.index.read().packs().get(&open).map(|pack| (pack.slots.len(), pack.size.data_length));
        if open != 0 && known.is_some() {
            let size = store.folder.measure_pack(open)?;
            if known == Some((size.rows, size.data_length)) && size.data_length < 1 << 30 {
                return Ok((open, size));
            }
        }
        let index = store.index.read();
        while self.ledger.open_pack == open || index.packs().contains_key(&self.ledger.open_pack) {
            self.ledger.open_pack = fastrand::u32(1..);
        }
        self.has_changed_packs = true;
        Ok((self.ledger.open_pack, PackSize::default()))
    }

    /// Makes all that was appended survive a power cut.
    pub(super) fn sync(&mut self) -> io::Result<()> {
        self.write_pending()?;
        let folder = &self.store.folder;
        for pack in std::mem::take(&mut self.unsynced) {
            for path in [folder.data_path(pack), folder.index_path(pack)] {
                if let Some(mut file) = found(folder.disk.open(&path, OpenMode::Write))? {
                    file.sync()?;
                }
                self.store.write_progress.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }

    /// Marks extents as removed in their index files. Their space comes back when their packs are evicted.
    ///
    /// Processes that are running are not told. They can only find the right bytes there, or damage.
    pub(super) fn erase(&mut self, mut locations: Vec<Location>) -> io::Result<()> {
        locations.sort_unstable();
        let folder = &self.store.folder;
        for of_pack in locations.chunk_by(|a, b| a.pack == b.pack) {
            let mut index = self.store.index.write();
            of_pack.iter().for_each(|&location| index.remove(location));
            drop(index);
            let path = folder.index_path(of_pack[0].pack);
            let Some(mut file) = found(folder.disk.open(&path, OpenMode::Write))? else { continue };
            // A file that was cut short must not grow again, past the budget.
            let rows = folder.measure(&path)?.0 / ROW as u64;
            for row in of_pack.iter().map(|location| u64::from(location.row)).filter(|&row| row < rows) {
                file.write_at(row * ROW as u64, &[&Row::REMOVED.encode(0)])?;
                self.store.write_progress.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    }

    pub(super) fn remove_pack(&mut self, pack: PackId) -> io::Result<()> {
        self.mark_dirty()?;
        self.has_changed_packs = true;
        if self.ledger.open_pack == pack {
            self.ledger.open_pack = 0;
        }
        let folder = &self.store.folder;
        found(folder.disk.remove(&folder.index_path(pack)))?;
        // Removing alone would free nothing while any process has the pack open.
        if let Ok(mut data) = folder.disk.open(&folder.data_path(pack), OpenMode::Write) {
            data.truncate()?;
        }
        found(folder.disk.remove(&folder.data_path(pack)))?;
        self.store.forget_pack(pack);
        Ok(())
    }

    /// Keeps new extents out of `pack`, which is about to be removed.
    pub(super) fn retire(&mut self, pack: PackId) -> io::Result<()> {
        if self.ledger.open_pack == pack { self.close_pack() } else { Ok(()) }
    }

    /// Takes in what other processes have read and removed in a pack, and says whether there was any. With
    /// `publish`, it also writes down what this one has read.
    pub(super) fn exchange_reads(&mut self, pack: PackId, publish: bool) -> io::Result<bool> {
        let (store, now) = (self.store, row::now());
        let known = store.index.read().packs().get(&pack).map_or(0, |pack| pack.slots.len());
        let mut rows = store.folder.read_rows(pack, 0, known)?;
        let (mut has_news, mut removed) = (false, Vec::new());
        if let Some(known) = store.index.read().packs().get(&pack) {
            known.has_new_reads.fetch_and(!publish, Relaxed);
            for ((bytes, slot), row) in rows.iter_mut().zip(&known.slots).zip(0..) {
                let theirs = row::last_read(bytes, now);
                let ours = slot.last_read.fetch_max(theirs, Relaxed);
                row::set_last_read(bytes, ours.max(theirs));
                has_news |= slot.is_live() && theirs > ours;
                if slot.is_live() && Row::decode(bytes).is_some_and(|row| row.kind == Kind::Removed) {
                    removed.push(Location { pack, row });
                }
            }
        }
        for &location in &removed {
            store.index.write().remove(location);
        }
        if publish && !rows.is_empty() {
            // Only times differ, so a reader that sees half of this write still sees whole rows.
            let mut file = store.folder.disk.open(&store.folder.index_path(pack), OpenMode::Write)?;
            file.write_at(0, &[rows.as_flattened()])?;
        }
        store.write_progress.fetch_add(1, Relaxed);
        Ok(has_news || !removed.is_empty())
    }

    pub(super) fn measure_legacy(&mut self) -> io::Result<()> {
        self.mark_dirty()?;
        // Another process may have migrated much of it, or all.
        self.store.legacy.load(&self.store.write_progress)?;
        self.ledger.legacy_space = self.store.legacy.measure(&self.store.write_progress)?;
        Ok(())
    }

    /// Deletes the file of a block of format 1.
    pub(super) fn delete_legacy(&mut self, address: Address) -> io::Result<()> {
        self.mark_dirty()?;
        self.ledger.legacy_space =
            self.ledger.legacy_space.saturating_sub(self.store.legacy.delete(address)?);
        Ok(())
    }

    /// Removes the folder of format 1 if it has no blocks left.
    pub(super) fn prune_legacy(&mut self) -> io::Result<()> {
        let legacy = &self.store.legacy;
        if (legacy.is_present() || self.ledger.legacy_space > 0) && legacy.first(1).is_empty() {
            self.mark_dirty()?;
            legacy.remove_folder();
            self.ledger.legacy_space = 0;
        }
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.store.is_writing.store(false, Release);
    }
}

/// Whether the disk has run out of bytes or inodes, or the user out of quota.
pub(super) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
