//! The part of the budget that read-ahead may fill, shared among the readers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use crate::Clock;

/// More than this in flight makes no link faster.
const MAX_BYTES: u64 = 256 << 20;

#[derive(Debug)]
pub(crate) struct Allowance {
    /// The limit while memory is not needed for hits, and while it is.
    most: u64,
    least: u64,
    limit: AtomicU64,
    /// Bytes of blocks that were asked for ahead and are not read yet.
    held: AtomicU64,
    /// The accounts that hold any.
    holders: AtomicU64,
    clock: Arc<dyn Clock>,
}

impl Allowance {
    pub(crate) fn new(budget: u64, block_size: u64, clock: Arc<dyn Clock>) -> Self {
        let most = MAX_BYTES.min(budget / 4);
        let least = (budget / 50).max(3 * block_size).min(most);
        let (held, holders) = Default::default();
        Self { most, least, limit: AtomicU64::new(most), held, holders, clock }
    }

    /// Where cached blocks want all but `spare` bytes, keeps read-ahead within half of those, down to its least.
    pub(super) fn leave_room(&self, spare: Option<u64>) {
        let limit = spare.map_or(self.most, |spare| spare.saturating_add(self.held.load(Relaxed)) / 2);
        self.limit.store(limit.clamp(self.least, self.most), Relaxed);
    }

    /// How far one reader may be ahead.
    pub(super) fn share(&self) -> u64 {
        self.limit.load(Relaxed) / self.holders.load(Relaxed).max(1)
    }

    pub(super) fn open_account(self: &Arc<Self>) -> Arc<Account> {
        Arc::new(Account {
            allowance: self.clone(),
            held: AtomicU64::new(0),
            moved: Mutex::new(self.clock.now()),
        })
    }
}

/// One reader's part of the allowance.
#[derive(Debug)]
pub(super) struct Account {
    allowance: Arc<Allowance>,
    held: AtomicU64,
    moved: Mutex<Instant>,
}

impl Account {
    pub(super) fn note_movement(&self) {
        *self.moved.lock() = self.allowance.clock.now();
    }

    pub(super) fn take(self: &Arc<Self>, bytes: u64) -> Option<Ticket> {
        let allowance = &self.allowance;
        let within = |held: u64| Some(held + bytes).filter(|&held| held <= allowance.limit.load(Relaxed));
        allowance.held.fetch_update(Relaxed, Relaxed, within).ok()?;
        if self.held.fetch_add(bytes, Relaxed) == 0 {
            allowance.holders.fetch_add(1, Relaxed);
        }
        Some(Ticket { account: self.clone(), bytes })
    }
}

/// One block's part of the allowance, held from the request until the block is read or given up.
#[derive(Debug)]
pub(crate) struct Ticket {
    account: Arc<Account>,
    bytes: u64,
}

impl Ticket {
    /// When the reader that the block is meant for last got a piece.
    pub(crate) fn reader_moved(&self) -> Instant {
        *self.account.moved.lock()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let allowance = &self.account.allowance;
        allowance.held.fetch_sub(self.bytes, Relaxed);
        if self.account.held.fetch_sub(self.bytes, Relaxed) == self.bytes {
            allowance.holders.fetch_sub(1, Relaxed);
        }
    }
}
