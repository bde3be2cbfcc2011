//! The memory budget, and the buffers that hold shares of it.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tokio::sync::Notify;

use super::arena::{Allocation, Arena, SharedPlace};
use crate::error::{Error, ErrorKind, Result};
use crate::key::BlockKey;
use crate::metrics::{TierGauges, gauge_value};
use crate::sync::Mutex;

/// What a block costs beside its bytes and its key's texts: its entries in the map and the eviction
/// order at their emptiest, its own and its file's records, its share of the policy's history, and the
/// allocator's headers.
pub(crate) const BOOKKEEPING: u64 = 640;

/// What a block takes of the budget.
pub(crate) fn charge(key: &BlockKey) -> u64 {
    key.length() + key.file.text_len() as u64 + BOOKKEEPING
}

#[derive(Debug)]
pub(crate) struct Budget {
    pub(crate) capacity: u64,
    state: Mutex<State>,
    /// The charges of the blocks that readers have borrowed.
    lent: AtomicU64,
    /// Rung when a buffer is dropped.
    pub(crate) freed: Notify,
    gauges: TierGauges,
}

#[derive(Debug)]
struct State {
    used: u64,
    arena: Arena,
}

impl Budget {
    pub(crate) fn new(capacity: u64, is_shareable: bool, gauges: TierGauges) -> Self {
        gauges.capacity.set(gauge_value(capacity));
        let state = Mutex::new(State { used: 0, arena: Arena::new(capacity, is_shareable) });
        Self { capacity, state, lent: AtomicU64::new(0), freed: Notify::new(), gauges }
    }

    pub(crate) fn used(&self) -> u64 {
        self.state.lock().used
    }

    /// A buffer for the block, if there is room.
    pub(crate) fn take(self: &Arc<Self>, key: &BlockKey) -> Result<Option<Buffer>> {
        let (charge, mut state) = (charge(key), self.state.lock());
        if charge > self.capacity - state.used {
            return Ok(None);
        }
        let allocation = state.arena.allocate(key.length() as usize).map_err(|error| {
            Error::new(ErrorKind::Unavailable, format!("the cache's budget is too large: {error}"))
        })?;
        state.used += charge;
        self.gauges.used.set(gauge_value(state.used));
        // Idle memory may fill the room that blocks leave. A little more lets blocks of mixed sizes find gaps.
        let room = self.capacity - state.used;
        state.arena.trim(room.saturating_add(self.capacity / 32));
        drop(state);

        allocation.populate();
        Ok(Some(Buffer { allocation: Some(allocation), charge, budget: Arc::clone(self) }))
    }

    pub(crate) fn locate(&self, bytes: &[u8]) -> Option<SharedPlace> {
        self.state.lock().arena.locate(bytes)
    }

    pub(crate) fn open_segment(&self, index: usize) -> io::Result<File> {
        self.state.lock().arena.open_segment(index)
    }

    /// Gives all idle memory back to the system.
    pub(crate) fn shrink(&self) {
        self.state.lock().arena.trim(0);
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.gauges.capacity.set(0);
    }
}

/// The memory of one block, which keeps its share of the budget until it is dropped.
///
/// A new buffer may hold an earlier block's bytes, so whoever fills it must write all of it.
#[derive(Debug)]
pub(crate) struct Buffer {
    /// `None` only while it is being dropped.
    allocation: Option<Allocation>,
    charge: u64,
    budget: Arc<Budget>,
}

impl Buffer {
    /// Counts this buffer as borrowed, unless readers would then hold over a quarter of the budget.
    pub(super) fn begin_loan(&self) -> bool {
        let within = |lent: u64| Some(lent + self.charge).filter(|&lent| lent <= self.budget.capacity / 4);
        self.budget.lent.fetch_update(Relaxed, Relaxed, within).is_ok()
    }

    pub(super) fn end_loan(&self) {
        self.budget.lent.fetch_sub(self.charge, Relaxed);
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self.allocation.as_ref().map_or(&[], Allocation::bytes)
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self.allocation.as_mut().map_or(&mut [], Allocation::bytes_mut)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut state = self.budget.state.lock();
        if let Some(allocation) = self.allocation.take() {
            state.arena.free(allocation);
        }
        state.used -= self.charge;
        self.budget.gauges.used.set(gauge_value(state.used));
        drop(state);
        self.budget.freed.notify_waiters();
    }
}
