//! One plan: its items in order, which of them have been read, and the window of those that are prefetched.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::index::{Index, IndexKey};

/// The most items that are prefetched and not yet read.
const MAX_ITEMS_AHEAD: u64 = 4096;
/// How far beyond the window a read still counts as the plan's. A loader's workers are spread over fewer items.
const MAX_READ_LEAD: u64 = 16_384;
/// Items are given up once the reader has read only later ones for this long, and at least a few of them.
const SKIP_PERIOD: Duration = Duration::from_secs(5);
const SKIP_READS: u32 = 4;
/// The pace is averaged over about this many items, and a new plan starts as if it had read a few.
const PACE_ITEMS: u64 = 2048;
const PACE_PRIOR: u64 = 64;

/// Items have positions, which count from 0.
#[derive(Debug)]
pub(super) struct Plan {
    /// From `head` on. The first is not done.
    items: VecDeque<Item>,
    head: u64,
    /// Of the items that are not done.
    index: Index,
    /// The first item that has not been prefetched at all.
    frontier: u64,
    /// Items before the frontier that may have more to prefetch.
    unfinished: BTreeSet<u64>,
    items_ahead: u64,
    bytes_ahead: u64,
    /// How many items are done.
    done: u64,
    /// The usual size of the files whose size was not known.
    usual_size: Option<u64>,
    period: Period,
    pub(super) last_read: Instant,
    /// The memory tier's count of reads and `done`, as they were a while ago.
    pace_since: Option<(u64, u64)>,
}

#[derive(Debug)]
struct Item {
    key: IndexKey,
    /// What is still to be read. It is empty once the item is done, and ends at `u64::MAX` until the size is known.
    unread: Range<u64>,
    prefetched_to: u64,
    /// Its part of `bytes_ahead`.
    charged: u64,
}

#[derive(Debug)]
struct Period {
    began: Instant,
    reads: u32,
    lowest_position: u64,
}

/// A part of an item that should be brought into memory now.
#[derive(Debug, Clone)]
pub struct Prefetch {
    /// The item's place in its plan, from 0.
    pub position: u64,
    /// The bytes, which may run past the end of the file.
    pub range: Range<u64>,
    /// What it has taken of the window.
    charged: u64,
}

/// How far a plan has come, in positions and counts of its items.
#[derive(Debug, Clone, Copy, Default)]
pub struct PlanProgress {
    /// All items before this one have been read or skipped.
    pub head: u64,
    /// No item from this one on has been prefetched.
    pub frontier: u64,
    /// How many items it has been given.
    pub length: u64,
    /// How many have been read or skipped.
    pub done: u64,
}

impl Plan {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            items: VecDeque::new(),
            head: 0,
            index: Index::default(),
            frontier: 0,
            unfinished: BTreeSet::new(),
            items_ahead: 0,
            bytes_ahead: 0,
            done: 0,
            usual_size: None,
            period: Period::new(now),
            last_read: now,
            pace_since: None,
        }
    }

    pub(super) fn progress(&self) -> PlanProgress {
        let Self { head, frontier, done, .. } = *self;
        PlanProgress { head, frontier, length: head + self.items.len() as u64, done }
    }

    pub(super) fn push(&mut self, place: u64, range: Range<u64>) {
        let (position, key) = (self.progress().length, IndexKey::new(place, &range));
        let is_empty = range.is_empty();
        self.index.insert(key, position);
        self.items.push_back(Item { key, prefetched_to: range.start, unread: range, charged: 0 });
        if is_empty {
            self.finish(position);
        }
    }

    pub(super) fn is_pending(&self, position: u64) -> bool {
        self.item(position).is_some_and(|item| !item.unread.is_empty())
    }

    /// The first item that is still to read any of `range`.
    pub(super) fn next_use(&self, place: u64, range: &Range<u64>) -> Option<u64> {
        let overlaps = |item: &Item| item.unread.start < range.end && range.start < item.unread.end;
        self.index
            .candidates(place, range)
            .filter(|&position| self.item(position).is_some_and(overlaps))
            .min()
    }

    /// The item that a read of `range` would be of, and how many others come before it.
    pub(super) fn item_for_read(&self, place: u64, range: &Range<u64>) -> Option<(u64, u64)> {
        let position = self.next_use(place, range)?;
        (position < self.frontier + MAX_READ_LEAD).then(|| (position, position - self.head))
    }

    /// Notes that `piece` of an item has been read, in a file of `size`.
    pub(super) fn note_read(&mut self, position: u64, piece: &Range<u64>, size: u64, now: Instant) {
        self.last_read = now;
        self.refund(position, piece.end - piece.start);
        // Parquet, zip and others are read from their end first, which leaves the rest to come.
        let is_footer =
            |item: &Item| piece.start > item.unread.start && piece.end >= item.unread.end.min(size);
        let rest = if self.item(position).is_some_and(is_footer) { 0..piece.start } else { piece.end..size };
        self.narrow(position, rest);

        // By the lowest position, since workers run ahead of each other and a stray read may be of any item.
        self.period.reads += 1;
        self.period.lowest_position = self.period.lowest_position.min(position);
        if self.period.reads >= SKIP_READS && now >= self.period.began + SKIP_PERIOD {
            while self.head < self.period.lowest_position {
                self.finish(self.head);
            }
            self.period = Period::new(now);
        }
    }

    /// What to prefetch next, in a part of at most `most` bytes, unless `window` bytes are ahead of the reader.
    pub(super) fn next_prefetch(&mut self, window: u64, most: u64) -> Option<Prefetch> {
        while self.bytes_ahead < window {
            let position = self.unfinished.pop_first().or_else(|| self.advance_frontier())?;
            // A few files tell what is usual, before many are asked for.
            let usual_size = self.usual_size.unwrap_or(window / 32);
            let Some(item) = self.item_mut(position) else { continue };
            let start = item.prefetched_to.max(item.unread.start);
            let range = start..item.unread.end.min(start.saturating_add(most));
            if range.is_empty() {
                continue;
            }
            let is_sized = item.unread.end != u64::MAX;
            let charged = if is_sized { range.end - range.start } else { usual_size };
            item.prefetched_to = range.end;
            item.charged += charged;
            if is_sized && range.end < item.unread.end {
                self.unfinished.insert(position);
            }
            self.bytes_ahead += charged;
            return Some(Prefetch { position, range, charged });
        }
        None
    }

    /// Notes that a prefetch found a file of `size`, and had to bring `brought` bytes into memory.
    pub(super) fn note_prefetched(&mut self, prefetch: &Prefetch, size: u64, brought: u64) {
        let position = prefetch.position;
        self.refund(position, prefetch.charged);
        let Some(item) = self.item_mut(position).filter(|item| !item.unread.is_empty()) else { return };
        let (was_sized, has_more) =
            (item.unread.end != u64::MAX, item.prefetched_to < item.unread.end.min(size));
        item.charged += brought;
        self.bytes_ahead += brought;
        if !was_sized {
            // No window is larger, and sums of it cannot overflow.
            let size = size.min(1 << 32);
            self.usual_size = Some(self.usual_size.map_or(size, |usual| (7 * usual + size) / 8));
        }
        self.unfinished.extend(has_more.then_some(position));
        self.narrow(position, 0..size);
    }

    /// How many reads of the memory tier will probably come before this item's, when there have been `reads`.
    pub(super) fn distance(&mut self, position: u64, reads: u64, plans: u64) -> u64 {
        let (reads_then, done_then) = self.pace_since.get_or_insert((reads, self.done));
        if self.done - *done_then > PACE_ITEMS {
            (*reads_then, *done_then) = (reads_then.midpoint(reads), done_then.midpoint(self.done));
        }
        // While the plan stands still this grows, so a job that has paused gives way to those that run.
        let reads = reads.saturating_sub(*reads_then) + PACE_PRIOR * plans;
        position.saturating_sub(self.head).saturating_mul(reads) / (self.done - *done_then + PACE_PRIOR)
    }

    fn advance_frontier(&mut self) -> Option<u64> {
        let position = self.frontier;
        if position == self.progress().length || self.items_ahead >= MAX_ITEMS_AHEAD {
            return None;
        }
        self.items_ahead += u64::from(self.is_pending(position));
        self.frontier += 1;
        Some(position)
    }

    /// Leaves only what lies within `bounds` to be read of an item.
    fn narrow(&mut self, position: u64, bounds: Range<u64>) {
        let Some(item) = self.item_mut(position) else { return };
        item.unread = item.unread.start.max(bounds.start)..item.unread.end.min(bounds.end);
        if item.unread.is_empty() {
            self.finish(position);
        }
    }

    fn refund(&mut self, position: u64, bytes: u64) {
        let Some(item) = self.item_mut(position) else { return };
        let bytes = bytes.min(item.charged);
        item.charged -= bytes;
        self.bytes_ahead -= bytes;
    }

    /// Marks an item as done, which it was not.
    fn finish(&mut self, position: u64) {
        self.refund(position, u64::MAX);
        let Some(item) = self.item_mut(position) else { return };
        item.unread = 0..0;
        let key = item.key;
        self.index.remove(key, position);
        self.items_ahead -= u64::from(position < self.frontier);
        self.done += 1;
        while self.items.pop_front_if(|item| item.unread.is_empty()).is_some() {
            self.head += 1;
        }
        self.frontier = self.frontier.max(self.head);
    }

    fn item(&self, position: u64) -> Option<&Item> {
        self.items.get(usize::try_from(position.checked_sub(self.head)?).ok()?)
    }

    fn item_mut(&mut self, position: u64) -> Option<&mut Item> {
        self.items.get_mut(usize::try_from(position.checked_sub(self.head)?).ok()?)
    }
}

impl Period {
    fn new(began: Instant) -> Self {
        Self { began, reads: 0, lowest_position: u64::MAX }
    }
}
