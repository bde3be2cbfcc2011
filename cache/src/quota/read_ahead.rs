//! The part of the budget that read-ahead may fill, divided among the origins and then among their readers.
//!
//! Each origin is held to its own part alone. One that hangs keeps the tickets it has, but cannot keep another
//! from reading ahead.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::origins::OriginQuota;
use crate::clock::Clock;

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
    /// How many origins they are from.
    origins: AtomicU64,
    clock: Arc<dyn Clock>,
}

impl Allowance {
    pub(crate) fn new(budget: u64, block_size: u64, clock: Arc<dyn Clock>) -> Self {
        let most = MAX_BYTES.min(budget / 4);
        let least = (budget / 50).max(3 * block_size).min(most);
        let (held, origins) = Default::default();
        Self { most, least, limit: AtomicU64::new(most), held, origins, clock }
    }

    /// When the cache is nearly full, caps read-ahead at half of the `free` memory, but not below the minimum.
    pub(crate) fn leave_room(&self, free: Option<u64>) {
        let limit = free.map_or(self.most, |free| free.saturating_add(self.held.load(Relaxed)) / 2);
        self.limit.store(limit.clamp(self.least, self.most), Relaxed);
    }

    /// How far any one reader may be ahead.
    pub(crate) fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub(crate) fn reader_quota(self: &Arc<Self>, origin: Arc<OriginQuota>) -> Arc<ReaderQuota> {
        let moved = Mutex::new(self.clock.now());
        Arc::new(ReaderQuota { allowance: Arc::clone(self), origin, held: AtomicU64::new(0), moved })
    }
}

/// One reader's part of the allowance.
#[derive(Debug)]
pub(crate) struct ReaderQuota {
    allowance: Arc<Allowance>,
    origin: Arc<OriginQuota>,
    held: AtomicU64,
    moved: Mutex<Instant>,
}

impl ReaderQuota {
    pub(crate) fn note_movement(&self) {
        *self.moved.lock() = self.allowance.clock.now();
    }

    pub(crate) fn is_origin_near(&self) -> bool {
        self.origin.is_near.load(Relaxed)
    }

    /// How far this reader may be ahead.
    pub(crate) fn share(&self) -> u64 {
        self.origin_limit() / self.origin.readers_ahead.load(Relaxed).max(1)
    }

    pub(crate) fn take(self: &Arc<Self>, bytes: u64) -> Option<Ticket> {
        let limit = self.origin_limit();
        let within = |held: u64| Some(held + bytes).filter(|&held| held <= limit);
        if self.origin.ahead.fetch_update(Relaxed, Relaxed, within).ok()? == 0 {
            self.allowance.origins.fetch_add(1, Relaxed);
        }
        if self.held.fetch_add(bytes, Relaxed) == 0 {
            self.origin.readers_ahead.fetch_add(1, Relaxed);
        }
        self.allowance.held.fetch_add(bytes, Relaxed);
        Some(Ticket { quota: Arc::clone(self), bytes })
    }

    fn origin_limit(&self) -> u64 {
        self.allowance.limit() / self.allowance.origins.load(Relaxed).max(1)
    }
}

/// One block's part of the allowance, held from the request until the block is read or given up.
#[derive(Debug)]
pub(crate) struct Ticket {
    quota: Arc<ReaderQuota>,
    bytes: u64,
}

impl Ticket {
    /// When the reader that the block is meant for last got a piece.
    pub(crate) fn reader_moved(&self) -> Instant {
        *self.quota.moved.lock()
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let ReaderQuota { allowance, origin, held, .. } = &*self.quota;
        allowance.held.fetch_sub(self.bytes, Relaxed);
        if held.fetch_sub(self.bytes, Relaxed) == self.bytes {
            origin.readers_ahead.fetch_sub(1, Relaxed);
        }
        if origin.ahead.fetch_sub(self.bytes, Relaxed) == self.bytes {
            allowance.origins.fetch_sub(1, Relaxed);
        }
    }
}
