//! The task that runs ahead of a plan's reader.
//!
//! It has two positions. Blocks are fetched as far ahead as memory allows. Signatures are renewed only just ahead,
//! since they would expire again before a slow reader came.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tensorweir_cache::{Caller, PlanProgress, Prefetch};
use tensorweir_monitoring::jobs::Account;
use tokio::time::Instant;

use super::PlanState;
use crate::FileSystem;
use crate::filesystem::Shared;
use crate::origin::{Object, Permit};
use crate::versions::{Lookup, Purpose};

/// A signature is renewed when its item will be read within an 8th of the TTL, if it has under a quarter left.
const RENEWAL_LEAD: u32 = 8;
const RENEWAL_MARGIN: u32 = 4;
/// How many items ahead that is at least, as before the reader's pace is known.
const LEAST_RENEWAL_LEAD: u64 = 256;

pub(super) struct Prefetcher {
    /// Weak, because the filesystem owns the plans of announcements.
    shared: Weak<Shared>,
    caller: Caller,
    account: Account,
    state: Arc<PlanState>,
    /// The first item whose signature has not been looked at.
    renewed_to: u64,
    /// The first whose read is too far off for that.
    renew_until: u64,
    pace: Pace,
    /// How many fetches are under way for each item, whose signature they will learn.
    fetching: HashMap<u64, usize>,
}

/// Work that needs the origin, or a disk that is slow.
struct Task {
    position: u64,
    object: Object,
    /// `None` to renew the signature only.
    prefetch: Option<Prefetch>,
}

/// How many items were read in the last period, and had been when this one began.
struct Pace {
    began: Instant,
    done_before: u64,
    last_period: u64,
}

impl Prefetcher {
    pub(super) fn new(fs: &FileSystem, state: Arc<PlanState>) -> Self {
        Self {
            shared: Arc::downgrade(&fs.shared),
            caller: fs.in_background().caller,
            account: fs.meter().account().clone(),
            state,
            renewed_to: 0,
            renew_until: 0,
            pace: Pace { began: Instant::now(), done_before: 0, last_period: 0 },
            fetching: HashMap::new(),
        }
    }

    /// Runs until it is aborted, or the filesystem has gone. It waits for no timer, so a plan that nobody reads
    /// does nothing once its window is full.
    pub(super) async fn run(mut self) {
        let mut running = FuturesUnordered::new();
        let mut queued: Option<BoxFuture<'static, (Task, Permit)>> = None;
        let state = Arc::clone(&self.state);
        loop {
            let PlanProgress { head, done, length, .. } = state.plan.progress();
            state.forget_before(head);
            self.account.note_plan(done, length);
            if queued.is_none() {
                queued = self.next_task().await.map(|task| self.wait_for_permit(task).boxed());
            }
            tokio::select! {
                biased;
                Some(fetched) = running.next() => self.note_ended(fetched),
                Some((task, permit)) = OptionFuture::from(queued.as_mut()) => {
                    queued = None;
                    let Some(fs) = self.fs() else { return };
                    running.push(task.run(fs, Arc::clone(&state), permit));
                }
                () = state.plan.moved() => {}
            }
        }
    }

    /// Does all that is due and takes no waiting, up to the first thing that does.
    async fn next_task(&mut self) -> Option<Task> {
        let fs = self.fs()?;
        loop {
            tokio::task::coop::consume_budget().await;
            if let Some(task) = self.next_renewal(&fs) {
                return Some(task);
            }
            let prefetch = self.state.plan.next_prefetch()?;
            let Some(object) = self.state.object(prefetch.position) else { continue };
            // However old the signature is. If the file has changed, its renewal will tell.
            let (known, age) = fs.shared.versions.last_confirmed(&object).unzip();
            if self.renewed_to == prefetch.position && age.is_some_and(|age| self.outlasts_wait(&fs, age)) {
                // This spares a fast reader's items a second look at the table.
                self.renewed_to += 1;
            }
            let file = known.and_then(|version| fs.shared.cached(object.clone(), version));
            let file = file.map(|file| file.with_caller(self.caller.clone()));
            match file.and_then(|file| Some((file.size(), file.load_now(prefetch.range.clone())?))) {
                Some((size, brought)) => self.state.plan.note_prefetched(&prefetch, size, brought),
                None => {
                    *self.fetching.entry(prefetch.position).or_default() += 1;
                    return Some(Task { position: prefetch.position, object, prefetch: Some(prefetch) });
                }
            }
        }
    }

    /// Whether a signature of this `age` needs no renewal, if its item is as near as `next_renewal` looks.
    fn outlasts_wait(&self, fs: &FileSystem, age: Duration) -> bool {
        self.renewed_to < self.renew_until && age < fs.stat_ttl() - fs.stat_ttl() / RENEWAL_MARGIN
    }

    /// The next item that its reader would find with an expired signature.
    fn next_renewal(&mut self, fs: &FileSystem) -> Option<Task> {
        let (ttl, PlanProgress { head, frontier, done, .. }) = (fs.stat_ttl(), self.state.plan.progress());
        // No signature outlives a TTL of zero.
        if ttl.is_zero() {
            return None;
        }
        if self.pace.began.elapsed() >= ttl / RENEWAL_LEAD {
            self.pace =
                Pace { began: Instant::now(), done_before: done, last_period: done - self.pace.done_before };
        }
        let lead = self.pace.last_period.max(done - self.pace.done_before).max(LEAST_RENEWAL_LEAD);

        self.renewed_to = self.renewed_to.max(head);
        // From `done`, since an item that was skipped holds the head back for a while.
        self.renew_until = done + lead;
        while self.renewed_to < frontier.min(self.renew_until) {
            let position = self.renewed_to;
            self.renewed_to += 1;
            let Some(object) = self.state.object(position) else { continue };
            if !self.fetching.contains_key(&position)
                && fs.shared.resolver.resolve_now(&renewal(fs, &object)).is_none()
            {
                return Some(Task { position, object, prefetch: None });
            }
        }
        None
    }

    fn wait_for_permit(&self, task: Task) -> impl Future<Output = (Task, Permit)> + use<> {
        let (origin, plan) = (Arc::clone(&task.object.origin.concurrency), Arc::as_ptr(&self.state).addr());
        origin.acquire(self.account.job_key(), plan).map(|permit| (task, permit))
    }

    fn note_ended(&mut self, fetched: Option<u64>) {
        if let Some(position) = fetched
            && let Some(count) = self.fetching.remove(&position).filter(|&count| count > 1)
        {
            self.fetching.insert(position, count - 1);
        }
    }

    fn fs(&self) -> Option<FileSystem> {
        Some(FileSystem { shared: self.shared.upgrade()?, caller: self.caller.clone(), view: None })
    }
}

impl Task {
    /// Returns its position, if it was a fetch. Errors are left for the reader, who tries again.
    async fn run(self, fs: FileSystem, state: Arc<PlanState>, _permit: Permit) -> Option<u64> {
        let Self { position, object, prefetch } = self;
        // The reader may have overtaken it while it waited for the permit.
        let is_pending = state.plan.is_pending(position);
        let Some(prefetch) = prefetch else {
            if is_pending {
                let _ = renewal(&fs, &object).resolve().await;
            }
            return None;
        };
        if is_pending
            && let Ok(version) = fs.version(&object, Purpose::Read, Some(prefetch.range.clone())).await
            && let Some(file) = fs.cached(&fs.pin(object, version))
            && let Ok(brought) = file.load(prefetch.range.clone()).await
        {
            state.plan.note_prefetched(&prefetch, file.size(), brought);
        }
        Some(position)
    }
}

fn renewal<'a>(fs: &'a FileSystem, object: &'a Object) -> Lookup<'a> {
    Lookup {
        margin: fs.shared.versions.ttl_of(object) / RENEWAL_MARGIN,
        ..Lookup::new(fs, object, Purpose::Read, None)
    }
}
