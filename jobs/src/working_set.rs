//! How much room all that has been read would take, from a sample of bounded size.
//!
//! A block is in the sample with a chance that is proportional to its size, so a few large files among
//! many small ones are not left to luck. Until the sample is full, the sums are exact.

use std::collections::BTreeMap;
use std::ops::Range;

/// The standard error is about the inverse of this number's square root.
const MAX_BLOCKS: usize = 4096;

/// The room that blocks take in each tier, with their bookkeeping.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Footprint {
    /// Bytes of memory.
    pub memory: u64,
    /// Bytes of the disk tier.
    pub disk: u64,
}

/// Where a block lies, whatever the version of its file.
#[derive(Debug, Clone)]
pub struct Place {
    /// A hash of the file's name.
    pub file: u64,
    /// The file's size.
    pub size: u64,
    /// The block's part of it.
    pub range: Range<u64>,
    /// A hash of the name and the range.
    pub hash: u64,
}

/// A set of blocks, of which only the room is asked.
#[derive(Debug, Clone, Default)]
pub struct WorkingSet {
    /// By file and offset.
    sample: BTreeMap<(u64, u64), Sampled>,
    /// Blocks of this size are sure to be in the sample, and each smaller one there stands for this much.
    threshold: f64,
    total: Footprint,
}

#[derive(Debug, Clone, Copy)]
struct Sampled {
    /// From 0 to 1, and the same for every read of the block.
    lot: f64,
    size: Footprint,
}

impl Sampled {
    fn is_drawn(&self, threshold: f64) -> bool {
        self.lot * threshold < self.size.memory as f64
    }

    fn stands_for(&self, threshold: f64) -> Footprint {
        let blocks = (threshold / self.size.memory as f64).max(1.0);
        let scaled = |bytes: u64| (bytes as f64 * blocks) as u64;
        Footprint { memory: scaled(self.size.memory), disk: scaled(self.size.disk) }
    }
}

impl WorkingSet {
    /// The room that all its blocks take.
    pub fn total(&self) -> Footprint {
        self.total
    }

    /// Adds a block, unless it is there.
    pub fn add(&mut self, place: &Place, size: Footprint) {
        let file = place.file;
        // The parts that this block takes the place of, and what a longer version had beyond this one's end.
        for gone in [place.range.clone(), place.size..u64::MAX] {
            while let Some((&place, _)) = self.sample.range((file, gone.start)..(file, gone.end)).next() {
                self.remove(place);
            }
        }
        let block = Sampled { lot: place.hash as f64 / u64::MAX as f64, size };
        if block.is_drawn(self.threshold) {
            self.sample.insert((file, place.range.start), block);
            self.total.add(block.stands_for(self.threshold));
        }
        while self.sample.len() > MAX_BLOCKS {
            let least = self.sample.values().map(|block| block.size.memory).min().unwrap_or(1);
            self.raise_threshold(self.threshold.max(least as f64) * 1.25);
        }
    }

    /// The room that the blocks of several sets take. One that they share counts once.
    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Footprint {
        let mut all = Self::default();
        for set in sets {
            all.sample.extend(&set.sample);
            all.raise_threshold(all.threshold.max(set.threshold));
        }
        all.total
    }

    fn remove(&mut self, place: (u64, u64)) {
        if let Some(block) = self.sample.remove(&place) {
            let share = block.stands_for(self.threshold);
            self.total.memory = self.total.memory.saturating_sub(share.memory);
            self.total.disk = self.total.disk.saturating_sub(share.disk);
        }
    }

    fn raise_threshold(&mut self, threshold: f64) {
        self.threshold = threshold;
        self.sample.retain(|_, block| block.is_drawn(self.threshold));
        self.total = Footprint::default();
        self.sample.values().for_each(|block| self.total.add(block.stands_for(self.threshold)));
    }
}

impl Footprint {
    fn add(&mut self, other: Self) {
        self.memory = self.memory.saturating_add(other.memory);
        self.disk = self.disk.saturating_add(other.disk);
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;

    fn size(file: u64) -> u64 {
        if file.is_multiple_of(500) { 1 << 20 } else { 700 + file % 5000 }
    }

    fn set_of(files: impl Iterator<Item = u64>) -> WorkingSet {
        let mut set = WorkingSet::default();
        for file in files {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(file);
            let place = Place { file, size: 1, range: 0..1, hash };
            set.add(&place, Footprint { memory: size(file), disk: size(file).next_multiple_of(4096) });
        }
        set
    }

    #[test]
    fn a_sample_of_skewed_sizes_is_within_three_percent() {
        let twice = set_of((0..60_000).chain(0..60_000));
        let overlapping = WorkingSet::union([&set_of(0..40_000), &set_of(30_000..60_000), &set_of(5..9)]);
        let memory: u64 = (0..60_000).map(size).sum();
        let disk: u64 = (0..60_000).map(|file| size(file).next_multiple_of(4096)).sum();
        assert!(twice.sample.len() <= MAX_BLOCKS);
        for total in [twice.total, overlapping] {
            assert!(total.memory.abs_diff(memory) < memory * 3 / 100, "{total:?}, {memory}");
            assert!(total.disk.abs_diff(disk) < disk * 3 / 100, "{total:?}, {disk}");
        }
    }
}
