//! Reads shaped like those of training jobs, and the hits that reference policies get on them.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use fastrand::Rng;
use lru::LruCache;

/// Block numbers.
pub(super) type Trace = Vec<u64>;

/// Where the numbers of a second dataset start.
pub(super) const OTHER: u64 = 1_000_000_000;

/// Passes over `blocks`, which are shuffled in runs of `unit`, or not at all without an `rng`.
pub(super) fn epochs(mut rng: Option<&mut Rng>, blocks: Range<u64>, unit: u64, count: u64) -> Trace {
    let mut starts: Vec<_> = blocks.step_by(unit as usize).collect();
    let mut trace = Trace::new();
    for _ in 0..count {
        if let Some(rng) = &mut rng {
            rng.shuffle(&mut starts);
        }
        trace.extend(starts.iter().flat_map(|&start| start..start + unit));
    }
    trace
}

pub(super) fn zipf(rng: &mut Rng, blocks: Range<u64>, length: u64) -> Trace {
    let mut total = 0.0;
    let mut add = |rank: u64| {
        total += (rank as f64).powf(-0.9);
        total
    };
    let bounds: Vec<_> = (1..=blocks.end - blocks.start).map(&mut add).collect();
    let pick = |point: f64| blocks.start + bounds.partition_point(|&bound| bound < point * total) as u64;
    (0..length).map(|_| pick(rng.f64())).collect()
}

/// New data keeps arriving, and the recent past is reread.
pub(super) fn drift(rng: &mut Rng, length: u64, reach: u64) -> Trace {
    (0..length).map(|step| (step / 8).saturating_sub((-rng.f64().ln() * reach as f64) as u64)).collect()
}

/// Jobs that run side by side, each at the pace that makes them end together.
pub(super) fn mix(rng: &mut Rng, jobs: impl IntoIterator<Item = Trace>) -> Trace {
    let mut jobs: Vec<_> = jobs.into_iter().map(Vec::into_iter).collect();
    let mut turns: Vec<_> = jobs.iter().enumerate().flat_map(|(job, reads)| vec![job; reads.len()]).collect();
    rng.shuffle(&mut turns);
    turns.into_iter().map(|job| jobs[job].next().unwrap()).collect()
}

pub(super) fn lru_hits(trace: &[u64], capacity: u64) -> Vec<bool> {
    let mut held = LruCache::new((capacity as usize).try_into().unwrap());
    trace.iter().map(|block| held.put(block, ()).is_some()).collect()
}

/// Belady's rule, which knows the future and may pass a block by: no policy gets more hits.
pub(super) fn optimal_hits(trace: &[u64], capacity: u64) -> Vec<bool> {
    let mut seen = HashMap::new();
    let next_use = |(step, block)| seen.insert(block, step).unwrap_or(trace.len() + step);
    let next_uses: Vec<_> = trace.iter().enumerate().rev().map(next_use).collect();
    // A block is held under the step of its next use.
    let mut held = BTreeSet::new();
    let read = |(step, next_use)| {
        let hit = held.remove(&step);
        held.insert(next_use);
        if held.len() as u64 > capacity {
            held.pop_last();
        }
        hit
    };
    next_uses.into_iter().rev().enumerate().map(read).collect()
}
