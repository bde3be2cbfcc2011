//! The map, the eviction order and the budget, kept in step.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use tensorweir_inspect::TierUse;
use tensorweir_monitoring::CounterCell;
use tensorweir_monitoring::jobs::Account;

use super::map::{BlockMap, Claim, Slot};
use super::residency::{AfterRead, Need, Read, Residency};
use crate::block::{Block, Budget, Buffer, charge};
use crate::error::Result;
use crate::explain::Cause;
use crate::key::{BlockKey, FileKey};
use crate::metrics::{Metrics, Source};
use crate::plans::Plans;
use crate::quota::Ticket;
use crate::settings::Settings;
use crate::sync::{Mutex, MutexGuard};
use crate::timesheet::Stage;

/// How many reads may wait to be entered in the eviction order.
const BACKLOG: usize = 256;

/// How often a fetch that finds no room looks again, since blocks become evictable by mere age too.
const RECHECK: Duration = Duration::from_millis(10);

/// How long the first in line waits for memory that nothing gives back, as when a hung disk holds it.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Memory {
    block_size: u64,
    map: Arc<BlockMap>,
    residency: Mutex<Residency>,
    /// Reads that found `residency` locked. Whoever locks it next enters them.
    backlog: ArrayQueue<Read>,
    budget: Arc<Budget>,
    /// Fetches ask for memory in turn, so that none starves when it is short.
    turn: tokio::sync::Mutex<()>,
    next_id: AtomicU64,
    /// What `residency` last said, so that it can be read without the lock.
    is_room_precious: AtomicBool,
    wasted_bytes: CounterCell,
}

impl Memory {
    pub(crate) fn new(settings: &Settings, metrics: &Metrics, plans: Arc<Plans>) -> Self {
        Self {
            block_size: settings.block_size,
            map: Arc::new(BlockMap::new(settings.block_size)),
            residency: Mutex::new(Residency::new(
                settings.eviction,
                settings.memory,
                plans,
                settings.clock.clone(),
            )),
            backlog: ArrayQueue::new(BACKLOG),
            budget: Arc::new(Budget::new(settings.memory, settings.is_shareable, metrics.memory.clone())),
            turn: tokio::sync::Mutex::new(()),
            next_id: AtomicU64::new(0),
            is_room_precious: AtomicBool::new(false),
            wasted_bytes: metrics.wasted_bytes.clone(),
        }
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.budget.capacity
    }

    pub(crate) fn budget(&self) -> &Budget {
        &self.budget
    }

    pub(crate) fn usage(&self) -> TierUse {
        let mut usage = TierUse::default();
        (usage.used_bytes, usage.capacity_bytes) = (self.budget.used(), self.capacity());
        usage
    }

    /// The free bytes, if each block that read-ahead pushes out beyond them is likely to cost a hit.
    pub(crate) fn precious_room(&self) -> Option<u64> {
        self.is_room_precious.load(Relaxed).then(|| self.capacity() - self.budget.used())
    }

    /// A block that holds all of `range`, or will.
    pub(crate) fn find(&self, file: &FileKey, range: &Range<u64>) -> Option<Slot> {
        self.map.find(file, range)
    }

    /// Makes the caller the one who fetches what `choose` picks, given the ranges that the cell at `offset` has.
    pub(crate) fn claim(
        &self,
        file: &FileKey,
        offset: u64,
        stage: Stage,
        choose: impl FnOnce(&[Range<u64>]) -> Option<Range<u64>>,
    ) -> Option<Claim> {
        self.map.claim(file, offset, stage, choose)
    }

    /// Memory for a block. One that is needed now waits for it for a while, and read-ahead does without.
    pub(crate) async fn reserve(&self, key: &BlockKey, need: Need, job: &Account) -> Result<Option<Buffer>> {
        let _turn = self.turn.lock().await;
        let began = tokio::time::Instant::now();
        loop {
            let freed = self.budget.freed.notified();
            let buffer = self.make_room(key, need, job)?;
            if buffer.is_some() || need == Need::Ahead || began.elapsed() >= MAX_WAIT {
                return Ok(buffer);
            }
            let _ = tokio::time::timeout(RECHECK, freed).await;
        }
    }

    /// Memory for a block, if that takes no waiting and nothing from other readers.
    pub(crate) fn try_reserve(&self, key: &BlockKey, job: &Account) -> Option<Buffer> {
        self.make_room(key, Need::Ahead, job).ok().flatten()
    }

    /// A block of a buffer that has been filled. No reader finds it until it is published.
    pub(crate) fn new_block(
        &self,
        key: BlockKey,
        buffer: Buffer,
        source: Source,
        cause: Cause,
    ) -> Arc<Block> {
        Arc::new(Block::new(self.next_id.fetch_add(1, Relaxed), key, source, cause, buffer))
    }

    /// Holds a block that has arrived for its reader.
    pub(crate) fn publish(&self, block: &Arc<Block>, ticket: Option<Ticket>) {
        let mut residency = self.residency();
        residency.arrive(Arc::clone(block), ticket);
        self.insert(&mut residency, block);
    }

    /// Has a prefetched block kept for the plan that wants it. Returns false if a reader has come already.
    pub(crate) fn hand_to_plan(&self, block: &Block) -> bool {
        let is_unread = block.passes.lock().is_unread();
        if is_unread {
            self.residency().hand_to_plan(block);
        }
        is_unread
    }

    /// Notes that a reader got `part` of a block. It may know that the piece `continues` its pass. Returns how many of
    /// its bytes are read for the first time.
    pub(crate) fn note_read(
        &self,
        block: &Block,
        part: Range<usize>,
        continues: bool,
        after: AfterRead,
    ) -> u64 {
        let mut passes = block.passes.lock();
        let begins = passes.begins(&part, continues, self.next_id.load(Relaxed));
        let fresh = passes.read(part) as u64;
        drop(passes);

        let pass = begins.then(|| (block.key.fingerprint(), charge(&block.key)));
        let read = Read { id: block.id, pass, after };
        match self.residency.try_lock() {
            Some(residency) => self.catch_up(residency).read(read),
            None => self.backlog.push(read).unwrap_or_else(|read| self.residency().read(read)),
        }
        fresh
    }

    /// Notes that a reader got a whole block straight from the disk, and keeps a copy if the policy wants one.
    pub(crate) fn note_bypass(&self, key: &BlockKey, bytes: &[u8], cause: Cause, job: &Account) {
        if !self.residency().read_elsewhere(key.fingerprint(), charge(key)) {
            return;
        }
        if let Some(buffer) = self.try_reserve(key, job) {
            self.keep_copy(key, bytes, buffer, cause);
        }
    }

    /// Keeps a copy of a block that no reader has asked for, if that evicts nothing.
    pub(crate) fn keep_if_free(&self, key: &BlockKey, bytes: &[u8]) {
        if self.find(&key.file, &key.range).is_none()
            && let Ok(Some(buffer)) = self.budget.take(key)
        {
            self.keep_copy(key, bytes, buffer, Cause::FirstRead);
        }
    }

    /// It counts as read already, so that every read of it is a hit in memory.
    fn keep_copy(&self, key: &BlockKey, bytes: &[u8], mut buffer: Buffer, cause: Cause) {
        buffer.as_mut().copy_from_slice(bytes);
        let block = self.new_block(key.clone(), buffer, Source::Disk, cause);
        block.passes.lock().read(0..bytes.len());
        let mut residency = self.residency();
        residency.keep(Arc::clone(&block));
        self.insert(&mut residency, &block);
    }

    /// Frees the read-ahead of readers that have stalled.
    pub(crate) fn sweep(&self) {
        self.residency().sweep();
    }

    /// The ranges that are here of the cell at `offset`.
    pub(crate) fn ranges_at(&self, file: &FileKey, offset: u64) -> Vec<Range<u64>> {
        self.map.blocks_at(file, offset).iter().map(|block| block.key.range.clone()).collect()
    }

    pub(crate) fn blocks_of(&self, file: &FileKey) -> Vec<Arc<Block>> {
        let cells = file.size().div_ceil(self.block_size);
        // Cell by cell or by going through the map, whichever is less work: a file's size may be anything.
        if cells <= 1024 || cells <= self.map.len() as u64 {
            (0..cells).flat_map(|index| self.map.blocks_at(file, index * self.block_size)).collect()
        } else {
            self.map.blocks_where(|other| other == file)
        }
    }

    pub(crate) fn remove_block(&self, block: &Block) {
        self.discard(&mut self.residency(), block);
    }

    pub(crate) fn remove(&self, file: &FileKey) {
        for block in self.blocks_of(file) {
            self.remove_block(&block);
        }
    }

    pub(crate) fn clear(&self) {
        for block in self.map.blocks_where(|_| true) {
            self.remove_block(&block);
        }
        self.residency().reset();
        self.budget.shrink();
    }

    fn insert(&self, residency: &mut Residency, block: &Arc<Block>) {
        for part in self.map.insert(block) {
            self.discard(residency, &part);
        }
        self.is_room_precious.store(residency.is_room_precious(), Relaxed);
    }

    fn discard(&self, residency: &mut Residency, block: &Block) {
        if residency.remove(block.id).is_some() {
            self.forget(block);
        }
    }

    /// The caller holds `residency`, and has taken the block out of it.
    fn forget(&self, block: &Block) {
        self.map.remove(block);
        if block.passes.lock().is_unread() {
            self.wasted_bytes.increment_by(block.key.length());
        }
    }

    fn make_room(&self, key: &BlockKey, need: Need, job: &Account) -> Result<Option<Buffer>> {
        loop {
            if let Some(buffer) = self.budget.take(key)? {
                return Ok(Some(buffer));
            }
            let mut residency = self.residency();
            let Some(victim) = residency.evict(need) else { return Ok(None) };
            self.forget(&victim);
            drop(residency);
            if let Some(reader) = victim.last_reader().filter(|&reader| reader != job.id()) {
                job.note_eviction(reader, victim.key.length());
            }
        }
    }

    fn residency(&self) -> MutexGuard<'_, Residency> {
        self.catch_up(self.residency.lock())
    }

    fn catch_up<'a>(&self, mut residency: MutexGuard<'a, Residency>) -> MutexGuard<'a, Residency> {
        for read in std::iter::from_fn(|| self.backlog.pop()).take(BACKLOG) {
            residency.read(read);
        }
        residency
    }
}
