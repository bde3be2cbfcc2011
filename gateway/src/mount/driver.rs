//! The FUSE protocol: taking the kernel's requests, and replying without ever waiting.
//!
//! In a read-only mount, the kernel itself refuses every change.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, SystemTime};

use fuser::{
    AccessFlags, BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation,
    INodeNo, InitFlags, KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate,
    ReplyData, ReplyDirectory, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs,
    ReplyWrite, Request, RequestId, TimeOrNow, WriteFlags,
};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::callers::Caller;
use super::listing::Listing;
use super::metrics::Operation;
use super::source::LONGEST_NAME;
use super::tree::{BLOCK, FOREVER, Row, Tree};

/// The most that the kernel asks for at once, unless an administrator allows more.
pub(super) const LONGEST_READ: u32 = 1 << 20;
/// How many reads the kernel may have under way. With few, those that wait for an origin hold up the rest.
const BACKGROUND_READS: u16 = 1024;
/// Numbers are never used again for something else while the kernel holds them.
const GENERATION: Generation = Generation(0);

pub(super) struct Driver {
    tree: Arc<Tree>,
    runtime: Handle,
}

impl Driver {
    pub(super) fn new(tree: Arc<Tree>, runtime: Handle) -> Self {
        Self { tree, runtime }
    }

    /// Runs `work` here if it needs no waiting, as with a hit in memory, and otherwise hands it to the runtime.
    fn answer<F: Future<Output = ()> + Send + 'static>(
        &self,
        request: &Request,
        work: impl FnOnce(Arc<Tree>, Caller) -> F,
    ) {
        let _inside = self.runtime.enter();
        let mut work = Box::pin(work(Arc::clone(&self.tree), Caller::of(request)));
        if work.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            self.runtime.spawn(work);
        }
    }
}

fn finish(reply: ReplyEmpty, outcome: Result<(), Errno>) {
    match outcome {
        Ok(()) => reply.ok(),
        Err(errno) => reply.error(errno),
    }
}

/// For attributes that come with a name. A folder's time is checked only when a stat asks for it.
fn attribute_ttl(attributes: &FileAttr) -> Duration {
    if attributes.kind == FileType::Directory { Duration::ZERO } else { FOREVER }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.tree.inodes.close();
    }
}

impl Filesystem for Driver {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // Each only saves time or adds a rare use, so a kernel may refuse any.
        for wish in [
            InitFlags::FUSE_DO_READDIRPLUS,
            // Then a program that only wants names makes no inodes.
            InitFlags::FUSE_READDIRPLUS_AUTO,
            InitFlags::FUSE_PARALLEL_DIROPS,
            InitFlags::FUSE_DIRECT_IO_ALLOW_MMAP,
        ] {
            _ = config.add_capabilities(wish);
        }
        // Without this, an open with `O_TRUNC` would come as a truncation by path, and publish an empty file.
        if self.tree.is_writable && config.add_capabilities(InitFlags::FUSE_ATOMIC_O_TRUNC).is_err() {
            return Err(io::Error::other("this kernel's FUSE is too old for a writable mount"));
        }
        // This limits reads too.
        _ = config.set_max_write(LONGEST_READ);
        _ = config.set_max_background(BACKGROUND_READS);
        Ok(())
    }

    fn interrupt(&self, _: &Request, request: RequestId) -> Result<(), Errno> {
        self.tree.callers.interrupt(request)
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let name = name.to_owned();
        self.answer(request, |tree, caller| async move {
            match tree.serve(Operation::Lookup, caller, tree.look_up(caller, parent, &name)).await {
                Ok((attributes, ttl)) => {
                    reply.entry_with_ttls(&attribute_ttl(&attributes), &ttl, &attributes, GENERATION)
                }
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn forget(&self, _: &Request, number: INodeNo, times: u64) {
        self.tree.inodes.forget(number, times);
    }

    fn getattr(&self, request: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.answer(request, |tree, caller| async move {
            match tree.callers.serve(caller, tree.stat(caller, number)).await {
                Ok((attributes, ttl)) => reply.attr(&ttl, &attributes),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn access(&self, _: &Request, number: INodeNo, wanted: AccessFlags, reply: ReplyEmpty) {
        finish(reply, self.tree.check_access(number, wanted));
    }

    fn open(
        &self,
        request: &Request,
        number: INodeNo,
        OpenFlags(flags): OpenFlags,
        _: bool,
        reply: ReplyOpen,
    ) {
        self.answer(request, |tree, caller| async move {
            let opened = match flags & (libc::O_ACCMODE | libc::O_TRUNC) {
                libc::O_RDONLY => tree.serve(Operation::Open, caller, tree.open(caller, number)).await,
                _ => {
                    tree.serve_change(Operation::Open, Box::pin(tree.open_to_write(caller, number, flags)))
                        .await
                }
            };
            match opened {
                Ok((handle, flags)) => reply.opened(handle, flags),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        _mode: u32,
        _umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let name = name.to_owned();
        self.answer(request, |tree, caller| async move {
            match tree.serve_change(Operation::Open, tree.create(caller, parent, &name, flags)).await {
                Ok((attributes, handle, flags)) => {
                    reply.created(&Duration::ZERO, &attributes, GENERATION, handle, flags)
                }
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn write(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        bytes: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let bytes = bytes.to_vec();
        self.answer(request, |tree, caller| async move {
            match tree.serve_change(Operation::Write, tree.write(caller, handle, offset, &bytes)).await {
                Ok(()) => reply.written(bytes.len() as u32),
                Err(errno) => reply.error(errno),
            }
        });
    }

    /// An object has no mode, owner or time of its own to set. They are ignored, since a refusal would fail `cp -a`.
    fn setattr(
        &self,
        request: &Request,
        number: INodeNo,
        _mode: Option<u32>,
        _user: Option<u32>,
        _group: Option<u32>,
        size: Option<u64>,
        _accessed: Option<TimeOrNow>,
        _modified: Option<TimeOrNow>,
        _changed: Option<SystemTime>,
        handle: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        self.answer(request, |tree, caller| async move {
            let set = async {
                if let Some(size) = size {
                    tree.serve_change(Operation::Write, tree.truncate(caller, number, handle, size)).await?;
                }
                Ok(tree.attributes(number, &*tree.node(number)?))
            };
            match set.await {
                Ok(attributes) => reply.attr(&Duration::ZERO, &attributes),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn flush(&self, request: &Request, _: INodeNo, handle: FileHandle, _: LockOwner, reply: ReplyEmpty) {
        self.answer(request, |tree, caller| async move {
            finish(reply, tree.serve_change(Operation::Close, tree.flush(caller, handle)).await);
        });
    }

    fn fsync(&self, request: &Request, number: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.answer(request, |tree, _| async move {
            finish(reply, tree.serve_change(Operation::Close, tree.sync(number)).await);
        });
    }

    /// Each change of a name is at the origin before it returns.
    fn fsyncdir(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        reply.ok();
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        _: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let name = name.to_owned();
        self.answer(request, |tree, caller| async move {
            match tree.serve_change(Operation::Change, tree.make_folder(caller, parent, &name)).await {
                Ok(attributes) => reply.entry(&Duration::ZERO, &attributes, GENERATION),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.to_owned();
        self.answer(request, |tree, caller| async move {
            finish(
                reply,
                tree.serve_change(Operation::Change, tree.remove_folder(caller, parent, &name)).await,
            );
        });
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let name = name.to_owned();
        self.answer(request, |tree, caller| async move {
            finish(reply, tree.serve_change(Operation::Change, tree.unlink(caller, parent, &name)).await);
        });
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let (name, new_name) = (name.to_owned(), new_name.to_owned());
        self.answer(request, |tree, caller| async move {
            let renamed = tree.rename(caller, (parent, &name), (new_parent, &new_name), flags);
            finish(reply, tree.serve_change(Operation::Change, renamed).await);
        });
    }

    fn read(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.answer(request, |tree, caller| async move {
            let read = tree.read(caller, number, handle, offset..offset.saturating_add(size.into()));
            match tree.serve(Operation::Read, caller, read).await {
                Ok(pieces) => {
                    reply.data_vectored(&pieces.iter().map(|piece| IoSlice::new(piece)).collect::<Vec<_>>())
                }
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn release(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let _inside = self.runtime.enter();
        self.tree.release(handle);
        if !self.tree.is_writable {
            return reply.ok();
        }
        self.answer(request, |tree, _| async move {
            tree.release_writer(handle).await;
            reply.ok();
        });
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply
            .opened(self.tree.folders.insert(Mutex::new(Listing::new(BTreeSet::new()))), FopenFlags::empty());
    }

    fn readdir(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        self.answer(request, |tree, caller| async move {
            let add = |row: Row<'_>| reply.add(row.attributes.ino, row.next, row.attributes.kind, row.name);
            match tree
                .serve(Operation::List, caller, tree.list(caller, number, handle, offset, false, add))
                .await
            {
                Ok(()) => reply.ok(),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn readdirplus(
        &self,
        request: &Request,
        number: INodeNo,
        handle: FileHandle,
        offset: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        self.answer(request, |tree, caller| async move {
            let add = |Row { name, next, attributes, ttl }: Row<'_>| {
                reply.add_with_ttls(
                    attributes.ino,
                    next,
                    name,
                    &attribute_ttl(&attributes),
                    &ttl,
                    &attributes,
                    GENERATION,
                )
            };
            match tree
                .serve(Operation::List, caller, tree.list(caller, number, handle, offset, true, add))
                .await
            {
                Ok(()) => reply.ok(),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn releasedir(&self, _: &Request, _: INodeNo, handle: FileHandle, _: OpenFlags, reply: ReplyEmpty) {
        self.tree.folders.remove(handle);
        reply.ok();
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        // A bucket has no size, but programs that check for room before they write must find some.
        let blocks = if self.tree.is_writable { (1 << 50) / u64::from(BLOCK) } else { 0 };
        reply.statfs(blocks, blocks, blocks, 0, 0, BLOCK, LONGEST_NAME as u32, BLOCK);
    }
}
