//! Holds the bytes of one request until they are sent, so that the request can be retried.
//!
//! A spool never waits for memory: what the budget cannot cover goes to a temporary file. So uploads whose
//! clients have stalled hold up nobody.

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use memmap2::Mmap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::UnfinishedWrites;
use crate::backend::Payload;
use crate::{ByteStream, Error, Result};

/// The unit of the budget. The one segment that a spool is filling is outside it.
const SEGMENT: usize = 128 << 10;
/// One huge part must leave memory for the others.
const MAX_SEGMENTS: usize = (32 << 20) / SEGMENT;
/// A file larger than this has its pages given back while it is being sent.
const RESIDENT: usize = 16 << 20;
/// The memory for the parts of staged files that are being sent.
#[cfg(target_os = "linux")]
const STAGED_MIB: u64 = 64;
const RELEASE_EVERY: Duration = Duration::from_millis(20);

/// What all writes of a filesystem share: their memory, and the count of those under way.
#[derive(Clone)]
pub(crate) struct WriteBudget {
    segments: Arc<Semaphore>,
    /// In MiB. Apart from the spools', since those may be held by clients that have stalled.
    #[cfg(target_os = "linux")]
    staged_parts: Arc<Semaphore>,
    pub(crate) unfinished: UnfinishedWrites,
}

impl WriteBudget {
    pub(crate) const DEFAULT: u64 = 128 << 20;

    pub(crate) fn new(bytes: u64) -> Self {
        let segments = (bytes / SEGMENT as u64).min(Semaphore::MAX_PERMITS as u64);
        Self {
            segments: Arc::new(Semaphore::new(segments as usize)),
            #[cfg(target_os = "linux")]
            staged_parts: Arc::new(Semaphore::new(STAGED_MIB as usize)),
            unfinished: UnfinishedWrites::default(),
        }
    }

    /// Waits for the memory to send `length` bytes of a staged file. A larger part than all of it goes alone.
    #[cfg(target_os = "linux")]
    pub(super) async fn reserve_for_part(&self, length: u64) -> Option<OwnedSemaphorePermit> {
        let mebibytes = length.div_ceil(1 << 20).min(STAGED_MIB) as u32;
        Arc::clone(&self.staged_parts).acquire_many_owned(mebibytes).await.ok()
    }

    pub(super) fn spool(&self) -> Spool {
        Spool { budget: self.clone(), head: Vec::new(), overflow: None, tail: Vec::new(), length: 0 }
    }
}

/// The bytes are those of `head`, `overflow` and `tail`, in that order.
pub(super) struct Spool {
    budget: WriteBudget,
    head: Vec<Bytes>,
    overflow: Option<File>,
    tail: Vec<u8>,
    length: u64,
}

struct Segment {
    bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Segment {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Spool {
    pub(super) fn len(&self) -> u64 {
        self.length
    }

    /// Copies, because a small slice may pin a large buffer. If this fails or is dropped, the spool is useless.
    pub(super) async fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.length += bytes.len() as u64;
        while !bytes.is_empty() {
            if self.tail.len() == SEGMENT {
                self.retire_tail().await?;
            }
            let (now, later) = bytes.split_at(bytes.len().min(SEGMENT - self.tail.len()));
            self.tail.reserve_exact(SEGMENT - self.tail.len());
            self.tail.extend_from_slice(now);
            bytes = later;
        }
        Ok(())
    }

    pub(super) async fn hold(mut self, mut body: ByteStream) -> Result<Payload> {
        while let Some(chunk) = body.try_next().await? {
            self.push(&chunk).await?;
        }
        self.take()
    }

    async fn retire_tail(&mut self) -> Result<()> {
        let mut bytes = std::mem::take(&mut self.tail);
        if self.overflow.is_none()
            && self.head.len() < MAX_SEGMENTS
            && let Ok(share) = Arc::clone(&self.budget.segments).try_acquire_owned()
        {
            self.head.push(Bytes::from_owner(Segment { bytes, _share: share }));
            return Ok(());
        }
        let file = self.overflow.take();
        let written = tokio::task::spawn_blocking(move || {
            let mut file = file.map_or_else(tempfile::tempfile, Ok)?;
            file.write_all(&bytes)?;
            bytes.clear();
            Ok((Some(file), bytes))
        });
        (self.overflow, self.tail) =
            written.await.map_err(io::Error::other).flatten().map_err(cannot_spool)?;
        Ok(())
    }

    /// Hands over all bytes, and is empty again.
    pub(super) fn take(&mut self) -> Result<Payload> {
        let Self { head, overflow, tail, .. } = std::mem::replace(self, self.budget.spool());
        let overflow = overflow.as_ref().map(map).transpose().map_err(cannot_spool)?;
        let tail = Some(Bytes::from(tail)).filter(|tail| !tail.is_empty());
        Ok(head.into_iter().chain(overflow).chain(tail).collect())
    }
}

struct Mapping(Arc<Mmap>);

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// `object_store` sends only what is addressable, so the file is mapped.
fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the file has no name and its only handle is closed next, so nothing can change it.
    let mapping = Arc::new(unsafe { Mmap::map(file) }?);
    if cfg!(unix) && mapping.len() > RESIDENT {
        let mapping = Arc::downgrade(&mapping);
        std::thread::Builder::new().name("weir-spool".to_owned()).spawn(move || release_pages(&mapping))?;
    }
    Ok(Bytes::from_owner(Mapping(mapping)))
}

/// Pages that have been hashed or sent would otherwise stay in the process's resident set.
fn release_pages(mapping: &Weak<Mmap>) {
    loop {
        std::thread::sleep(RELEASE_EVERY);
        let Some(_mapping) = mapping.upgrade() else { return };
        #[cfg(unix)]
        // SAFETY: the mapping is shared and read-only, so a page that is touched again has the same bytes.
        let _ = unsafe { _mapping.unchecked_advise(memmap2::UncheckedAdvice::DontNeed) };
    }
}

fn cannot_spool(error: io::Error) -> Error {
    Error::new(crate::ErrorKind::Unavailable, format!("cannot hold the upload in a temporary file: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_the_budget_cannot_cover_goes_to_disk() {
        let (budget, mut data) = (WriteBudget::new(2 * SEGMENT as u64), vec![0; 5 * SEGMENT + 7]);
        fastrand::Rng::with_seed(1).fill(&mut data);
        let mut payloads = Vec::new();
        for in_memory in [2, 0] {
            let mut spool = budget.spool();
            for chunk in data.chunks(50_000) {
                spool.push(chunk).await.unwrap();
            }
            assert_eq!(spool.head.len(), in_memory);
            payloads.push(spool.take().unwrap());
        }
        assert!(payloads.into_iter().all(|payload| Bytes::from(payload) == data));
        assert_eq!(budget.segments.available_permits(), 2);
    }
}
