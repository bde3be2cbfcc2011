//! Which errno a failure becomes, and what is logged of it.

use std::fmt::Display;
use std::time::{Duration, Instant};

use fuser::Errno;
use parking_lot::Mutex;
use tensorweir_filesystem::{Error, ErrorKind};

/// At most this many lines are logged in each [`PERIOD`], since a job may repeat a failing call without end.
const LINES: u32 = 10;
const PERIOD: Duration = Duration::from_secs(10);

/// An errno says little, so the causes that are not a matter of course are logged.
pub(super) struct ErrorLog(Mutex<Period>);

struct Period {
    began: Instant,
    logged: u32,
    left_out: u64,
}

impl ErrorLog {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Period { began: Instant::now(), logged: 0, left_out: 0 }))
    }

    /// The errno for `error`. What a missing object means depends on the request, so the caller gives that.
    pub(super) fn errno(&self, error: &Error, if_missing: Errno) -> Errno {
        let errno = match error.kind() {
            ErrorKind::NotFound => if_missing,
            ErrorKind::Changed => Errno::ESTALE,
            ErrorKind::Denied => Errno::EACCES,
            ErrorKind::Unsupported => Errno::ENOTSUP,
            _ => Errno::EIO,
        };
        if !matches!(errno.code(), libc::ENOENT | libc::ESTALE) {
            self.warn(error);
        }
        errno
    }

    pub(super) fn warn(&self, message: impl Display) {
        match self.admit(Instant::now()) {
            Some(0) => tracing::warn!("{message}"),
            Some(left_out) => tracing::warn!("{message} ({left_out} earlier messages were left out)"),
            None => {}
        }
    }

    /// If a line may be logged, how many were left out since the last.
    fn admit(&self, now: Instant) -> Option<u64> {
        let mut period = self.0.lock();
        if now.duration_since(period.began) >= PERIOD {
            (period.began, period.logged) = (now, 0);
        }
        if period.logged == LINES {
            period.left_out += 1;
            return None;
        }
        period.logged += 1;
        Some(std::mem::take(&mut period.left_out))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_and_counted() {
        let (log, now) = (ErrorLog::new(), Instant::now());
        assert_eq!((0..100).filter_map(|_| log.admit(now)).count(), 10);
        assert_eq!([log.admit(now + PERIOD), log.admit(now + PERIOD)], [Some(90), Some(0)]);
    }
}
