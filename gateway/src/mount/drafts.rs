//! What a writable mount shows that the origin does not have: files that are being written, and emptied folders.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use fuser::{Errno, INodeNo};
use parking_lot::Mutex;
use tensorweir_filesystem::StagedFile;

/// Beyond these, a folder vanishes with its last file, as it does in the bucket.
const MAX_EMPTIED: usize = 1 << 16;

/// A file that is open for writing. All its handles share it.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) state: tokio::sync::Mutex<State>,
    /// For a stat, which must not wait for an upload.
    size: AtomicU64,
    modified: Mutex<SystemTime>,
}

#[derive(Debug)]
pub(super) struct State {
    /// After a failure, the error that all further calls get. The origin then keeps what it had.
    pub(super) file: Result<StagedFile, Errno>,
    pub(super) handles: usize,
    /// Its name has been deleted or given to another file, so it is never published.
    pub(super) is_unlinked: bool,
}

impl Draft {
    pub(super) fn new(file: StagedFile, modified: SystemTime) -> Arc<Self> {
        let size = file.size().into();
        let state = State { file: Ok(file), handles: 0, is_unlinked: false };
        Arc::new(Self { state: state.into(), size, modified: Mutex::new(modified) })
    }

    pub(super) fn size(&self) -> u64 {
        self.size.load(Relaxed)
    }

    pub(super) fn modified(&self) -> SystemTime {
        *self.modified.lock()
    }

    pub(super) fn note_change(&self, size: u64) {
        self.size.store(size, Relaxed);
        *self.modified.lock() = SystemTime::now();
    }
}

/// By path.
#[derive(Default)]
pub(super) struct Overlay(Mutex<Names>);

#[derive(Default)]
struct Names {
    drafts: BTreeMap<String, INodeNo>,
    /// A bucket has no folder without files or a marker, but `rm -r` and `rmtree` expect to find it still.
    emptied: BTreeSet<String>,
}

impl Overlay {
    pub(super) fn draft(&self, path: &str) -> Option<INodeNo> {
        self.0.lock().drafts.get(path).copied()
    }

    pub(super) fn add_draft(&self, path: &str, number: INodeNo) {
        self.0.lock().drafts.insert(path.to_owned(), number);
    }

    pub(super) fn remove_inode(&self, number: INodeNo) {
        self.0.lock().drafts.retain(|_, other| *other != number);
    }

    pub(super) fn drafts_below(&self, folder: &str) -> Vec<(String, INodeNo)> {
        let names = self.0.lock();
        let below = names.drafts.range::<str, _>((Included(folder), Unbounded));
        below
            .take_while(|(path, _)| path.starts_with(folder))
            .map(|(path, &number)| (path.clone(), number))
            .collect()
    }

    /// Keeps showing `folder`, which may have lost its last file.
    pub(super) fn keep_folder(&self, folder: &str) {
        let emptied = &mut self.0.lock().emptied;
        if emptied.len() >= MAX_EMPTIED {
            emptied.pop_first();
        }
        emptied.insert(folder.to_owned());
    }

    /// Forgets `folder` and those below it.
    pub(super) fn remove_folder(&self, folder: &str) {
        let emptied = &mut self.0.lock().emptied;
        let below = emptied
            .range::<str, _>((Included(folder), Unbounded))
            .take_while(|path| path.starts_with(folder));
        for path in below.cloned().collect::<Vec<_>>() {
            emptied.remove(&path);
        }
    }

    pub(super) fn has_folder(&self, folder: &str) -> bool {
        let (names, from) = (self.0.lock(), (Included(folder), Unbounded));
        let firsts = [
            names.drafts.range::<str, _>(from).next().map(|(path, _)| path),
            names.emptied.range::<str, _>(from).next(),
        ];
        firsts.into_iter().flatten().any(|path| path.starts_with(folder))
    }

    /// The names in `folder`. Those of folders end in `/`.
    pub(super) fn names_in(&self, folder: &str) -> BTreeSet<String> {
        let (names, from) = (self.0.lock(), (Included(folder), Unbounded));
        let drafts = names.drafts.range::<str, _>(from).map_while(|(path, _)| path.strip_prefix(folder));
        let emptied = names.emptied.range::<str, _>(from).map_while(|path| path.strip_prefix(folder));
        drafts.chain(emptied).filter_map(|rest| rest.split_inclusive('/').next()).map(str::to_owned).collect()
    }
}
