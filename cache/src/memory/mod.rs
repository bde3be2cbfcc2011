//! The memory tier: which blocks are here or on their way, and making room for more.
//!
//! A hit takes a read lock on one shard of the map, and never waits for the eviction order. Blocks
//! enter and leave the map only under the order's lock, so the two agree.

mod block;
mod budget;
mod passes;
mod residency;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crossbeam_queue::ArrayQueue;
use dashmap::{DashMap, Entry};
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use parking_lot::{Mutex, MutexGuard};
use tensorweir_monitoring::CounterCell;
use tensorweir_monitoring::inspect::{Prediction, TierUse};

pub(crate) use self::block::Block;
use self::budget::Budget;
pub(crate) use self::budget::Buffer;
pub(crate) use self::residency::Sequel;
use self::residency::{Read, Residency};
use crate::explain::{Causes, Footprint, WorkingSet};
use crate::key::BlockKey;
use crate::metrics::{Metrics, Source};
use crate::readahead::Ticket;
use crate::timesheet::Stage;
use crate::{BlockCacheBuilder, FileKey, Result, disk};

/// What a block costs beside its bytes and its key's texts: its entries in the map and the eviction
/// order at their emptiest, its own and its file's records, its share of the policy's history, and the
/// allocator's headers.
pub(crate) const BOOKKEEPING: u64 = 640;

/// How many reads may wait to be entered in the eviction order.
const BACKLOG: usize = 256;

/// How often a fetch that finds no room looks again, since blocks become evictable by mere age too.
const RECHECK: Duration = Duration::from_millis(10);

/// How long the first in line waits for memory that nothing gives back, as when a hung disk holds it.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// Ends when a fetch does. It carries no block, so a waiter that stalls pins nothing.
pub(crate) type Arrival = Shared<oneshot::Receiver<Result<()>>>;

#[derive(Clone)]
pub(crate) enum Slot {
    Loading(Arrival, Stage),
    Ready(Arc<Block>),
}

/// Whether a reader waits for a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Urgency {
    Demand,
    Ahead,
}

pub(crate) struct Memory {
    block_size: u64,
    slots: DashMap<BlockKey, Slot, foldhash::fast::RandomState>,
    residency: Mutex<Residency>,
    /// Reads that found `residency` locked. Whoever locks it next enters them.
    backlog: ArrayQueue<Read>,
    budget: Arc<Budget>,
    /// Fetches ask for memory in turn, so that none starves when it is short.
    turn: tokio::sync::Mutex<()>,
    next_id: AtomicU64,
    /// What `residency` last said, so that it can be read without the lock.
    is_room_precious: AtomicBool,
    causes: Causes,
    working_set: Mutex<WorkingSet>,
    wasted_bytes: CounterCell,
}

impl Memory {
    pub(crate) fn new(settings: &BlockCacheBuilder, metrics: &Metrics) -> Self {
        Self {
            block_size: settings.block_size,
            slots: DashMap::default(),
            residency: Mutex::new(Residency::new(settings.eviction, settings.memory, settings.clock.clone())),
            backlog: ArrayQueue::new(BACKLOG),
            budget: Arc::new(Budget::new(settings.memory, settings.block_size, metrics.memory.clone())),
            turn: tokio::sync::Mutex::new(()),
            next_id: AtomicU64::new(0),
            is_room_precious: AtomicBool::new(false),
            causes: Causes::new(settings.memory),
            working_set: Mutex::default(),
            wasted_bytes: metrics.wasted_bytes.clone(),
        }
    }

    pub(crate) fn usage(&self) -> TierUse {
        let mut usage = TierUse::default();
        (usage.used_bytes, usage.capacity_bytes) = (self.budget.used(), self.budget.capacity);
        usage
    }

    pub(crate) fn free(&self) -> u64 {
        self.budget.capacity - self.budget.used()
    }

    /// Whether each block that read-ahead pushes out is likely to cost a hit.
    pub(crate) fn is_room_precious(&self) -> bool {
        self.is_room_precious.load(Relaxed)
    }

    pub(crate) fn predictions(&self) -> Vec<Prediction> {
        self.residency().forecast.predictions()
    }

    pub(crate) fn working_set(&self) -> Footprint {
        self.working_set.lock().total()
    }

    /// Notes that a block is in use. Once for each time that it comes from another tier is enough.
    pub(crate) fn note_use(&self, key: &BlockKey) {
        let span = key.span(self.block_size);
        let size =
            Footprint { memory: self.charge(key), disk: disk::footprint(&key.file, span.end - span.start) };
        self.working_set.lock().read(key, key.file.size().div_ceil(self.block_size), size);
    }

    /// Notes that a block is about to be fetched because its stored copy is damaged.
    pub(crate) fn note_damage(&self, key: &BlockKey) {
        self.causes.damaged(key);
    }

    pub(crate) fn can_hold(&self, file: &FileKey) -> bool {
        self.charge(&file.block(0)) <= self.budget.capacity
    }

    /// What a block takes of the budget.
    pub(crate) fn charge(&self, key: &BlockKey) -> u64 {
        let span = key.span(self.block_size);
        span.end - span.start + key.file.text_len() as u64 + BOOKKEEPING
    }

    pub(crate) fn get(&self, key: &BlockKey) -> Option<Slot> {
        self.slots.get(key).map(|slot| slot.clone())
    }

    pub(crate) fn has(&self, key: &BlockKey) -> bool {
        self.slots.contains_key(key)
    }

    pub(crate) fn is_ready(&self, key: &BlockKey) -> bool {
        self.slots.get(key).is_some_and(|slot| slot.ready().is_some())
    }

    /// Makes the caller the one who fetches a missing block. It must `publish` or `unclaim` it.
    pub(crate) fn claim(
        &self,
        key: &BlockKey,
        stage: impl FnOnce() -> Stage,
    ) -> Option<(oneshot::Sender<Result<()>>, Stage)> {
        let Entry::Vacant(slot) = self.slots.entry(key.clone()) else { return None };
        let (sender, receiver) = oneshot::channel();
        let stage = stage();
        slot.insert(Slot::Loading(receiver.shared(), stage.clone()));
        Some((sender, stage))
    }

    pub(crate) fn unclaim(&self, key: &BlockKey) {
        self.slots.remove(key);
    }

    /// Memory for a block. Demand waits for it for a while, and read-ahead does without.
    pub(crate) async fn reserve(&self, key: &BlockKey, urgency: Urgency) -> Result<Option<Buffer>> {
        let _turn = self.turn.lock().await;
        let began = tokio::time::Instant::now();
        loop {
            let freed = self.budget.freed.notified();
            let buffer = self.make_room(key, urgency)?;
            if buffer.is_some() || urgency == Urgency::Ahead || began.elapsed() >= MAX_WAIT {
                return Ok(buffer);
            }
            let _ = tokio::time::timeout(RECHECK, freed).await;
        }
    }

    pub(crate) fn publish(
        &self,
        key: BlockKey,
        buffer: Buffer,
        source: Source,
        ticket: Option<Ticket>,
    ) -> Arc<Block> {
        let (id, cause) = (self.next_id.fetch_add(1, Relaxed), self.causes.arrived(&key));
        let block = Arc::new(Block::new(id, key.clone(), source, cause, buffer));
        let mut residency = self.residency();
        residency.arrive(block.clone(), ticket);
        self.slots.insert(key, Slot::Ready(block.clone()));
        self.is_room_precious.store(residency.is_room_precious(), Relaxed);
        block
    }

    /// Notes that a reader got `part` of a block, and returns how many bytes of it nobody had read.
    /// The reader may know that the piece `continues` its pass.
    pub(crate) fn note_read(
        &self,
        block: &Block,
        part: Range<usize>,
        continues: bool,
        sequel: Sequel,
    ) -> u64 {
        let mut passes = block.passes.lock();
        let begins = passes.begins(&part, continues, self.next_id.load(Relaxed));
        let is_first = passes.is_unread();
        let fresh = passes.read(part);
        drop(passes);
        if is_first {
            self.note_use(&block.key);
        }

        let pass = begins.then(|| (block.key.fingerprint(), self.charge(&block.key)));
        let read = Read { id: block.id, pass, sequel };
        match self.residency.try_lock() {
            Some(residency) => self.catch_up(residency).read(read),
            None => self.backlog.push(read).unwrap_or_else(|read| self.residency().read(read)),
        }
        fresh as u64
    }

    /// Notes that a reader got a whole block straight from `source`, and keeps a copy if the policy wants one.
    pub(crate) fn note_bypass(&self, key: &BlockKey, bytes: &[u8], source: Source) {
        let cause = self.causes.arrived(key);
        if !self.residency().read_elsewhere(key.fingerprint(), self.charge(key)) {
            return;
        }
        let Ok(Some(mut buffer)) = self.make_room(key, Urgency::Ahead) else { return };
        buffer.append(bytes);
        let block =
            Arc::new(Block::new(self.next_id.fetch_add(1, Relaxed), key.clone(), source, cause, buffer));
        block.passes.lock().read(0..bytes.len());
        let mut residency = self.residency();
        if let Entry::Vacant(slot) = self.slots.entry(key.clone()) {
            slot.insert(Slot::Ready(block.clone()));
            residency.keep(block);
        }
    }

    /// Frees the read-ahead of readers that have stalled.
    pub(crate) fn sweep(&self) {
        self.residency().sweep();
    }

    pub(crate) fn blocks_of(&self, file: &FileKey) -> Vec<Arc<Block>> {
        let count = file.size().div_ceil(self.block_size);
        // By index or by going through the map, whichever is less work: a file's size may be anything.
        if count <= 64 || count <= self.slots.len() as u64 {
            (0..count).filter_map(|index| self.get(&file.block(index))?.ready().cloned()).collect()
        } else {
            self.blocks_where(|key| key.file == *file)
        }
    }

    pub(crate) fn remove(&self, file: &FileKey) {
        self.discard(self.blocks_of(file));
    }

    pub(crate) fn clear(&self) {
        self.discard(self.blocks_where(|_| true));
        self.residency().reset();
        self.budget.shrink();
    }

    fn blocks_where(&self, wanted: impl Fn(&BlockKey) -> bool) -> Vec<Arc<Block>> {
        self.slots.iter().filter(|slot| wanted(slot.key())).filter_map(|slot| slot.ready().cloned()).collect()
    }

    fn discard(&self, blocks: Vec<Arc<Block>>) {
        for block in blocks {
            let mut residency = self.residency();
            if residency.remove(block.id).is_some() {
                self.forget(&block);
            }
        }
    }

    /// The caller holds `residency`, and has taken the block out of it.
    fn forget(&self, block: &Block) {
        self.slots.remove(&block.key);
        if block.passes.lock().is_unread() {
            self.wasted_bytes.increment_by(block.bytes().len() as u64);
        }
    }

    fn make_room(&self, key: &BlockKey, urgency: Urgency) -> Result<Option<Buffer>> {
        let span = key.span(self.block_size);
        loop {
            if let Some(buffer) = self.budget.take((span.end - span.start) as usize, self.charge(key))? {
                return Ok(Some(buffer));
            }
            let mut residency = self.residency();
            let Some(victim) = residency.evict(urgency) else { return Ok(None) };
            self.forget(&victim);
            drop(residency); // Before the victim, whose memory takes a while to free.
        }
    }

    fn residency(&self) -> MutexGuard<'_, Residency> {
        self.catch_up(self.residency.lock())
    }

    fn catch_up<'a>(&self, mut residency: MutexGuard<'a, Residency>) -> MutexGuard<'a, Residency> {
        std::iter::from_fn(|| self.backlog.pop()).take(BACKLOG).for_each(|read| residency.read(read));
        residency
    }
}

impl Slot {
    fn ready(&self) -> Option<&Arc<Block>> {
        match self {
            Self::Ready(block) => Some(block),
            Self::Loading(..) => None,
        }
    }
}
