//! Our subfolder: which names are ours, and the packs that are open for reading.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::device::{Disk, DiskFile, OpenMode, found};
use super::index::{PackId, PackSize};
use super::row::ROW;
use super::space::space_of;

/// Another format gets another subfolder, so that two releases never fight over one.
const SUBFOLDER: &str = "weir-blocks-v2";

/// The most packs that are kept open.
const OPEN_PACKS: NonZeroUsize = NonZeroUsize::new(128).unwrap();

/// More rows than this do not fit in a pack, so the rest of a longer index is ignored.
const MAX_ROWS: u64 = 1 << 25;

#[derive(Debug)]
pub(super) struct Folder {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) root: PathBuf,
    open_packs: Mutex<LruCache<PackId, Arc<dyn DiskFile>>>,
}

impl Folder {
    pub(super) fn new(disk: Arc<dyn Disk>, dir: &Path) -> Self {
        Self { disk, root: dir.join(SUBFOLDER), open_packs: Mutex::new(LruCache::new(OPEN_PACKS)) }
    }

    pub(super) fn ledger_path(&self) -> PathBuf {
        self.root.join("ledger")
    }

    pub(super) fn data_path(&self, pack: PackId) -> PathBuf {
        self.root.join(format!("{pack:08x}.pack"))
    }

    pub(super) fn index_path(&self, pack: PackId) -> PathBuf {
        self.root.join(format!("{pack:08x}.index"))
    }

    /// The packs of which either file exists. Files of any other name are not ours.
    pub(super) fn list(&self) -> io::Result<BTreeSet<PackId>> {
        let mut packs = BTreeSet::new();
        found(self.disk.list(&self.root, &mut |name| packs.extend(parse(name))))?;
        Ok(packs)
    }

    /// The length and the space of a file or folder, which are 0 if it is missing.
    pub(super) fn measure(&self, path: &Path) -> io::Result<(u64, u64)> {
        Ok(found(self.disk.stat(path))?.map_or((0, 0), |stat| (stat.length, space_of(&stat))))
    }

    pub(super) fn measure_pack(&self, pack: PackId) -> io::Result<PackSize> {
        let (index_length, index_space) = self.measure(&self.index_path(pack))?;
        let (data_length, data_space) = self.measure(&self.data_path(pack))?;
        let rows = (index_length / ROW as u64).min(MAX_ROWS) as usize;
        Ok(PackSize { rows, data_length, space: index_space.saturating_add(data_space) })
    }

    /// The rows of a pack from `first` to `end`, or none if its index is gone or cannot be ours.
    pub(super) fn read_rows(&self, pack: PackId, first: usize, end: usize) -> io::Result<Vec<[u8; ROW]>> {
        use io::ErrorKind::{NotFound, PermissionDenied, UnexpectedEof};

        if first >= end {
            return Ok(Vec::new());
        }
        let mut rows = vec![[0; ROW]; end - first];
        let file = self.disk.open(&self.index_path(pack), OpenMode::Read);
        match file.and_then(|file| file.read_at((first * ROW) as u64, rows.as_flattened_mut())) {
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied | UnexpectedEof) => {
                Ok(Vec::new())
            }
            outcome => outcome.map(|()| rows),
        }
    }

    /// A pack's data, for reading.
    pub(super) fn open(&self, pack: PackId) -> io::Result<Arc<dyn DiskFile>> {
        self.open_with(pack, |path| self.disk.open(path, OpenMode::Read))
    }

    /// The same, if it needs no waiting.
    pub(super) fn open_now(&self, pack: PackId) -> Option<Arc<dyn DiskFile>> {
        self.open_with(pack, |path| self.disk.open_now(path).ok_or(())).ok()
    }

    fn open_with<E>(
        &self,
        pack: PackId,
        open: impl FnOnce(&Path) -> Result<Box<dyn DiskFile>, E>,
    ) -> Result<Arc<dyn DiskFile>, E> {
        if let Some(file) = self.open_packs.lock().get(&pack) {
            return Ok(Arc::clone(file));
        }
        let file: Arc<dyn DiskFile> = open(&self.data_path(pack))?.into();
        // Closing may wait for the disk, so it happens after the lock is released.
        let _displaced = self.open_packs.lock().push(pack, Arc::clone(&file));
        Ok(file)
    }

    pub(super) fn close(&self, pack: PackId) {
        let _closed_after_the_lock = self.open_packs.lock().pop(&pack);
    }
}

fn parse(name: &OsStr) -> Option<PackId> {
    let (digits, extension) = name.to_str()?.split_once('.')?;
    let pack = PackId::from_str_radix(digits, 16).ok()?;
    (matches!(extension, "pack" | "index") && digits == format!("{pack:08x}")).then_some(pack)
}
