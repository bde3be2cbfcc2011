//! The parts of a cache that all open files and their fetches share.

use std::sync::Arc;

use parking_lot::Mutex;
use tensorweir_monitoring::inspect::Registration;
use tensorweir_monitoring::jobs::{Account, Footprint, Place, Timesheet, WorkingSet};

use crate::block::{Block, Buffer, charge};
use crate::disk::{self, DiskCache};
use crate::error::Result;
use crate::eviction::Eviction;
use crate::explain::{Causes, Forecast};
use crate::key::BlockKey;
use crate::memory::Memory;
use crate::metrics::{Metrics, Source};
use crate::plans::Plans;
use crate::quota::{Allowance, InUse, Origins};
use crate::readahead::Streams;
use crate::settings::Settings;
use crate::shared::SharedTier;
use crate::timesheet::{Exporter, Meter};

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
    pub(crate) forecast: Forecast,
    timesheet: Timesheet,
    /// For reads of no other job.
    own: Account,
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
        let time = Arc::clone(clock);
        let timesheet = Timesheet::new(move || time.now());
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
            forecast: Forecast::new(eviction, budget),
            timesheet,
            own: settings.registry.accounts().own(),
            registration,
        })
    }

    /// The block that `source` has filled `buffer` with.
    pub(crate) fn new_block(&self, key: &BlockKey, buffer: Buffer, source: Source) -> Arc<Block> {
        self.memory.new_block(key.clone(), buffer, source, self.causes.arrived(key))
    }

    pub(crate) fn account<'a>(&'a self, job: Option<&'a Account>) -> &'a Account {
        job.unwrap_or(&self.own)
    }

    pub(crate) fn meter(&self, job: Option<&Account>) -> Meter {
        Meter::new(self.timesheet.clone(), self.account(job).clone())
    }

    /// Notes that `job` reads a block. Once for each time that it comes from another tier or reader is enough.
    pub(crate) fn note_use(&self, key: &BlockKey, job: &Account) {
        let (place, size) = measure(key);
        self.working_set.lock().add(&place, size);
        job.note_use(&place, size);
    }

    /// Notes that a block is about to be fetched because its stored copy is damaged.
    pub(crate) fn note_damage(&self, key: &BlockKey) {
        self.metrics.corrupt_blocks.increment();
        self.causes.damaged(key);
    }
}

/// Where a block lies, and the room that it takes.
pub(crate) fn measure(key: &BlockKey) -> (Place, Footprint) {
    let place =
        Place { file: key.file.place(), size: key.file.size(), range: key.range.clone(), hash: key.place() };
    (place, Footprint { memory: charge(key), disk: disk::footprint(&key.file, key.length()) })
}
