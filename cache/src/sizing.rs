//! How much of a cell to fetch for a reader that misses.
//!
//! A whole cell costs one request and serves every later read of it, but is wasted on a reader of one column or
//! one record. So a fetch takes at most twice what was asked for and 64 KiB more, until the parts that a cell
//! already has show that it is read densely. Those parts are all the evidence there is: a cell whose parts are
//! evicted before they add up would not stay whole either.
//!
//! A file is divided into cells of the block size. A block is a whole cell, or a part of one.

use std::ops::Range;

use crate::ranges::{covered, gap, length, overlap, union};

/// What a fetch may take beyond twice the bytes that were asked for. It arrives in about a millisecond.
pub(crate) const SLACK: u64 = 64 << 10;
/// Parts begin and end at multiples of this.
const GRAIN: u64 = 4 << 10;
/// A cell is read densely once it has this many parts, and they make up a 16th of it. Fewer are as likely to be
/// neighbouring columns.
const DENSE_PARTS: usize = 4;
const DENSE_SHARE: u64 = 16;
/// Bounds the work of finding a part, where cells are huge.
const MAX_PARTS: usize = 64;
/// Up to an 8th of a cell is downloaded again, if that makes one request and one block of all its gaps.
const REFETCHED_SHARE: u64 = 8;
/// A file up to this long that is read from its first byte is taken to be read whole, as images are.
const SMALL_FILE: u64 = 1 << 20;

/// What a reader is known to want.
#[derive(Debug, Clone, Default)]
pub(crate) struct Want {
    /// From the byte that it misses to the end of what it has asked for.
    pub(crate) range: Range<u64>,
    /// How far beyond that it has shown that it will go on.
    pub(crate) reach: u64,
    /// Whether its request is so long that whole cells at both ends add little.
    pub(crate) rounds_out: bool,
    /// The most that its block may take, when memory is short.
    pub(crate) limit: Option<u64>,
}

/// Whether a request for `range` is worth all the cells that it touches, in a file of `size`.
pub(crate) fn rounds_out(range: &Range<u64>, size: u64, block_size: u64) -> bool {
    let end = range.end.checked_next_multiple_of(block_size).unwrap_or(size).min(size);
    is_affordable(end - (range.start - range.start % block_size), length(range))
}

/// The range of `cell` to fetch, or `None` if a block in memory has or will have the first byte wanted.
pub(crate) fn choose(
    want: &Want,
    cell: &Range<u64>,
    size: u64,
    in_memory: &[Range<u64>],
    on_disk: &[Range<u64>],
) -> Option<Range<u64>> {
    let first = want.range.start;
    if in_memory.iter().any(|block| block.contains(&first)) {
        return None;
    }
    if length(cell) <= SLACK {
        return Some(cell.clone());
    }
    let mut parts: Vec<_> = in_memory.iter().chain(on_disk).map(|part| overlap(part, cell)).collect();
    parts.sort_unstable_by_key(|part| (part.start, part.end));
    parts.dedup();

    // What the disk has is read apart from what it lacks, so that none of it is downloaded.
    let stored = union(on_disk, cell).into_iter().find(|stored| stored.contains(&first));
    let (whole, avoided) = match &stored {
        Some(stored) => (stored, in_memory),
        None => (cell, &parts[..]),
    };
    let gap = gap(avoided, first, whole);
    let is_cheap_to_join = covered(avoided, whole) <= length(cell) / REFETCHED_SHARE;
    let widest = if is_cheap_to_join { whole.clone() } else { gap.clone() };

    let asked = overlap(&want.range, cell);
    let least = overlap(&to_grain(&(first..asked.end.saturating_add(want.reach))), &gap);
    if let Some(limit) = want.limit {
        return Some(least.start..least.end.min(least.start + limit));
    }
    let is_worth_it = want.rounds_out
        || is_affordable(length(&widest).saturating_sub(want.reach), length(&asked))
        || (first == 0 && size <= SMALL_FILE)
        || is_dense(&parts, length(&asked), cell);
    Some(if is_worth_it { widest } else { least })
}

/// As [`choose`], for a file whose size is not known yet and of which nothing is cached.
pub(crate) fn first_fetch(offset: u64, asked: Option<u64>, block_size: u64) -> Range<u64> {
    // No file is longer, and some servers refuse a number that does not fit 63 bits.
    let offset = offset.min(u64::MAX / 4);
    let cell = offset - offset % block_size..offset - offset % block_size + block_size;
    let Some(asked) = asked else { return cell };
    let range = offset..offset + asked.clamp(1, u64::MAX / 4);
    let want = Want { rounds_out: rounds_out(&range, u64::MAX, block_size), range, ..Want::default() };
    let chosen = choose(&want, &cell, u64::MAX, &[], &[]).unwrap_or(cell.clone());
    // From the start of a file the slack is spent, since it may be all that the file has.
    if offset == 0 { 0..chosen.end.max(SLACK).min(cell.end) } else { chosen }
}

fn is_affordable(fetched: u64, asked: u64) -> bool {
    fetched <= asked.saturating_mul(2).saturating_add(SLACK)
}

fn is_dense(parts: &[Range<u64>], asked: u64, cell: &Range<u64>) -> bool {
    let has_enough = covered(parts, cell) + asked >= length(cell) / DENSE_SHARE;
    (parts.len() >= DENSE_PARTS && has_enough) || parts.len() >= MAX_PARTS
}

fn to_grain(range: &Range<u64>) -> Range<u64> {
    range.start - range.start % GRAIN..range.end.checked_next_multiple_of(GRAIN).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ranges::encloses;

    #[test]
    fn a_choice_holds_the_first_byte_and_stays_in_its_cell() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let block_size = rng.u64(1..3 << 20);
            let cell = block_size..2 * block_size;
            let mut part = || {
                let (start, longest) = (rng.u64(cell.clone()), 2 << rng.u8(..21));
                start..start + rng.u64(1..longest)
            };
            let (range, mut in_memory, mut on_disk) =
                (part(), vec![part(), part()], vec![part(), part(), part()]);
            in_memory.truncate(rng.usize(..3));
            on_disk.truncate(rng.usize(..4));
            let limit = rng.bool().then_some(SLACK);
            let want = Want { range, reach: rng.u64(..2) << 17, rounds_out: rng.bool(), limit };
            match choose(&want, &cell, 10 * block_size, &in_memory, &on_disk) {
                None => assert!(in_memory.iter().any(|block| block.contains(&want.range.start))),
                Some(chosen) => assert!(chosen.contains(&want.range.start) && encloses(&cell, &chosen)),
            }
        }
    }
}
