//! The memory budget, and the buffers that hold shares of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::metrics::{TierGauges, gauge_value};
use crate::{Error, ErrorKind, Result};

#[derive(Debug)]
pub(super) struct Budget {
    pub(super) capacity: u64,
    block_size: usize,
    state: Mutex<State>,
    /// Bytes of the blocks that readers have borrowed.
    lent: AtomicU64,
    /// Rung when a buffer is dropped.
    pub(super) freed: Notify,
    gauges: TierGauges,
}

#[derive(Debug, Default)]
struct State {
    used: u64,
    /// Allocations of a whole block that wait for reuse, in the room that `used` leaves. Left to the
    /// allocator, they would pile up in the arena of each thread that once fetched.
    idle: Vec<Vec<u8>>,
}

impl Budget {
    pub(super) fn new(capacity: u64, block_size: u64, gauges: TierGauges) -> Self {
        gauges.capacity.set(gauge_value(capacity));
        let (state, lent, freed) = Default::default();
        Self { capacity, block_size: block_size as usize, state, lent, freed, gauges }
    }

    pub(super) fn used(&self) -> u64 {
        self.state.lock().used
    }

    /// An empty buffer for `length` bytes that counts as `charge`, if there is room.
    pub(super) fn take(self: &Arc<Self>, length: usize, charge: u64) -> Result<Option<Buffer>> {
        let mut state = self.state.lock();
        if charge > self.capacity - state.used {
            return Ok(None);
        }
        state.used += charge;
        self.gauges.used.set(gauge_value(state.used));
        let bytes = if length == self.block_size { state.idle.pop().unwrap_or_default() } else { Vec::new() };
        let room = (self.capacity - state.used) / self.block_size as u64;
        state.idle.truncate(room.try_into().unwrap_or(usize::MAX));
        drop(state);

        let mut buffer = Buffer { bytes, length, charge, budget: self.clone() };
        let refused =
            |_| Error::new(ErrorKind::Unavailable, "out of memory: the cache's budget is too large");
        buffer.bytes.try_reserve_exact(length).map_err(refused)?;
        Ok(Some(buffer))
    }

    /// Hands the idle allocations back to the allocator.
    pub(super) fn shrink(&self) {
        self.state.lock().idle = Vec::new();
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        self.gauges.capacity.set(0);
    }
}

/// The bytes of one block, which keep their share of the budget until they are dropped.
#[derive(Debug)]
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    length: usize,
    charge: u64,
    budget: Arc<Budget>,
}

impl Buffer {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn is_full(&self) -> bool {
        self.bytes.len() == self.length
    }

    /// Appends as much of `bytes` as fits, and returns how much that was.
    pub(crate) fn append(&mut self, bytes: &[u8]) -> usize {
        let count = bytes.len().min(self.length - self.bytes.len());
        self.bytes.extend_from_slice(&bytes[..count]);
        count
    }

    /// Lets `read` write into the spare capacity of this empty buffer. It is left empty unless `read`
    /// accepts the bytes.
    pub(crate) fn fill_with<E>(
        &mut self,
        read: impl FnOnce(&mut Vec<u8>) -> Result<bool, E>,
    ) -> Result<(), E> {
        if !read(&mut self.bytes)? {
            self.bytes.clear();
        }
        Ok(())
    }

    /// Counts this buffer as borrowed, unless readers would then hold over a quarter of the budget.
    pub(super) fn begin_loan(&self) -> bool {
        let within = |lent: u64| Some(lent + self.charge).filter(|&lent| lent <= self.budget.capacity / 4);
        self.budget.lent.fetch_update(Relaxed, Relaxed, within).is_ok()
    }

    pub(super) fn end_loan(&self) {
        self.budget.lent.fetch_sub(self.charge, Relaxed);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        // Anything else is freed here, before its share is offered to others.
        let reusable = Some(bytes).filter(|bytes| bytes.capacity() == self.budget.block_size);
        let mut state = self.budget.state.lock();
        state.used -= self.charge;
        state.idle.extend(reusable);
        self.budget.gauges.used.set(gauge_value(state.used));
        drop(state);
        self.budget.freed.notify_waiters();
    }
}
