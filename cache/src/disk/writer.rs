//! The thread that changes the folder. It takes all the jobs that wait as one batch, under one lock.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::OwnedSemaphorePermit;
use twox_hash::XxHash3_64;

use super::eviction::{self, Limits, make_room};
use super::extent::{Extent, Key};
use super::health::{Access, Health};
use super::index::{Location, PackId};
use super::migration::Batch;
use super::row::{self, Kind};
use super::space::{OVERHEAD, PAGE, USUAL_BUDGET, pack_size};
use super::store::Store;
use super::transaction::{Transaction, is_full};
use crate::eviction::{Admission, Eviction, Policy};
use crate::metrics::{TierGauges, gauge_value};

/// How often the times of reads are written down, and for how many rows at most.
const TICK: Duration = Duration::from_secs(5);
const ROWS_PER_TICK: usize = 1 << 18;

/// How long a disk that was full is taken to have no more room than it had then.
const FULL_FOR: Duration = Duration::from_secs(60);

/// The most jobs in a batch.
const BATCH: usize = 4096;

/// Each permit is the job's room in the queue. It comes last, so that it is dropped after the bytes.
pub(super) enum Job {
    Write(Write, OwnedSemaphorePermit),
    /// Removes all blocks with this id.
    Remove(u64, OwnedSemaphorePermit),
    /// Removes an extent that is damaged.
    Erase(Location, OwnedSemaphorePermit),
    /// Answered once the jobs before it are done.
    Flush {
        saves_reads: bool,
        done: SyncSender<()>,
    },
}

pub(super) struct Write {
    pub(super) key: Key,
    pub(super) offset: u64,
    pub(super) bytes: Bytes,
    pub(super) reason: Reason,
}

/// Why something should be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reason {
    /// The block was missed, so admission decides.
    Missed,
    Warmed,
    Record,
}

/// What admission knows a block by.
pub(super) fn fingerprint(id: u64, offset: u64) -> u64 {
    XxHash3_64::oneshot((u128::from(id) << 64 | u128::from(offset)).to_le_bytes().as_slice())
}

pub(super) struct Writer {
    pub(super) store: Arc<Store>,
    pub(super) health: Arc<Health>,
    pub(super) admission: Arc<Mutex<Admission>>,
    eviction: Eviction,
    gauges: TierGauges,
    /// The budget that the user asked for.
    wanted: Option<u64>,
    /// Known once the folder has been opened.
    limits: Option<Limits>,
    /// What the folder took when the disk was last full, and when that was.
    ceiling: Option<(u64, Instant)>,
    /// The number of the last record that was written.
    sequence: u64,
    /// The pack up to which the times of reads were last written down.
    saved_up_to: PackId,
}

impl Writer {
    pub(super) fn new(
        store: Arc<Store>,
        health: Arc<Health>,
        gauges: TierGauges,
        eviction: Eviction,
        wanted: Option<u64>,
    ) -> Self {
        let admission = Arc::new(Mutex::new(Admission::new(eviction, wanted.unwrap_or(USUAL_BUDGET))));
        Self {
            store,
            health,
            admission,
            eviction,
            gauges,
            wanted,
            limits: None,
            ceiling: None,
            sequence: 0,
            saved_up_to: 0,
        }
    }

    /// Works until the cache is dropped and the queue is empty.
    pub(super) fn run(mut self, inbox: &Receiver<Job>) {
        // Loading takes no lock, so a folder that cannot be written is served too.
        self.refresh();
        if !self.store.legacy.is_present() {
            // This settles the budget, and shrinks the folder to it.
            self.change(|_, _, _| Ok(()));
        }
        let mut last_tick = Instant::now();
        loop {
            let is_migrating = self.store.legacy.is_present() && self.health.allows(Access::Write);
            if is_migrating {
                self.migrate();
            }
            match inbox.recv_timeout(if is_migrating { Duration::ZERO } else { TICK }) {
                Ok(first) => self.work(std::iter::once(first).chain(inbox.try_iter()).take(BATCH).collect()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if last_tick.elapsed() >= TICK {
                self.refresh();
                self.save_reads(ROWS_PER_TICK);
                last_tick = Instant::now();
            }
        }
    }

    fn refresh(&self) {
        if let Err(error) = self.store.refresh() {
            self.health.fail(Access::Read, &error);
        }
    }

    fn work(&mut self, jobs: Vec<Job>) {
        let (mut extents, mut erased, mut flushes, mut saves) = (Vec::new(), Vec::new(), Vec::new(), false);
        for job in &jobs {
            match job {
                Job::Write(write, _room) if self.health.allows(Access::Write) => {
                    // Checksums are computed before the lock is taken.
                    let extent = Extent::new(&write.key, write.offset, write.bytes.clone(), row::now());
                    extents.extend(extent.map(|extent| (extent, write.reason)));
                    self.store.write_progress.fetch_add(1, Relaxed);
                }
                Job::Write(..) => self.health.skip(),
                Job::Remove(id, _room) => {
                    extents.retain(|(extent, _)| extent.row.id != *id);
                    let blocks = self.store.index.read().blocks_in(*id, 0..u64::MAX);
                    erased.extend(blocks.into_iter().map(|(location, _)| location));
                }
                Job::Erase(location, _room) => erased.push(*location),
                Job::Flush { saves_reads, done } => {
                    saves |= saves_reads;
                    flushes.push(done.clone());
                }
            }
        }
        if !(extents.is_empty() && erased.is_empty()) && self.health.allows(Access::Write) {
            self.change(|writer, transaction, limits| {
                transaction.erase(erased.clone())?;
                writer.store_all(transaction, limits, &extents)
            });
        }
        // Whoever waits may want the memory and the room in the queue at once.
        drop((extents, jobs));
        if saves {
            self.save_reads(usize::MAX);
        }
        self.store.write_progress.fetch_add(1, Relaxed);
        for done in flushes {
            let _ = done.try_send(());
        }
    }

    fn store_all(
        &mut self,
        transaction: &mut Transaction<'_>,
        limits: Limits,
        extents: &[(Extent, Reason)],
    ) -> io::Result<()> {
        // Chosen once for all the blocks that are turned away in a row.
        let mut victim = None;
        // A block that is warmed is offered too, and the index does not show what is still pending.
        let mut appended = HashSet::new();
        for (extent, reason) in extents {
            let identity = (extent.row.id, extent.row.offset, extent.row.length);
            if *reason != Reason::Record && appended.contains(&identity) {
                continue;
            }
            let Some(extent) = self.unless_stored(extent) else { continue };
            let length = extent.row.stored_length();
            // Records may use the room that is kept for evictions, so that saving one seldom costs a block.
            let limit = if *reason == Reason::Record { limits.hard } else { limits.soft() };
            if transaction.used_with(1, length) > limit {
                if length + OVERHEAD + 3 * PAGE > limits.soft() {
                    // It would not fit in an empty folder. That is a failure only if the disk is to blame.
                    match self.ceiling {
                        Some(_) => return Err(io::ErrorKind::StorageFull.into()),
                        None => continue,
                    }
                }
                transaction.write_pending()?;
                if *reason == Reason::Missed && transaction.used_with(1, length) > limit {
                    let victim =
                        victim.get_or_insert_with(|| eviction::choose(&self.store.index.read(), limits));
                    if !self.admits(&extent, victim.and_then(|victim| victim.oldest_read)) {
                        continue;
                    }
                }
                victim = None;
                if !make_room(transaction, limits, limits.soft(), length)? {
                    continue;
                }
            }
            transaction.append(extent, limits.pack_size)?;
            appended.insert(identity);
        }
        Ok(())
    }

    /// The extent to write. A block that is stored already counts as read instead.
    fn unless_stored(&mut self, extent: &Extent) -> Option<Extent> {
        let (index, row) = (self.store.index.read(), extent.row);
        if row.kind == Kind::Record {
            // Numbered under the lock, so that the later of two processes wins whatever their clocks say.
            let stored = index.record(row.id).map_or(0, |(_, stored)| stored.offset);
            drop(index);
            self.sequence = row::now().max(stored + 1).max(self.sequence + 1);
            return Some(extent.renumbered(self.sequence));
        }
        if !index.covers(row.id, row.offset..row.end()) {
            return Some(extent.clone());
        }
        for (location, _) in index.blocks_in(row.id, row.offset..row.end()) {
            index.touch(location, extent.last_read);
        }
        None
    }

    /// Whether a missed block may displace what was last read at `oldest_read`.
    fn admits(&self, extent: &Extent, oldest_read: Option<u64>) -> bool {
        // The blocks of format 1 would leave first, and their ages are not known.
        if self.store.legacy.is_present() {
            return false;
        }
        let (block, blocks) =
            (fingerprint(extent.row.id, extent.row.offset), self.store.index.read().block_count());
        oldest_read.is_none_or(|oldest| self.admission.lock().admits(block, row::now(), oldest, blocks))
    }

    /// Writes down the times of reads, for other processes and later ones, for packs of about `most_rows` in all.
    fn save_reads(&mut self, most_rows: usize) {
        let index = self.store.index.read();
        let read = index.packs().iter().filter(|(_, pack)| pack.has_new_reads.load(Relaxed));
        let mut packs: Vec<_> = read.map(|(&id, pack)| (id, pack.slots.len())).collect();
        drop(index);
        if packs.is_empty() || !self.health.allows(Access::Write) {
            return;
        }
        // It goes on after the last pack of the time before, so that each gets its turn.
        packs.sort_unstable_by_key(|&(id, _)| (id <= self.saved_up_to, id));
        self.change(|writer, transaction, _| {
            let mut rows = 0;
            for &(pack, count) in &packs {
                if rows >= most_rows {
                    break;
                }
                transaction.exchange_reads(pack, true)?;
                writer.saved_up_to = pack;
                rows += count;
            }
            Ok(())
        });
    }

    fn migrate(&mut self) {
        let store = Arc::clone(&self.store);
        let outcome = Batch::read(&store.legacy).and_then(|batch| {
            match self.transact(|_, transaction, limits| batch.store(transaction, limits)) {
                // Format 1 could use up a disk's inodes, and only deleting its files brings any back.
                Err(error) if is_full(&error) => {
                    batch.delete_files(&store.legacy)?;
                    self.transact(|_, transaction, limits| {
                        transaction.measure_legacy()?;
                        batch.store(transaction, limits)
                    })
                }
                outcome => outcome,
            }
        });
        self.report(outcome);
    }

    /// Does `work` under the lock. If the disk is full, it tries again within the space that the folder has.
    fn change(&mut self, work: impl Fn(&mut Self, &mut Transaction<'_>, Limits) -> io::Result<()>) {
        self.ceiling.take_if(|(_, since)| since.elapsed() >= FULL_FOR);
        let mut outcome = self.transact(&work);
        if let Err(error) = &outcome
            && is_full(error)
        {
            self.health.note_full(error);
            outcome = self.transact(|writer, transaction, limits| {
                let hard = limits.hard.min(transaction.used());
                writer.ceiling = Some((hard, Instant::now()));
                work(writer, transaction, Limits { hard, ..limits })
            });
        }
        self.report(outcome);
    }

    fn report(&mut self, outcome: io::Result<()>) {
        match outcome {
            Ok(()) => self.health.succeed(Access::Write),
            Err(error) => {
                // After the pause, the disk may have room again.
                self.ceiling = None;
                self.health.fail(Access::Write, &error);
            }
        }
    }

    fn transact(
        &mut self,
        work: impl FnOnce(&mut Self, &mut Transaction<'_>, Limits) -> io::Result<()>,
    ) -> io::Result<()> {
        let store = Arc::clone(&self.store);
        let mut transaction = Transaction::begin(&store)?;
        let mut limits = self.limits.unwrap_or_else(|| self.settle_budget(transaction.used()));
        limits.hard = self.ceiling.map_or(limits.hard, |(ceiling, _)| ceiling.min(limits.hard));
        work(self, &mut transaction, limits)?;
        // The filesystem may have allocated more than was foreseen, or another process has a larger budget.
        make_room(&mut transaction, limits, limits.hard, 0)?;
        self.gauges.used.set(gauge_value(transaction.used()));
        transaction.commit()
    }

    fn settle_budget(&mut self, used: u64) -> Limits {
        let folder = &self.store.folder;
        let room = folder.disk.free_space(&folder.root).map_or(u64::MAX, |free| free.saturating_add(used));
        let budget = self.wanted.unwrap_or(USUAL_BUDGET.min(room / 2));
        if budget > room {
            let (budget, room) = (budget >> 20, room >> 20);
            tracing::warn!(
                "the disk cache {:?} may take {budget} MiB, but has room for {room} MiB",
                folder.root
            );
        }
        if budget.min(room) != self.wanted.unwrap_or(USUAL_BUDGET) {
            *self.admission.lock() = Admission::new(self.eviction, budget.min(room));
        }
        self.gauges.capacity.set(gauge_value(budget));
        *self.limits.insert(Limits { hard: budget, pack_size: pack_size(budget.min(room)) })
    }
}
