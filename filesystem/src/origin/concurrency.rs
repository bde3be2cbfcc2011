//! How many requests an origin gets at once for prefetching.
//!
//! The limit doubles while replies begin as promptly as ever. It falls when they queue somewhere, and by half when
//! the origin asks for fewer. Readers' own requests never wait for it, and leave prefetching that much less.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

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
    /// Taken in the order of asking, so plans get their permits in turn.
    turn: tokio::sync::Mutex<()>,
    freed: Notify,
}

#[derive(Debug)]
struct State {
    limit: usize,
    permits: usize,
    /// Reads that wait for their reply, with or without a permit.
    requests: usize,
    was_throttled: bool,
    /// The least mean time to a reply that any round has had.
    least: Duration,
    round: Round,
}

#[derive(Debug, Default)]
struct Round {
    replies: u32,
    time: Duration,
    /// Whether the limit kept anyone waiting.
    was_short: bool,
}

/// The right to prefetch one thing.
#[derive(Debug)]
pub(crate) struct Permit(Arc<Concurrency>);

/// A request that waits for its reply.
pub(super) struct InFlight<'a>(&'a Concurrency);

impl Default for Concurrency {
    fn default() -> Self {
        let state = State {
            limit: FIRST_LIMIT,
            permits: 0,
            requests: 0,
            was_throttled: false,
            least: Duration::MAX,
            round: Round::default(),
        };
        Self { state: Mutex::new(state), turn: tokio::sync::Mutex::new(()), freed: Notify::new() }
    }
}

impl Concurrency {
    pub(crate) async fn acquire(self: Arc<Self>) -> Permit {
        let turn = self.turn.lock().await;
        while !self.state.lock().try_acquire() {
            self.freed.notified().await;
        }
        drop(turn);
        Permit(self)
    }

    pub(super) fn begin_request(&self) -> InFlight<'_> {
        self.state.lock().requests += 1;
        InFlight(self)
    }

    /// Notes how long a reply took to begin.
    pub(super) fn note_reply(&self, time: Duration) {
        let mut state = self.state.lock();
        state.round.replies += 1;
        state.round.time += time;
        if state.round.replies as usize * 2 >= state.limit {
            state.end_round();
        }
    }

    pub(super) fn note_throttled(&self) {
        let mut state = self.state.lock();
        state.limit = (state.limit.min(state.permits.max(LEAST_UNTHROTTLED)) / 2).max(1);
        (state.was_throttled, state.round) = (true, Round::default());
    }
}

impl State {
    fn try_acquire(&mut self) -> bool {
        let has_room = self.permits.max(self.requests) < self.limit;
        self.permits += usize::from(has_room);
        self.round.was_short |= !has_room;
        has_room
    }

    fn end_round(&mut self) {
        let Round { replies, time, was_short } = std::mem::take(&mut self.round);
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

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.state.lock().permits -= 1;
        self.0.freed.notify_one();
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.state.lock().requests -= 1;
        self.0.freed.notify_one();
    }
}
