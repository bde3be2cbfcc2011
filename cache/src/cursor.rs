//! Walking through a range, block by block.
//!
//! A cursor holds no block between two polls, so a reader that stalls pins only what it was handed.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::Shared;
use futures::{FutureExt, StreamExt};

use crate::block::{Block, charge};
use crate::caller::Urgency;
use crate::error::Result;
use crate::explain::{Cause, Read};
use crate::fetch::{Batch, wrong_length};
use crate::fetcher::ByteStream;
use crate::memory::{AfterRead, Pending, Slot};
use crate::metrics::Source;
use crate::open_file::OpenFile;
use crate::prefetch::ReadAhead;
use crate::ranges;
use crate::sizing::Want;
use crate::timesheet::{Activity, Waiter};

/// How often a reader waits for a block that is gone when it looks, before it reads past the cache.
const MAX_WAITS: u8 = 4;

/// A position in a range, and what it waits for.
pub(crate) struct Cursor {
    pub(crate) rest: Range<u64>,
    state: State,
    /// How often it has waited since it last moved.
    waits: u8,
    has_moved: bool,
    /// Whether only whole cells will do, because they are to be stored.
    is_warming: bool,
    ahead: ReadAhead,
}

enum State {
    Looking,
    Waiting {
        arrival: Shared<oneshot::Receiver<Result<()>>>,
        _counted: Option<Waiter>,
    },
    /// Reading past the cache, up to this offset.
    Direct(ByteStream, u64),
}

pub(crate) enum Piece {
    /// A block, and the part of it that is wanted. The cursor moves when that is consumed.
    Cached(Arc<Block>, Range<usize>),
    /// Bytes that went past the cache. The cursor has moved.
    Direct(Bytes),
}

impl Cursor {
    pub(crate) fn new(file: &OpenFile, range: Range<u64>) -> Self {
        let ahead = ReadAhead::new(file, &range);
        Self { rest: range, state: State::Looking, waits: 0, has_moved: false, is_warming: false, ahead }
    }

    pub(crate) fn warming(file: &OpenFile, range: Range<u64>) -> Self {
        Self { is_warming: true, ..Self::new(file, range) }
    }

    pub(crate) fn limit_read_ahead(&mut self, bytes: u64) {
        self.ahead.most = bytes;
    }

    pub(crate) fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// The next piece of a cursor that is not done. After an error, it is.
    pub(crate) fn poll_piece(&mut self, file: &OpenFile, cx: &mut Context<'_>) -> Poll<Result<Piece>> {
        let piece = ready!(self.poll_until_piece(file, cx));
        if piece.is_err() {
            (self.rest.end, self.state) = (self.rest.start, State::Looking);
        }
        Poll::Ready(piece)
    }

    /// Moves past `part` of a block that the reader has been given.
    pub(crate) fn consume(&mut self, file: &OpenFile, block: &Block, part: Range<usize>) {
        let (engine, length, is_sequential) = (&file.engine, part.len() as u64, self.ahead.is_sequential());
        let (job, continues) = (file.account(), part.start > 0 && (self.has_moved || is_sequential));
        block.was_planned.store(self.advance(file, length), Relaxed);
        let after = match part.end == block.bytes().len() {
            true => AfterRead::Done,
            false if is_sequential || !self.is_done() => AfterRead::Continuing,
            false => AfterRead::MayReturn,
        };
        let fresh = engine.memory.note_read(block, part, continues, after);
        if block.change_reader(job.id()) {
            engine.note_use(&block.key, job);
        }
        // Bytes count under the tier that supplied them once, and from then on under memory.
        match block.source {
            _ if fresh == 0 => {}
            Source::Origin => engine.metrics.missed(job, block.cause, fresh),
            source => engine.metrics.hit(job, source, fresh),
        }
        engine.metrics.hit(job, Source::Memory, length - fresh);
    }

    /// Moves past `length` bytes of a block that nobody is given, and has it kept whatever the policy would say.
    pub(crate) fn pin(&mut self, file: &OpenFile, block: &Block, length: usize) {
        file.engine.memory.note_read(block, 0..block.bytes().len(), false, AfterRead::Pin);
        self.advance(file, length as u64);
    }

    /// Reads the next cell from the disk straight into `out`, if all of it is wanted, memory lacks it and that
    /// needs no waiting. This saves a copy. Returns the number of bytes, or 0.
    pub(crate) fn read_from_disk(&mut self, file: &OpenFile, out: &mut [u8]) -> usize {
        let Some(disk) = file.disk().filter(|_| matches!(self.state, State::Looking)) else { return 0 };
        let (engine, key) = (&file.engine, file.key.block(file.cell(self.rest.start)));
        let is_wanted = key.range.start == self.rest.start && key.range.end <= self.rest.end;
        if !is_wanted || engine.memory.find(&file.key, &self.next_byte()).is_some() {
            return 0;
        }
        let out = &mut out[..key.length() as usize];
        let wait = self.is_awaited(file).then(|| file.meter().begin(Activity::DiskWait));
        if !disk.read_now(&file.key, key.range.start, out) {
            return 0;
        }
        drop(wait);
        engine.note_use(&key, file.account());
        if file.fits() {
            engine.memory.note_bypass(&key, out, engine.causes.arrived(&key), file.account());
        }
        engine.metrics.hit(file.account(), Source::Disk, key.length());
        self.advance(file, key.length());
        out.len()
    }

    fn poll_until_piece(&mut self, file: &OpenFile, cx: &mut Context<'_>) -> Poll<Result<Piece>> {
        loop {
            match &mut self.state {
                State::Looking => {
                    if let Some(block) = self.look(file) {
                        let range = &block.key.range;
                        self.ahead.with(file, &self.rest, |ahead| ahead.advanced(block.key.length()));
                        let (start, end) =
                            (self.rest.start - range.start, self.rest.end.min(range.end) - range.start);
                        return Poll::Ready(Ok(Piece::Cached(block, start as usize..end as usize)));
                    }
                }
                State::Waiting { arrival, .. } => {
                    ready!(arrival.poll_unpin(cx)).unwrap_or(Ok(()))?;
                    self.state = State::Looking;
                }
                State::Direct(body, end) => {
                    let end = *end;
                    let bytes = ready!(body.poll_next_unpin(cx)).unwrap_or_else(|| Err(wrong_length()))?;
                    if bytes.len() as u64 > end - self.rest.start {
                        return Poll::Ready(Err(wrong_length()));
                    }
                    self.pass_through(file, bytes.len() as u64);
                    if self.rest.start == end {
                        self.state = State::Looking;
                    }
                    if !bytes.is_empty() {
                        return Poll::Ready(Ok(Piece::Direct(bytes)));
                    }
                }
            }
        }
    }

    /// The block at the cursor, if it can be had without waiting. Otherwise this sets about getting it.
    fn look(&mut self, file: &OpenFile) -> Option<Arc<Block>> {
        let needed = if self.is_warming { file.cell(self.rest.start) } else { self.next_byte() };
        match file.engine.memory.find(&file.key, &needed) {
            Some(Slot::Ready(block)) => return Some(block),
            _ if !file.fits() => self.bypass(file, self.rest.end),
            _ if self.waits >= MAX_WAITS => {
                self.bypass(file, file.cell(self.rest.start).end.min(self.rest.end))
            }
            Some(Slot::Loading(pending)) => {
                self.ahead.with(file, &self.rest, |ahead| ahead.waited());
                self.wait_for(file, &pending);
            }
            None => {
                // If another reader claims it first, the next look finds that.
                let claim = match self.is_warming {
                    true => file.claim_exactly(needed)?,
                    false => file.claim(&self.ahead.with(file, &self.rest, |mut ahead| ahead.want()))?,
                };
                if let Some(block) = file.load_from_disk(&claim, self.is_awaited(file)) {
                    return Some(block);
                }
                self.wait_for(file, &claim.pending);
                self.ahead
                    .with(file, &self.rest, |ahead| ahead.extend_and_start(Batch::new(file, claim, None)));
            }
        }
        None
    }

    fn wait_for(&mut self, file: &OpenFile, pending: &Pending) {
        let counted = self.is_awaited(file).then(|| pending.stage.clone().join(file.meter()));
        self.state = State::Waiting { arrival: pending.arrival.clone(), _counted: counted };
        self.waits += 1;
    }

    fn bypass(&mut self, file: &OpenFile, end: u64) {
        let body = file.fetcher.fetch(self.rest.start..end);
        let body = if self.is_awaited(file) { file.meter().awaited(body) } else { body };
        self.state = State::Direct(body, end);
    }

    /// Counts bytes that go past the cache, which they do only for want of room.
    fn pass_through(&mut self, file: &OpenFile, length: u64) {
        let (engine, job) = (&file.engine, file.account());
        if !self.is_warming {
            for cell in file.key.cells(self.rest.start..self.rest.start + length, engine.block_size) {
                engine.note_use(&file.key.block(cell), job);
            }
            engine.metrics.missed(job, Cause::Capacity, length);
        }
        self.advance(file, length);
    }

    fn is_awaited(&self, file: &OpenFile) -> bool {
        file.caller.urgency == Urgency::Demand && !self.is_warming
    }

    fn next_byte(&self) -> Range<u64> {
        self.rest.start..self.rest.start + 1
    }

    /// Moves on, and says whether a plan expected these bytes to be read.
    fn advance(&mut self, file: &OpenFile, length: u64) -> bool {
        let piece = self.rest.start..self.rest.start + length;
        self.forecast(file, &piece);
        (self.rest.start, self.waits, self.has_moved) = (piece.end, 0, true);
        self.is_awaited(file) && file.engine.plans.note_read(file.account(), &file.key, &piece)
    }

    /// Has the models of other sizes read `piece` too.
    fn forecast(&self, file: &OpenFile, piece: &Range<u64>) {
        let forecast = &file.engine.forecast;
        for cell in file.key.cells(piece.clone(), file.engine.block_size) {
            let key = file.key.block(cell);
            if forecast.samples(key.fingerprint()) {
                let want = self.ahead.usual_want(&self.rest);
                forecast.read(&Read {
                    fingerprint: key.fingerprint(),
                    file_size: file.size(),
                    overhead: charge(&key) - key.length(),
                    piece: ranges::overlap(piece, &key.range),
                    want: Want { rounds_out: want.rounds_out || self.is_warming, ..want },
                    continues: self.has_moved || self.ahead.is_sequential(),
                    is_warming: self.is_warming,
                    cell: key.range,
                });
            }
        }
    }
}
