//! The blocks that are kept because a plan will read them, in the order of their next use.
//!
//! A block comes here when it is prefetched, or when the eviction policy is about to drop it. So a new plan costs
//! no search through the cache, and a cache with room to spare does no work for plans.
//!
//! Blocks that no plan will read leave first, and then the one that is needed last, at each job's pace. The block
//! of a job without a plan stays while it has lain unread for less time than that. The disk tier knows nothing of
//! plans.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use foldhash::fast::RandomState;

use crate::block::Block;
use crate::plans::{NextUse, Plans};

pub(super) struct Planned {
    plans: Arc<Plans>,
    /// By next use and id.
    blocks: BTreeMap<(NextUse, u64), PlannedBlock>,
    next_uses: HashMap<u64, NextUse, RandomState>,
}

pub(super) struct PlannedBlock {
    pub(super) block: Arc<Block>,
    /// Whether the policy had admitted it, which holds again once the plans are done with it.
    pub(super) is_admitted: bool,
}

/// `reads` is always the memory tier's count of reads, by which distances are measured.
impl Planned {
    pub(super) fn new(plans: Arc<Plans>) -> Self {
        Self { plans, blocks: BTreeMap::new(), next_uses: HashMap::default() }
    }

    pub(super) fn next_use(&self, block: &Block, reads: u64) -> Option<NextUse> {
        self.plans.is_any().then(|| self.plans.next_use(&block.key, reads))?
    }

    pub(super) fn insert(&mut self, next_use: NextUse, planned: PlannedBlock) {
        self.next_uses.insert(planned.block.id, next_use);
        self.blocks.insert((next_use, planned.block.id), planned);
    }

    pub(super) fn remove(&mut self, id: u64) -> Option<PlannedBlock> {
        let next_use = self.next_uses.remove(&id)?;
        self.blocks.remove(&(next_use, id))
    }

    /// Takes out a block whose item was skipped, or whose plan has gone.
    pub(super) fn pop_passed(&mut self) -> Option<PlannedBlock> {
        let first_after =
            |plan| self.blocks.range((NextUse { plan, position: 0 }, 0)..).next().map(|(key, _)| *key);
        let mut firsts = std::iter::successors(first_after(0), |(item, _)| first_after(item.plan + 1));
        let (_, id) = firsts.find(|&(item, _)| !self.plans.is_pending(item))?;
        self.remove(id)
    }

    /// The id of the block that is needed last, and how many reads will come before that.
    pub(super) fn furthest(&mut self, reads: u64) -> Option<(u64, u64)> {
        loop {
            let last_before = |plan| {
                self.blocks.range(..(NextUse { plan, position: 0 }, 0)).next_back().map(|(key, _)| *key)
            };
            let lasts = std::iter::successors(last_before(u64::MAX), |(item, _)| last_before(item.plan));
            let (distance, item, id) =
                lasts.map(|(item, id)| (self.plans.distance(item, reads), item, id)).max()?;

            // A plan that came after the block was filed may need it sooner.
            match self.next_use(&self.blocks.get(&(item, id))?.block, reads) {
                Some(sooner) if self.plans.distance(sooner, reads) < distance => {
                    let planned = self.remove(id)?;
                    self.insert(sooner, planned);
                }
                _ => return Some((id, distance)),
            }
        }
    }
}
