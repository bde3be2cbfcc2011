//! How much room a job's data takes, even before it has read all of it.

use std::collections::HashMap;

use tensorweir_monitoring::jobs::{Footprint, Record, WorkingSet};

use super::usage::ratio;
use super::{Node, RECENT_MS};

/// Less of an epoch or a plan than this says little about the rest.
const LEAST_PROGRESS: f64 = 0.02;
/// Jobs that end within this time of each other have run side by side.
const JUST_ENDED_MS: u64 = 2000;

/// The data of all of a job's ranks on this node.
#[derive(Debug, Clone, Default)]
pub(super) struct Data {
    /// The memory that it takes.
    pub(super) bytes: f64,
    pub(super) basis: Basis,
    /// The memory that the other running jobs' data takes besides.
    pub(super) beside: f64,
    /// The one of them that has read most.
    pub(super) neighbour: Option<String>,
    /// The room that a byte of memory takes on disk.
    pub(super) disk_factor: f64,
    /// The memory of just what it has read.
    pub(super) read: f64,
    pub(super) local_ranks: usize,
}

/// How its size is known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Basis {
    /// It has all been read.
    Read,
    /// From a listing or a lock.
    Listed,
    /// From the share of its loader or plan that has been read.
    Extrapolated,
    /// There may be any amount more.
    #[default]
    AtLeast,
}

/// Works the data out once for each job.
pub(super) struct Sizes<'a> {
    node: &'a Node<'a>,
    /// That of all running jobs.
    running: Footprint,
    known: HashMap<u64, Data>,
}

impl<'a> Sizes<'a> {
    pub(super) fn new(node: &'a Node<'a>) -> Self {
        let running =
            WorkingSet::union(node.records.iter().filter(|it| is_recent(it, node)).map(|it| &*it.read));
        Self { node, running, known: HashMap::new() }
    }

    pub(super) fn of(&mut self, record: &Record) -> Data {
        let ranks: Vec<_> = self.node.records.iter().filter(|other| record.is_same_job(other)).collect();
        let first = ranks.first().map_or(record.id, |first| first.id);
        self.known.entry(first).or_insert_with(|| measure(record, &ranks, self.running, self.node)).clone()
    }
}

fn is_recent(record: &Record, node: &Node) -> bool {
    record.timeline.last().time_ms + if record.end.is_some() { JUST_ENDED_MS } else { RECENT_MS }
        > node.time_ms
}

fn measure(record: &Record, ranks: &[&Record], running: Footprint, node: &Node) -> Data {
    let footprint = WorkingSet::union(ranks.iter().map(|rank| &*rank.read));
    let read = footprint.memory as f64;
    let listed = WorkingSet::union(ranks.iter().map(|rank| &*rank.listed)).memory as f64;
    // Ranks elsewhere have read the rest, which the next shuffle may deal to these.
    let spread = (f64::from(record.identity.world_size.unwrap_or(1)) / ranks.len().max(1) as f64).max(1.0);

    let progress = ranks.iter().filter_map(|rank| progress(rank)).reduce(f64::max);
    let estimates = [
        (listed >= 0.9 * read && listed > 0.0).then_some((listed, Basis::Listed)),
        progress.map(|progress| (read * spread / progress, Basis::Extrapolated)),
    ];
    // A job may list more than it reads, and its ranks may all read the same.
    let least = estimates.into_iter().flatten().min_by(|a, b| a.0.total_cmp(&b.0));
    let (bytes, basis) = match (progress, least) {
        (Some(1.0), _) if spread == 1.0 || estimates[0].is_none() => (read, Basis::Read),
        (_, Some((bytes, basis))) => (bytes.max(read), basis),
        (_, None) => (read, Basis::AtLeast),
    };
    let beside = if is_recent(record, node) { running.memory.saturating_sub(footprint.memory) } else { 0 };
    let disk_factor = ratio(footprint.disk as f64, read).max(0.5);
    let others = node.records.iter().filter(|other| !other.is_same_job(record) && is_recent(other, node));
    let neighbour =
        others.max_by_key(|other| other.read.total().memory).map(|other| other.identity.name.clone());
    Data {
        bytes,
        basis,
        neighbour,
        beside: beside as f64,
        disk_factor,
        read,
        local_ranks: ranks.len().max(1),
    }
}

/// The share of its first epoch that a rank has read.
fn progress(record: &Record) -> Option<f64> {
    let loader = record.main_loader();
    let is_repeating = record.timeline.last().totals.reads.bytes() > 1.5 * record.read.total().memory as f64;
    if is_repeating || loader.is_some_and(|loader| loader.epoch_steps.is_some()) {
        return Some(1.0);
    }
    let of_loader = loader.and_then(|loader| {
        // PyTorch's workers each have two batches ready.
        let batches = loader.timeline.last().totals.steps.count + 2.0 * loader.workers.unwrap_or(0) as f64;
        Some(ratio(batches, loader.length? as f64))
    });
    of_loader.or(record.plan_progress).filter(|&share| share >= LEAST_PROGRESS).map(|share| share.min(1.0))
}
