//! Racing a read that is much slower than its recent peers with a second request.

use std::collections::VecDeque;
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use tokio::time::sleep;

use super::metrics::{Attempt, Operation, Phase};
use super::{Call, Origin};
use crate::ErrorKind;
use crate::backend::Failure;

/// Each read earns one token, and a hedge costs this many.
const PRICE: u32 = 20;
const MOST_TOKENS: u32 = 10 * PRICE;
/// "Much slower" is this many times what nine in ten peers needed at most.
const SLOWER: f64 = 4.0;
/// A shorter delay may well be the scheduler's.
const LEAST_DELAY: Duration = Duration::from_millis(200);
const PEERS: usize = 64;
const FEWEST_PEERS: usize = 16;
/// A smaller body arrives with its headers, and says nothing about speed.
const SMALLEST_TIMED_BODY: u64 = 64 << 10;

/// What is usual for one origin, and how many hedges it is owed.
#[derive(Default)]
pub(super) struct Hedging {
    tokens: u32,
    head_seconds: Peers,
    get_seconds: Peers,
    seconds_per_byte: Peers,
}

impl Hedging {
    fn replies(&mut self, operation: Operation) -> &mut Peers {
        if matches!(operation, Operation::Head) { &mut self.head_seconds } else { &mut self.get_seconds }
    }

    fn try_pay(&mut self) -> bool {
        let can_pay = self.tokens >= PRICE;
        if can_pay {
            self.tokens -= PRICE;
        }
        can_pay
    }

    fn delay(&mut self, operation: Operation) -> Option<Duration> {
        let seconds = self.replies(operation).limit()?;
        Some(Duration::try_from_secs_f64(seconds).ok()?.max(LEAST_DELAY))
    }
}

#[derive(Default)]
struct Peers(VecDeque<f64>);

impl Peers {
    fn add(&mut self, sample: f64) {
        self.0.truncate(PEERS - 1);
        self.0.push_front(sample);
    }

    /// Where "much slower" begins, once there are enough peers to tell.
    fn limit(&self) -> Option<f64> {
        (self.0.len() >= FEWEST_PEERS).then(|| {
            let mut samples = Vec::from(self.0.clone());
            SLOWER * *samples.select_nth_unstable_by(self.0.len() * 9 / 10, f64::total_cmp).1
        })
    }
}

/// How far one body has fallen behind. Only the time that its reader waited counts.
pub(super) struct Pace {
    tolerance: Option<Duration>,
    seconds_per_byte: Option<f64>,
    behind: Duration,
    waited: Duration,
    bytes: u64,
}

impl Pace {
    /// How much longer the next chunk may take before the body is raced.
    pub(super) fn slack(&self) -> Option<Duration> {
        Some(self.tolerance?.saturating_sub(self.behind))
    }

    pub(super) fn received(&mut self, bytes: usize, waited: Duration) {
        // Where no speed is known, any progress will do.
        let earned =
            self.seconds_per_byte.and_then(|each| Duration::try_from_secs_f64(each * bytes as f64).ok());
        self.behind = (self.behind + waited).saturating_sub(earned.unwrap_or(Duration::MAX));
        self.waited += waited;
        self.bytes += bytes as u64;
    }
}

impl Origin {
    /// One attempt at a read, and a second beside it if the reply is late.
    pub(super) async fn raced<T, F>(
        &self,
        call: Call<'_>,
        request: impl Fn() -> F,
    ) -> Result<(T, Attempt), Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let operation = call.operation;
        let (Some(hedging), Operation::Get | Operation::Head) = (&self.hedging, operation) else {
            return self.attempt(call, request()).await;
        };
        let delay = {
            let mut hedging = hedging.lock();
            hedging.tokens = (hedging.tokens + 1).min(MOST_TOKENS);
            hedging.delay(operation)
        };
        let first = pin!(self.attempt(call, request()));
        let is_late = pin!(async {
            let Some(delay) = delay else { return pending().await };
            sleep(delay).await;
            self.pay_for_hedge(Phase::Reply).await;
        });
        let outcome = match select(first, is_late).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right(((), first)) => {
                let (outcome, hedge_won) = match select(first, Box::pin(self.attempt(call, request()))).await
                {
                    Either::Left((Err(failure), second)) if is_passing(&failure) => (second.await, true),
                    Either::Left((outcome, _)) => (outcome, false),
                    Either::Right((Err(failure), first)) if is_passing(&failure) => (first.await, false),
                    Either::Right((outcome, _)) => (outcome, true),
                };
                if hedge_won && outcome.is_ok() {
                    self.metrics.hedge_won(Phase::Reply);
                }
                outcome
            }
        };
        outcome.inspect(|(_, attempt)| hedging.lock().replies(operation).add(attempt.age().as_secs_f64()))
    }

    /// Ends once a hedge has been paid for.
    pub(super) async fn pay_for_hedge(&self, phase: Phase) {
        let Some(hedging) = &self.hedging else { return pending().await };
        while self.throttle.is_active() || !hedging.lock().try_pay() {
            sleep(LEAST_DELAY).await;
        }
        self.metrics.hedged(phase);
    }

    /// The yardstick for a body that begins now.
    pub(super) fn pace(&self) -> Pace {
        let (tolerance, seconds_per_byte) = self.hedging.as_ref().map_or((None, None), |hedging| {
            let mut hedging = hedging.lock();
            (hedging.delay(Operation::Get), hedging.seconds_per_byte.limit())
        });
        Pace { tolerance, seconds_per_byte, behind: Duration::ZERO, waited: Duration::ZERO, bytes: 0 }
    }

    /// Makes a body that has ended a peer of those to come.
    pub(super) fn finished(&self, pace: &Pace) {
        if let Some(hedging) = self.hedging.as_ref().filter(|_| pace.bytes >= SMALLEST_TIMED_BODY) {
            hedging.lock().seconds_per_byte.add(pace.waited.as_secs_f64() / pace.bytes as f64);
        }
    }
}

fn is_passing(failure: &Failure) -> bool {
    failure.error.kind() == ErrorKind::Unavailable
}
