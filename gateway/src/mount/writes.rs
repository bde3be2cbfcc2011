//! Changing a file's bytes: from the open that makes a draft of it to the close that publishes that.

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::SystemTime;

use fuser::{Errno, FileAttr, FileHandle, FopenFlags, INodeNo};
use parking_lot::Mutex;
use tensorweir_filesystem::{Error, ErrorKind, StagedFile, display_url};

use super::callers::Caller;
use super::closing::{Close, Sought, Users, process_of};
use super::drafts::{Draft, State};
use super::inodes::{Node, Version};
use super::tree::Tree;

/// How many of a handle's writing processes are told apart.
const MAX_WRITERS: usize = 64;

/// A file as one `open` for writing gave it. `dup` and `fork` share it.
pub(super) struct WriteHandle {
    number: INodeNo,
    pub(super) draft: Arc<Draft>,
    usage: Mutex<Usage>,
}

struct Usage {
    users: Users,
    /// The thread of the latest write, whose process is known.
    thread: u32,
    /// Whether it has made changes since the file was last published through it.
    has_changes: bool,
}

impl WriteHandle {
    fn note_change(&self, caller: Caller) {
        let mut usage = self.usage.lock();
        usage.has_changes = true;
        // Pages of a mapping are written by the kernel itself, which is thread 0.
        if caller.thread != 0 && std::mem::replace(&mut usage.thread, caller.thread) != caller.thread {
            let (process, writers) = (process_of(caller.thread), &mut usage.users.writers);
            if !writers.contains(&process) {
                writers.insert(0, process);
                writers.truncate(MAX_WRITERS);
            }
        }
    }
}

impl Tree {
    pub(super) async fn create(
        &self,
        caller: Caller,
        parent: INodeNo,
        name: &OsStr,
        flags: i32,
    ) -> Result<(FileAttr, FileHandle, FopenFlags), Errno> {
        let _turn = self.folder_move.read().await;
        let folder = self.node(parent)?;
        let node = folder.child(parent, self.new_name(&folder, name)?, Some(Version::unique()));
        let file = self.fs_for(caller).await.stage(&self.source.url(&node.path), None);
        let draft = Draft::new(file.map_err(|error| self.errno(&error))?, SystemTime::now());
        draft.state.lock().await.handles += 1;
        let (number, node) = self.inodes.add_new(node.with_draft(Arc::clone(&draft)));
        self.overlay.add_draft(&node.path, number);
        folder.touch();
        Ok((self.attributes(number, &node), self.new_handle(caller, number, draft, true), caching(flags)))
    }

    pub(super) async fn open_to_write(
        &self,
        caller: Caller,
        number: INodeNo,
        flags: i32,
    ) -> Result<(FileHandle, FopenFlags), Errno> {
        let (draft, truncates) = (self.join_draft(caller, number).await?, flags & libc::O_TRUNC != 0);
        let handle = self.new_handle(caller, number, Arc::clone(&draft), truncates);
        if truncates && let Err(errno) = self.resize(number, &draft, 0).await {
            self.release_writer(handle).await;
            return Err(errno);
        }
        Ok((handle, caching(flags)))
    }

    /// The inode's draft, with one more handle counted.
    async fn join_draft(&self, caller: Caller, number: INodeNo) -> Result<Arc<Draft>, Errno> {
        loop {
            let node = self.node(number)?;
            if let Some(draft) = &node.draft {
                let mut state = draft.state.lock().await;
                // Otherwise its last handle was released while we waited, and the inode has moved on.
                if state.handles > 0 {
                    state.file.as_ref().map_err(|_| Errno::ESTALE)?;
                    state.handles += 1;
                    return Ok(Arc::clone(draft));
                }
                drop(state);
                tokio::task::yield_now().await;
                continue;
            }
            // The close will fail if the origin has another version than this, so one within its TTL will not do.
            let (fs, url) = (self.fs_for(caller).await, self.source.url(&node.path));
            let current =
                fs.revalidate(&url).await.map_err(|error| self.source.log.errno(&error, Errno::ESTALE))?;
            if node.version.as_ref().ok_or(Errno::EISDIR)?.identity() != Version::of(&current).identity() {
                return Err(Errno::ESTALE);
            }
            let modified = self.attributes(number, &node).mtime;
            let draft =
                Draft::new(fs.stage(&url, Some(current)).map_err(|error| self.errno(&error))?, modified);
            let _turn = self.folder_move.read().await;
            draft.state.lock().await.handles += 1;
            if self.inodes.replace_if(number, &node, node.with_draft(Arc::clone(&draft))) {
                self.overlay.add_draft(&node.path, number);
                return Ok(draft);
            }
        }
    }

    fn new_handle(
        &self,
        caller: Caller,
        number: INodeNo,
        draft: Arc<Draft>,
        has_changes: bool,
    ) -> FileHandle {
        let users = Users { opener: process_of(caller.thread), writers: Vec::new() };
        self.writers.insert(WriteHandle {
            number,
            draft,
            usage: Mutex::new(Usage { users, thread: 0, has_changes }),
        })
    }

    pub(super) async fn write(
        &self,
        caller: Caller,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Errno> {
        let handle = self.writers.get(handle)?;
        let mut state = handle.draft.state.lock().await;
        handle.note_change(caller);
        let file = state.file.as_mut().map_err(|errno| *errno)?;
        let outcome = file.write(offset, bytes).await;
        handle.draft.note_change(file.size());
        outcome.map_err(|error| self.discard(handle.number, &mut state, &error))
    }

    pub(super) async fn truncate(
        &self,
        caller: Caller,
        number: INodeNo,
        handle: Option<FileHandle>,
        size: u64,
    ) -> Result<(), Errno> {
        if let Some(handle) = handle.and_then(|handle| self.writers.get(handle).ok()) {
            let outcome = self.resize(number, &handle.draft, size).await;
            // Afterwards, or a close that is publishing the old size would take the note back.
            handle.note_change(caller);
            return outcome;
        }
        // By its path, which is as if the caller opened it, cut it and closed it.
        let draft = self.join_draft(caller, number).await?;
        let handle = self.new_handle(caller, number, Arc::clone(&draft), true);
        let outcome = match self.resize(number, &draft, size).await {
            // Another writer's half-written file is for its own close to publish.
            Ok(()) if draft.state.lock().await.handles == 1 => self.publish(number, &draft).await,
            outcome => outcome,
        };
        self.release_writer(handle).await;
        outcome
    }

    async fn resize(&self, number: INodeNo, draft: &Draft, size: u64) -> Result<(), Errno> {
        let mut state = draft.state.lock().await;
        let outcome = state.file.as_mut().map_err(|errno| *errno)?.truncate(size);
        outcome.map(|()| draft.note_change(size)).map_err(|error| self.discard(number, &mut state, &error))
    }

    /// One of a handle's descriptors is closed.
    pub(super) async fn flush(&self, caller: Caller, handle: FileHandle) -> Result<(), Errno> {
        let Ok(handle) = self.writers.get(handle) else { return Ok(()) };
        let node = self.node(handle.number)?;
        let close = {
            let usage = handle.usage.lock();
            if !usage.has_changes {
                return Ok(());
            }
            usage.users.judge(caller.thread, Sought { number: handle.number, name: node.name() })
        };
        match close {
            Close::Early => Ok(()),
            Close::Last => {
                let _turn = self.folder_move.read().await;
                let mut state = handle.draft.state.lock().await;
                self.publish_state(handle.number, &mut state).await?;
                // Only now, so that a second close at the same moment waits for the origin too. And under the
                // lock, so that no write can come in between and be forgotten.
                handle.usage.lock().has_changes = false;
                Ok(())
            }
            Close::Killed => {
                let mut state = handle.draft.state.lock().await;
                if !state.is_unlinked && state.file.as_ref().is_ok_and(|file| file.is_dirty()) {
                    let url = self.source.url(&node.path);
                    let error =
                        Error::new(ErrorKind::Unavailable, "its writer was killed, so it stays as it was");
                    self.discard(handle.number, &mut state, &error.context(display_url(&url)));
                }
                Ok(())
            }
        }
    }

    /// `fsync`, which any handle may call.
    pub(super) async fn sync(&self, number: INodeNo) -> Result<(), Errno> {
        match &self.node(number)?.draft {
            Some(draft) => self.publish(number, draft).await,
            None => Ok(()),
        }
    }

    async fn publish(&self, number: INodeNo, draft: &Draft) -> Result<(), Errno> {
        let _turn = self.folder_move.read().await;
        self.publish_state(number, &mut *draft.state.lock().await).await
    }

    async fn publish_state(&self, number: INodeNo, state: &mut State) -> Result<(), Errno> {
        let file = state.file.as_mut().map_err(|errno| *errno)?;
        if state.is_unlinked {
            return Ok(());
        }
        file.publish().await.map_err(|error| self.discard(number, state, &error))
    }

    /// The last descriptor or mapping of a handle has gone.
    pub(super) async fn release_writer(&self, handle: FileHandle) {
        let Some(handle) = self.writers.remove(handle) else { return };
        let (number, _turn) = (handle.number, self.folder_move.read().await);
        let mut state = handle.draft.state.lock().await;
        // What came through a mapping after the close. Nobody is left to be told of a failure, which is logged.
        if state.handles == 1 {
            _ = self.publish_state(number, &mut state).await;
        }
        state.handles -= 1;
        if state.handles > 0 {
            return;
        }
        let file = std::mem::replace(&mut state.file, Err(Errno::ESTALE)).ok().filter(|_| !state.is_unlinked);
        match (file.as_ref().and_then(StagedFile::published), self.inodes.get(number)) {
            (Some(version), Some(node)) => {
                let version = Version::of(version).at(handle.draft.modified());
                self.inodes.replace(number, Node::new(node.parent, node.path.clone(), Some(version)));
            }
            _ => self.inodes.detach(number, false),
        }
        self.overlay.remove_inode(number);
    }

    /// Gives a draft up after `error`, and shows what the origin has under its name again.
    fn discard(&self, number: INodeNo, state: &mut State, error: &Error) -> Errno {
        let errno = self.errno(error);
        if let Ok(file) = std::mem::replace(&mut state.file, Err(errno)) {
            file.note_failure(error);
        }
        self.overlay.remove_inode(number);
        self.inodes.detach(number, true);
        errno
    }

    /// The errno for a change that failed. Its cause is always logged, since it may have cost a checkpoint.
    pub(super) fn errno(&self, error: &Error) -> Errno {
        self.source.log.warn(error);
        match error.kind() {
            ErrorKind::OutOfRange => Errno::ENOSPC,
            ErrorKind::Changed | ErrorKind::AlreadyExists => Errno::ESTALE,
            ErrorKind::Denied => Errno::EACCES,
            ErrorKind::Unsupported => Errno::ENOTSUP,
            _ => Errno::EIO,
        }
    }
}

/// A handle that cannot read has no use for the kernel's pages, and is faster without.
fn caching(flags: i32) -> FopenFlags {
    if flags & libc::O_ACCMODE == libc::O_WRONLY { FopenFlags::FOPEN_DIRECT_IO } else { FopenFlags::empty() }
}
