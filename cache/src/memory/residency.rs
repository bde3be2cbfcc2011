//! The order in which blocks leave memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::fast::RandomState;
use lru::LruCache;

use super::{Block, Urgency};
use crate::readahead::Ticket;

/// A reader that has not moved for this long has stalled, and loses its hold on blocks.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long a block that has just arrived is safe from everyone, so that its reader gets to see it.
const GRACE: Duration = Duration::from_millis(50);

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

type Order<T> = LruCache<u64, T, RandomState>;

/// Every block that is in memory stands in one of these lists.
pub(super) struct Residency {
    /// Blocks that have been read.
    kept: Order<Arc<Block>>,
    /// Blocks that a reader is about to read, in the order of their arrival.
    awaited: Order<Awaited>,
    /// Blocks that nobody came for.
    spare: Order<Arc<Block>>,
    last_sweep: Option<Instant>,
}

struct Awaited {
    block: Arc<Block>,
    since: Instant,
    ticket: Option<Ticket>,
}

impl Residency {
    pub(super) fn new() -> Self {
        fn order<T>() -> Order<T> {
            LruCache::unbounded_with_hasher(RandomState::default())
        }
        Self { kept: order(), awaited: order(), spare: order(), last_sweep: None }
    }

    pub(super) fn arrive(&mut self, block: Arc<Block>, ticket: Option<Ticket>, now: Instant) {
        self.awaited.put(block.id, Awaited { block, since: now, ticket });
    }

    pub(super) fn read(&mut self, id: u64) {
        if self.kept.get(&id).is_none()
            && let Some(block) = self.remove(id)
        {
            self.kept.put(id, block);
        }
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<Arc<Block>> {
        let awaited = self.awaited.pop(&id).map(|awaited| awaited.block);
        awaited.or_else(|| self.spare.pop(&id)).or_else(|| self.kept.pop(&id))
    }

    /// Takes out the block that is missed least. Only demand may take one that a reader still expects.
    pub(super) fn evict(&mut self, urgency: Urgency, now: Instant) -> Option<Arc<Block>> {
        self.sweep(now);
        if let Some((_, block)) = self.spare.pop_mru().or_else(|| self.kept.pop_lru()) {
            return Some(block);
        }
        if urgency == Urgency::Ahead {
            return None;
        }
        let newest_ahead = self.awaited.iter().find(|(_, awaited)| awaited.ticket.is_some());
        let oldest = || self.awaited.peek_lru().filter(|(_, awaited)| now >= awaited.since + GRACE);
        let (&id, _) = newest_ahead.or_else(oldest)?;
        self.remove(id)
    }

    /// Stops holding blocks for readers that have stalled.
    pub(super) fn sweep(&mut self, now: Instant) {
        if self.last_sweep.is_some_and(|last| now < last + SWEEP_INTERVAL) {
            return;
        }
        self.last_sweep = Some(now);
        let has_stalled = |awaited: &Awaited| {
            let moved = awaited.ticket.as_ref().map_or(awaited.since, Ticket::reader_moved);
            now >= moved.max(awaited.since) + PATIENCE
        };
        let stalled: Vec<_> =
            self.awaited.iter().filter(|(_, awaited)| has_stalled(awaited)).map(|(&id, _)| id).collect();
        for id in stalled.into_iter().rev() {
            if let Some(awaited) = self.awaited.pop(&id) {
                self.spare.put(id, awaited.block);
            }
        }
    }
}
