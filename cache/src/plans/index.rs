//! Finding the items of a plan that touch a range of a file.

use std::collections::BTreeSet;
use std::ops::Range;

/// Bounds the work for a file that a plan names thousands of times, or a block that holds thousands of items.
const MAX_CANDIDATES: usize = 256;

/// Items are sorted by their start within classes of length. So those that can reach into a range begin at most
/// their class's length before it.
#[derive(Debug, Default)]
pub(super) struct Index {
    entries: BTreeSet<(IndexKey, u64)>,
    /// A bit for each class that has had an item.
    classes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct IndexKey {
    /// The file, in any version.
    place: u64,
    /// The item is at most `4^class` bytes long.
    class: u32,
    start: u64,
}

impl IndexKey {
    pub(super) fn new(place: u64, range: &Range<u64>) -> Self {
        let bits = u64::BITS - range.end.saturating_sub(range.start).saturating_sub(1).leading_zeros();
        Self { place, class: bits.div_ceil(2), start: range.start }
    }
}

impl Index {
    pub(super) fn insert(&mut self, key: IndexKey, position: u64) {
        self.classes |= 1 << key.class;
        self.entries.insert((key, position));
    }

    pub(super) fn remove(&mut self, key: IndexKey, position: u64) {
        self.entries.remove(&(key, position));
    }

    /// The positions of the items that may overlap `range`.
    pub(super) fn candidates(&self, place: u64, range: &Range<u64>) -> impl Iterator<Item = u64> {
        let classes = (0..=u64::BITS / 2).filter(|class| self.classes >> class & 1 == 1);
        classes.flat_map(move |class| {
            let longest = 1_u64.checked_shl(2 * class).unwrap_or(u64::MAX);
            let bound = |start| (IndexKey { place, class, start }, 0);
            let nearby = self.entries.range(bound(range.start.saturating_sub(longest - 1))..bound(range.end));
            nearby.take(MAX_CANDIDATES).map(|&(_, position)| position)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_that_overlaps_is_a_candidate() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut range = || {
            let (start, longest) = (rng.u64(..1 << 16), 2 << rng.u8(..18));
            start..if rng.u8(..20) == 0 { u64::MAX } else { start + rng.u64(1..longest) }
        };
        let (mut index, items) = (Index::default(), Vec::from_iter((0..200).map(|_| range())));
        for (position, item) in (0..).zip(&items) {
            index.insert(IndexKey::new(position % 2, item), position);
        }
        for read in (0..500).map(|_| range()) {
            let found: BTreeSet<_> = index.candidates(0, &read).collect();
            for (position, item) in (0..).zip(&items) {
                let overlaps = item.start < read.end && read.start < item.end;
                match position % 2 {
                    0 => assert!(!overlaps || found.contains(&position)),
                    _ => assert!(!found.contains(&position)),
                }
            }
        }
    }
}
