//! A plan, as the one who prefetches for it sees it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tensorweir_monitoring::jobs::Account;
use tokio::sync::Notify;

use crate::engine::Engine;
use crate::key;
use crate::plans::{NextUse, PlanProgress, Prefetch};

/// More than this ahead of the readers makes no link faster.
const MAX_BYTES_AHEAD: u64 = 256 << 20;
/// Less than this hides little of a cloud's latency.
const LEAST_BYTES_AHEAD: u64 = 16 << 20;

/// The ranges of files that a job will read, in order. Dropping it withdraws them.
///
/// The cache follows the job's reads, keeps the blocks that will be needed soonest, and says what to prefetch. It
/// cannot open files, so the prefetching is up to the holder.
pub struct ReadPlan {
    engine: Arc<Engine>,
    id: u64,
    moved: Arc<Notify>,
}

impl ReadPlan {
    pub(crate) fn new(engine: Arc<Engine>, job: Account) -> Self {
        let moved = Arc::new(Notify::new());
        Self { id: engine.plans.add(job, Arc::clone(&moved)), engine, moved }
    }

    /// Appends items: the namespace and name of a file in any version, and a range, which may end at `u64::MAX`.
    pub fn extend<'a>(&self, items: impl IntoIterator<Item = (&'a str, &'a str, Range<u64>)>) {
        let items = items.into_iter().map(|(namespace, name, range)| (key::place(namespace, name), range));
        self.engine.plans.extend(self.id, items);
    }

    /// How far it has come.
    pub fn progress(&self) -> PlanProgress {
        self.engine.plans.progress(self.id)
    }

    /// Whether an item is still to be read.
    pub fn is_pending(&self, position: u64) -> bool {
        self.engine.plans.is_pending(NextUse { plan: self.id, position })
    }

    /// How long it has been since any of it was read.
    pub fn idle_time(&self) -> Duration {
        self.engine.plans.idle_time(self.id)
    }

    /// What to bring into memory next, unless this plan has its share of the budget ahead of its reader.
    pub fn next_prefetch(&self) -> Option<Prefetch> {
        let Engine { memory, disk, plans, block_size, .. } = &*self.engine;
        // With a disk, a block that a prefetch pushes out costs only a read from there.
        let costs_hits = memory.precious_room().is_some() && disk.is_none();
        let quarter = memory.capacity() / 4;
        let limit = if costs_hits { (quarter / 4).max(LEAST_BYTES_AHEAD.min(quarter / 2)) } else { quarter };
        plans.next_prefetch(self.id, limit.min(MAX_BYTES_AHEAD), *block_size)
    }

    /// Notes that `prefetch` found a file of `size`, and had to bring `brought` bytes into memory. One that fails
    /// keeps its room, so that a plan of unreadable files stops.
    pub fn note_prefetched(&self, prefetch: &Prefetch, size: u64, brought: u64) {
        self.engine.plans.note_prefetched(self.id, prefetch, size, brought);
    }

    /// Waits until there may be more to prefetch. Only one task should wait.
    pub async fn moved(&self) {
        self.moved.notified().await;
    }
}

impl Drop for ReadPlan {
    fn drop(&mut self) {
        self.engine.plans.remove(self.id);
    }
}

impl fmt::Debug for ReadPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReadPlan").field(&self.progress()).finish()
    }
}
