//! Replays traces through the real cache, with its read-ahead and bookkeeping, beside reference policies.
//!
//! Hits are judged by the bytes that the origin served, so reading ahead cannot pass for one.
//!
//! The `eviction` suite of `scripts/bench` compiles this file and `traces.rs` too, so they use only the public API.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures::{StreamExt, stream};
use tensorweir_monitoring::Registry;

use super::traces::*;
use super::{BlockCache, ByteStream, Eviction, Fetcher, FileKey, Signature};

const BLOCK: u64 = 64 << 10;
const LATENCY: Duration = Duration::from_millis(30);
const SHARD: u64 = 25;
const PIECES: u64 = 4;

/// What a workload's hits are measured against.
#[derive(Debug, Clone, Copy)]
pub(super) enum Yardstick {
    Optimum,
    Lru,
    /// The share of the data that fits.
    Share(f64),
}

pub(super) struct Workload {
    pub(super) name: &'static str,
    trace: Trace,
    /// Reads before the pattern has shown itself.
    unscored: usize,
    /// A file of several blocks is read in small pieces, and one of a single block whole.
    blocks_per_file: u64,
    pub(super) yardstick: Yardstick,
    pub(super) target: f64,
}

/// The workloads for a cache of `size` blocks, which is a multiple of 50.
pub(super) fn workloads(size: u64, seed: u64) -> Vec<Workload> {
    use Yardstick::*;
    let rng = &mut Rng::with_seed(seed);
    let shuffled = |rng: &mut Rng, first, blocks, count| epochs(Some(rng), first..first + blocks, 1, count);
    let files = |name, trace, unscored: u64, yardstick, target| {
        let unscored = (unscored * size) as usize;
        Workload { name, trace, unscored, blocks_per_file: 1, yardstick, target }
    };
    let shards = |name, trace| Workload { blocks_per_file: SHARD, ..files(name, trace, 4, Optimum, 0.95) };

    let new_dataset = [shuffled(rng, 0, 2 * size, 3), shuffled(rng, OTHER, 2 * size, 7)].concat();
    let in_use = shuffled(rng, 0, size * 4 / 5, 5);
    let scan =
        [in_use.clone(), (OTHER..OTHER + 4 * size).collect(), in_use[..in_use.len() / 5].to_vec()].concat();
    let hot = [shuffled(rng, 0, 2 * size, 8), zipf(rng, OTHER..OTHER + size / 4, 16 * size)];
    let two_jobs = [shuffled(rng, 0, size, 12), shuffled(rng, OTHER, 2 * size, 6)];
    let sharing: Vec<_> = (0..4).map(|_| shuffled(rng, 0, 2 * size, 4)).collect();
    vec![
        files("Shuffled epochs, half fits", shuffled(rng, 0, 2 * size, 5), 4, Optimum, 0.95),
        files("Shuffled epochs, a fifth fits", shuffled(rng, 0, 5 * size, 4), 10, Optimum, 0.95),
        files("Ordered epochs", epochs(None, 0..2 * size, 1, 5), 4, Optimum, 0.95),
        shards("Shuffled shards in small pieces", epochs(Some(rng), 0..2 * size, SHARD, 5)),
        shards("Ordered shards in small pieces", epochs(None, 0..2 * size, SHARD, 5)),
        files("Skewed reads", zipf(rng, 0..8 * size, 16 * size), 4, Lru, 0.97),
        files("Drifting reads", drift(rng, 24 * size, size * 3 / 10), 10, Lru, 0.97),
        files("A new dataset", new_dataset, 14, Optimum, 0.95),
        files("After a one-off scan", scan, 8, Optimum, 0.95),
        files("Epochs beside a hot set", mix(rng, hot), 12, Optimum, 0.9),
        files("Two jobs on different data", mix(rng, two_jobs), 8, Optimum, 0.9),
        files("Four jobs on the same data", mix(rng, sharing), 16, Share(0.5), 0.95),
    ]
}

#[derive(Debug, Default)]
struct Zeros(AtomicU64);

impl Fetcher for Zeros {
    fn fetch(&self, range: Range<u64>) -> ByteStream {
        static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];
        self.0.fetch_add(range.end - range.start, Relaxed);
        let count = ((range.end - range.start) / BLOCK) as usize;
        let blocks = move |()| stream::repeat(Ok(Bytes::from_static(&ZEROS))).take(count);
        stream::once(tokio::time::sleep(LATENCY)).flat_map(blocks).boxed()
    }
}

impl Workload {
    /// The hit ratio of the scored reads, and the cache as they leave it.
    pub(super) async fn replay(&self, eviction: Eviction, size: u64) -> (f64, BlockCache) {
        let builder = BlockCache::builder().registry(Registry::new()).block_size(BLOCK);
        let cache = builder.memory(size * BLOCK).eviction(eviction).build().unwrap();
        let (origin, mut buffer) = (Arc::new(Zeros::default()), vec![0; BLOCK as usize]);
        let piece = if self.blocks_per_file == 1 { BLOCK } else { BLOCK / PIECES };
        for (step, block) in self.trace.iter().enumerate() {
            if step == self.unscored {
                origin.0.store(0, Relaxed);
            }
            let signature = Signature::new("1", self.blocks_per_file * BLOCK);
            let key = FileKey::new("", &(block / self.blocks_per_file).to_string(), signature);
            let (file, start) = (cache.open(key, origin.clone()), block % self.blocks_per_file * BLOCK);
            for offset in (start..start + BLOCK).step_by(piece as usize) {
                file.read_into(offset, &mut buffer[..piece as usize]).await.unwrap();
            }
        }
        let missed = (origin.0.load(Relaxed) / BLOCK) as f64;
        (1.0 - missed / (self.trace.len() - self.unscored) as f64, cache)
    }

    fn scored(&self, hits: &[bool]) -> f64 {
        hits[self.unscored..].iter().filter(|&&hit| hit).count() as f64 / (hits.len() - self.unscored) as f64
    }

    /// The best hit ratio that any policy could have.
    pub(super) fn optimum(&self, size: u64) -> f64 {
        self.scored(&optimal_hits(&self.trace, size))
    }

    /// The hit ratio to compare with, of a cache that has its whole budget for blocks.
    pub(super) fn reference(&self, size: u64) -> f64 {
        match self.yardstick {
            Yardstick::Optimum => self.optimum(size),
            Yardstick::Lru => self.scored(&lru_hits(&self.trace, size)),
            Yardstick::Share(share) => share,
        }
    }

    /// The largest gap, in percentage points, between the hit ratio that a cache of `size` blocks predicts for half or
    /// twice its size and that of a real run at that size.
    pub(super) async fn prediction_error(&self, eviction: Eviction, size: u64) -> f64 {
        let mut predictions = self.replay(eviction, size).await.1.snapshot().predictions;
        predictions.retain(|one| [size / 2 * BLOCK, size * 2 * BLOCK].contains(&one.capacity_bytes));
        assert!(!predictions.is_empty(), "{}: nothing is predicted for half or twice the size", self.name);
        let mut worst = 0.0_f64;
        for prediction in predictions {
            let read = self.replay(eviction, prediction.capacity_bytes / BLOCK).await.1.snapshot().read_bytes;
            let measured = read.memory as f64 / read.total() as f64;
            worst = worst.max(100.0 * (prediction.hit_ratio - measured).abs());
        }
        worst
    }
}
