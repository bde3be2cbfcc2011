//! The totals, and the activities that are under way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};

use crate::clock::Clock;
use crate::fetcher::ByteStream;

/// How long the time of a check is held back, since only its result tells where it belongs.
const SUSPENSE: Duration = Duration::from_secs(1);

/// Something that takes time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activity {
    /// A reader waits for room in the memory budget.
    MemoryWait,
    /// A reader waits for the disk tier.
    DiskWait,
    /// A reader waits for the shared tier.
    SharedWait,
    /// A reader waits for an origin.
    OriginWait,
    /// A reader waits to hear that a file is unchanged.
    RevalidationWait,
    /// An origin is asked for bytes or for a version, on behalf of a reader or not.
    Request,
    /// Such a request is failing or backing off.
    Retry,
}

const ACTIVITIES: usize = Activity::Retry as usize + 1;

/// The time that one cache's readers and fetchers spend, exported as counters. Clones share it.
#[derive(Debug, Clone)]
pub struct Timesheet(Arc<Sheet>);

#[derive(Debug)]
struct Sheet {
    clock: Arc<dyn Clock>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The time up to which `totals` count.
    updated: Instant,
    totals: Totals,
    under_way: [u32; ACTIVITIES],
    /// The checks under way, each with the start of the time that is not yet in `totals`.
    checks: BTreeMap<u64, Instant>,
    next_check: u64,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Totals {
    summed: [Duration; ACTIVITIES],
    /// Wall time with a reader waiting.
    pub(super) stalled: Duration,
    /// Wall time with a request under way.
    pub(super) active: Duration,
}

impl Timesheet {
    pub(crate) fn new(clock: Arc<dyn Clock>) -> Self {
        let (totals, under_way, checks) = Default::default();
        let state = Mutex::new(State { updated: clock.now(), totals, under_way, checks, next_check: 0 });
        Self(Arc::new(Sheet { clock, state }))
    }

    /// Counts `activity` until the span is dropped.
    pub fn begin(&self, activity: Activity) -> Span {
        self.shift(1, None, Some(activity));
        Span { sheet: self.clone(), activity }
    }

    /// Counts a reader's wait for the check of a known version.
    pub fn begin_check(&self) -> Check {
        let mut state = self.now();
        let (id, began) = (state.next_check, state.updated);
        state.next_check += 1;
        state.checks.insert(id, began);
        Check { sheet: self.clone(), id, activity: Activity::OriginWait }
    }

    /// Counts a part of a request that turned out to be in vain as [`Activity::Retry`].
    pub fn add_failure(&self, time: Duration) {
        self.now().totals.add(Activity::Retry, time);
    }

    /// Counts the time for which the reader of `body` finds it empty as [`Activity::OriginWait`].
    pub fn awaited(&self, mut body: ByteStream) -> ByteStream {
        let (sheet, mut wait) = (self.clone(), None);
        let chunks = stream::poll_fn(move |cx| {
            let span = wait.take().unwrap_or_else(|| sheet.begin(Activity::OriginWait));
            let chunk = body.poll_next_unpin(cx);
            wait = chunk.is_pending().then_some(span);
            chunk
        });
        chunks.boxed()
    }

    pub(super) fn shift(&self, count: u32, from: Option<Activity>, to: Option<Activity>) {
        let mut state = self.now();
        from.into_iter().for_each(|from| state.under_way[from as usize] -= count);
        to.into_iter().for_each(|to| state.under_way[to as usize] += count);
    }

    pub(super) fn totals(&self) -> Totals {
        let State { updated, totals, checks, .. } = &mut *self.now();
        for since in checks.values_mut().filter(|since| *updated >= **since + SUSPENSE) {
            totals.add(Activity::RevalidationWait, *updated - *since);
            *since = *updated;
        }
        *totals
    }

    /// The state, brought up to date.
    fn now(&self) -> MutexGuard<'_, State> {
        let mut state = self.0.state.lock();
        let State { updated, totals, under_way, checks, .. } = &mut *state;
        let passed = self.0.clock.now().saturating_duration_since(*updated);
        *updated += passed;
        for (sum, &count) in totals.summed.iter_mut().zip(&*under_way).filter(|(_, count)| **count > 0) {
            *sum = sum.saturating_add(passed.saturating_mul(count));
        }
        let (waits, requests) = under_way.split_at(Activity::Request as usize);
        if !checks.is_empty() || waits.iter().any(|&count| count > 0) {
            totals.stalled += passed;
        }
        if requests[0] > 0 {
            totals.active += passed;
        }
        state
    }
}

impl Totals {
    pub(super) fn of(&self, activity: Activity) -> Duration {
        self.summed[activity as usize]
    }

    fn add(&mut self, activity: Activity, time: Duration) {
        self.summed[activity as usize] = self.of(activity).saturating_add(time);
    }
}

/// An [`Activity`] that is under way.
#[derive(Debug)]
#[must_use]
pub struct Span {
    sheet: Timesheet,
    activity: Activity,
}

impl Drop for Span {
    fn drop(&mut self) {
        self.sheet.shift(1, Some(self.activity), None);
    }
}

/// A wait for a check, which counts as [`Activity::OriginWait`] unless it ends with [`confirm`](Self::confirm).
///
/// One that takes over a second is taken for a revalidation for as long as it lasts.
#[derive(Debug)]
#[must_use]
pub struct Check {
    sheet: Timesheet,
    id: u64,
    activity: Activity,
}

impl Check {
    /// Ends the wait with the news that the file is unchanged.
    pub fn confirm(mut self) {
        self.activity = Activity::RevalidationWait;
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        let State { updated, totals, checks, .. } = &mut *self.sheet.now();
        if let Some(since) = checks.remove(&self.id) {
            totals.add(self.activity, *updated - since);
        }
    }
}
