//! Walking through a range, block by block.
//!
//! A reader holds no block between two polls, so one that stalls pins only what it was handed.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt};

use crate::explain::Cause;
use crate::fetch::{Run, wrong_length};
use crate::memory::{Arrival, Block, Sequel, Slot};
use crate::metrics::Source;
use crate::readahead::ReadAhead;
use crate::timesheet::{Stage, Waiter};
use crate::{Activity, ByteStream, CachedFile, Result};

/// The size of the pieces that are copied out when blocks cannot be lent. A stalled reader keeps a few.
const COPY_PIECE: usize = 32 << 10;

/// How often a reader waits for a block that is gone when it looks, before it reads past the cache.
const MAX_WAITS: u8 = 4;

/// The bytes of a range of a [`CachedFile`]. It ends after an error.
///
/// Pieces share their block's memory, and keep its share of the budget until they are dropped. Once
/// readers hold a quarter of the budget in that way, further pieces are small copies.
pub struct Reader {
    file: CachedFile,
    cursor: Cursor,
}

impl Reader {
    pub(crate) fn new(file: CachedFile, range: Range<u64>) -> Self {
        Self { cursor: Cursor::new(&file, range), file }
    }
}

impl Stream for Reader {
    type Item = Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { file, cursor } = self.get_mut();
        if cursor.is_done() {
            return Poll::Ready(None);
        }
        let piece = ready!(cursor.poll_piece(file, cx)).map(|piece| match piece {
            Piece::Direct(bytes) => {
                count_direct(file, &bytes);
                bytes
            }
            Piece::Cached(block, part) => {
                let lent = (part.len() > COPY_PIECE).then(|| block.lend(part.clone())).flatten();
                let copy = || {
                    Bytes::copy_from_slice(&block.bytes()[part.start..part.end.min(part.start + COPY_PIECE)])
                };
                let bytes = lent.unwrap_or_else(copy);
                cursor.consume(file, &block, part.start..part.start + bytes.len());
                bytes
            }
        });
        Poll::Ready(Some(piece))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("file", &self.file).field("rest", &self.cursor.rest).finish()
    }
}

/// A position in a range, and what it waits for.
pub(crate) struct Cursor {
    rest: Range<u64>,
    state: State,
    /// How often it has waited since it last moved.
    waits: u8,
    has_moved: bool,
    /// Whether its waits are a reader's, as those of warming are not.
    is_awaited: bool,
    ahead: ReadAhead,
}

enum State {
    Looking,
    Waiting {
        arrival: Arrival,
        _counted: Option<Waiter>,
    },
    /// Reading past the cache, up to this offset.
    Direct(ByteStream, u64),
}

enum Piece {
    /// A block, and the part of it that is wanted. The cursor moves when that is consumed.
    Cached(Arc<Block>, Range<usize>),
    Direct(Bytes),
}

impl Cursor {
    pub(crate) fn new(file: &CachedFile, range: Range<u64>) -> Self {
        Self {
            ahead: ReadAhead::new(file, &range),
            rest: range,
            state: State::Looking,
            waits: 0,
            has_moved: false,
            is_awaited: true,
        }
    }

    /// A cursor that no reader waits for.
    pub(crate) fn unawaited(file: &CachedFile, range: Range<u64>) -> Self {
        Self { is_awaited: false, ..Self::new(file, range) }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// Shows the next piece to `visit`, without lending or copying it.
    pub(crate) fn poll_visit(
        &mut self,
        file: &CachedFile,
        cx: &mut Context<'_>,
        visit: &mut impl FnMut(&[u8]),
    ) -> Poll<Result<()>> {
        match ready!(self.poll_piece(file, cx))? {
            Piece::Direct(bytes) => {
                visit(&bytes);
                count_direct(file, &bytes);
            }
            Piece::Cached(block, part) => {
                visit(&block.bytes()[part.clone()]);
                self.consume(file, &block, part);
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Reads the next block from the disk straight into `out`, if all of it is wanted, memory lacks it and
    /// that needs no waiting. This saves a copy and a change of thread. Returns the number of bytes, or 0.
    pub(crate) fn read_from_disk(&mut self, file: &CachedFile, out: &mut [u8]) -> usize {
        let Some(disk) = file.disk().filter(|_| matches!(self.state, State::Looking)) else { return 0 };
        let engine = &file.engine;
        let key = file.key.block(self.rest.start / engine.block_size);
        let span = key.span(engine.block_size);
        if span.start != self.rest.start || span.end > self.rest.end || engine.memory.has(&key) {
            return 0;
        }
        let out = &mut out[..(span.end - span.start) as usize];
        let wait = engine.timesheet.begin(Activity::DiskWait);
        if !disk.read_now(&key, out) {
            return 0;
        }
        drop(wait);
        engine.memory.note_use(&key);
        if file.fits() {
            engine.memory.note_bypass(&key, out, Source::Disk);
        }
        engine.metrics.read_bytes(Source::Disk).increment_by(out.len() as u64);
        self.advance(out.len() as u64);
        out.len()
    }

    /// Has the next block kept without handing it to anyone. Returns how far the cursor moved, and the block
    /// unless memory cannot hold it.
    pub(crate) fn poll_keep(
        &mut self,
        file: &CachedFile,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(u64, Option<Arc<Block>>)>> {
        Poll::Ready(Ok(match ready!(self.poll_piece(file, cx))? {
            Piece::Direct(bytes) => (bytes.len() as u64, None),
            Piece::Cached(block, part) => {
                file.engine.memory.note_read(&block, 0..block.bytes().len(), false, Sequel::Keep);
                self.advance(part.len() as u64);
                (part.len() as u64, Some(block))
            }
        }))
    }

    fn poll_piece(&mut self, file: &CachedFile, cx: &mut Context<'_>) -> Poll<Result<Piece>> {
        let piece = ready!(self.poll_until_piece(file, cx));
        if piece.is_err() {
            (self.rest.end, self.state) = (self.rest.start, State::Looking);
        }
        Poll::Ready(piece)
    }

    fn poll_until_piece(&mut self, file: &CachedFile, cx: &mut Context<'_>) -> Poll<Result<Piece>> {
        loop {
            match &mut self.state {
                State::Looking => {
                    if let Some(piece) = self.look(file) {
                        return Poll::Ready(Ok(piece));
                    }
                }
                State::Waiting { arrival, .. } => {
                    // A fetch that was given up has no outcome, and the next look starts another.
                    ready!(arrival.poll_unpin(cx)).unwrap_or(Ok(()))?;
                    self.state = State::Looking;
                }
                State::Direct(body, end) => {
                    let bytes = ready!(body.poll_next_unpin(cx)).unwrap_or_else(|| Err(wrong_length()))?;
                    if bytes.len() as u64 > *end - self.rest.start {
                        return Poll::Ready(Err(wrong_length()));
                    }
                    let blocks = file.blocks(self.rest.start..self.rest.start + bytes.len() as u64);
                    blocks.for_each(|index| file.engine.memory.note_use(&file.key.block(index)));
                    self.rest.start += bytes.len() as u64;
                    if self.rest.start == *end {
                        (self.state, self.waits) = (State::Looking, 0);
                    }
                    if !bytes.is_empty() {
                        return Poll::Ready(Ok(Piece::Direct(bytes)));
                    }
                }
            }
        }
    }

    /// The block at the cursor if it is in memory. Otherwise this sets about getting it.
    fn look(&mut self, file: &CachedFile) -> Option<Piece> {
        let engine = &file.engine;
        let key = file.key.block(self.rest.start / engine.block_size);
        let span = key.span(engine.block_size);
        let end = span.end.min(self.rest.end);
        match engine.memory.get(&key) {
            Some(Slot::Ready(block)) => {
                self.ahead.advance(file, &self.rest);
                let part = (self.rest.start - span.start) as usize..(end - span.start) as usize;
                return Some(Piece::Cached(block, part));
            }
            _ if !file.fits() => self.bypass(file, self.rest.end),
            _ if self.waits >= MAX_WAITS => self.bypass(file, end),
            Some(Slot::Loading(arrival, stage)) => {
                self.ahead.waited(file, &self.rest);
                self.wait_for(arrival, stage);
            }
            None => {
                let mut run = Run::new(file);
                if run.claim(key.index, None)
                    && let Some(Slot::Loading(arrival, stage)) = engine.memory.get(&key)
                {
                    self.wait_for(arrival, stage);
                    self.ahead.missed(file, &self.rest, run);
                }
            }
        }
        None
    }

    fn wait_for(&mut self, arrival: Arrival, stage: Stage) {
        self.state = State::Waiting { arrival, _counted: self.is_awaited.then(|| stage.join()) };
        self.waits += 1;
    }

    fn bypass(&mut self, file: &CachedFile, end: u64) {
        let body = file.fetcher.fetch(self.rest.start..end);
        let body = if self.is_awaited { file.engine.timesheet.awaited(body) } else { body };
        self.state = State::Direct(body, end);
    }

    fn consume(&mut self, file: &CachedFile, block: &Block, part: Range<usize>) {
        let (length, is_sequential) = (part.len() as u64, self.ahead.is_sequential());
        let continues = part.start > 0 && (self.has_moved || is_sequential);
        self.advance(length);
        let sequel = match part.end == block.bytes().len() {
            true => Sequel::Passed,
            false if is_sequential || !self.is_done() => Sequel::More,
            false => Sequel::Maybe,
        };
        let fresh = file.engine.memory.note_read(block, part, continues, sequel);

        let metrics = &file.engine.metrics;
        match block.source {
            _ if fresh == 0 => {}
            Source::Origin => metrics.missed(block.cause, fresh),
            source => metrics.read_bytes(source).increment_by(fresh),
        }
        metrics.read_bytes(Source::Memory).increment_by(length - fresh);
    }

    fn advance(&mut self, length: u64) {
        self.rest.start += length;
        (self.waits, self.has_moved) = (0, true);
    }
}

/// Bytes go past the cache only for want of room.
fn count_direct(file: &CachedFile, bytes: &Bytes) {
    file.engine.metrics.missed(Cause::Capacity, bytes.len() as u64);
}
