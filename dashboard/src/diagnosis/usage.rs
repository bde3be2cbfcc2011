//! What happened in a stretch, and what follows from it.

use std::ops::Deref;

use tensorweir_monitoring::jobs::{self, Totals};

use super::Node;
use super::stretch::{Run, Stretch};

/// The figures of one stretch. Times are in seconds.
pub(super) struct Usage<'a> {
    growth: &'a Totals,
    pub(super) has_epoch: bool,
    pub(super) has_steps: bool,
    pub(super) workers: Option<f64>,
    /// The stages that worked, the most loaded first.
    pub(super) loads: Vec<Stage<'a>>,
    has_disk: bool,
    has_shared: bool,
}

pub(super) struct Stage<'a> {
    pub(super) place: &'a jobs::Stage,
    pub(super) threads: f64,
    /// The time that each of its threads worked.
    pub(super) load: f64,
}

impl Deref for Usage<'_> {
    type Target = Totals;

    fn deref(&self) -> &Totals {
        self.growth
    }
}

impl<'a> Usage<'a> {
    pub(super) fn of(stretch: &'a Stretch, run: &Run, node: &Node) -> Self {
        // A `prefetch` only hands elements over, so its time is that of waking threads.
        let working =
            stretch.growth.stages.iter().filter(|&(place, &busy)| busy > 0.0 && place.name != "prefetch");
        let loaded = working.map(|(place, busy)| {
            let mut known = node.runtime.stages.iter();
            let known = known.find(|it| (&*it.pipeline, it.position) == (&place.pipeline, place.position));
            let threads = known.map_or(1, |stage| stage.parallelism.max(1)) as f64;
            Stage { place, threads, load: busy / threads }
        });
        let mut loads: Vec<_> = loaded.collect();
        loads.sort_by(|a, b| b.load.total_cmp(&a.load));
        Self {
            growth: &stretch.growth,
            has_epoch: stretch.epochs.is_some_and(|epochs| epochs >= 1.0),
            has_steps: run.has_steps,
            workers: run.workers,
            loads,
            has_disk: node.cache.disk.is_some(),
            has_shared: node.cache.shared.is_some(),
        }
    }

    /// Damage is counted for both tiers together, so between two it is divided as their bytes are.
    pub(super) fn damaged_in_shared(&self) -> f64 {
        let (shared, disk) = (self.reads.shared_bytes, self.reads.disk_bytes);
        match (self.has_shared, self.has_disk) {
            (false, _) => 0.0,
            (true, true) => self.missed.damaged * ratio(shared, shared + disk),
            (true, false) => self.missed.damaged,
        }
    }

    pub(super) fn damaged_on_disk(&self) -> f64 {
        self.missed.damaged - self.damaged_in_shared()
    }

    /// The share of the shared tier's blocks that came only once another node had downloaded them.
    pub(super) fn leased_share(&self) -> f64 {
        ratio(self.shared.filled_leases, self.shared.hits.max(self.shared.filled_leases))
    }

    /// The mean number of requests under way, while any was.
    pub(super) fn in_flight(&self) -> f64 {
        ratio(self.origin.busy, self.origin.active).max(1.0)
    }

    /// The share of requests' time that passed before a reply began.
    pub(super) fn latency_share(&self) -> f64 {
        ratio(self.origin.reply_seconds, self.origin.busy).min(1.0)
    }

    /// Whether more requests at once would help: few are in flight, and they mostly wait to begin.
    pub(super) fn is_latency_bound(&self) -> bool {
        self.latency_share() > 0.6 && self.in_flight() < 12.0_f64.max(1.5 * self.workers.unwrap_or(0.0))
    }
}

/// `part / whole`, or 0 of nothing.
pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
