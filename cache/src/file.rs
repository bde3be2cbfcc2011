//! One open version of a file.

use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

use crate::cache::Engine;
use crate::disk::DiskTier;
use crate::fetch::Run;
use crate::memory::Block;
use crate::reader::Cursor;
use crate::shared::SharedTier;
use crate::{Error, ErrorKind, FileKey, Reader, Result, readahead};

/// Bytes as they arrive.
pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// Where the bytes of one version of a file come from.
pub trait Fetcher: Send + Sync + 'static {
    /// Exactly these bytes of that version, or an error: [`ErrorKind::Changed`] if the version is gone.
    ///
    /// The range is never empty and lies within the file. Retries and time limits are the fetcher's job.
    fn fetch(&self, range: Range<u64>) -> ByteStream;

    /// Whether the file's key means the same bytes in every process, as it must for blocks on disk.
    fn may_persist(&self) -> bool {
        true
    }

    /// Whether the key means the same bytes on every machine, as it must for blocks in a shared tier.
    fn may_share(&self) -> bool {
        self.may_persist()
    }

    /// Fails unless the origin lets this process read the file. No block is taken from a shared tier before.
    fn prove_access(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Whether a fetch downloads its own range only. If each starts at the file's first byte instead,
    /// read-ahead makes few, long ones.
    fn can_seek(&self) -> bool {
        true
    }
}

/// One version of a file, read through the cache. Clones are cheap.
///
/// Fetches run as tasks of the current tokio runtime, so cancelling a read never harms another that
/// waits for the same block. A read that finds its blocks in memory needs no runtime.
#[derive(Clone)]
pub struct CachedFile {
    pub(crate) engine: Arc<Engine>,
    pub(crate) key: FileKey,
    pub(crate) fetcher: Arc<dyn Fetcher>,
}

impl CachedFile {
    /// The file and its version.
    pub fn key(&self) -> &FileKey {
        &self.key
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.key.size()
    }

    /// The part of `range` that lies within the file, piece by piece, fetched ahead of the reader.
    pub fn stream(&self, range: Range<u64>) -> Reader {
        Reader::new(self.clone(), self.clamp(range))
    }

    /// A copy of the part of `range` that lies within the file.
    pub async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let range = self.clamp(range);
        let (length, mut bytes) = (range.end - range.start, Vec::new());
        if !usize::try_from(length).is_ok_and(|length| bytes.try_reserve_exact(length).is_ok()) {
            return Err(Error::new(
                ErrorKind::Invalid,
                format!("{length} bytes are too many to read at once"),
            ));
        }
        let mut cursor = Cursor::new(self, range);
        while !cursor.is_done() {
            poll_fn(|cx| cursor.poll_visit(self, cx, &mut |piece| bytes.extend_from_slice(piece))).await?;
        }
        Ok(bytes.into())
    }

    /// Fills `buffer` from `offset` on, and returns the count, which is short only at the end of the file.
    /// After an error, `buffer` may hold anything.
    pub async fn read_into(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let range = self.clamp(offset..offset.saturating_add(buffer.len() as u64));
        let (mut cursor, mut filled) = (Cursor::new(self, range), 0);
        while !cursor.is_done() {
            let mut count = cursor.read_from_disk(self, &mut buffer[filled..]);
            if count == 0 {
                let mut copy = |piece: &[u8]| {
                    count = piece.len();
                    buffer[filled..filled + count].copy_from_slice(piece);
                };
                poll_fn(|cx| cursor.poll_visit(self, cx, &mut copy)).await?;
            }
            filled += count;
        }
        Ok(filled)
    }

    /// Takes over a download of `range` that is under way, such as the one that revealed the signature.
    ///
    /// It is dropped unless it starts at a missing block and ends with a block.
    #[doc(hidden)]
    pub fn adopt(&self, range: Range<u64>, body: ByteStream) {
        let block_size = self.engine.block_size;
        let ends_well =
            range.end == self.size() || (range.end < self.size() && range.end.is_multiple_of(block_size));
        if range.start.is_multiple_of(block_size) && ends_well && self.fits() {
            let mut run = Run::new(self);
            for index in self.blocks(range) {
                if !run.claim(index, None) {
                    break;
                }
            }
            run.start_with(body);
        }
    }

    /// Hints that `range` will be read soon. Its start is fetched, as far as memory for read-ahead is free.
    pub fn prefetch(&self, range: Range<u64>) {
        if self.fits() {
            readahead::prefetch(self, self.clamp(range));
        }
    }

    /// Brings `range` into the cache whatever the eviction policy would admit, and tells `progress` of each
    /// stretch of bytes. They count as hits when they are read.
    pub async fn warm(&self, range: Range<u64>, mut progress: impl FnMut(u64)) -> Result<()> {
        let mut cursor = Cursor::unawaited(self, self.clamp(range));
        while !cursor.is_done() {
            let (bytes, block) = poll_fn(|cx| cursor.poll_keep(self, cx)).await?;
            if let Some(block) = block {
                self.warmed(&block).await;
            }
            progress(bytes);
        }
        Ok(())
    }

    async fn warmed(&self, block: &Arc<Block>) {
        if let Some(disk) = self.disk() {
            disk.keep(block).await;
        }
        if let Some(shared) = self.shared() {
            shared.keep(block).await;
        }
    }

    /// How many bytes of this version are in the disk tier. Their checksums are not verified.
    pub async fn bytes_on_disk(&self) -> u64 {
        let Some(disk) = self.disk() else { return 0 };
        disk.stored_bytes(&self.key).await
    }

    /// How many bytes of this version are in the shared tier. Their checksums are not verified.
    pub async fn bytes_in_shared_tier(&self) -> u64 {
        let Some(shared) = self.shared() else { return 0 };
        shared.stored_bytes(&self.key).await
    }

    /// The disk tier, if there is one and this file may use it.
    pub(crate) fn disk(&self) -> Option<&DiskTier> {
        self.engine.disk.as_ref().filter(|_| self.fetcher.may_persist())
    }

    /// The shared tier, if there is one and this file may use it.
    pub(crate) fn shared(&self) -> Option<&Arc<SharedTier>> {
        self.engine.shared.as_ref().filter(|_| self.fetcher.may_share())
    }

    /// Whether the budget can hold a block of this file.
    pub(crate) fn fits(&self) -> bool {
        self.engine.memory.can_hold(&self.key)
    }

    /// The indices of the blocks that `range` touches.
    pub(crate) fn blocks(&self, range: Range<u64>) -> Range<u64> {
        let first = range.start / self.engine.block_size;
        first..if range.is_empty() { first } else { range.end.div_ceil(self.engine.block_size) }
    }

    fn clamp(&self, range: Range<u64>) -> Range<u64> {
        let end = range.end.min(self.size());
        range.start.min(end)..end
    }
}

impl fmt::Debug for CachedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CachedFile").field(&self.key).finish()
    }
}
