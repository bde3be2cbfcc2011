//! One open version of a file.

use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::block::Block;
use crate::caller::Caller;
use crate::cursor::{Cursor, Piece};
use crate::error::{Error, ErrorKind, Result};
use crate::fetch::{self, Batch};
use crate::fetcher::ByteStream;
use crate::key::FileKey;
use crate::open_file::OpenFile;
use crate::reader::Reader;
use crate::{load, prefetch, ranges};

/// Bounds the work of an eviction, since a file may claim any size.
const MAX_EVICTED_CELLS: usize = 1 << 18;

/// One version of a file, read through the cache. Clones are cheap.
///
/// Fetches run as tasks of the current tokio runtime, so cancelling a read never harms another that
/// waits for the same block. A read that finds its blocks in memory needs no runtime.
#[derive(Clone)]
pub struct CachedFile(pub(crate) OpenFile);

impl CachedFile {
    /// The same file, read on behalf of `caller`.
    #[must_use]
    pub fn with_caller(self, caller: Caller) -> Self {
        Self(OpenFile { caller, ..self.0 })
    }

    /// The file and its version.
    pub fn key(&self) -> &FileKey {
        &self.0.key
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.0.size()
    }

    /// The part of `range` that lies within the file, piece by piece, fetched ahead of the reader.
    pub fn stream(&self, range: Range<u64>) -> Reader {
        Reader::new(self.0.clone(), self.clamp(range))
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
        let mut cursor = Cursor::new(&self.0, range);
        while !cursor.is_done() {
            self.visit_next(&mut cursor, |piece| bytes.extend_from_slice(piece)).await?;
        }
        Ok(bytes.into())
    }

    /// Fills `buffer` from `offset` on, and returns the count, which is short only at the end of the file.
    /// After an error, `buffer` may hold anything.
    pub async fn read_into(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let range = self.clamp(offset..offset.saturating_add(buffer.len() as u64));
        let (mut cursor, mut filled) = (Cursor::new(&self.0, range), 0);
        while !cursor.is_done() {
            let out = &mut buffer[filled..];
            filled += match cursor.read_from_disk(&self.0, out) {
                0 => self.visit_next(&mut cursor, |piece| out[..piece.len()].copy_from_slice(piece)).await?,
                count => count,
            };
        }
        Ok(filled)
    }

    /// Takes over a download of `range` that is under way, such as the one that revealed the signature.
    ///
    /// It is dropped unless `range` lies within one cell, and is missing.
    pub fn adopt(&self, range: Range<u64>, body: ByteStream) {
        let file = &self.0;
        let is_block = !range.is_empty() && ranges::encloses(&file.cell(range.start), &range);
        if is_block
            && file.fits()
            && let Some(claim) = file.claim_exactly(range)
        {
            fetch::adopt(Batch::new(file, claim, None), body);
        }
    }

    /// Hints that `range` will be read soon. Its start is fetched, as far as memory for read-ahead is free.
    pub fn prefetch(&self, range: Range<u64>) {
        if self.0.fits() {
            prefetch::prefetch(&self.0, self.clamp(range));
        }
    }

    /// Brings `range` into memory for a [`ReadPlan`](crate::ReadPlan), and returns how many bytes that took. From an
    /// origin that cannot seek, whose every request starts at the first byte, only a file's start is taken.
    pub async fn load(&self, range: Range<u64>) -> Result<u64> {
        let is_worth_it = self.0.fits() && (range.start == 0 || self.0.fetcher.can_seek());
        if is_worth_it { load::load(&self.0, &self.clamp(range)).await } else { Ok(0) }
    }

    /// As [`load`](Self::load), if that takes no waiting and no request.
    pub fn load_now(&self, range: Range<u64>) -> Option<u64> {
        load::load_now(&self.0, &self.clamp(range))
    }

    /// Brings `range` into the cache whatever the eviction policy would admit, and tells `progress` of each
    /// stretch of bytes. They count as hits when they are read.
    pub async fn warm(&self, range: Range<u64>, mut progress: impl FnMut(u64)) -> Result<()> {
        let mut cursor = Cursor::warming(&self.0, self.clamp(range));
        while !cursor.is_done() {
            match poll_fn(|cx| cursor.poll_piece(&self.0, cx)).await? {
                Piece::Direct(bytes) => progress(bytes.len() as u64),
                Piece::Cached(block, part) => {
                    cursor.pin(&self.0, &block, part.len());
                    self.keep_in_other_tiers(&block).await;
                    progress(part.len() as u64);
                }
            }
        }
        Ok(())
    }

    /// Whether [`store`](Self::store) can take all of it and push nothing out. In memory, which reads need too, it
    /// may have only half of what is free.
    pub fn has_room(&self) -> bool {
        match self.0.disk() {
            Some(disk) => disk.has_room_for(self.size()),
            None => {
                let memory = self.0.engine.memory.usage();
                self.0.fits() && self.size() <= memory.capacity_bytes.saturating_sub(memory.used_bytes) / 2
            }
        }
    }

    /// Keeps a block that the caller has written to the origin: on the disk if there is one, or else in free memory.
    /// `bytes` must be the whole block at `offset`.
    pub async fn store(&self, offset: u64, bytes: Bytes) {
        let key = self.key().block(self.0.cell(offset));
        if key.range != (offset..offset + bytes.len() as u64) {
            return;
        }
        match self.0.disk() {
            Some(disk) => disk.keep(self.key(), offset, bytes).await,
            None => self.0.engine.memory.keep_if_free(&key, &bytes),
        }
    }

    /// Drops this version from every tier, the shared one too, because someone has asked for that. Its next misses
    /// are put down to this, and not to a lack of room. The disk and the shared tier follow soon after.
    pub fn evict(&self) {
        let (file, whole) = (&self.0, 0..self.size());
        let in_memory =
            file.engine.memory.blocks_of(&file.key).into_iter().map(|block| block.key.range.clone());
        let cells = file.key.cells(whole.clone(), file.engine.block_size).take(MAX_EVICTED_CELLS);
        let mut ranges: Vec<_> = in_memory.chain(file.on_disk(&whole)).chain(cells).collect();
        ranges.sort_unstable_by_key(|range| (range.start, range.end));
        ranges.dedup();
        let keys: Vec<_> = ranges.into_iter().map(|range| file.key.block(range)).collect();

        keys.iter().for_each(|key| file.engine.causes.evicted(key));
        file.engine.memory.remove(&file.key);
        if let Some(disk) = file.disk() {
            disk.remove(&file.key);
        }
        if let (Some(shared), Ok(runtime)) = (file.shared().cloned(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { shared.remove_all(keys).await });
        }
    }

    /// How many bytes of this version are in the disk tier. Their checksums are not verified.
    pub async fn bytes_on_disk(&self) -> u64 {
        let Some(disk) = self.0.disk() else { return 0 };
        disk.refresh().await;
        ranges::covered(&self.0.on_disk(&(0..self.size())), &(0..self.size()))
    }

    /// How many bytes of this version are in the shared tier. Their checksums are not verified.
    pub async fn bytes_in_shared_tier(&self) -> u64 {
        let Some(shared) = self.0.shared() else { return 0 };
        shared.stored_bytes(self.key()).await
    }

    /// Shows the next piece to `visit`, without lending or copying it, and returns its length.
    async fn visit_next(&self, cursor: &mut Cursor, visit: impl FnOnce(&[u8])) -> Result<usize> {
        match poll_fn(|cx| cursor.poll_piece(&self.0, cx)).await? {
            Piece::Direct(bytes) => {
                visit(&bytes);
                Ok(bytes.len())
            }
            Piece::Cached(block, part) => {
                visit(&block.bytes()[part.clone()]);
                cursor.consume(&self.0, &block, part.clone());
                Ok(part.len())
            }
        }
    }

    async fn keep_in_other_tiers(&self, block: &Arc<Block>) {
        if let Some(disk) = self.0.disk() {
            disk.keep(self.key(), block.key.range.start, block.share()).await;
        }
        if let Some(shared) = self.0.shared() {
            shared.keep(block).await;
        }
    }

    fn clamp(&self, range: Range<u64>) -> Range<u64> {
        let end = range.end.min(self.size());
        range.start.min(end)..end
    }
}

impl fmt::Debug for CachedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CachedFile").field(self.key()).finish()
    }
}
