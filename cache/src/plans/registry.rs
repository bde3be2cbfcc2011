//! All the plans of a cache: which one a read belongs to, which needs a block first, and each one's share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tensorweir_monitoring::jobs::Account;
use tokio::sync::Notify;

use super::plan::{Plan, PlanProgress, Prefetch};
use crate::clock::Clock;
use crate::key::{BlockKey, FileKey};

/// A plan that has had no read for this long gets no more, and leaves its share to the others. Few steps are as long.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The most that one request of a prefetch asks for.
const MAX_REQUEST: u64 = 8 << 20;

#[derive(Debug)]
pub(crate) struct Plans {
    /// By id.
    plans: Mutex<BTreeMap<u64, Entry>>,
    /// So that reads take no lock where nobody plans.
    is_any: AtomicBool,
    next_id: AtomicU64,
    clock: Arc<dyn Clock>,
}

#[derive(Debug)]
struct Entry {
    plan: Plan,
    job: Account,
    /// Once its own process has been seen to read for it, other readers are following something else.
    has_heard_job: bool,
    /// Rung when the plan may have more to prefetch.
    moved: Arc<Notify>,
}

/// An item of a plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NextUse {
    pub(crate) plan: u64,
    pub(crate) position: u64,
}

impl Plans {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        Self { plans: Mutex::default(), is_any: AtomicBool::new(false), next_id: AtomicU64::new(0), clock }
    }

    pub(crate) fn is_any(&self) -> bool {
        self.is_any.load(Relaxed)
    }

    /// Adds an empty plan, and returns its id.
    pub(crate) fn add(&self, job: Account, moved: Arc<Notify>) -> u64 {
        let (id, mut plans) = (self.next_id.fetch_add(1, Relaxed), self.plans.lock());
        plans.insert(id, Entry { plan: Plan::new(self.clock.now()), job, has_heard_job: false, moved });
        self.is_any.store(true, Relaxed);
        id
    }

    pub(crate) fn remove(&self, id: u64) {
        let mut plans = self.plans.lock();
        let removed = plans.remove(&id);
        self.is_any.store(!plans.is_empty(), Relaxed);
        plans.values().for_each(|entry| entry.moved.notify_one());
        // Freeing a long plan takes a while, which readers should not wait for.
        drop(plans);
        drop(removed);
    }

    /// Appends items, each a file's place and a range.
    pub(crate) fn extend(&self, id: u64, items: impl IntoIterator<Item = (u64, Range<u64>)>) {
        if let Some(entry) = self.plans.lock().get_mut(&id) {
            items.into_iter().for_each(|(place, range)| entry.plan.push(place, range));
            entry.moved.notify_one();
        }
    }

    pub(crate) fn progress(&self, id: u64) -> PlanProgress {
        self.plans.lock().get(&id).map(|entry| entry.plan.progress()).unwrap_or_default()
    }

    pub(crate) fn is_pending(&self, item: NextUse) -> bool {
        self.plans.lock().get(&item.plan).is_some_and(|entry| entry.plan.is_pending(item.position))
    }

    /// How long it has been since any of a plan was read.
    pub(crate) fn idle_time(&self, id: u64) -> Duration {
        let last_read = self.plans.lock().get(&id).map(|entry| entry.plan.last_read);
        last_read.map_or(Duration::MAX, |time| self.clock.now().saturating_duration_since(time))
    }

    /// Notes that `reader` has read `piece`, and says whether a plan expected that.
    pub(crate) fn note_read(&self, reader: &Account, file: &FileKey, piece: &Range<u64>) -> bool {
        if !self.is_any() {
            return false;
        }
        let (place, mut plans) = (file.place(), self.plans.lock());
        // A job may read through a door that cannot tell who it is.
        let is_its = |entry: &Entry| entry.job.reader_key() == reader.reader_key();
        let has_own = plans.values().any(is_its);
        let may_be_its = |entry: &&mut Entry| if has_own { is_its(entry) } else { !entry.has_heard_job };
        // Where several of those plans have the item, the read is of the one that is closest to it.
        let found = plans.values_mut().filter(may_be_its).filter_map(|entry| {
            let (position, lead) = entry.plan.item_for_read(place, piece)?;
            Some((lead, position, entry))
        });
        let Some((_, position, entry)) = found.min_by_key(|&(lead, ..)| lead) else { return false };
        entry.plan.note_read(position, piece, file.size(), self.clock.now());
        entry.has_heard_job |= has_own;
        entry.moved.notify_one();
        true
    }

    /// The item that will need `block` first, when the memory tier has had `reads`.
    pub(crate) fn next_use(&self, block: &BlockKey, reads: u64) -> Option<NextUse> {
        let (place, mut plans) = (block.file.place(), self.plans.lock());
        let count = plans.len() as u64;
        let uses = plans.iter_mut().filter_map(|(&id, Entry { plan, .. })| {
            let position = plan.next_use(place, &block.range)?;
            Some((plan.distance(position, reads, count), NextUse { plan: id, position }))
        });
        Some(uses.min()?.1)
    }

    /// How many more reads will probably come before `item`.
    pub(crate) fn distance(&self, item: NextUse, reads: u64) -> u64 {
        let mut plans = self.plans.lock();
        let count = plans.len() as u64;
        plans.get_mut(&item.plan).map_or(u64::MAX, |entry| entry.plan.distance(item.position, reads, count))
    }

    /// What a plan should prefetch next, if all plans together may be `limit` bytes ahead of their readers.
    pub(crate) fn next_prefetch(&self, id: u64, limit: u64, block_size: u64) -> Option<Prefetch> {
        let (now, mut plans) = (self.clock.now(), self.plans.lock());
        let job = plans.get(&id).filter(|entry| now < entry.plan.last_read + STALL_TIMEOUT)?.job.job_key();
        // Jobs get equal shares, and the plans of a job equal parts of its share.
        let (mut other_jobs, mut own_plans) = (BTreeSet::new(), 1);
        for (_, other) in plans.iter().filter(|&(&other, _)| other != id) {
            let PlanProgress { head, length, .. } = other.plan.progress();
            if head == length || now >= other.plan.last_read + STALL_TIMEOUT {
                continue;
            } else if other.job.job_key() == job {
                own_plans += 1;
            } else {
                other_jobs.insert(other.job.job_key());
            }
        }
        let window = limit / (other_jobs.len() as u64 + 1) / own_plans;
        let request = (window / 4).min(MAX_REQUEST).next_multiple_of(block_size).max(block_size);
        plans.get_mut(&id)?.plan.next_prefetch(window, request)
    }

    pub(crate) fn note_prefetched(&self, id: u64, prefetch: &Prefetch, size: u64, brought: u64) {
        if let Some(entry) = self.plans.lock().get_mut(&id) {
            entry.plan.note_prefetched(prefetch, size, brought);
        }
    }
}
