//! A block in memory.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;

use super::budget::Buffer;
use super::passes::Passes;
use crate::explain::Cause;
use crate::key::BlockKey;
use crate::metrics::Source;
use crate::sync::Mutex;

#[derive(Debug)]
pub(crate) struct Block {
    /// Tells this block from any other, also from an earlier one with the same key.
    pub(crate) id: u64,
    pub(crate) key: BlockKey,
    /// The tier that supplied it.
    pub(crate) source: Source,
    /// Why it was missing, if that tier is the origin.
    pub(crate) cause: Cause,
    pub(crate) passes: Mutex<Passes>,
    /// Whether its last read was one that a plan expected.
    pub(crate) was_planned: AtomicBool,
    /// The id of the account that read it last, or 0.
    last_reader: AtomicU64,
    buffer: Buffer,
    loans: Mutex<usize>,
}

impl Block {
    pub(crate) fn new(id: u64, key: BlockKey, source: Source, cause: Cause, buffer: Buffer) -> Self {
        let passes = Mutex::new(Passes::new(buffer.as_ref().len()));
        Self {
            id,
            key,
            source,
            cause,
            passes,
            was_planned: AtomicBool::new(false),
            last_reader: AtomicU64::new(0),
            buffer,
            loans: Mutex::new(0),
        }
    }

    pub(crate) fn last_reader(&self) -> Option<u64> {
        Some(self.last_reader.load(Relaxed)).filter(|&id| id != 0)
    }

    /// Notes who reads it, and says whether that is someone else than before.
    pub(crate) fn change_reader(&self, id: u64) -> bool {
        // Loaded first, so that the threads of one job do not fight over the cache line.
        self.last_reader.load(Relaxed) != id && self.last_reader.swap(id, Relaxed) != id
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.buffer.as_ref()
    }

    /// All the bytes, for a tier that is to store them. Its queue has a limit of its own, so this is no loan.
    pub(crate) fn share(self: &Arc<Self>) -> Bytes {
        Bytes::from_owner(Shared(Arc::clone(self)))
    }

    /// `part` without a copy, unless readers have borrowed too much of the budget.
    pub(crate) fn lend(self: &Arc<Self>, part: Range<usize>) -> Option<Bytes> {
        let mut loans = self.loans.lock();
        if *loans == 0 && !self.buffer.begin_loan() {
            return None;
        }
        *loans += 1;
        drop(loans);
        Some(Bytes::from_owner(Loan(self.clone(), part)))
    }
}

struct Shared(Arc<Block>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

struct Loan(Arc<Block>, Range<usize>);

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes()[self.1.clone()]
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut loans = self.0.loans.lock();
        *loans -= 1;
        if *loans == 0 {
            self.0.buffer.end_loan();
        }
    }
}
