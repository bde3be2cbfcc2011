//! The disk tier, on real folders. All but `through_the_cache` use it directly.

mod eviction;
mod faults;
mod formats;
mod machine;
mod store;
mod through_the_cache;

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use self::machine::Machine;
use super::*;
use crate::disk::{DiskCache, DiskRead, DiskSettings};
use crate::metrics::TierGauges;

const BLOCK: u64 = 16 * KIB;
const LEDGER: &str = "weir-blocks-v2/ledger";

/// With memory enough that the write queue drops nothing.
fn open(dir: &TempDir, budget: u64) -> DiskCache {
    open_on(&Machine::new(), dir, budget, Eviction::Lru)
}

fn open_on(machine: &Machine, dir: &TempDir, budget: u64, eviction: Eviction) -> DiskCache {
    let settings = DiskSettings {
        dir: dir.path(),
        budget: Some(budget),
        memory: 256 * MIB,
        eviction,
        clock: Arc::new(machine.clone()),
        disk: Arc::new(machine.clone()),
        registry: &machine.registry,
        name: "test",
        gauges: TierGauges::new(&Registry::new(), "test", "disk").unwrap(),
    };
    DiskCache::new(settings).unwrap()
}

/// A version of a file, whose bytes follow from its key.
#[derive(Clone)]
struct Sample {
    key: FileKey,
    data: Bytes,
}

impl Sample {
    fn new(name: impl ToString, size: u64) -> Self {
        Self::version(name, "1", size)
    }

    fn version(name: impl ToString, validator: &str, size: u64) -> Self {
        let key = FileKey::new("bucket", &name.to_string(), Signature::new(validator, size));
        Self { data: noise(size, key.fingerprint()), key }
    }

    fn many(prefix: &str, count: usize, size: u64) -> Vec<Self> {
        (0..count).map(|index| Self::new(format!("{prefix}{index}"), size)).collect()
    }

    async fn keep(&self, disk: &DiskCache) {
        disk.keep(&self.key, 0, self.data.clone()).await;
    }

    async fn keep_part(&self, disk: &DiskCache, range: Range<usize>) {
        disk.keep(&self.key, range.start as u64, self.data.slice(range)).await;
    }

    async fn is_in(&self, disk: &DiskCache) -> bool {
        self.has_part(disk, 0..self.data.len()).await
    }

    /// Whether a read of `range` hits.
    async fn has_part(&self, disk: &DiskCache, range: Range<usize>) -> bool {
        disk.refresh().await;
        match disk.read(&self.key, range.start as u64, vec![0; range.len()]).await {
            DiskRead::Hit(bytes) => {
                assert!(bytes == self.data[range], "wrong bytes");
                true
            }
            DiskRead::Miss | DiskRead::Damaged => false,
        }
    }

    /// Reads it as a cache does, and says whether it hit.
    async fn read_through(&self, disk: &DiskCache) -> bool {
        let is_hit = self.is_in(disk).await;
        if !is_hit {
            disk.offer(&self.key, 0, self.data.clone());
            disk.flush().await;
        }
        is_hit
    }
}

async fn keep_all(disk: &DiskCache, samples: &[Sample]) {
    for batch in samples.chunks(32) {
        futures::future::join_all(batch.iter().map(|sample| sample.keep(disk))).await;
    }
}

async fn count_hits(disk: &DiskCache, samples: &[Sample]) -> usize {
    let mut hits = 0;
    for sample in samples {
        hits += usize::from(sample.is_in(disk).await);
    }
    hits
}

/// Everything under `folder`, in order.
fn walk(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.extend(paths.clone().iter().filter(|path| path.is_dir()).flat_map(|path| walk(path)));
    paths.sort();
    paths
}

fn files_ending(dir: &TempDir, extension: &str) -> Vec<PathBuf> {
    walk(dir.path()).into_iter().filter(|path| path.extension().is_some_and(|end| end == extension)).collect()
}

fn allocated(dir: &Path) -> u64 {
    walk(dir).iter().filter_map(|path| SystemDisk.stat(path).ok()).map(|stat| stat.allocated).sum()
}
