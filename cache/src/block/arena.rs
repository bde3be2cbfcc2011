//! The memory of blocks: large mappings that are cut up, reused, and given back when they are idle.
//!
//! The system's allocator keeps a heap for each thread, and blocks drift between the threads that fetch them, so
//! each heap would grow as large as the budget. Nor could its memory be shown to another process.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::free_list::FreeList;
use super::segment::{PAGE, Segment};

/// A cache line, so that no two blocks share one.
const ALIGNMENT: u64 = 64;
/// An address is a segment's number above this many bits of offset. No segment is that long, so no two touch.
const OFFSET_BITS: u32 = 32;
const SEGMENT_BYTES: Range<u64> = 1 << 20..256 << 20;

#[derive(Debug)]
pub(super) struct Arena {
    segments: Vec<Arc<Segment>>,
    segment_bytes: u64,
    is_shareable: bool,
    /// Free, and still backed by pages. Using these again costs no faults.
    idle: FreeList,
    /// Free, and given back to the system or never used.
    released: FreeList,
}

/// Bytes that their holder alone may use, until it gives them to [`Arena::free`].
#[derive(Debug)]
pub(super) struct Allocation {
    segment: Arc<Segment>,
    addresses: Range<u64>,
    length: usize,
    is_new: bool,
}

/// Where bytes lie in the memory that a cache can share with other processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SharedPlace {
    /// The number of their segment.
    pub segment: usize,
    /// Where they begin in it.
    pub offset: usize,
}

impl Arena {
    pub(super) fn new(budget: u64, is_shareable: bool) -> Self {
        let segment_bytes = budget.clamp(SEGMENT_BYTES.start, SEGMENT_BYTES.end);
        let (segments, idle, released) = Default::default();
        Self { segments, segment_bytes, is_shareable, idle, released }
    }

    /// `length` is from 1 byte to 1 GiB.
    pub(super) fn allocate(&mut self, length: usize) -> io::Result<Allocation> {
        let bytes = (length as u64).next_multiple_of(ALIGNMENT);
        let (addresses, is_new) = match self.idle.take(bytes) {
            Some(addresses) => (addresses, false),
            None => (self.released.take(bytes).map_or_else(|| self.grow(bytes), Ok)?, true),
        };
        Ok(Allocation { segment: Arc::clone(self.segment(&addresses)), addresses, length, is_new })
    }

    pub(super) fn free(&mut self, allocation: Allocation) {
        self.idle.insert(allocation.addresses);
    }

    /// Gives idle memory back to the system until at most `limit` bytes are left.
    pub(super) fn trim(&mut self, limit: u64) {
        while self.idle.bytes() > limit {
            let excess = (self.idle.bytes() - limit).next_multiple_of(PAGE);
            let Some(taken) = self.idle.take_longest(excess) else { break };
            // A page at either end is free too if the rest of it was released before.
            let free = self.released.insert(taken.clone());
            let start = free.start.next_multiple_of(PAGE).max(taken.start / PAGE * PAGE);
            let end = (free.end / PAGE * PAGE).min(taken.end.next_multiple_of(PAGE));
            if start < end {
                // SAFETY: the pages lie within `free`, of which no allocation has any byte.
                unsafe { self.segment(&free).release(offset(start)..offset(end)) };
            }
        }
    }

    /// Where another process would find `bytes`, if they lie in a shareable segment.
    pub(super) fn locate(&self, bytes: &[u8]) -> Option<SharedPlace> {
        let mut shareable = self.segments.iter().enumerate().filter(|(_, segment)| segment.is_shareable());
        shareable.find_map(|(index, segment)| {
            Some(SharedPlace { segment: index, offset: segment.offset_of(bytes)? })
        })
    }

    /// A new handle on a shareable segment, through which it cannot be changed.
    pub(super) fn open_segment(&self, index: usize) -> io::Result<File> {
        self.segments.get(index).ok_or(io::ErrorKind::NotFound)?.open_read_only()
    }

    /// Maps another segment, and returns its first `bytes`.
    fn grow(&mut self, bytes: u64) -> io::Result<Range<u64>> {
        // A whole number of such blocks, so that a cache of large ones leaves no ends unused.
        let length = self.segment_bytes.next_multiple_of(bytes).next_multiple_of(PAGE);
        let start = (self.segments.len() as u64) << OFFSET_BITS;
        self.segments.push(Arc::new(Segment::new(length as usize, self.is_shareable)?));
        if length > bytes {
            self.released.insert(start + bytes..start + length);
        }
        Ok(start..start + bytes)
    }

    fn segment(&self, addresses: &Range<u64>) -> &Arc<Segment> {
        &self.segments[(addresses.start >> OFFSET_BITS) as usize]
    }
}

fn offset(address: u64) -> usize {
    (address % (1 << OFFSET_BITS)) as usize
}

impl Allocation {
    /// Prepares new memory for being written. This takes a while, so no lock should be held.
    pub(super) fn populate(&self) {
        if self.is_new {
            let start = offset(self.addresses.start);
            self.segment.populate(start..start + self.length);
        }
    }

    /// Zeros, or what an earlier block has left.
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes lie in a mapping that `self.segment` keeps alive, and mapped memory is initialized.
        // The arena gives them to nobody else, and releases none of them, until `self` is given back.
        unsafe { std::slice::from_raw_parts(self.start(), self.length) }
    }

    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and `&mut self` rules out any other reference to them.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.length) }
    }

    fn start(&self) -> *mut u8 {
        self.segment.start().wrapping_add(offset(self.addresses.start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_other_blocks_nor_trimming_touch_a_blocks_bytes() {
        for is_shareable in [false, true] {
            let (mut arena, mut rng) = (Arena::new(0, is_shareable), fastrand::Rng::with_seed(1));
            let mut live: Vec<(Allocation, u8)> = Vec::new();
            for _ in 0..5000 {
                if live.len() > rng.usize(..80) {
                    let (allocation, mark) = live.swap_remove(rng.usize(..live.len()));
                    assert!(allocation.bytes() == vec![mark; allocation.length]);
                    arena.free(allocation);
                } else {
                    let longest = 2 << rng.u8(..18);
                    let (mut allocation, mark) =
                        (arena.allocate(rng.usize(1..longest)).unwrap(), rng.u8(1..));
                    allocation.populate();
                    allocation.bytes_mut().fill(mark);
                    live.push((allocation, mark));
                }
                let limit = rng.u64(..1 << 20);
                arena.trim(limit);
                assert!(arena.idle.bytes() <= limit);
            }
            assert!(arena.segments.len() <= 4, "freed memory is used again");
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn idle_memory_is_reused_until_it_is_given_back() {
        for is_shareable in [false, true] {
            let mut arena = Arena::new(0, is_shareable);
            let mut block = arena.allocate(1 << 20).unwrap();
            block.bytes_mut().fill(1);
            for (limit, expected) in [(1 << 20, 1), (0, 0)] {
                arena.free(block);
                arena.trim(limit);
                block = arena.allocate(1 << 20).unwrap();
                assert!(block.bytes() == vec![expected; 1 << 20]);
            }
        }
    }
}
