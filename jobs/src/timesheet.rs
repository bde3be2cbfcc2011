//! Where time goes: what readers wait for, and how busy the origins are.
//!
//! The sheet knows how many of each activity are under way, and brings its totals up to date whenever that
//! changes or someone looks. So a wait shows while it lasts. A hit in memory never comes here.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

/// How long the time of a check is held back, since only its result tells where it belongs.
const SUSPENSE: Duration = Duration::from_secs(1);

/// Something that takes time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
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
    /// A client waits for a batch of reads.
    Blocked,
    /// A request to an origin is failing or backing off.
    Retry,
}

const ACTIVITIES: usize = Activity::Retry as usize + 1;

/// The time that the readers and fetchers of a cache or of a rank spend. Clones share it.
#[derive(Clone)]
pub struct Timesheet(Arc<Sheet>);

struct Sheet {
    clock: Box<dyn Fn() -> Instant + Send + Sync>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// The time up to which `totals` count.
    updated: Instant,
    totals: Times,
    under_way: [u32; ACTIVITIES],
    /// The checks under way, each with the start of the time that is not yet in `totals`.
    checks: BTreeMap<u64, Instant>,
    next_check: u64,
}

/// What a [`Timesheet`] has counted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Times {
    summed: [Duration; ACTIVITIES],
    /// Wall time with a reader waiting.
    pub stalled: Duration,
    /// Wall time with a request under way.
    pub active: Duration,
}

impl Timesheet {
    /// An empty sheet that tells the time by `clock`.
    pub fn new(clock: impl Fn() -> Instant + Send + Sync + 'static) -> Self {
        let (totals, under_way, checks) = Default::default();
        let state = Mutex::new(State { updated: clock(), totals, under_way, checks, next_check: 0 });
        Self(Arc::new(Sheet { clock: Box::new(clock), state }))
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

    /// Notes that one reader or request has ended the activity `from`, and begun `to`.
    pub fn shift(&self, from: Option<Activity>, to: Option<Activity>) {
        let mut state = self.now();
        from.into_iter().for_each(|from| state.under_way[from as usize] -= 1);
        to.into_iter().for_each(|to| state.under_way[to as usize] += 1);
    }

    /// What has been counted, the activities under way included.
    pub fn totals(&self) -> Times {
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
        let passed = (self.0.clock)().saturating_duration_since(*updated);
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

impl fmt::Debug for Timesheet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timesheet").finish_non_exhaustive()
    }
}

impl Times {
    /// The time of `activity`, summed over all who were at it.
    pub fn of(&self, activity: Activity) -> Duration {
        self.summed[activity as usize]
    }

    /// The part of the requests' time that went into failed attempts and back-off.
    pub fn retrying(&self) -> Duration {
        // Two attempts that race may both fail, in the time of one.
        self.of(Activity::Retry).min(self.of(Activity::Request))
    }

    fn add(&mut self, activity: Activity, time: Duration) {
        self.summed[activity as usize] = self.of(activity).saturating_add(time);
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
