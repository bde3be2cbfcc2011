//! The parts of a cache that all open files and their fetches share.

use std::sync::Arc;

use parking_lot::Mutex;
use tensorweir_monitoring::inspect::Registration;

use crate::block::{Block, Buffer, charge};
use crate::disk::{self, DiskCache};
use crate::error::Result;
use crate::eviction::Eviction;
use crate::explain::{Causes, Footprint, WorkingSet};
use crate::key::BlockKey;
use crate::memory::Memory;
use crate::metrics::{Metrics, Source};
use crate::plans::Plans;
use crate::quota::{Allowance, InUse, Origins};
use crate::readahead::Streams;
use crate::settings::Settings;
use crate::shared::SharedTier;
use crate::timesheet::{Exporter, Timesheet};

pub(crate) struct Engine {
    pub(crate) block_size: u64,
    pub(crate) eviction: Eviction,
    pub(crate) memory: Memory,
    pub(crate) disk: Option<DiskCache>,
    pub(crate) shared: Option<Arc<SharedTier>>,
    pub(crate) plans: Arc<Plans>,
    pub(crate) origins: Origins,
    pub(crate) allowance: Arc<Allowance>,
    pub(crate) in_use: Arc<InUse>,
    pub(crate) streams: Streams,
    pub(crate) causes: Causes,
    pub(crate) working_set: Mutex<WorkingSet>,
    pub(crate) metrics: Metrics,
    pub(crate) timesheet: Timesheet,
    pub(crate) registration: Registration,
}

impl Engine {
    pub(crate) fn new(
        settings: &Settings,
        registration: Registration,
        metrics: Metrics,
        disk: Option<DiskCache>,
        shared: Option<Arc<SharedTier>>,
    ) -> Result<Self> {
        let &Settings { memory: budget, block_size, eviction, ref clock, .. } = settings;
        let timesheet = Timesheet::new(Arc::clone(clock));
        settings.registry.component::<Exporter>()?.add(registration.name(), &timesheet);
        let plans = Arc::new(Plans::new(Arc::clone(clock)));
        Ok(Self {
            block_size,
            eviction,
            memory: Memory::new(settings, &metrics, Arc::clone(&plans)),
            plans,
            disk,
            shared,
            origins: Origins::new(budget),
            allowance: Arc::new(Allowance::new(budget, block_size, Arc::clone(clock))),
            in_use: Arc::new(InUse::new(budget, Arc::clone(clock))),
            streams: Streams::default(),
            causes: Causes::new(budget),
            working_set: Mutex::default(),
            metrics,
            timesheet,
            registration,
        })
    }

    /// The block that `source` has filled `buffer` with.
    pub(crate) fn new_block(&self, key: &BlockKey, buffer: Buffer, source: Source) -> Arc<Block> {
        self.memory.new_block(key.clone(), buffer, source, self.causes.arrived(key))
    }

    /// Notes that a block is in use. Once for each time that it comes from another tier is enough.
    pub(crate) fn note_use(&self, key: &BlockKey) {
        let size = Footprint { memory: charge(key), disk: disk::footprint(&key.file, key.length()) };
        self.working_set.lock().read(key, size);
    }

    /// Notes that a block is about to be fetched because its stored copy is damaged.
    pub(crate) fn note_damage(&self, key: &BlockKey) {
        self.metrics.corrupt_blocks.increment();
        self.causes.damaged(key);
    }
}
