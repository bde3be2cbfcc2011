//! Which blocks are held for a reader, which a plan keeps, and which the eviction policy does.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use lru::LruCache;

use super::planned::{Planned, PlannedBlock};
use crate::block::Block;
use crate::clock::Clock;
use crate::eviction::{Admission, Eviction, Order, Victim};
use crate::plans::Plans;
use crate::quota::Ticket;

/// A reader that has not moved for this long has stalled, and loses its hold on blocks.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a block that has just arrived is safe from everyone, so that its reader gets to see it.
const GRACE: Duration = Duration::from_millis(50);

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

/// How many blocks are held for readers that may have gone. A large cache spares a 32nd of its blocks.
const MIN_TENTATIVE: usize = 32;

/// One piece that a reader got.
#[derive(Debug, Clone, Copy)]
pub(super) struct Read {
    pub(super) id: u64,
    /// The block's fingerprint and charge, if the piece begins a pass. Only passes count as reads.
    pub(super) pass: Option<(u64, u64)>,
    pub(super) after: AfterRead,
}

/// What becomes of a block after a piece of it has been read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AfterRead {
    /// The reader has passed it.
    Done,
    /// The reader stopped inside it, and may come back for more.
    MayReturn,
    /// The reader will go on in it.
    Continuing,
    /// It is to be kept, whatever the policy would say.
    Pin,
}

/// When a block that needs room will be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    Now,
    /// Later, if at all.
    Ahead,
}

/// Every block that is in memory is held, planned or in the policy's order.
pub(super) struct Residency {
    order: Order<Arc<Block>>,
    planned: Planned,
    /// Blocks that a reader is about to read, or is in the middle of and the policy does not want.
    held: LruCache<u64, Held, RandomState>,
    /// Those that were held on a [`AfterRead::MayReturn`], oldest first.
    tentative: VecDeque<u64>,
    admission: Admission,
    last_sweep: Option<Instant>,
    clock: Arc<dyn Clock>,
}

struct Held {
    block: Arc<Block>,
    since: Instant,
    ticket: Option<Ticket>,
    is_tentative: bool,
}

impl Residency {
    pub(super) fn new(eviction: Eviction, capacity: u64, plans: Arc<Plans>, clock: Arc<dyn Clock>) -> Self {
        Self {
            order: Order::default(),
            planned: Planned::new(plans),
            held: LruCache::unbounded_with_hasher(RandomState::default()),
            tentative: VecDeque::new(),
            admission: Admission::new(eviction, capacity),
            last_sweep: None,
            clock,
        }
    }

    pub(super) fn is_room_precious(&self) -> bool {
        self.admission.is_room_precious()
    }

    pub(super) fn arrive(&mut self, block: Arc<Block>, ticket: Option<Ticket>) {
        self.held.put(block.id, Held { block, since: self.clock.now(), ticket, is_tentative: false });
    }

    pub(super) fn read(&mut self, Read { id, pass, after }: Read) {
        if let Some((fingerprint, bytes)) = pass {
            self.admission.observe(fingerprint, bytes);
        }
        if let Some(PlannedBlock { block, is_admitted }) = self.planned.remove(id) {
            self.order.insert(id, block, is_admitted);
        }
        if self.order.touch(id) {
            return;
        }
        let was_tentative = self.held.peek(&id).is_some_and(|held| held.is_tentative);
        let Some(block) = self.remove(id) else { return };
        let admitted = pass.is_some_and(|(fingerprint, _)| self.admits(fingerprint));
        match after {
            _ if admitted || after == AfterRead::Pin => self.order.insert(id, block, true),
            AfterRead::MayReturn | AfterRead::Continuing => {
                let is_tentative = after == AfterRead::MayReturn;
                self.held.put(id, Held { block, since: self.clock.now(), ticket: None, is_tentative });
                if is_tentative && !was_tentative {
                    self.queue_tentative(id);
                }
            }
            _ => self.order.insert(id, block, false),
        }
    }

    /// Notes a pass over a block that is not in memory, and says whether it should be.
    pub(super) fn read_elsewhere(&mut self, fingerprint: u64, bytes: u64) -> bool {
        self.admission.observe(fingerprint, bytes);
        self.order.tick();
        self.admits(fingerprint)
    }

    pub(super) fn keep(&mut self, block: Arc<Block>) {
        self.order.insert(block.id, block, true);
    }

    /// Lets the plan that a block was prefetched for keep it, however long its reader takes to come.
    pub(super) fn hand_to_plan(&mut self, block: &Block) {
        if let Some(next_use) = self.planned.next_use(block, self.order.now())
            && let Some(Held { block, .. }) = self.held.pop(&block.id)
        {
            self.planned.insert(next_use, PlannedBlock { block, is_admitted: false });
        }
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Arc<Block>> {
        let held = self.held.pop(&id).map(|held| held.block);
        held.or_else(|| self.order.remove(id)).or_else(|| Some(self.planned.remove(id)?.block))
    }

    /// Starts the order afresh if it is empty, so that all is admitted until memory is full again.
    pub(super) fn reset(&mut self) {
        if self.order.len() == 0 {
            self.order = Order::default();
        }
    }

    /// Takes out the block that is missed least. Only demand may take one that a reader still expects.
    pub(super) fn evict(&mut self, need: Need) -> Option<Arc<Block>> {
        self.sweep();
        let unheld = self.evict_unheld();
        if unheld.is_some() || need == Need::Ahead {
            return unheld;
        }
        let newest_ahead = self.held.iter().find(|(_, held)| held.ticket.is_some());
        let oldest = || self.held.peek_lru().filter(|(_, held)| self.clock.now() >= held.since + GRACE);
        let (&id, _) = newest_ahead.or_else(oldest)?;
        self.remove(id)
    }

    /// Stops holding blocks for readers that have stalled.
    pub(super) fn sweep(&mut self) {
        let now = self.clock.now();
        if self.last_sweep.is_some_and(|last| now < last + SWEEP_INTERVAL) {
            return;
        }
        self.last_sweep = Some(now);
        let has_stalled = |held: &Held| {
            let moved = held.ticket.as_ref().map_or(held.since, Ticket::reader_moved);
            now >= moved.max(held.since) + STALL_TIMEOUT
        };
        let stalled: Vec<_> =
            self.held.iter().filter(|(_, held)| has_stalled(held)).map(|(&id, _)| id).collect();
        stalled.into_iter().rev().for_each(|id| self.release(id));
    }

    /// Goes by next use where a plan tells it, and by the policy's order elsewhere.
    fn evict_unheld(&mut self) -> Option<Arc<Block>> {
        while let Some(PlannedBlock { block, is_admitted }) = self.planned.pop_passed() {
            self.order.insert(block.id, block, is_admitted);
        }
        let reads = self.order.now();
        while let Some(Victim { value: block, is_admitted, age }) = self.order.next_victim() {
            if let Some(next_use) = self.planned.next_use(block, reads) {
                let block = self.order.evict()?;
                self.planned.insert(next_use, PlannedBlock { block, is_admitted });
                continue;
            }
            // A job without a plan will probably need its block again after as many reads as it has lain unread.
            // A job with one will not before that plan has ended.
            let is_wanted = is_admitted && !block.was_planned.load(Relaxed);
            if is_wanted && self.planned.furthest(reads).is_some_and(|(_, distance)| distance > age) {
                break;
            }
            return self.order.evict();
        }
        let (id, _) = self.planned.furthest(reads)?;
        Some(self.planned.remove(id)?.block)
    }

    fn admits(&mut self, fingerprint: u64) -> bool {
        self.order.admits(&mut self.admission, fingerprint)
    }

    fn queue_tentative(&mut self, id: u64) {
        self.tentative.push_back(id);
        while self.tentative.len() > MIN_TENTATIVE.max(self.order.len() / 32) {
            let is_tentative = |id: &u64| self.held.peek(id).is_some_and(|held| held.is_tentative);
            if let Some(oldest) = self.tentative.pop_front().filter(is_tentative) {
                self.release(oldest);
            }
        }
    }

    fn release(&mut self, id: u64) {
        if let Some(held) = self.held.pop(&id) {
            self.order.insert(id, held.block, false);
        }
    }
}
