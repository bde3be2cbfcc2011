//! How many requests an origin gets at once for prefetching.
//!
//! The limit doubles while replies begin as promptly as ever. It falls when they queue somewhere, and by half when
//! the origin asks for fewer. Readers' own requests never wait for it, and leave prefetching that much less.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

const FIRST_LIMIT: usize = 64;
/// As many as the idle connections that are kept.
const MAX_LIMIT: usize = 512;
/// Replies that take less than this many times the least usual time do not queue. Beyond the second, they do.
const PROMPT: u32 = 2;
const QUEUED: u32 = 4;
/// Slow replies alone never bring the limit below this, since they may be slow for anyone.
const LEAST_UNTHROTTLED: usize = 16;

#[derive(Debug)]
pub(crate) struct Concurrency {
    state: Mutex<State>,
    freed: Notify,
}

#[derive(Debug)]
struct State {
    limit: usize,
    permits: usize,
    /// The plans that hold or want permits, by job.
    jobs: BTreeMap<Job, BTreeMap<usize, Holder>>,
    /// Reads that wait for their reply, with or without a permit.
    requests: usize,
    was_throttled: bool,
    /// The least mean time to a reply that any round has had.
    least: Duration,
    round: Round,
}

/// What the ranks of a job have in common.
type Job = u64;

#[derive(Debug, Default)]
struct Holder {
    granted: usize,
    /// With those that wait.
    asked: usize,
}

/// The replies to the requests that were sent under one limit.
#[derive(Debug)]
struct Round {
    began: Instant,
    replies: u32,
    time: Duration,
    /// Whether the limit kept anyone waiting.
    was_short: bool,
}

/// The right to prefetch one thing.
#[derive(Debug)]
pub(crate) struct Permit {
    of: Arc<Concurrency>,
    job: Job,
    plan: usize,
    is_granted: bool,
}

/// A request that waits for its reply.
pub(super) struct InFlight<'a>(&'a Concurrency);

impl Default for Concurrency {
    fn default() -> Self {
        let state = State {
            limit: FIRST_LIMIT,
            permits: 0,
            jobs: BTreeMap::new(),
            requests: 0,
            was_throttled: false,
            least: Duration::MAX,
            round: Round::new(),
        };
        Self { state: Mutex::new(state), freed: Notify::new() }
    }
}

impl Concurrency {
    /// Waits for a permit. Jobs get equal parts of the limit, and the plans of a job equal parts of its own.
    pub(crate) async fn acquire(self: Arc<Self>, job: Job, plan: usize) -> Permit {
        self.state.lock().holder(&job, plan).asked += 1;
        let mut permit = Permit { of: Arc::clone(&self), job, plan, is_granted: false };
        loop {
            let freed = self.freed.notified();
            permit.is_granted = self.state.lock().try_grant(&permit.job, plan);
            if permit.is_granted {
                return permit;
            }
            freed.await;
        }
    }

    pub(super) fn begin_request(&self) -> InFlight<'_> {
        self.state.lock().requests += 1;
        InFlight(self)
    }

    /// Notes that the reply to a request has begun.
    pub(super) fn note_reply(&self, sent: Instant) {
        let mut state = self.state.lock();
        if sent < state.round.began {
            return;
        }
        state.round.replies += 1;
        state.round.time += sent.elapsed();
        if state.round.replies as usize * 2 >= state.limit {
            state.end_round();
        }
    }

    pub(super) fn note_throttled(&self) {
        let mut state = self.state.lock();
        state.limit = (state.limit.min(state.permits.max(LEAST_UNTHROTTLED)) / 2).max(1);
        (state.was_throttled, state.round) = (true, Round::new());
    }
}

impl State {
    fn holder(&mut self, job: &Job, plan: usize) -> &mut Holder {
        self.jobs.entry(*job).or_default().entry(plan).or_default()
    }

    fn try_grant(&mut self, job: &Job, plan: usize) -> bool {
        let share = self.limit.div_ceil(self.jobs.len() * self.jobs.get(job).map_or(1, BTreeMap::len));
        let has_room = self.permits.max(self.requests) < self.limit && self.holder(job, plan).granted < share;
        self.holder(job, plan).granted += usize::from(has_room);
        self.permits += usize::from(has_room);
        self.round.was_short |= !has_room;
        has_room
    }

    fn end_round(&mut self) {
        let Round { replies, time, was_short, .. } = std::mem::replace(&mut self.round, Round::new());
        let mean = time / replies;
        // It creeps up, so that one lucky round does not set the mark for ever.
        self.least = self.least.saturating_add(self.least / 256).min(mean);
        if was_short && mean <= self.least * PROMPT {
            let step = if self.was_throttled { 1 + self.limit / 64 } else { self.limit };
            self.limit = (self.limit + step).min(MAX_LIMIT);
        } else if mean > self.least * QUEUED && self.limit > LEAST_UNTHROTTLED {
            self.limit -= self.limit / 8;
        }
    }
}

impl Round {
    fn new() -> Self {
        Self { began: Instant::now(), replies: 0, time: Duration::ZERO, was_short: false }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = self.of.state.lock();
        state.permits -= usize::from(self.is_granted);
        let holder = state.holder(&self.job, self.plan);
        holder.granted -= usize::from(self.is_granted);
        holder.asked -= 1;
        if holder.asked == 0 {
            state.jobs.retain(|_, plans| {
                plans.remove(&self.plan);
                !plans.is_empty()
            });
        }
        self.of.freed.notify_waiters();
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.state.lock().requests -= 1;
        self.0.freed.notify_waiters();
    }
}
