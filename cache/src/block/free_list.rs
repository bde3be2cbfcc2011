//! Free ranges of addresses, joined where they touch.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Debug, Default)]
pub(super) struct FreeList {
    /// The end of each range, by its start.
    ends: BTreeMap<u64, u64>,
    /// The length and the start of each range.
    by_length: BTreeSet<(u64, u64)>,
    bytes: u64,
}

impl FreeList {
    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds a range, and returns the one that it has become a part of.
    pub(super) fn insert(&mut self, mut range: Range<u64>) -> Range<u64> {
        if let Some((&start, &end)) = self.ends.range(..range.start).next_back()
            && end == range.start
        {
            self.remove(start..end);
            range.start = start;
        }
        if let Some(&end) = self.ends.get(&range.end) {
            self.remove(range.end..end);
            range.end = end;
        }
        self.add(range.clone());
        range
    }

    /// Takes `length` bytes from the shortest range that has them, which leaves the long ones for large blocks.
    pub(super) fn take(&mut self, length: u64) -> Option<Range<u64>> {
        let &found = self.by_length.range((length, 0)..).next()?;
        Some(self.split(found, length))
    }

    /// Takes at most `length` bytes from the longest range.
    pub(super) fn take_longest(&mut self, length: u64) -> Option<Range<u64>> {
        let &found = self.by_length.last()?;
        Some(self.split(found, length.min(found.0)))
    }

    fn split(&mut self, (available, start): (u64, u64), length: u64) -> Range<u64> {
        self.remove(start..start + available);
        if available > length {
            self.add(start + length..start + available);
        }
        start..start + length
    }

    fn add(&mut self, range: Range<u64>) {
        self.ends.insert(range.start, range.end);
        self.by_length.insert((range.end - range.start, range.start));
        self.bytes += range.end - range.start;
    }

    fn remove(&mut self, range: Range<u64>) {
        self.ends.remove(&range.start);
        self.by_length.remove(&(range.end - range.start, range.start));
        self.bytes -= range.end - range.start;
    }
}
