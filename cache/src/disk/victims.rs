//! Finding the block that was read longest ago, with no index.
//!
//! Shards are scanned in turn into a pool of the oldest. Each block that leaves the pool pays for a few more
//! files of scanning, so the work for one eviction and the pool's memory are the same at any size.

use std::collections::BTreeSet;
use std::io;

use super::folder::{Folder, SHARDS, Stored};
use super::ledger::Ledger;

const POOL: usize = 8192;

/// Files scanned for each block that leaves the pool. Victims are among the oldest one in this many.
const SCANS_PER_BLOCK: usize = 16;

pub(super) struct Victims {
    pool: BTreeSet<Stored>,
    next_shard: usize,
    /// How many files were scanned that are not yet paid for.
    advance: usize,
}

impl Victims {
    pub(super) fn new(first_shard: usize) -> Self {
        Self { pool: BTreeSet::new(), next_shard: first_shard % SHARDS, advance: 0 }
    }

    /// The oldest block that is known, as its file is now. It stays in the pool until it is gone or read.
    pub(super) fn oldest(&mut self, folder: &Folder, ledger: &mut Ledger<'_>) -> io::Result<Option<Stored>> {
        let mut is_fresh = false;
        loop {
            let Some(&noted) = self.pool.first() else {
                if is_fresh {
                    return Ok(None);
                }
                self.refill(ledger)?;
                is_fresh = true;
                continue;
            };
            match folder.find(noted.address)? {
                // What a scan has just found will do, or busy readers could keep this going for ever.
                Some(block) if block.last_read == noted.last_read || is_fresh => return Ok(Some(block)),
                _ => self.pool.remove(&noted),
            };
            self.advance = self.advance.saturating_sub(SCANS_PER_BLOCK);
            // A cache that the pool can hold is scanned whole when the pool runs out, which is exact.
            if self.advance == 0 && ledger.blocks() > POOL as u64 {
                self.scan_next(ledger)?;
            }
        }
    }

    /// Checks the ledger against one shard, and learns nothing about victims from so small a sample.
    pub(super) fn audit(&mut self, ledger: &mut Ledger<'_>) -> io::Result<()> {
        ledger.scan(self.take_turn()).map(drop)
    }

    fn refill(&mut self, ledger: &mut Ledger<'_>) -> io::Result<()> {
        for _ in 0..SHARDS {
            self.scan_next(ledger)?;
            if self.pool.len() == POOL {
                break;
            }
        }
        self.advance = 0;
        Ok(())
    }

    fn scan_next(&mut self, ledger: &mut Ledger<'_>) -> io::Result<()> {
        for block in ledger.scan(self.take_turn())? {
            self.advance += 1;
            self.pool.insert(block);
            if self.pool.len() > POOL {
                self.pool.pop_last();
            }
        }
        Ok(())
    }

    fn take_turn(&mut self) -> usize {
        self.next_shard = (self.next_shard + 1) % SHARDS;
        self.next_shard
    }
}
