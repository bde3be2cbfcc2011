//! An open file.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::Either;
use futures::{Stream, TryStreamExt};
use tensorweir_cache::{CachedFile, Fetcher, Reader};
use tokio::time::Instant;

use crate::filesystem::named;
use crate::location::Shown;
use crate::open::Pinned;
use crate::{Error, ErrorKind, FileSystem, Metadata, Result};

/// One version of a file.
///
/// A read gives bytes of that version, or fails with [`Changed`](crate::ErrorKind::Changed) if it needs some
/// that the origin no longer has. Ranges are cut at the end of the file.
#[derive(Clone)]
pub struct File {
    url: Arc<str>,
    /// `None` without a strong validator.
    cached: Option<CachedFile>,
    pinned: Arc<Pinned>,
    fs: FileSystem,
}

impl File {
    pub(crate) fn new(
        url: Arc<str>,
        cached: Option<CachedFile>,
        pinned: Arc<Pinned>,
        fs: FileSystem,
    ) -> Self {
        Self { url, cached, pinned, fs }
    }

    /// The same file, with its reads made on behalf of the caller of `fs`.
    pub(crate) fn for_caller_of(self, fs: &FileSystem) -> Self {
        Self { cached: self.cached.map(|file| file.with_caller(fs.caller.clone())), fs: fs.clone(), ..self }
    }

    /// The URL, as it was given.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.metadata().size
    }

    /// The version that was opened.
    pub fn metadata(&self) -> &Metadata {
        &self.pinned.version
    }

    /// Whether the origin has confirmed this version since `time`, so that it is not merely within the stat TTL.
    #[doc(hidden)]
    pub fn was_checked_since(&self, time: tokio::time::Instant) -> bool {
        self.fs.shared.versions.was_checked_since(&self.pinned.object, self.metadata(), time)
    }

    /// The bytes of `range` in order, with read-ahead and without copying.
    pub fn stream(&self, range: Range<u64>) -> impl Stream<Item = Result<Bytes>> + Unpin + Send + use<> {
        self.stream_with(range, |reader| reader)
    }

    /// As [`stream`](Self::stream), for a program that will not read these bytes again, so memory keeps none.
    pub fn stream_once(&self, range: Range<u64>) -> impl Stream<Item = Result<Bytes>> + Unpin + Send + use<> {
        self.stream_with(range, Reader::once)
    }

    /// As [`stream`](Self::stream), for a program that keeps these bytes in memory of its own, as a model does its
    /// weights. Of a large file the memory tier keeps none, and reads at most an eighth ahead.
    pub fn stream_frugally(
        &self,
        range: Range<u64>,
    ) -> impl Stream<Item = Result<Bytes>> + Unpin + Send + use<> {
        self.stream_with(range, Reader::frugal)
    }

    fn stream_with(
        &self,
        range: Range<u64>,
        adjust: fn(Reader) -> Reader,
    ) -> impl Stream<Item = Result<Bytes>> + Unpin + Send + use<> {
        let range = self.clamp(range);
        let chunks = match &self.cached {
            Some(cached) => Either::Left(adjust(cached.stream(range))),
            None => {
                let (cache, job) = (self.fs.shared.cache.clone(), self.fs.caller.job.clone());
                let body = self.pinned.fetch(range);
                let body = if self.fs.is_awaited() { self.fs.meter().awaited(body) } else { body };
                let count = move |chunk: &Bytes| cache.count_uncacheable(job.as_ref(), chunk.len() as u64);
                Either::Right(body.inspect_ok(count))
            }
        };
        let url = Arc::clone(&self.url);
        chunks.map_err(move |error| error.context(Shown(&url)))
    }

    /// The bytes of `range`, in memory that is the caller's own.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        if let Some(cached) = &self.cached {
            return named(&self.url, cached.read(self.clamp(range))).await;
        }
        let (mut chunks, mut bytes) = (self.stream(range), Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes.into())
    }

    /// Fills `buffer` from `offset` on. The count is short only at the end of the file.
    pub async fn read_into(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        if let Some(cached) = &self.cached {
            return named(&self.url, cached.read_into(offset, buffer)).await;
        }
        let (mut chunks, mut filled) = (self.stream(offset..offset.saturating_add(buffer.len() as u64)), 0);
        while let Some(chunk) = chunks.try_next().await? {
            buffer[filled..filled + chunk.len()].copy_from_slice(&chunk);
            filled += chunk.len();
        }
        Ok(filled)
    }

    /// Fails with [`Changed`](crate::ErrorKind::Changed) if the first read would, for a caller that can open the
    /// file again only now. That takes no request if some bytes are cached or the version was checked since the call `began`.
    /// Otherwise a file that `is_read_whole` has its download begun, and any other is asked for.
    #[doc(hidden)]
    pub async fn confirm(&self, began: Instant, is_read_whole: bool) -> Result<()> {
        let Some(cached) = self.cached.as_ref().filter(|_| self.size() > 0) else { return Ok(()) };
        let Pinned { object, version, .. } = &*self.pinned;
        let is_written = || self.fs.shared.cached_writes.is_waiting(&object.url, cached.key());
        let is_held = async || self.bytes_in_memory() > 0 || is_written() || self.bytes_on_disk().await > 0;
        if self.was_checked_since(began) || object.is_locked() || is_held().await {
            return Ok(());
        }
        if is_read_whole && !self.fs.shared.cache.is_sharing().await {
            let (now, bytes) = object.get(0..self.size()).await?;
            if let Some((range, body)) = bytes.filter(|_| !now.contradicts(version)) {
                cached.adopt(range, body);
                return Ok(());
            }
        }
        // An origin that is down may leave the read to another tier.
        self.fs.try_revalidate(&self.url).await?;
        match self.fs.shared.versions.last_known(object) {
            Some(now) if now.contradicts(version) => {
                Err(Error::new(ErrorKind::Changed, "the file has changed"))
            }
            _ => Ok(()),
        }
    }

    /// Says that `range` will be read soon. This never waits, but needs a tokio runtime.
    pub fn prefetch(&self, range: Range<u64>) {
        if let Some(cached) = &self.cached {
            cached.prefetch(self.clamp(range));
        }
    }

    /// How many bytes of this version are in memory.
    pub fn bytes_in_memory(&self) -> u64 {
        self.cached.as_ref().map_or(0, |cached| self.fs.shared.cache.cached_bytes(cached.key()))
    }

    /// How many bytes of this version are in the disk tier.
    pub async fn bytes_on_disk(&self) -> u64 {
        let Some(cached) = &self.cached else { return 0 };
        cached.bytes_on_disk().await
    }

    /// How many bytes of this version are in the shared tier.
    pub async fn bytes_in_shared_tier(&self) -> u64 {
        let Some(cached) = &self.cached else { return 0 };
        cached.bytes_in_shared_tier().await
    }

    /// About the room that it takes in the disk tier.
    pub(crate) fn disk_footprint(&self) -> u64 {
        self.cached.as_ref().map_or(0, |cached| self.fs.shared.cache.footprint(cached.key()).disk)
    }

    pub(crate) async fn warm(&self, progress: impl FnMut(u64)) -> Result<()> {
        let Some(cached) = &self.cached else { return Ok(()) };
        named(&self.url, cached.warm(0..self.size(), progress)).await
    }

    fn clamp(&self, range: Range<u64>) -> Range<u64> {
        let end = range.end.min(self.size());
        range.start.min(end)..end
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("url", &format_args!("{}", Shown(&self.url)))
            .field("metadata", self.metadata())
            .finish_non_exhaustive()
    }
}
