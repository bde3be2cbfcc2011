//! What each request of the kernel means in terms of the cached filesystem.

use std::ffi::OsStr;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use fuser::{AccessFlags, Errno, FileAttr, FileHandle, FileType, FopenFlags, INodeNo};
use tensorweir_filesystem::{Error, ErrorKind, FileSystem, Metadata, Result};
use tensorweir_monitoring::jobs::{self, Client};
use tokio::sync::{Mutex, RwLock};
use tracing::Instrument;

use super::callers::{Caller, Callers};
use super::drafts::{Overlay, State};
use super::habits::Habits;
use super::handles::{Handles, OpenFile};
use super::inodes::{Inodes, Node, Version};
use super::listing::Listing;
use super::metrics::{Metrics, Operation};
use super::source::{LONGEST_NAME, Source, is_name};
use super::writes::WriteHandle;

/// As good as forever, and safe for the kernel to add to its clock.
pub(super) const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);
/// The size of read that programs are advised to make.
pub(super) const BLOCK: u32 = 128 << 10;
/// The kernel rounds a timeout up to its clock's tick, which is at most this long.
const TICK: Duration = Duration::from_millis(10);
const FOLDER_CHECK_TIME: Duration = Duration::from_secs(2);
const WHOLE: Range<u64> = 0..u64::MAX;
/// How many entries stand before a folder's own: `.` and `..`.
const DOTS: u64 = 2;

pub(super) struct Tree {
    pub(super) source: Source,
    pub(super) is_writable: bool,
    pub(super) overlay: Overlay,
    pub(super) writers: Handles<WriteHandle>,
    /// The rename of a folder takes this alone, since it changes the paths that all other changes go by.
    pub(super) folder_move: RwLock<()>,
    pub(super) inodes: Inodes,
    pub(super) files: Handles<OpenFile>,
    pub(super) folders: Handles<Mutex<Listing>>,
    pub(super) callers: Callers,
    habits: Habits,
    metrics: Arc<Metrics>,
    stat_ttl: Duration,
    /// The user and the group.
    owner: (u32, u32),
    mounted: SystemTime,
}

/// An entry of a folder on its way to the kernel.
pub(super) struct Row<'a> {
    pub(super) name: &'a str,
    /// The offset of the entry after it.
    pub(super) next: u64,
    pub(super) attributes: FileAttr,
    /// How long the name may be taken for this inode.
    pub(super) ttl: Duration,
}

impl Tree {
    pub(super) fn new(source: Source, folder: &Path, max_inodes: usize, is_writable: bool) -> Result<Self> {
        let metrics = source.fs.registry().component::<Metrics>();
        let metrics = metrics.map_err(|error| Error::new(ErrorKind::Invalid, error.to_string()))?;
        Ok(Self {
            inodes: Inodes::new(max_inodes, metrics.inodes(&folder.to_string_lossy()), is_writable),
            is_writable,
            overlay: Overlay::default(),
            writers: Handles::new(),
            folder_move: RwLock::default(),
            files: Handles::new(),
            folders: Handles::new(),
            callers: Callers::default(),
            habits: Habits::new(),
            stat_ttl: source.fs.stat_ttl_of(&source.url("")).min(FOREVER),
            // SAFETY: these calls take no arguments and cannot fail.
            owner: unsafe { (libc::geteuid(), libc::getegid()) },
            mounted: SystemTime::now(),
            source,
            metrics,
        })
    }

    /// Does and counts the work of a request that may have to wait.
    pub(super) async fn serve<T>(
        &self,
        operation: Operation,
        caller: Caller,
        work: impl Future<Output = Result<T, Errno>>,
    ) -> Result<T, Errno> {
        let span = tracing::debug_span!("mount", ?operation, thread = caller.thread);
        self.metrics.record(operation, self.callers.serve(caller, work).instrument(span).await)
    }

    /// The same for a change, which runs to its end even if its caller is killed.
    pub(super) async fn serve_change<T>(
        &self,
        operation: Operation,
        work: impl Future<Output = Result<T, Errno>>,
    ) -> Result<T, Errno> {
        self.metrics.record(operation, work.instrument(tracing::debug_span!("mount", ?operation)).await)
    }

    /// Left to itself, the kernel would call every file executable.
    pub(super) fn check_access(&self, number: INodeNo, wanted: AccessFlags) -> Result<(), Errno> {
        if wanted.contains(AccessFlags::W_OK) && !self.is_writable {
            return Err(Errno::EROFS);
        }
        let is_file = self.node(number)?.version.is_some();
        if is_file && wanted.contains(AccessFlags::X_OK) { Err(Errno::EACCES) } else { Ok(()) }
    }

    /// The attributes, and how long the kernel may keep them.
    pub(super) async fn stat(&self, caller: Caller, number: INodeNo) -> Result<(FileAttr, Duration), Errno> {
        let node = self.node(number)?;
        let Some(time) = &node.time else { return Ok((self.attributes(number, &node), FOREVER)) };
        if time.age().is_some_and(|age| age >= self.stat_ttl) {
            // The old time will do if the origin is down, since a stat of a folder is rarely about that.
            let fs = self.fs_for(caller).await;
            _ = tokio::time::timeout(FOLDER_CHECK_TIME, self.source.page(&fs, &node, None)).await;
        }
        // A stat of the root is how scripts find out that a mount is dead.
        let age = if number == INodeNo::ROOT { FOREVER } else { time.age().unwrap_or_default() };
        Ok((self.attributes(number, &node), self.stat_ttl.saturating_sub(age)))
    }

    /// What `name` is now, and how long the kernel may go on thinking so.
    pub(super) async fn look_up(
        &self,
        caller: Caller,
        parent: INodeNo,
        name: &OsStr,
    ) -> Result<(FileAttr, Duration), Errno> {
        if name.len() > LONGEST_NAME {
            return Err(Errno::ENAMETOOLONG);
        }
        let name = name.to_str().filter(|name| is_name(name)).ok_or(Errno::ENOENT)?;
        let (folder, asked) = (self.node(parent)?, Instant::now());
        let first_read = self.habits.will_read(caller.thread).then_some(WHOLE);
        let path = [&*folder.path, name].concat();
        // In one step, since its last handle may be going at this moment.
        if let Some((number, node)) = self.inodes.remember_draft(&path) {
            return Ok((self.attributes(number, &node), Duration::ZERO));
        }
        let (found, age) = self.find(&self.fs_for(caller).await, &path, first_read).await?;
        if !found.is_dir {
            self.habits.looked_up_file(caller.thread);
        }
        let ttl = match found.is_dir {
            _ if self.stat_ttl == FOREVER && (found.is_dir || !self.is_writable) => FOREVER,
            true => self.time_left(asked).saturating_sub(age),
            // The kernel asks each time, so that it sees a change as soon as a read or a listing has found it.
            false => Duration::ZERO,
        };
        let version = (!found.is_dir).then(|| Version::of(&found));
        let (number, node) = self.inodes.remember(folder.child(parent, name, version));
        *node.looked_up.lock() = asked;
        Ok((self.attributes(number, &node), ttl))
    }

    /// What is at `path`, drafts aside, and how old that knowledge is.
    pub(super) async fn find(
        &self,
        fs: &FileSystem,
        path: &str,
        first_read: Option<Range<u64>>,
    ) -> Result<(Metadata, Duration), Errno> {
        match fs.look_up(&self.source.url(path), first_read).await {
            Ok(found) => Ok(found),
            Err(error)
                if error.kind() == ErrorKind::NotFound && self.overlay.has_folder(&format!("{path}/")) =>
            {
                Ok((Metadata::directory(), Duration::ZERO))
            }
            // No request can name such a key, so the origin was not even asked.
            Err(error) if error.kind() == ErrorKind::Invalid && path.contains(char::is_control) => {
                Err(Errno::ENOENT)
            }
            Err(error) => Err(self.source.log.errno(&error, Errno::ENOENT)),
        }
    }

    /// `ESTALE` for an inode whose version is gone makes the kernel look the name up again and open what it finds.
    pub(super) async fn open(
        &self,
        caller: Caller,
        number: INodeNo,
    ) -> Result<(FileHandle, FopenFlags), Errno> {
        let node = self.node(number)?;
        if node.draft.is_some() {
            // What it reads is decided at each read.
            return Ok((self.files.reserve(), FopenFlags::FOPEN_NOFLUSH));
        }
        let caching = match node.version.as_ref().and_then(|version| version.etag.as_ref()) {
            // Pages from before a write through the mount may be of the old bytes.
            Some(_) if node.delivered.load(Relaxed) == 0 => FopenFlags::empty(),
            Some(_) => FopenFlags::FOPEN_KEEP_CACHE,
            None => FopenFlags::FOPEN_DIRECT_IO,
        };
        Ok((self.files.insert(self.open_version(caller, node).await?), caching | FopenFlags::FOPEN_NOFLUSH))
    }

    async fn open_version(&self, caller: Caller, node: Arc<Node>) -> Result<OpenFile, Errno> {
        let version = node.version.as_ref().ok_or(Errno::EISDIR)?;
        let (fs, url) = (self.fs_for(caller).await, self.source.url(&node.path));
        // The kernel reads ahead, so a small file is read whole. Where a large one is read is not known yet.
        let is_small = version.size <= fs.block_size();
        self.habits.opened(caller.thread, is_small);
        let file = match fs.open_for(&url, is_small.then_some(WHOLE)).await {
            Ok(file) => file,
            // The file has become a folder. An origin's refusal has the same kind.
            Err(error)
                if error.kind() == ErrorKind::FailedPrecondition && fs.is_dir(&url).await == Ok(true) =>
            {
                return Err(Errno::ESTALE);
            }
            Err(error) => return Err(self.source.log.errno(&error, Errno::ESTALE)),
        };
        if Version::of(file.metadata()).identity() != version.identity() {
            return Err(Errno::ESTALE);
        }
        // The version may be as old as the TTL, and a read that finds it gone cannot be tried again as an open can.
        if node.delivered.load(Relaxed) == 0 {
            let began = (*node.looked_up.lock()).into();
            file.confirm(began, is_small)
                .await
                .map_err(|error| self.source.log.errno(&error, Errno::ESTALE))?;
        }
        Ok(OpenFile::new(file, fs.meter().account().clone(), node))
    }

    pub(super) fn release(&self, handle: FileHandle) {
        if let Some(file) = self.files.remove(handle) {
            let bytes = file.served_by_kernel();
            file.job.count_read(jobs::Source::Memory, bytes);
            self.metrics.kernel_bytes.increment_by([], bytes);
        }
    }

    pub(super) async fn read(
        &self,
        caller: Caller,
        number: INodeNo,
        handle: FileHandle,
        range: Range<u64>,
    ) -> Result<Vec<Bytes>, Errno> {
        let stale = |error| self.source.log.errno(&error, Errno::ESTALE);
        if !self.is_writable {
            return self.files.get(handle)?.read(range).await.map_err(stale);
        }
        // All handles of an inode share its pages, so each must read what the inode holds now.
        let mut node = self.node(number)?;
        while let Some(draft) = node.draft.clone() {
            match &*draft.state.lock().await {
                State { handles: 0, .. } => node = self.node(number)?,
                State { file: Ok(file), .. } => {
                    return file.read(range).await.map_err(|error| self.errno(&error));
                }
                State { file: Err(errno), .. } => return Err(*errno),
            }
        }
        let file = match self.files.get(handle) {
            // A file that has been deleted or replaced is read for as long as its bytes can be had.
            Ok(file) if Arc::ptr_eq(&file.node, &node) || node.was_detached_from(&file.node) => file,
            _ => self.files.replace(handle, self.open_version(caller, node).await?),
        };
        file.read(range).await.map_err(stale)
    }

    /// Offers entries from `offset` on until `is_full` refuses one. With `links`, the kernel keeps their inodes.
    pub(super) async fn list(
        &self,
        caller: Caller,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        links: bool,
        mut is_full: impl FnMut(Row<'_>) -> bool,
    ) -> Result<(), Errno> {
        let (folder, listing) = (self.node(number)?, self.folders.get(handle)?);
        let mut listing = listing.lock().await;
        if offset == 0 {
            *listing = Listing::new(self.overlay.names_in(&folder.path));
        }
        let first = offset.max(DOTS);
        let listed = listing.at(&self.source, &self.fs_for(caller).await, &folder, first - DOTS).await;
        // Never ENOENT, which `readdir` takes for the end of the folder.
        let (entries, asked) = listed.map_err(|error| self.source.log.errno(&error, Errno::EIO))?;

        // The page may be older than a change through the mount, so there each name is looked up before it is used.
        let ttl = if self.is_writable { Duration::ZERO } else { self.time_left(asked) };
        for (next, name, number) in [(1, ".", number), (2, "..", folder.parent)] {
            if offset < next && is_full(Row { name, next, attributes: self.attributes(number, &folder), ttl })
            {
                return Ok(());
            }
        }
        // Trimming needs the folder's lock, which is free only between two requests.
        let most = if links && self.inodes.is_crowded() { 1 } else { entries.len() };
        for (entry, position) in entries.iter().take(most).zip(first..) {
            let node = folder.child(number, &entry.name, entry.version.clone());
            let attributes = if links {
                let (number, node) = self.inodes.remember(node);
                self.attributes(number, &node)
            } else {
                self.attributes(self.inodes.number(&node), &node)
            };
            if is_full(Row { name: &entry.name, next: position + 1, attributes, ttl }) {
                if links {
                    self.inodes.forget(attributes.ino, 1);
                }
                break;
            }
        }
        Ok(())
    }

    pub(super) async fn fs_for(&self, caller: Caller) -> FileSystem {
        self.source.fs.for_client(Client::Thread(caller.thread)).await
    }

    pub(super) fn node(&self, number: INodeNo) -> Result<Arc<Node>, Errno> {
        self.inodes.get(number).ok_or(Errno::ESTALE)
    }

    /// How much longer an answer to a request that was sent at `asked` may be trusted.
    fn time_left(&self, asked: Instant) -> Duration {
        self.stat_ttl.saturating_sub(asked.elapsed() + TICK)
    }

    pub(super) fn attributes(&self, ino: INodeNo, node: &Node) -> FileAttr {
        let version = node.version.as_ref();
        let size = version.map_or(0, |version| version.size);
        let time = version
            .and_then(|version| UNIX_EPOCH.checked_add(Duration::from_secs(version.modified?)))
            .or(node.time.as_ref().map(|time| time.get()))
            .unwrap_or(self.mounted);
        let (size, time) = node.draft.as_ref().map_or((size, time), |draft| (draft.size(), draft.modified()));
        let (kind, perm) =
            if version.is_some() { (FileType::RegularFile, 0o644) } else { (FileType::Directory, 0o755) };
        FileAttr {
            ino,
            size,
            blocks: size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind,
            perm,
            // For a folder, 1 tells `find` that the number of subfolders is not known.
            nlink: 1,
            uid: self.owner.0,
            gid: self.owner.1,
            rdev: 0,
            blksize: BLOCK,
            flags: 0,
        }
    }
}
