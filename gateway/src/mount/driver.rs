//! The FUSE protocol: taking the kernel's requests, and replying without ever waiting.
//!
//! The mount is read-only, so the kernel itself refuses every write.

use std::ffi::OsStr;
use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use fuser::{
    AccessFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo,
    InitFlags, KernelConfig, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyDirectoryPlus,
    ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, Request, RequestId,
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
        match self.tree.check_access(number, wanted) {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno),
        }
    }

    fn open(&self, request: &Request, number: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.answer(request, |tree, caller| async move {
            match tree.serve(Operation::Open, caller, tree.open(caller, number)).await {
                Ok((handle, flags)) => reply.opened(handle, flags),
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn read(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        self.answer(request, |tree, caller| async move {
            match tree.serve(Operation::Read, caller, tree.read(handle, offset, size)).await {
                Ok(pieces) => {
                    reply.data_vectored(&pieces.iter().map(|piece| IoSlice::new(piece)).collect::<Vec<_>>())
                }
                Err(errno) => reply.error(errno),
            }
        });
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let _inside = self.runtime.enter();
        self.tree.release(handle);
        reply.ok();
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.opened(self.tree.folders.insert(Mutex::new(Listing::new())), FopenFlags::empty());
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
        reply.statfs(0, 0, 0, 0, 0, BLOCK, LONGEST_NAME as u32, BLOCK);
    }
}
