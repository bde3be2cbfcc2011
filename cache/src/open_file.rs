//! One open version of a file, as readers and fetches see it.

use std::ops::Range;
use std::sync::Arc;

use tensorweir_monitoring::jobs::Account;

use crate::block::{Block, charge};
use crate::caller::Caller;
use crate::disk::DiskCache;
use crate::engine::Engine;
use crate::fetcher::Fetcher;
use crate::key::FileKey;
use crate::memory::Claim;
use crate::metrics::Source;
use crate::ranges;
use crate::shared::SharedTier;
use crate::sizing::{self, Want};
use crate::timesheet::{Activity, Meter, Stage};

/// What a `CachedFile` wraps for other crates. Claims on missing blocks are made and sized here.
#[derive(Clone)]
pub(crate) struct OpenFile {
    pub(crate) engine: Arc<Engine>,
    pub(crate) key: FileKey,
    pub(crate) fetcher: Arc<dyn Fetcher>,
    pub(crate) caller: Caller,
}

impl OpenFile {
    pub(crate) fn size(&self) -> u64 {
        self.key.size()
    }

    pub(crate) fn account(&self) -> &Account {
        self.engine.account(self.caller.job.as_ref())
    }

    pub(crate) fn meter(&self) -> Meter {
        self.engine.meter(self.caller.job.as_ref())
    }

    pub(crate) fn cell(&self, offset: u64) -> Range<u64> {
        self.key.cell(offset, self.engine.block_size)
    }

    /// Whether the budget can hold a whole block of this file.
    pub(crate) fn fits(&self) -> bool {
        charge(&self.key.block(self.cell(0))) <= self.engine.memory.capacity()
    }

    /// The disk tier, if there is one and this file may use it.
    pub(crate) fn disk(&self) -> Option<&DiskCache> {
        self.engine.disk.as_ref().filter(|_| self.fetcher.may_persist())
    }

    /// The shared tier, if there is one and this file may use it.
    pub(crate) fn shared(&self) -> Option<&Arc<SharedTier>> {
        self.engine.shared.as_ref().filter(|_| self.fetcher.may_share())
    }

    /// The ranges that the disk tier has in or across `range`, going by its index.
    pub(crate) fn on_disk(&self, range: &Range<u64>) -> Vec<Range<u64>> {
        self.disk().map(|disk| disk.extents(&self.key, range.clone())).unwrap_or_default()
    }

    pub(crate) fn is_on_disk(&self, range: &Range<u64>) -> bool {
        ranges::covered(&self.on_disk(range), range) == ranges::length(range)
    }

    /// Claims the block that is worth fetching for `want`, unless its first byte is in memory or on its way.
    pub(crate) fn claim(&self, want: &Want) -> Option<Claim> {
        let cell = self.cell(want.range.start);
        let on_disk = self.on_disk(&cell);
        self.claim_with(cell.start, |in_memory| sizing::choose(want, &cell, self.size(), in_memory, &on_disk))
    }

    /// Claims just `range`, which lies in one cell, unless one block has or will have all of it.
    pub(crate) fn claim_exactly(&self, range: Range<u64>) -> Option<Claim> {
        self.claim_with(range.start, |in_memory| {
            (!in_memory.iter().any(|block| ranges::encloses(block, &range))).then_some(range)
        })
    }

    /// Brings a block up from the disk on this thread, if the kernel has it in memory. A fetch would cost
    /// three changes of thread.
    pub(crate) fn load_from_disk(&self, claim: &Claim, is_awaited: bool) -> Option<Arc<Block>> {
        let (engine, key) = (&self.engine, &claim.key);
        let disk = self.disk().filter(|_| self.is_on_disk(&key.range))?;
        let mut buffer = engine.memory.try_reserve(key, self.account())?;
        let _wait = is_awaited.then(|| self.meter().begin(Activity::DiskWait));
        if !disk.read_now(&key.file, key.range.start, buffer.as_mut()) {
            return None;
        }
        let block = engine.new_block(key, buffer, Source::Disk);
        engine.memory.publish(&block, None);
        Some(block)
    }

    fn claim_with(
        &self,
        offset: u64,
        choose: impl FnOnce(&[Range<u64>]) -> Option<Range<u64>>,
    ) -> Option<Claim> {
        let first_tier = match (self.disk(), self.shared()) {
            (Some(_), _) => Activity::DiskWait,
            (None, Some(_)) => Activity::SharedWait,
            (None, None) => Activity::OriginWait,
        };
        self.engine.memory.claim(&self.key, offset, Stage::new(first_tier), choose)
    }
}
