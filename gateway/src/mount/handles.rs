//! Open files, and the numbers by which the kernel names what is open.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use fuser::{Errno, FileHandle};
use futures::{StreamExt, TryStreamExt};
use parking_lot::RwLock;
use tensorweir_filesystem::{ByteStream, File, Result};
use tokio::sync::Mutex;

pub(super) struct Handles<T> {
    open: RwLock<HashMap<u64, Arc<T>>>,
    next: AtomicU64,
}

impl<T> Handles<T> {
    pub(super) fn new() -> Self {
        Self { open: RwLock::default(), next: AtomicU64::new(1) }
    }

    pub(super) fn insert(&self, value: T) -> FileHandle {
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        self.open.write().insert(number, Arc::new(value));
        FileHandle(number)
    }

    pub(super) fn get(&self, handle: FileHandle) -> Result<Arc<T>, Errno> {
        self.open.read().get(&handle.0).cloned().ok_or(Errno::EBADF)
    }

    pub(super) fn remove(&self, handle: FileHandle) {
        self.open.write().remove(&handle.0);
    }
}

pub(super) struct OpenFile {
    file: File,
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
    pub(super) fn new(file: File) -> Self {
        Self { file, download: Mutex::new(None) }
    }

    /// All of `range` that lies in the file, since the kernel takes a short read for the file's end.
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Vec<Bytes>> {
        if self.file.metadata().strong_etag().is_some() {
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
