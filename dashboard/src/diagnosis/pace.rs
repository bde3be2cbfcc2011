//! The model of a job: a consumer that computes, and a supply of data that it may wait for.
//!
//! If the supply runs ahead on threads of its own, the slower of the two sets the pace. If not, their times add.

use std::collections::BTreeMap;

use tensorweir_monitoring::jobs::Totals;

use super::schema::{Cause, State, Wait};
use super::usage::{Usage, ratio};

/// Below this share of the time, waiting is not worth a change.
const SLOW_SHARE: f64 = 0.1;
/// Less than this says more about starting up than about the job.
const LEAST_SECONDS: f64 = 0.5;

/// How a stretch's seconds divide.
pub(super) struct Pace {
    /// Without the time of checkpoints.
    pub(super) total: f64,
    pub(super) saving: f64,
    /// The part that the consumer waited.
    pub(super) waited: f64,
    /// Whether the supply works while the consumer does.
    pub(super) overlaps: bool,
    /// What each cause took of the supply's time. They add up to more than that if they overlap each other.
    costs: BTreeMap<Cause, f64>,
}

impl Pace {
    pub(super) fn of(usage: &Usage) -> Self {
        let (reads, saving) = (&usage.reads, usage.steps.checkpoint_seconds());
        let (total, waited) = match usage.has_steps {
            true => (usage.seconds - saving, usage.steps.waited),
            false if usage.input_wait > 0.0 => (usage.seconds, usage.input_wait.min(usage.seconds)),
            false => (usage.seconds, reads.stalled.min(usage.seconds)),
        };
        let saving = if usage.has_steps { saving } else { 0.0 };
        // A worker that asks for a whole batch waits once, however many of its files are late.
        let waits = if reads.blocked > 0.0 { reads.blocked.min(reads.wait()) } else { reads.wait() };
        let reading =
            usage.workers.map_or(reads.stalled, |workers| (waits / workers.max(1.0)).min(reads.stalled));
        let staged: f64 = usage.loads.iter().map(|stage| stage.load).sum();
        let served = (usage.service.worker_wait + usage.service.dispatcher_wait).min(total);
        let overlaps =
            usage.workers.map_or(reading + served + staged > 1.15 * waited, |workers| workers > 0.0);
        let supply = if overlaps { total } else { waited };

        let mut costs = read_costs(usage, reading);
        costs.insert(Cause::DataService, served);
        // Of a loader that we cannot see into, what reads do not explain is its own work.
        let own = if staged > 0.0 { staged } else { supply - costs.values().sum::<f64>() };
        let is_unseen = reads.bytes() + reads.stalled + staged + served == 0.0;
        costs.insert(if is_unseen { Cause::NoReads } else { Cause::SlowStage }, own.max(0.0));
        let dust = costs.values().sum::<f64>() * 1e-4;
        costs.retain(|_, cost| *cost > dust);
        Self { total, saving, waited, overlaps, costs }
    }

    pub(super) fn state(&self, usage: &Usage) -> State {
        match usage.has_steps {
            _ if usage.seconds < LEAST_SECONDS && !usage.has_epoch => State::TooEarly,
            _ if self.wait_share().max(self.checkpoint_share()) >= SLOW_SHARE => State::Slow,
            true => State::ComputeBound,
            false => State::Healthy,
        }
    }

    pub(super) fn wait_share(&self) -> f64 {
        ratio(self.waited, self.total + self.saving)
    }

    pub(super) fn checkpoint_share(&self) -> f64 {
        ratio(self.saving, self.total + self.saving)
    }

    /// The waits and the checkpoints, largest first.
    pub(super) fn losses(&self) -> Vec<Wait> {
        let mut losses = self.waits();
        losses.extend(
            (self.saving > 0.0).then(|| Wait { cause: Cause::Checkpoints, share: self.checkpoint_share() }),
        );
        losses.sort_by(|a, b| b.share.total_cmp(&a.share));
        losses
    }

    pub(super) fn computing(&self) -> f64 {
        self.total - self.waited
    }

    /// The time that the supply took.
    pub(super) fn supply(&self) -> f64 {
        if self.overlaps { self.total } else { self.waited }
    }

    pub(super) fn cost(&self, cause: Cause) -> f64 {
        self.costs.get(&cause).copied().unwrap_or(0.0)
    }

    /// The waiting, divided as the costs are, largest first.
    pub(super) fn waits(&self) -> Vec<Wait> {
        let all = self.costs.values().sum();
        let share = |cost| self.wait_share() * ratio(cost, all);
        let waits = self.costs.iter().map(|(&cause, &cost)| Wait { cause, share: share(cost) });
        let mut waits: Vec<_> = waits.filter(|wait| wait.share > 0.0).collect();
        waits.sort_by(|a, b| b.share.total_cmp(&a.share));
        waits
    }

    /// The supply's time if `cause` cost `saved` seconds less.
    pub(super) fn supply_without(&self, cause: Cause, saved: f64) -> f64 {
        let (supply, saved) = (self.supply(), saved.clamp(0.0, self.cost(cause)));
        let left = |(&other, &cost): (&Cause, &f64)| if other == cause { cost - saved } else { cost };
        let longest = self.costs.iter().map(left).fold(0.0, f64::max);
        (supply - saved * ratio(supply, self.costs.values().sum()).min(1.0)).max(longest.min(supply))
    }

    /// The stretch's time if `cause` cost `saved` seconds less.
    pub(super) fn total_without(&self, cause: Cause, saved: f64) -> f64 {
        let supply = self.supply_without(cause, saved);
        if self.overlaps { supply.max(self.computing()) } else { supply + self.computing() }
    }
}

/// Divides `seconds` of waiting for reads among their causes.
fn read_costs(usage: &Usage, seconds: f64) -> BTreeMap<Cause, f64> {
    let Totals { reads, missed, origin, .. } = &**usage;
    let retrying = ratio(origin.retrying, origin.busy).min(1.0);
    let downloading = reads.origin_wait * (1.0 - retrying);
    let for_bytes = |bytes| downloading * ratio(bytes, missed.total());
    let first = if missed.total() > 0.0 { for_bytes(missed.first) } else { downloading };
    // To wait for another node's download is to wait for a first read, however fast the tier is.
    let leased = reads.shared_wait * usage.leased_share();
    let waits = [
        (if usage.is_latency_bound() { Cause::OriginLatency } else { Cause::FirstReads }, first + leased),
        (Cause::SmallCache, for_bytes(missed.capacity) + reads.memory_wait),
        (Cause::ChangingFiles, for_bytes(missed.changed)),
        (Cause::Uncacheable, for_bytes(missed.uncacheable)),
        (Cause::OriginErrors, (reads.origin_wait + reads.check_wait) * retrying),
        (Cause::Revalidation, reads.check_wait * (1.0 - retrying)),
        (Cause::SlowDisk, reads.disk_wait + for_bytes(usage.damaged_on_disk())),
        (Cause::SlowShared, reads.shared_wait - leased + for_bytes(usage.damaged_in_shared())),
    ];
    waits.into_iter().map(|(cause, wait)| (cause, seconds * ratio(wait, reads.wait()))).collect()
}
