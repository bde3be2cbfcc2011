//! Asking for blocks before their reader gets to them.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::block::charge;
use crate::fetch::{self, Batch};
use crate::open_file::OpenFile;
use crate::quota::Ticket;
use crate::readahead::{Sizes, Window};
use crate::sizing::{self, Want};

/// The read-ahead of one request.
#[derive(Debug)]
pub(crate) struct ReadAhead {
    scope: Scope,
    rounds_out: bool,
    /// The most bytes to be ahead by, whatever the allowance is.
    pub(crate) most: u64,
}

#[derive(Debug)]
enum Scope {
    Request(Window),
    /// Shared by the requests of one sequential reader.
    Stream(Arc<Mutex<Window>>),
}

/// A reader's window, with what is left of its request.
pub(crate) struct Prefetcher<'a> {
    file: &'a OpenFile,
    window: &'a mut Window,
    rest: Range<u64>,
    rounds_out: bool,
    most: u64,
}

impl ReadAhead {
    pub(crate) fn new(file: &OpenFile, range: &Range<u64>) -> Self {
        let block_size = file.engine.block_size;
        let stream = file.engine.streams.follow(&file.key, range, block_size);
        Self {
            scope: stream.map_or_else(|| Scope::Request(Window::for_request()), Scope::Stream),
            rounds_out: sizing::rounds_out(range, file.size(), block_size),
            most: u64::MAX,
        }
    }

    /// Whether another request will probably go on where this one ends.
    pub(crate) fn is_sequential(&self) -> bool {
        matches!(self.scope, Scope::Stream(_))
    }

    /// About what a miss at the start of `rest` would have fetched, however much memory there is.
    pub(crate) fn usual_want(&self, rest: &Range<u64>) -> Want {
        Want { range: rest.clone(), rounds_out: self.rounds_out || self.is_sequential(), ..Want::default() }
    }

    pub(crate) fn with<T>(
        &mut self,
        file: &OpenFile,
        rest: &Range<u64>,
        act: impl FnOnce(Prefetcher<'_>) -> T,
    ) -> T {
        let (rest, rounds_out, most) = (rest.clone(), self.rounds_out, self.most);
        match &mut self.scope {
            Scope::Request(window) => act(Prefetcher { file, window, rest, rounds_out, most }),
            Scope::Stream(window) => {
                act(Prefetcher { file, window: &mut window.lock(), rest, rounds_out, most })
            }
        }
    }
}

/// Asks for the first window of a range that has no reader yet.
pub(crate) fn prefetch(file: &OpenFile, range: Range<u64>) {
    let mut window = Window::for_request();
    (window.considered_to, window.is_disk_slow) = (range.start, true);
    let rounds_out = sizing::rounds_out(&range, file.size(), file.engine.block_size);
    let from = file.cell(range.start).start;
    Prefetcher { file, window: &mut window, rest: range, rounds_out, most: u64::MAX }.top_up(from, None);
}

impl Prefetcher<'_> {
    /// What to fetch for a reader that has missed.
    pub(crate) fn want(&mut self) -> Want {
        let Self { file, window, .. } = self;
        // The blocks of small files are read in one go, however many there are.
        if file.size() > file.engine.block_size {
            window.hold.get_or_insert_with(|| file.engine.in_use.hold());
        }
        Want {
            range: self.rest.clone(),
            reach: self.window.reach(),
            rounds_out: self.is_wide(),
            limit: self.limit(),
        }
    }

    /// The reader is in a block of `length` bytes.
    pub(crate) fn advanced(mut self, length: u64) {
        if let Some(quota) = &self.window.quota {
            quota.note_movement();
        }
        self.hold(length);
        self.top_up(self.cell_end(), None);
    }

    /// The reader has found its block still on its way.
    pub(crate) fn waited(mut self) {
        self.window.grow();
        self.top_up(self.cell_end(), None);
    }

    /// The reader has claimed its block in `batch`, which this extends and starts.
    pub(crate) fn extend_and_start(mut self, batch: Batch) {
        let block = batch.range();
        self.hold(block.end - block.start);
        self.window.is_disk_slow |= self.file.is_on_disk(&block);
        // What was in memory when it was considered may have left since.
        self.window.considered_to = 0;
        self.top_up(self.cell_end(), Some(batch));
    }

    fn cell_end(&self) -> u64 {
        self.file.cell(self.rest.start).end
    }

    fn hold(&mut self, length: u64) {
        if let Some(hold) = &mut self.window.hold {
            hold.set(length);
        }
    }

    fn limit(&self) -> Option<u64> {
        self.window.hold.as_ref()?.limit(self.file.engine.block_size)
    }

    /// Parts are no gain from an origin that sends each of them from the start of the file.
    fn is_wide(&self) -> bool {
        self.rounds_out || !self.file.fetcher.can_seek()
    }

    /// Where the reader is expected to stop. Beyond its request, only whole cells are worth a guess.
    fn expected_end(&self) -> u64 {
        let reach = self.window.reach();
        let guess = self.rest.end.saturating_add(reach);
        if reach > 0 && (guess >= self.file.size() || !self.file.fetcher.can_seek()) {
            return self.file.size();
        }
        (guess - guess % self.file.engine.block_size).max(self.rest.end)
    }

    /// Fills the window that begins at `from`. Starts `batch` in any case.
    fn top_up(&mut self, from: u64, mut batch: Option<Batch>) {
        self.window.considered_to = self.window.considered_to.max(from);
        let expected_end = self.expected_end();
        // Where memory is too short for the blocks that readers are in, it has none for later ones.
        if self.window.considered_to < expected_end && self.limit().is_none() {
            let (engine, can_seek) = (&self.file.engine, self.file.fetcher.can_seek());
            let is_certain = expected_end == self.rest.end || expected_end == self.file.size();
            let limit = engine.allowance.limit().min(if is_certain { u64::MAX } else { expected_end - from });
            let Sizes { window, request } =
                self.window.sizes(limit.min(self.most), engine.block_size, can_seek);

            let mut end = expected_end.min(from.saturating_add(window * engine.block_size));
            // Only whole requests are made, or they would shrink to the pace of the reader.
            if !(is_certain && end == expected_end) && batch.is_none() {
                end -= end.saturating_sub(self.window.considered_to) % (request * engine.block_size);
            }
            self.claim_until(end, expected_end, request as usize, &mut batch);
        }
        if let Some(batch) = batch {
            fetch::start(batch);
        }
    }

    /// Asks for the missing blocks before `end`, in batches of up to `request`, while the allowance lasts. The
    /// last batch is left in `batch`.
    fn claim_until(&mut self, end: u64, expected_end: u64, request: usize, batch: &mut Option<Batch>) {
        let file = self.file;
        while self.window.considered_to < end {
            let offset = self.window.considered_to;
            let rest_of_cell = offset..file.cell(offset).end;
            if let Some(slot) = file.engine.memory.find(&file.key, &(offset..offset + 1)) {
                self.window.considered_to = slot.range().end;
                continue;
            }
            if !self.window.is_disk_slow && file.is_on_disk(&rest_of_cell) {
                self.window.considered_to = rest_of_cell.end;
                continue;
            }
            let Some(ticket) = self.ticket(charge(&file.key.block(rest_of_cell))) else { return };
            let want = Want { range: offset..expected_end, rounds_out: self.is_wide(), ..Want::default() };
            // Another reader may have claimed it meanwhile, which the next round finds.
            let Some(claim) = file.claim(&want) else { continue };
            self.window.considered_to = claim.key.range.end;

            let is_closed =
                |batch: &mut Batch| batch.len() >= request || batch.range().end != claim.key.range.start;
            if let Some(closed) = batch.take_if(is_closed) {
                fetch::start(closed);
            }
            match batch {
                Some(batch) => batch.push(claim, Some(ticket)),
                None => *batch = Some(Batch::new(file, claim, Some(ticket))),
            }
        }
    }

    fn ticket(&mut self, bytes: u64) -> Option<Ticket> {
        let (engine, namespace) = (&self.file.engine, self.file.key.namespace());
        // With a disk, a block that read-ahead pushes out costs only a read from there.
        engine.allowance.leave_room(engine.memory.precious_room().filter(|_| engine.disk.is_none()));
        let open = || engine.allowance.reader_quota(engine.origins.quota(namespace));
        let quota = self.window.quota.get_or_insert_with(open);
        quota.take(bytes).or_else(|| {
            engine.memory.sweep();
            quota.take(bytes)
        })
    }
}
