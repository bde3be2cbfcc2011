//! Where a block is found, and the claims that give a missing block one fetch.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use smallvec::SmallVec;

use crate::block::Block;
use crate::error::Result;
use crate::key::{BlockKey, FileKey};
use crate::ranges::{Ranges, encloses};
use crate::sync::{Mutex, MutexGuard};
use crate::timesheet::Stage;

const SHARDS: usize = 256;

/// A file and the index of one of its cells.
type Cell = (FileKey, u64);
/// Nearly every cell has one block. Parts of it may overlap.
type Shard = HashMap<Cell, SmallVec<[Slot; 1]>, RandomState>;

pub(super) struct BlockMap {
    block_size: u64,
    shards: Box<[Mutex<Shard>]>,
    hasher: RandomState,
}

#[derive(Clone)]
pub(crate) enum Slot {
    Loading(Arc<Pending>),
    Ready(Arc<Block>),
}

/// A block that is being fetched.
pub(crate) struct Pending {
    range: Range<u64>,
    /// Ends when the fetch does. It carries no block, so a waiter that stalls pins nothing.
    pub(crate) arrival: Shared<oneshot::Receiver<Result<()>>>,
    pub(crate) stage: Stage,
}

/// The duty to fetch a block. Dropping it frees the block for another fetch, and wakes those who wait.
pub(crate) struct Claim {
    pub(crate) key: BlockKey,
    pub(crate) pending: Arc<Pending>,
    /// What the waiters are told. After `Ok` they look again, whether or not the block has come.
    pub(crate) outcome: Result<()>,
    waiters: Option<oneshot::Sender<Result<()>>>,
    map: Arc<BlockMap>,
}

impl BlockMap {
    pub(super) fn new(block_size: u64) -> Self {
        Self {
            block_size,
            shards: (0..SHARDS).map(|_| Mutex::default()).collect(),
            hasher: RandomState::default(),
        }
    }

    /// A block that holds all of `range`, which lies in one cell. One that is ready is preferred.
    pub(super) fn find(&self, file: &FileKey, range: &Range<u64>) -> Option<Slot> {
        let (cell, shard) = self.lock(file, range.start);
        let holders = shard.get(&cell)?.iter().filter(|slot| encloses(slot.range(), range));
        holders.min_by_key(|slot| slot.ready().is_none()).cloned()
    }

    /// Claims the range that `choose` picks, given those of the blocks in the cell at `offset`. No other claim
    /// comes between the two.
    pub(super) fn claim(
        self: &Arc<Self>,
        file: &FileKey,
        offset: u64,
        stage: Stage,
        choose: impl FnOnce(&[Range<u64>]) -> Option<Range<u64>>,
    ) -> Option<Claim> {
        let (cell, mut shard) = self.lock(file, offset);
        let known: Ranges = shard.get(&cell).into_iter().flatten().map(|slot| slot.range().clone()).collect();
        let range = choose(&known)?;
        let (waiters, arrival) = oneshot::channel();
        let pending = Arc::new(Pending { range: range.clone(), arrival: arrival.shared(), stage });
        shard.entry(cell).or_default().push(Slot::Loading(Arc::clone(&pending)));
        Some(Claim {
            key: file.block(range),
            pending,
            outcome: Ok(()),
            waiters: Some(waiters),
            map: Arc::clone(self),
        })
    }

    /// Adds a block, and returns the ones that it makes needless. The caller is to remove those.
    pub(super) fn insert(&self, block: &Arc<Block>) -> Vec<Arc<Block>> {
        let (cell, mut shard) = self.lock(&block.key.file, block.key.range.start);
        let slots = shard.entry(cell).or_default();
        let is_part = |other: &&Arc<Block>| encloses(&block.key.range, &other.key.range);
        let parts = slots.iter().filter_map(Slot::ready).filter(is_part).cloned().collect();
        // In the place of its claim, so that a cell with one block never needs room for two.
        let ready = Slot::Ready(Arc::clone(block));
        match slots.iter_mut().find(|slot| slot.ready().is_none() && *slot.range() == block.key.range) {
            Some(claimed) => *claimed = ready,
            None => slots.push(ready),
        }
        parts
    }

    pub(super) fn remove(&self, block: &Block) {
        self.remove_where(&block.key, |slot| slot.ready().is_some_and(|other| other.id == block.id));
    }

    /// The blocks that are ready in the cell at `offset`.
    pub(super) fn blocks_at(&self, file: &FileKey, offset: u64) -> SmallVec<[Arc<Block>; 1]> {
        let (cell, shard) = self.lock(file, offset);
        shard.get(&cell).into_iter().flatten().filter_map(Slot::ready).cloned().collect()
    }

    /// The blocks that are ready, of every file that is `wanted`.
    pub(super) fn blocks_where(&self, wanted: impl Fn(&FileKey) -> bool) -> Vec<Arc<Block>> {
        let mut blocks = Vec::new();
        for shard in &self.shards {
            let shard = shard.lock();
            let slots = shard.iter().filter(|((file, _), _)| wanted(file)).flat_map(|(_, slots)| slots);
            blocks.extend(slots.filter_map(Slot::ready).cloned());
        }
        blocks
    }

    /// How many cells have any block.
    pub(super) fn len(&self) -> usize {
        self.shards.iter().map(|shard| shard.lock().len()).sum()
    }

    fn remove_where(&self, key: &BlockKey, unwanted: impl Fn(&Slot) -> bool) {
        let (cell, mut shard) = self.lock(&key.file, key.range.start);
        if let Entry::Occupied(mut slots) = shard.entry(cell) {
            slots.get_mut().retain(|slot| !unwanted(slot));
            if slots.get().is_empty() {
                slots.remove();
            }
        }
    }

    fn lock(&self, file: &FileKey, offset: u64) -> (Cell, MutexGuard<'_, Shard>) {
        let cell = (file.clone(), offset / self.block_size);
        let shard = self.shards[self.hasher.hash_one(&cell) as usize % SHARDS].lock();
        (cell, shard)
    }
}

impl Slot {
    pub(crate) fn range(&self) -> &Range<u64> {
        match self {
            Self::Loading(pending) => &pending.range,
            Self::Ready(block) => &block.key.range,
        }
    }

    fn ready(&self) -> Option<&Arc<Block>> {
        match self {
            Self::Loading(_) => None,
            Self::Ready(block) => Some(block),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Before the waiters wake, so that a failure is not remembered and the next reader tries again.
        let is_ours =
            |slot: &Slot| matches!(slot, Slot::Loading(pending) if Arc::ptr_eq(pending, &self.pending));
        self.map.remove_where(&self.key, is_ours);
        self.pending.stage.set(None);
        if let Some(waiters) = self.waiters.take() {
            let _ = waiters.send(self.outcome.clone());
        }
    }
}
