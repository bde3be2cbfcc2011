//! Which parts of files each tier holds, at a cost that does not grow with their size.

use std::ops::Range;

use tensorweir_monitoring::inspect::Slice;

use crate::key::BlockKey;
use crate::{BlockCache, CachedFile, FileKey};

const SLICES: u64 = 64;

/// How many blocks one call looks for, unless that leaves less than one for each slice.
const MEMORY_PROBES: u64 = 1 << 17;
const DISK_PROBES: u64 = 1 << 14;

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
    ///
    /// The disk tier has no index, so this blocks while it is asked, for a second at most. Files that it has
    /// not got to by then count as missing from it.
    #[doc(hidden)]
    pub fn coverage(&self, files: &[CachedFile]) -> Vec<Coverage> {
        let (engine, count) = (self.engine(), files.len().max(1) as u64);
        let layout = |file: &CachedFile, probes: u64| Layout {
            file: file.key.clone(),
            block_size: engine.block_size,
            probes: probes / count,
        };
        let stored: Vec<_> =
            files.iter().map(|file| file.disk().map(|_| layout(file, DISK_PROBES))).collect();
        let on_disk = engine.disk.as_ref().map(|disk| disk.survey(stored)).unwrap_or_default();

        let cover = |(at, file): (usize, &CachedFile)| {
            let in_memory = layout(file, MEMORY_PROBES).shares(|key| engine.memory.is_ready(key));
            let mut coverage = Coverage::default();
            for (index, (bytes, memory)) in in_memory.into_iter().enumerate() {
                let disk = on_disk.get(at).and_then(|shares| shares.get(index)).map_or(0.0, |share| share.1);
                let part = |share: f64| ((share * bytes as f64).round() as u64).min(bytes);
                coverage.memory_bytes += part(memory);
                coverage.disk_bytes += part(disk);
                let mut slice = Slice::default();
                (slice.memory, slice.disk) = (memory, disk);
                coverage.map.push(slice);
            }
            coverage
        };
        files.iter().enumerate().map(cover).collect()
    }
}

/// The size of each slice of a file, and the share of it that a tier holds.
pub(crate) type Shares = Vec<(u64, f64)>;

/// How a file is cut into slices, and how many of its blocks are looked for.
pub(crate) struct Layout {
    file: FileKey,
    block_size: u64,
    probes: u64,
}

impl Layout {
    pub(crate) fn shares(&self, mut holds: impl FnMut(&BlockKey) -> bool) -> Shares {
        let blocks = self.file.size().div_ceil(self.block_size);
        let slices = blocks.min(SLICES);
        let span = |index: u64| self.file.block(index).span(self.block_size);
        let share = |slice: Range<u64>| {
            let (mut held, mut seen) = (0, 0);
            for part in parts(slice.clone(), (self.probes / slices).clamp(1, slice.end - slice.start)) {
                let key = self.file.block(part.start.midpoint(part.end - 1));
                let bytes = key.span(self.block_size);
                seen += bytes.end - bytes.start;
                held += if holds(&key) { bytes.end - bytes.start } else { 0 };
            }
            (span(slice.end - 1).end - span(slice.start).start, held as f64 / seen as f64)
        };
        parts(0..blocks, slices).map(share).collect()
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
                file: FileKey::new("", "", Signature::new("", size)),
                block_size: 4096,
                probes: 256,
            };
            let mut probes = 0;
            let shares = layout.shares(|key| {
                probes += 1;
                key.index < size.div_ceil(4096).div_ceil(2)
            });
            assert!(probes <= 256);
            assert_eq!((shares.len(), shares.iter().map(|share| share.0).sum::<u64>()), (slices, size));
            assert_eq!(shares.iter().map(|share| share.1).sum::<f64>(), slices.div_ceil(2) as f64, "{size}");
        }
    }
}
