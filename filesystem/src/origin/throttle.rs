//! When an origin asks for fewer requests, all of its requests pause.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// An origin counts as throttling for this long after its last refusal.
const AFTERMATH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Throttle(Mutex<Option<Pause>>);

#[derive(Clone, Copy)]
struct Pause {
    began: Instant,
    length: Duration,
    /// Whether a request that was sent since has succeeded.
    relieved: bool,
}

impl Throttle {
    /// Waits out the pause, and at random up to as long again, so that requests do not return all at once.
    /// The wait ends at `deadline`, if that comes first.
    pub(super) async fn wait(&self, deadline: Option<Instant>) {
        let Some(Pause { began, length, .. }) = *self.0.lock() else { return };
        if began.elapsed() < length {
            let end = began + length.mul_f64(1.0 + fastrand::f64());
            sleep_until(deadline.map_or(end, |deadline| deadline.min(end))).await;
        }
    }

    /// Requests that were under way together count as one refusal. Returns whether this is a new one.
    pub(super) fn refused(&self, sent: Instant) -> bool {
        let mut pause = self.0.lock();
        let length = match *pause {
            Some(last) if sent <= last.began => return false,
            Some(last) if !last.relieved => (last.length * 2).min(LONGEST_PAUSE),
            _ => FIRST_PAUSE,
        };
        *pause = Some(Pause { began: Instant::now(), length, relieved: false });
        true
    }

    pub(super) fn served(&self, sent: Instant) {
        if let Some(pause) = &mut *self.0.lock() {
            pause.relieved |= sent > pause.began;
        }
    }

    pub(super) fn is_active(&self) -> bool {
        self.0.lock().is_some_and(|pause| pause.began.elapsed() < AFTERMATH)
    }
}
