//! When to try again, and when to give up.

use std::time::Duration;

use tokio::time::Instant;

use super::{Call, Origin};
use crate::backend::Failure;
use crate::{Error, ErrorKind, Result};

/// How long failures are retried where waiting is unlikely to help: on a local disk, and at an address that has
/// never answered, which is probably mistyped.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

/// The limits of one request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RetryConfig {
    pub(crate) attempts: u32,
    /// The silence that fails one attempt.
    pub(crate) idle_timeout: Duration,
    /// How long attempts go on while none brings progress.
    pub(crate) timeout: Duration,
}

impl Default for RetryConfig {
    fn default() -> Self {
        Self { attempts: u32::MAX, idle_timeout: Duration::from_secs(10), timeout: Duration::from_secs(60) }
    }
}

struct Backoff {
    first: Duration,
    longest: Duration,
}

const FAILING: Backoff = Backoff { first: Duration::from_millis(25), longest: Duration::from_secs(2) };
const THROTTLED: Backoff = Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(8) };

/// The failures since the last progress.
pub(super) struct Retry {
    failures: u32,
    since: Instant,
    throttled: bool,
    /// When the last attempt is due, once one has failed.
    deadline: Option<Instant>,
}

impl Retry {
    pub(super) fn new() -> Self {
        Self { failures: 0, since: Instant::now(), throttled: false, deadline: None }
    }

    /// `call` as the attempt that comes next.
    pub(super) fn next<'a>(&self, call: Call<'a>) -> Call<'a> {
        Call { attempt: self.failures.saturating_add(1), deadline: self.deadline, ..call }
    }

    /// Waits until the next attempt is due, or returns the error if there is to be none.
    pub(super) async fn after(&mut self, failure: Failure, origin: &Origin) -> Result<()> {
        if failure.error.kind() != ErrorKind::Unavailable {
            return Err(failure.error);
        }
        self.failures += 1;
        self.throttled |= failure.throttled;

        let is_hopeless =
            origin.backend.is_local() || (failure.is_unreachable && !origin.health.has_answered());
        let timeout =
            if is_hopeless { origin.retry.timeout.min(SHORT_TIMEOUT) } else { origin.retry.timeout };
        let left = timeout.saturating_sub(self.since.elapsed());
        let asked_for = failure.retry_after.unwrap_or_default();
        if self.failures >= origin.retry.attempts || left.is_zero() || asked_for > left {
            return Err(self.give_up(failure));
        }
        self.deadline = self.since.checked_add(timeout);
        tracing::debug!("retrying: {}", failure.error);
        // The last attempt is made at the deadline, so that any shorter outage is ridden out.
        tokio::time::sleep(self.backoff().max(asked_for).min(left)).await;
        Ok(())
    }

    /// Shortened at random, so that requests which failed together do not return together.
    fn backoff(&self) -> Duration {
        let Backoff { first, longest } = if self.throttled { THROTTLED } else { FAILING };
        let pause = first.saturating_mul(2u32.saturating_pow(self.failures - 1)).min(longest);
        pause.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    fn give_up(&self, Failure { error, retry_after, .. }: Failure) -> Error {
        let message = match (retry_after, self.failures) {
            (Some(pause), _) => format!("{error}, and asks for a pause of {} s", pause.as_secs()),
            (None, 1) => return error,
            (None, attempts) => format!("{error}, after {attempts} attempts"),
        };
        Error::new(error.kind(), message)
    }
}

/// Fails `work` if it has not ended within `limit`.
pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(silence(limit)))
}

pub(super) fn silence(time: Duration) -> Failure {
    let time = humantime::format_duration(time);
    Error::new(ErrorKind::Unavailable, format!("the origin sent nothing for {time}")).into()
}
