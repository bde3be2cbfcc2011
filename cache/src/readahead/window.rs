//! How far one reader's blocks have been asked for.
//!
//! The window doubles each time that its reader has to wait, so a slow reader keeps a small one. It is
//! filled by several requests side by side, which grow with it.

use std::ops::Range;
use std::sync::Arc;

use super::allowance::{Account, Ticket};
use crate::CachedFile;
use crate::fetch::Run;

/// Where a reader starts that has said how much it wants.
pub(super) const FIRST_WINDOW: u64 = 8 << 20;

/// How many requests fill a window, while their sizes stay within the bounds below. A full window has more.
const REQUESTS: u64 = 16;
const MIN_REQUEST: u64 = 1 << 20;
/// From here on a request's latency matters little, and more connections gain more than longer requests.
const MAX_REQUEST: u64 = 8 << 20;

/// Bounds the work of one look where blocks are tiny.
const MAX_BLOCKS: u64 = 4096;

#[derive(Debug)]
pub(super) struct Window {
    /// The first block that has not been considered.
    planned: u64,
    bytes: u64,
    account: Option<Arc<Account>>,
}

impl Window {
    pub(super) fn new(bytes: u64) -> Self {
        Self { planned: 0, bytes, account: None }
    }

    /// The reader found the first block of `rest` in memory.
    pub(super) fn advance(&mut self, file: &CachedFile, rest: Range<u64>) {
        if let Some(account) = &self.account {
            account.note_movement();
        }
        self.top_up(file, rest, None);
    }

    /// The reader found the first block of `rest` still on its way.
    pub(super) fn waited(&mut self, file: &CachedFile, rest: Range<u64>) {
        if self.account.is_some() {
            self.bytes = self.bytes.saturating_mul(2).min(file.engine.allowance.share().max(self.bytes));
        }
        self.top_up(file, rest, None);
    }

    /// The reader has claimed the first block of `rest` in `run`, which this extends and starts.
    pub(super) fn missed(&mut self, file: &CachedFile, rest: Range<u64>, run: Run) {
        // What was in memory when it was considered may have left since.
        self.planned = 0;
        self.top_up(file, rest, Some(run));
    }

    /// Asks for the start of a range that has no reader yet.
    pub(super) fn prefetch(mut self, file: &CachedFile, range: Range<u64>) {
        let blocks = file.blocks(range);
        let (window, request) = self.sizes(file);
        self.planned = blocks.start;
        self.request(file, blocks.end.min(blocks.start + window), request, None);
    }

    fn top_up(&mut self, file: &CachedFile, rest: Range<u64>, run: Option<Run>) {
        let blocks = file.blocks(rest);
        self.planned = self.planned.max(blocks.start + 1);
        if self.planned < blocks.end {
            let (window, request) = self.sizes(file);
            let horizon = blocks.end.min(blocks.start + 1 + window);
            // Only whole requests are made, or they would shrink to the pace of the reader.
            let room = horizon.saturating_sub(self.planned);
            let end = if horizon == blocks.end || run.is_some() { horizon } else { horizon - room % request };
            return self.request(file, end, request, run);
        }
        run.into_iter().for_each(Run::start);
    }

    /// The window and the size of a request, in blocks.
    fn sizes(&self, file: &CachedFile) -> (u64, u64) {
        let block_size = file.engine.block_size;
        if !file.fetcher.can_seek() {
            // Half of the share, so that a lack of tickets does not cut the one request into many.
            let blocks = (file.engine.allowance.share() / 2 / block_size).clamp(1, MAX_BLOCKS);
            return (blocks, blocks);
        }
        let window = self.bytes.min(file.engine.allowance.share());
        let blocks = window.div_ceil(block_size).min(MAX_BLOCKS);
        let request = (window / REQUESTS).clamp(MIN_REQUEST, MAX_REQUEST) / block_size;
        (blocks, request.min(blocks / 2).max(1))
    }

    /// Asks for the missing blocks before `end`, in runs of up to `request`, while the allowance lasts.
    fn request(&mut self, file: &CachedFile, end: u64, request: u64, mut run: Option<Run>) {
        let memory = &file.engine.memory;
        while self.planned < end {
            let key = file.key.block(self.planned);
            let is_missing = !memory.has(&key);
            run.take_if(|run| !is_missing || run.len() >= request).into_iter().for_each(Run::start);
            if is_missing {
                let Some(ticket) = self.ticket(file, memory.charge(&key)) else { break };
                if !run.get_or_insert_with(|| Run::new(file)).claim(key.index, Some(ticket)) {
                    run.take().into_iter().for_each(Run::start);
                }
            }
            self.planned += 1;
        }
        run.into_iter().for_each(Run::start);
    }

    fn ticket(&mut self, file: &CachedFile, bytes: u64) -> Option<Ticket> {
        let engine = &file.engine;
        engine.allowance.leave_room(engine.room_to_spare());
        let account = self.account.get_or_insert_with(|| engine.allowance.open_account());
        account.take(bytes).or_else(|| {
            engine.memory.sweep();
            account.take(bytes)
        })
    }
}
