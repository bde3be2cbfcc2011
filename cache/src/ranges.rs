//! Arithmetic on ranges of bytes.

use std::ops::Range;

use smallvec::SmallVec;

pub(crate) type Ranges = SmallVec<[Range<u64>; 4]>;

pub(crate) fn length(range: &Range<u64>) -> u64 {
    range.end.saturating_sub(range.start)
}

pub(crate) fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

pub(crate) fn encloses(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// The bytes of `within` that any of `ranges` holds, as sorted ranges that do not touch.
pub(crate) fn union<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>, within: &Range<u64>) -> Ranges {
    let mut merged: Ranges =
        ranges.into_iter().map(|range| overlap(range, within)).filter(|range| !range.is_empty()).collect();
    merged.sort_unstable_by_key(|range| range.start);
    merged.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    merged
}

/// How many bytes of `within` any of `ranges` holds.
pub(crate) fn covered<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>, within: &Range<u64>) -> u64 {
    union(ranges, within).iter().map(length).sum()
}

/// The part of `within` around `offset` that none of `ranges` holds. None of them may hold `offset`.
pub(crate) fn gap(ranges: &[Range<u64>], offset: u64, within: &Range<u64>) -> Range<u64> {
    let start =
        ranges.iter().map(|range| range.end).filter(|&end| end <= offset).fold(within.start, u64::max);
    let end =
        ranges.iter().map(|range| range.start).filter(|&start| start > offset).fold(within.end, u64::min);
    start..end
}
