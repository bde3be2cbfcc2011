//! Whether an origin's reads work at all, and what it says if they do not.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::metrics::Operation;
use crate::ErrorKind;
use crate::backend::Failure;

/// Fewer failures in a row are ordinary: S3 answers 403 for a missing key to those who may not list.
const STREAK: u32 = 3;
/// Failures that are retried must also last this long.
const OUTAGE: Duration = Duration::from_secs(3);
/// An origin that has not been asked for this long is given the benefit of the doubt.
const MEMORY: Duration = Duration::from_secs(300);
const LOG_INTERVAL: Duration = Duration::from_secs(30);
/// How often an origin that is down is asked, while readers make do with stale versions.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Health {
    has_answered: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each operation has its own, since a role may be allowed to HEAD what it may not GET.
    get: Option<Streak>,
    head: Option<Streak>,
    list: Option<Streak>,
    has_succeeded: bool,
    logged: Option<Instant>,
    /// Set while readers make do with stale versions.
    next_probe: Option<Instant>,
}

/// Failures with no success between them.
struct Streak {
    count: u32,
    first: Instant,
    last: Instant,
    is_retried: bool,
    reason: String,
}

impl Streak {
    fn is_failing(&self) -> bool {
        let has_lasted = !self.is_retried || self.last - self.first >= OUTAGE;
        // One attempt at an origin that hangs takes longer than many at one that refuses.
        (self.count >= STREAK || self.is_retried) && has_lasted && self.last.elapsed() < MEMORY
    }
}

impl Health {
    /// Whether anything has ever replied at the origin's address.
    pub(super) fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    /// Notes how an attempt that was `sent` to the origin at `root` has ended.
    pub(super) fn record(&self, root: &str, operation: Operation, sent: Instant, failure: Option<&Failure>) {
        if failure.is_none_or(|failure| !failure.is_unreachable) {
            self.has_answered.store(true, Relaxed);
        }
        let mut state = self.state.lock();
        match failure.filter(|failure| is_fault(failure.error.kind())) {
            None => state.succeeded(operation),
            Some(failure) => {
                // An address that has never answered fails its request at once, with the same words.
                if state.failed(operation, sent, failure) && self.has_answered() && state.is_log_due() {
                    tracing::warn!("requests to {root} are failing: {}", failure.error);
                }
            }
        }
    }

    /// The origin's latest reason, if its reads keep failing.
    pub(crate) fn failure(&self) -> Option<String> {
        let state = self.state.lock();
        let failing =
            [&state.get, &state.head, &state.list].into_iter().flatten().filter(|run| run.is_failing());
        failing.max_by_key(|streak| streak.last).map(|streak| streak.reason.clone())
    }

    /// Notes that a reader has given up on the origin and taken a stale version.
    pub(crate) fn mark_down(&self) {
        self.state.lock().next_probe = Some(Instant::now() + PROBE_INTERVAL);
    }

    /// Whether a reader who could make do with a stale version should ask the origin first.
    pub(crate) fn is_worth_asking(&self) -> bool {
        let mut state = self.state.lock();
        let Some(due) = &mut state.next_probe else { return true };
        let is_due = Instant::now() >= *due;
        if is_due {
            *due = Instant::now() + PROBE_INTERVAL;
        }
        is_due
    }
}

impl State {
    fn succeeded(&mut self, operation: Operation) {
        match operation {
            Operation::Get => (self.get, self.head, self.list) = (None, None, None),
            Operation::Head => (self.head, self.list) = (None, None),
            Operation::List => self.list = None,
            _ => return,
        }
        (self.has_succeeded, self.next_probe) = (true, None);
    }

    /// Returns whether that operation now counts as failing.
    fn failed(&mut self, operation: Operation, sent: Instant, failure: &Failure) -> bool {
        let is_retried = failure.error.kind() == ErrorKind::Unavailable;
        let streak = match operation {
            Operation::Get => &mut self.get,
            Operation::Head => &mut self.head,
            // Many readers have no right to list, and do well without.
            Operation::List if is_retried || !self.has_succeeded => &mut self.list,
            _ => return false,
        };
        let (count, first) = streak.as_ref().map_or((0, sent), |streak| (streak.count, streak.first));
        let (count, reason) = (count.saturating_add(1), failure.error.to_string());
        streak.insert(Streak { count, first, last: Instant::now(), is_retried, reason }).is_failing()
    }

    fn is_log_due(&mut self) -> bool {
        let is_due = self.logged.is_none_or(|logged| logged.elapsed() >= LOG_INTERVAL);
        if is_due {
            self.logged = Some(Instant::now());
        }
        is_due
    }
}

/// The other kinds are answers about one file, which a working origin gives too.
fn is_fault(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Denied | ErrorKind::Unavailable | ErrorKind::Refused | ErrorKind::Corrupt)
}
