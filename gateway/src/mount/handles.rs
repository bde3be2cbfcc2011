//! Open files, and the numbers by which the kernel names what is open.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bytes::Bytes;
use fuser::{Errno, FileHandle};
use futures::{StreamExt, TryStreamExt};
use parking_lot::RwLock;
use tensorweir_filesystem::{ByteStream, File, Result};
use tensorweir_monitoring::jobs::Account;
use tokio::sync::Mutex;

use super::inodes::Node;

/// Bytes a second. A file that is closed sooner than this allows has not been read whole.
const FASTEST_READ: f64 = 20e9;

pub(super) struct Handles<T> {
    open: RwLock<HashMap<u64, Arc<T>>>,
}

/// One series for all kinds, since the kernel does not say which kind it means.
static NEXT_HANDLE: AtomicU64 = AtomicU64::new(1);

impl<T> Handles<T> {
    pub(super) fn new() -> Self {
        Self { open: RwLock::default() }
    }

    pub(super) fn insert(&self, value: T) -> FileHandle {
        let handle = self.reserve();
        self.replace(handle, value);
        handle
    }

    pub(super) fn get(&self, handle: FileHandle) -> Result<Arc<T>, Errno> {
        self.open.read().get(&handle.0).cloned().ok_or(Errno::EBADF)
    }

    /// A handle that is given its value later, if at all.
    pub(super) fn reserve(&self) -> FileHandle {
        FileHandle(NEXT_HANDLE.fetch_add(1, Ordering::Relaxed))
    }

    /// The kernel does not release a handle while a request on it is under way.
    pub(super) fn replace(&self, handle: FileHandle, value: T) -> Arc<T> {
        let value = Arc::new(value);
        self.open.write().insert(handle.0, Arc::clone(&value));
        value
    }

    pub(super) fn remove(&self, handle: FileHandle) -> Option<Arc<T>> {
        self.open.write().remove(&handle.0)
    }
}

pub(super) struct OpenFile {
    file: File,
    pub(super) job: Account,
    pub(super) node: Arc<Node>,
    opened: Instant,
    /// How much of the file the kernel had been given by then.
    delivered_before: u64,
    /// For a file that cannot be cached, so that reading it in order is one request and not one for each read.
    download: Mutex<Option<Download>>,
}

struct Download {
    /// Where `unread` starts in the file.
    position: u64,
    unread: Bytes,
    body: ByteStream,
}

impl OpenFile {
    pub(super) fn new(file: File, job: Account, node: Arc<Node>) -> Self {
        let delivered_before = node.delivered.load(Ordering::Relaxed);
        Self { file, job, node, opened: Instant::now(), delivered_before, download: Mutex::new(None) }
    }

    /// An estimate of the bytes that its reader got from the kernel's page cache, of which we are not told: those
    /// that earlier readers asked for, and this one did not.
    pub(super) fn served_by_kernel(&self) -> u64 {
        let asked_again = self.node.delivered.load(Ordering::Relaxed) - self.delivered_before;
        let kept = self.delivered_before.min(self.file.size()).saturating_sub(asked_again);
        kept.min((self.opened.elapsed().as_secs_f64() * FASTEST_READ) as u64)
    }

    /// All of `range` that lies in the file, since the kernel takes a short read for the file's end.
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Vec<Bytes>> {
        if self.file.metadata().strong_etag().is_some() {
            let length = range.end.min(self.file.size()).saturating_sub(range.start);
            self.node.delivered.fetch_add(length, Ordering::Relaxed);
            return self.file.stream(range).try_collect().await;
        }
        let mut slot = self.download.lock().await;
        let mut download =
            slot.take().filter(|old| old.position == range.start).unwrap_or_else(|| Download {
                position: range.start,
                unread: Bytes::new(),
                body: self.file.stream(range.start..u64::MAX).fuse().boxed(),
            });
        let mut pieces = Vec::new();
        while download.position < range.end {
            if download.unread.is_empty() {
                let Some(bytes) = download.body.try_next().await? else { break };
                download.unread = bytes;
            }
            let length = (range.end - download.position).min(download.unread.len() as u64);
            pieces.push(download.unread.split_to(length as usize));
            download.position += length;
        }
        *slot = Some(download);
        Ok(pieces)
    }
}
