//! Which parts of files each tier holds, at a cost that does not grow with their size.

use std::ops::Range;

use tensorweir_inspect::Slice;

use crate::cache::BlockCache;
use crate::file::CachedFile;
use crate::key::FileKey;
use crate::ranges::{covered, length};

const SLICES: u64 = 64;

/// How many cells one call looks for in each tier, unless that leaves less than one for each slice.
const PROBES: u64 = 1 << 17;

/// Where one version of a file is cached.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Coverage {
    /// How much is in memory.
    pub memory_bytes: u64,
    /// How much is in the disk tier.
    pub disk_bytes: u64,
    /// At most 64 slices of as many blocks each as can be, from the file's start to its end.
    pub map: Vec<Slice>,
}

impl BlockCache {
    /// Where each of `files` is cached. Of files with very many blocks, an even sample is looked for.
    #[doc(hidden)]
    pub fn coverage(&self, files: &[CachedFile]) -> Vec<Coverage> {
        let (engine, probes) = (&self.engine, PROBES / files.len().max(1) as u64);
        let cover = |CachedFile(file): &CachedFile| {
            let layout = Layout { file: &file.key, block_size: engine.block_size, probes };
            let in_memory =
                layout.shares(|cell| covered(&engine.memory.ranges_at(&file.key, cell.start), cell));
            let on_disk = layout.shares(|cell| covered(&file.on_disk(cell), cell));
            let mut coverage = Coverage::default();
            for ((bytes, memory), (_, disk)) in in_memory.into_iter().zip(on_disk) {
                let part = |share: f64| ((share * bytes as f64).round() as u64).min(bytes);
                coverage.memory_bytes += part(memory);
                coverage.disk_bytes += part(disk);
                let mut slice = Slice::default();
                (slice.memory, slice.disk) = (memory, disk);
                coverage.map.push(slice);
            }
            coverage
        };
        files.iter().map(cover).collect()
    }
}

/// How a file is cut into slices, and how many of its cells are looked for.
struct Layout<'a> {
    file: &'a FileKey,
    block_size: u64,
    probes: u64,
}

impl Layout<'_> {
    /// The size of each slice, and the share of it that a tier holds, given how much that has of a cell.
    fn shares(&self, mut held_of: impl FnMut(&Range<u64>) -> u64) -> Vec<(u64, f64)> {
        let cells = self.file.size().div_ceil(self.block_size);
        let slices = cells.min(SLICES);
        let cell = |index: u64| self.file.cell(index * self.block_size, self.block_size);
        let share = |slice: Range<u64>| {
            let (mut held, mut seen) = (0, 0);
            for part in parts(slice.clone(), (self.probes / slices).clamp(1, slice.end - slice.start)) {
                let probed = cell(part.start.midpoint(part.end - 1));
                seen += length(&probed);
                held += held_of(&probed);
            }
            (cell(slice.end - 1).end - cell(slice.start).start, held as f64 / seen as f64)
        };
        parts(0..cells, slices).map(share).collect()
    }
}

/// `range` in `count` parts whose lengths differ by one at most.
fn parts(range: Range<u64>, count: u64) -> impl Iterator<Item = Range<u64>> {
    let length = u128::from(range.end - range.start);
    let edge = move |part: u64| range.start + (length * u128::from(part) / u128::from(count)) as u64;
    (0..count).map(move |part| edge(part)..edge(part + 1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Signature;

    #[test]
    fn a_file_of_any_size_costs_only_its_probes() {
        for (size, slices) in [(0, 0), (1, 1), (4097, 2), (1 << 40, 64), (u64::MAX, 64)] {
            let layout = Layout {
                file: &FileKey::new("", "", Signature::new("", size)),
                block_size: 4096,
                probes: 256,
            };
            let mut probes = 0;
            let shares = layout.shares(|cell| {
                probes += 1;
                if cell.start / 4096 < size.div_ceil(4096).div_ceil(2) { length(cell) } else { 0 }
            });
            assert!(probes <= 256);
            assert_eq!((shares.len(), shares.iter().map(|share| share.0).sum::<u64>()), (slices, size));
            assert_eq!(shares.iter().map(|share| share.1).sum::<f64>(), slices.div_ceil(2) as f64, "{size}");
        }
    }
}
