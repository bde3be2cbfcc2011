//! The blocks that readers are in the middle of.
//!
//! If those do not fit, each is evicted before its reader is done with it, and downloaded again and again. So once
//! they fill their part of the budget, readers are given smaller blocks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::clock::Clock;

/// A reader that has not moved for a whole period has stalled or gone, and counts no more.
const PERIOD: Duration = Duration::from_secs(5);
/// Smaller requests would be all latency.
const SMALLEST_BLOCK: u64 = 64 << 10;

#[derive(Debug)]
pub(crate) struct InUse {
    capacity: u64,
    totals: Mutex<Totals>,
    clock: Arc<dyn Clock>,
}

#[derive(Debug)]
struct Totals {
    began: Instant,
    period: u64,
    /// The bytes of the readers that last moved in this period, and in the one before.
    bytes: [u64; 2],
}

/// The block that one reader is in.
#[derive(Debug)]
pub(crate) struct Hold {
    in_use: Arc<InUse>,
    period: u64,
    bytes: u64,
}

impl InUse {
    /// Read-ahead and borrowed blocks may take a quarter of the budget each, and a little is left for arrivals.
    pub(crate) fn new(budget: u64, clock: Arc<dyn Clock>) -> Self {
        let totals = Mutex::new(Totals { began: clock.now(), period: 0, bytes: [0; 2] });
        Self { capacity: budget / 8 * 3, totals, clock }
    }

    pub(crate) fn hold(self: &Arc<Self>) -> Hold {
        Hold { in_use: Arc::clone(self), period: 0, bytes: 0 }
    }

    fn totals(&self) -> parking_lot::MutexGuard<'_, Totals> {
        let mut totals = self.totals.lock();
        let period = self.clock.now().saturating_duration_since(totals.began).as_secs() / PERIOD.as_secs();
        match period - totals.period {
            0 => {}
            1 => totals.bytes = [0, totals.bytes[0]],
            _ => totals.bytes = [0; 2],
        }
        totals.period = period;
        totals
    }
}

impl Hold {
    /// The most that this reader's next block should take, unless a whole one will do.
    pub(crate) fn limit(&self, block_size: u64) -> Option<u64> {
        let mut totals = self.in_use.totals();
        let own = self.counted_in(&mut totals).map_or(0, |_| self.bytes);
        let others = totals.bytes.iter().sum::<u64>() - own;
        // Half of what is left, so that there is always some for the next reader, and all tend to the same size.
        let share = (self.in_use.capacity.saturating_sub(others) / 2).max(SMALLEST_BLOCK);
        (others > 0 && share < block_size).then(|| 1 << share.ilog2())
    }

    /// Notes that the reader has moved, and is in a block of `bytes`.
    pub(crate) fn set(&mut self, bytes: u64) {
        let mut totals = self.in_use.totals();
        if let Some(total) = self.counted_in(&mut totals) {
            *total -= self.bytes;
        }
        totals.bytes[0] += bytes;
        (self.period, self.bytes) = (totals.period, bytes);
    }

    fn counted_in<'a>(&self, totals: &'a mut Totals) -> Option<&'a mut u64> {
        totals.bytes.get_mut(usize::try_from(totals.period - self.period).ok()?)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.set(0);
    }
}
