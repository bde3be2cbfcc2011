//! How much room all that has been read would take, from a sample of bounded size.
//!
//! A block is in the sample with a chance that is proportional to its size, so a few large files among
//! many small ones are not left to luck. Until the sample is full, the sums are exact.

use std::collections::BTreeMap;

use crate::key::BlockKey;

/// The standard error is about the inverse of this number's square root.
const MAX_BLOCKS: usize = 8192;

/// The room that blocks take in each tier, with their bookkeeping.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Footprint {
    pub(crate) memory: u64,
    pub(crate) disk: u64,
}

#[derive(Debug, Default)]
pub(crate) struct WorkingSet {
    /// By file and offset, whatever the version.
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
    pub(crate) fn total(&self) -> Footprint {
        self.total
    }

    pub(crate) fn read(&mut self, key: &BlockKey, size: Footprint) {
        let file = key.file.place();
        // The parts that this block takes the place of, and what a longer version had beyond this one's end.
        for gone in [key.range.clone(), key.file.size()..u64::MAX] {
            while let Some((&place, _)) = self.sample.range((file, gone.start)..(file, gone.end)).next() {
                self.remove(place);
            }
        }
        let block = Sampled { lot: key.place() as f64 / u64::MAX as f64, size };
        if block.is_drawn(self.threshold) {
            self.sample.insert((file, key.range.start), block);
            self.total.add(block.stands_for(self.threshold));
        }
        while self.sample.len() > MAX_BLOCKS {
            self.thin();
        }
    }

    fn remove(&mut self, place: (u64, u64)) {
        if let Some(block) = self.sample.remove(&place) {
            let share = block.stands_for(self.threshold);
            self.total.memory = self.total.memory.saturating_sub(share.memory);
            self.total.disk = self.total.disk.saturating_sub(share.disk);
        }
    }

    fn thin(&mut self) {
        let least = self.sample.values().map(|block| block.size.memory).min().unwrap_or(1);
        self.threshold = self.threshold.max(least as f64) * 1.25;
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
    use super::*;
    use crate::{FileKey, Signature};

    #[test]
    fn a_sample_of_skewed_sizes_is_within_three_percent() {
        let size = |file: u64| if file.is_multiple_of(500) { 1 << 20 } else { 700 + file % 5000 };
        let mut set = WorkingSet::default();
        for version in ["1", "2"] {
            for file in 0..60_000 {
                let key = FileKey::new("", &file.to_string(), Signature::new(version, 1)).block(0..1);
                set.read(&key, Footprint { memory: size(file), disk: size(file).next_multiple_of(4096) });
            }
        }
        let memory: u64 = (0..60_000).map(size).sum();
        let disk: u64 = (0..60_000).map(|file| size(file).next_multiple_of(4096)).sum();
        assert!(set.sample.len() <= MAX_BLOCKS);
        assert!(set.total.memory.abs_diff(memory) < memory * 3 / 100, "{:?}, {memory}", set.total);
        assert!(set.total.disk.abs_diff(disk) < disk * 3 / 100, "{:?}, {disk}", set.total);
    }
}
