//! When to try again, and when to give up.

use std::time::Duration;

use tokio::time::Instant;

use crate::backend::Failure;
use crate::{Error, ErrorKind, Result};

/// The limits of one request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Patience {
    pub(crate) attempts: u32,
    pub(crate) idle_timeout: Duration,
}

impl Default for Patience {
    fn default() -> Self {
        Self { attempts: 8, idle_timeout: Duration::from_secs(10) }
    }
}

struct Backoff {
    first: Duration,
    longest: Duration,
    /// No attempt but the second starts later than this after the first.
    window: Duration,
}

const FAILING: Backoff = Backoff {
    first: Duration::from_millis(25),
    longest: Duration::from_secs(1),
    window: Duration::from_secs(5),
};
const THROTTLED: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(8),
    window: Duration::from_secs(60),
};

/// The failures since the last progress.
pub(super) struct Retry {
    attempts: u32,
    failures: u32,
    since: Instant,
    throttled: bool,
}

impl Retry {
    pub(super) fn new(patience: Patience) -> Self {
        Self { attempts: patience.attempts, failures: 0, since: Instant::now(), throttled: false }
    }

    /// Waits until the next attempt is due, or returns the error if there is to be none.
    pub(super) async fn after(&mut self, failure: Failure) -> Result<()> {
        let Failure { error, throttled } = failure;
        if error.kind() != ErrorKind::Unavailable {
            return Err(error);
        }
        self.failures += 1;
        self.throttled |= throttled;
        let backoff = if self.throttled { THROTTLED } else { FAILING };
        if self.failures >= self.attempts || (self.failures > 1 && self.since.elapsed() > backoff.window) {
            return Err(match self.failures {
                1 => error,
                attempts => Error::new(error.kind(), format!("{error}, after {attempts} attempts")),
            });
        }
        tracing::debug!("retrying: {error}");
        let pause = backoff.first.saturating_mul(2u32.saturating_pow(self.failures - 1)).min(backoff.longest);
        tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        Ok(())
    }
}

/// Fails `work` if it has not ended within `limit`.
pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        let silence = humantime::format_duration(limit);
        Err(Error::new(ErrorKind::Unavailable, format!("the origin sent nothing for {silence}")).into())
    })
}
