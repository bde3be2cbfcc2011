//! Room in `TMPDIR` for files that are being written. They have no names, so a crash leaves none behind.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use super::cut_short;
use crate::{Disk, Error, ErrorKind, Result, SystemDisk, format_size};

/// The budget that all such files of a filesystem share.
#[derive(Debug)]
pub(crate) struct ScratchSpace {
    capacity: OnceLock<u64>,
    used: AtomicU64,
}

impl ScratchSpace {
    pub(crate) fn new(capacity: Option<u64>) -> Arc<Self> {
        Arc::new(Self { capacity: capacity.map_or_else(OnceLock::new, OnceLock::from), used: 0.into() })
    }

    fn capacity(&self) -> u64 {
        *self.capacity.get_or_init(|| SystemDisk.free_space(&std::env::temp_dir()).unwrap_or(0) / 2)
    }

    /// From here on, bytes that the origin has already make way for those that it has not.
    pub(super) fn is_half_full(&self) -> bool {
        self.used.load(Relaxed) > self.capacity() / 2
    }

    pub(super) fn share(self: &Arc<Self>) -> Share {
        Share { space: Arc::clone(self), bytes: 0 }
    }
}

/// A part of the budget, which is given back when this is dropped.
pub(super) struct Share {
    space: Arc<ScratchSpace>,
    bytes: u64,
}

impl Share {
    pub(super) fn grow_to(&mut self, bytes: u64) -> Result<()> {
        let (more, capacity) = (bytes.saturating_sub(self.bytes), self.space.capacity());
        let add = |used: u64| used.checked_add(more).filter(|&sum| sum <= capacity);
        if self.space.used.fetch_update(Relaxed, Relaxed, add).is_err() {
            let size = format_size(capacity);
            return Err(no_room(format!(
                "the files being written need more than {size} of TMPDIR; raise --write-disk"
            )));
        }
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.space.used.fetch_sub(self.bytes, Relaxed);
    }
}

/// Clones refer to the same file.
#[derive(Clone)]
pub(super) struct Scratch(Arc<Mutex<File>>);

impl Scratch {
    pub(super) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(tempfile::tempfile().map_err(failed)?))))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// It goes to the kernel's page cache, and so takes less time than a change of threads would.
    pub(super) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut file = self.0.lock();
        file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes)).map_err(failed)
    }

    /// What has never been written reads as zeros.
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let (file, length) = (Arc::clone(&self.0), range.end - range.start);
        let read = move || {
            let (mut bytes, mut file) = (Vec::with_capacity(length as usize), file.lock());
            file.seek(SeekFrom::Start(range.start))?;
            (&*file).take(length).read_to_end(&mut bytes)?;
            bytes.resize(length as usize, 0);
            Ok(bytes.into())
        };
        tokio::task::spawn_blocking(read).await.map_err(cut_short)?.map_err(failed)
    }

    /// Discards all from `length` on.
    #[cfg(target_os = "linux")]
    pub(super) fn cut(&self, length: u64) -> Result<()> {
        self.0.lock().set_len(length).map_err(failed)
    }

    /// Gives the disk's space for `range` back. Returns false if its file system cannot.
    #[cfg(target_os = "linux")]
    pub(super) fn punch(&self, range: Range<u64>) -> bool {
        use rustix::fs::{FallocateFlags, fallocate};
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&*self.0.lock(), hole, range.start, range.end - range.start).is_ok()
    }
}

pub(super) fn no_room(message: String) -> Error {
    Error::new(ErrorKind::OutOfRange, message)
}

fn failed(error: io::Error) -> Error {
    let message = format!("cannot hold the file in TMPDIR: {error}");
    if error.kind() == io::ErrorKind::StorageFull {
        no_room(message)
    } else {
        Error::new(ErrorKind::Unavailable, message)
    }
}
