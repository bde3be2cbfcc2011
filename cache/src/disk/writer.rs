//! The thread that changes the folder: it stores blocks, and evicts to keep the budget.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, SyncSender};

use tokio::sync::OwnedSemaphorePermit;

use super::Shared;
use super::entry::{Entry, Verdict};
use super::folder::{PAGE, now};
use super::health::Access;
use super::ledger::{Ledger, OVERHEAD};
use super::victims::Victims;
use crate::FileKey;
use crate::eviction::Admission;
use crate::memory::Block;
use crate::metrics::gauge_value;

/// The budget where none is set and the disk has twice as much free.
pub(super) const USUAL_BUDGET: u64 = 10 << 30;

/// How many missing blocks in a row end the removal of a file. Any beyond them leave by age.
const REMOVAL_LIMIT: u64 = 1 << 16;

/// Each permit is the job's place in the queue.
pub(super) enum Job {
    Store(Arc<Block>, Claim, OwnedSemaphorePermit),
    Remove(FileKey, OwnedSemaphorePermit),
    Touch(super::entry::Address, OwnedSemaphorePermit),
    /// Answered once the jobs before it are done.
    Flush(SyncSender<()>),
}

/// Why a block should be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    /// It was missed, so admission decides.
    Missed,
    Warmed,
}

pub(super) struct Writer {
    shared: Arc<Shared>,
    victims: Victims,
    /// What the user asked for.
    wanted: Option<u64>,
    /// Known once the folder has been opened.
    budget: Option<u64>,
    /// Whether the disk has been full. From then on, old blocks make way for new ones short of the budget.
    was_full: bool,
}

impl Writer {
    pub(super) fn new(shared: Arc<Shared>, wanted: Option<u64>) -> Self {
        // Each start audits another shard.
        Self { shared, victims: Victims::new(now() as usize), wanted, budget: None, was_full: false }
    }

    /// Works until the cache is dropped and the queue is empty.
    pub(super) fn run(mut self, jobs: Receiver<Job>) {
        self.change(|writer, ledger, budget| writer.trim(ledger, budget));
        for job in jobs {
            match job {
                Job::Store(block, claim, _place) => {
                    if !self.shared.health.allows(Access::Write) {
                        self.shared.health.skip();
                    } else if claim == Claim::Missed || !self.refresh(&block) {
                        self.change(|writer, ledger, budget| writer.store(ledger, budget, &block, claim));
                    }
                    // Before its place, so that the queue never holds more than its share of memory.
                    drop(block);
                }
                Job::Remove(file, _place) => self.remove(&file),
                Job::Touch(address, _place) => self.shared.folder.touch(address),
                Job::Flush(done) => _ = done.try_send(()),
            }
            self.shared.progress.fetch_add(1, Relaxed);
        }
    }

    /// Does `work` under the ledger's lock, given the budget.
    fn change(&mut self, work: impl FnOnce(&mut Self, &mut Ledger<'_>, u64) -> io::Result<()>) {
        let shared = Arc::clone(&self.shared);
        let progress = || _ = shared.progress.fetch_add(1, Relaxed);
        let outcome = Ledger::open(&shared.folder, &progress).and_then(|mut ledger| {
            let budget = match self.budget {
                Some(budget) => budget,
                None => self.settle_budget(&mut ledger)?,
            };
            let outcome = work(self, &mut ledger, budget);
            shared.gauges.used.set(gauge_value(ledger.used()));
            outcome.and_then(|()| ledger.close())
        });
        match outcome {
            Ok(()) => shared.health.succeed(Access::Write),
            Err(error) => {
                self.was_full |= error.kind() == io::ErrorKind::StorageFull;
                shared.health.fail(Access::Write, &error);
            }
        }
    }

    fn settle_budget(&mut self, ledger: &mut Ledger<'_>) -> io::Result<u64> {
        self.victims.audit(ledger)?;
        let Shared { folder, admission, eviction, gauges, .. } = &*self.shared;
        let room =
            folder.disk.free_space(&folder.root).map_or(u64::MAX, |free| free.saturating_add(ledger.used()));
        let budget = self.wanted.unwrap_or(USUAL_BUDGET.min(room / 2));
        if budget > room {
            let (budget, room) = (budget >> 20, room >> 20);
            tracing::warn!(
                "the disk cache {:?} may take {budget} MiB, but has room for {room} MiB",
                folder.root
            );
        }
        if budget != self.wanted.unwrap_or(USUAL_BUDGET) {
            *admission.lock() = Admission::new(*eviction, budget);
        }
        gauges.capacity.set(gauge_value(budget));
        Ok(*self.budget.insert(budget))
    }

    fn store(&mut self, ledger: &mut Ledger<'_>, budget: u64, block: &Block, claim: Claim) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        let entry = Entry::new(&block.key, shared.block_size);
        let needed = ((entry.head_length() + block.bytes().len()) as u64).next_multiple_of(PAGE);
        let limit = if self.was_full {
            let free = shared.folder.disk.free_space(&shared.folder.root)?;
            budget.min(free.saturating_add(ledger.used()).saturating_sub(OVERHEAD))
        } else {
            budget
        };
        let Some(for_others) = limit.checked_sub(needed).filter(|&rest| rest >= OVERHEAD) else {
            return if limit < budget { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) };
        };
        match shared.folder.find(entry.address)? {
            // A damaged copy or another version hands its place on.
            Some(old) => ledger.remove(old)?,
            None if claim == Claim::Missed
                && ledger.used() > for_others
                && !self.admits(ledger, block)? =>
            {
                return Ok(());
            }
            None => {}
        }
        self.trim(ledger, for_others)?;
        if ledger.used() <= for_others {
            ledger.insert(entry.address, &entry.head(block.bytes()), block.bytes())?;
        }
        // The filesystem may have allocated more than was foreseen.
        self.trim(ledger, budget)
    }

    fn admits(&mut self, ledger: &mut Ledger<'_>, block: &Block) -> io::Result<bool> {
        let blocks = ledger.blocks();
        let oldest = self.victims.oldest(&self.shared.folder, ledger)?;
        // The search may have found that blocks are gone, and so made room.
        Ok(oldest.filter(|_| ledger.blocks() >= blocks).is_none_or(|oldest| {
            self.shared.admission.lock().admits(
                block.key.fingerprint(),
                now(),
                oldest.last_read,
                blocks as usize,
            )
        }))
    }

    /// Evicts until at most `limit` is in use, or nothing is left.
    fn trim(&mut self, ledger: &mut Ledger<'_>, limit: u64) -> io::Result<()> {
        while ledger.used() > limit {
            match self.victims.oldest(&self.shared.folder, ledger)? {
                Some(oldest) if ledger.used() > limit => ledger.remove(oldest)?,
                _ => break,
            }
        }
        Ok(())
    }

    /// Marks a block as read if it is stored already, and says whether it is.
    fn refresh(&self, block: &Block) -> bool {
        let entry = Entry::new(&block.key, self.shared.block_size);
        let is_stored = self.holds(&entry);
        if is_stored {
            self.shared.folder.touch(entry.address);
        }
        is_stored
    }

    fn holds(&self, entry: &Entry) -> bool {
        matches!(self.shared.folder.glance(entry), Ok(Some(Verdict::Good)))
    }

    fn remove(&mut self, file: &FileKey) {
        let mut end = REMOVAL_LIMIT;
        for index in 0..file.size().div_ceil(self.shared.block_size) {
            if index >= end {
                break;
            }
            let entry = Entry::new(&file.block(index), self.shared.block_size);
            if self.shared.health.allows(Access::Write) && self.holds(&entry) {
                end = index + 1 + REMOVAL_LIMIT;
                self.change(|writer, ledger, _| {
                    writer.shared.folder.find(entry.address)?.map_or(Ok(()), |block| ledger.remove(block))
                });
            }
        }
    }
}
