//! The disk tier: one self-checking file a block, found by its name with no index.
//!
//! Reads run on tokio's blocking threads, take no lock and give up on a disk that hangs. All changes are
//! made by one thread, under a lock that the processes on a folder share. Nothing here can fail a read.

mod admin;
mod device;
pub(crate) mod entry;
mod folder;
mod health;
mod ledger;
mod queue;
mod victims;
mod writer;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tensorweir_monitoring::inspect::TierUse;
use tokio::sync::Semaphore;

pub use self::admin::{CacheDir, CacheDirStats};
pub use self::device::{Disk, DiskStat, LockedFile, SystemDisk};
use self::entry::{Address, Entry, Verdict};
use self::folder::Folder;
use self::health::{Access, Health};
use self::queue::Queue;
use self::writer::{Claim, USUAL_BUDGET};
use crate::coverage::{Layout, Shares};
use crate::eviction::Admission;
use crate::key::BlockKey;
use crate::memory::{Block, Buffer};
use crate::metrics::{Metrics, TierGauges, gauge_value};
use crate::{BlockCacheBuilder, Eviction, FileKey, Result};

/// How long a read may take, its wait for a turn included, beside a second for each [`SLOWEST`] bytes.
const READ_TIMEOUT: Duration = Duration::from_secs(3);
const SLOWEST: u64 = 16 << 20;

/// The most reads at once.
const READS: u64 = 32;

/// How many blocks are looked for in one turn.
const GLANCES: u64 = 256;

/// How long a survey may take, and how many may be under way.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(1);
const SURVEYS: usize = 8;

/// What a block's name takes in its folder, whose pages are half empty after a split.
const FOLDER_ENTRY: u64 = 96;

/// The space that a block of `length` bytes takes.
pub(crate) fn footprint(file: &FileKey, length: u64) -> u64 {
    (entry::head_length(file) as u64 + length).next_multiple_of(folder::PAGE) + FOLDER_ENTRY
}

/// The budget that holds blocks whose footprints add up to `space`.
pub(crate) fn budget_for(space: u64) -> u64 {
    let folders = space.min(folder::SHARDS as u64 * folder::PAGE);
    if space == 0 { 0 } else { space.saturating_add(folders + ledger::OVERHEAD) }
}

pub(crate) struct DiskTier {
    shared: Arc<Shared>,
    queue: Queue,
    /// A read that hangs keeps its turn, so a dead disk ties up few threads and buffers.
    turns: Arc<Semaphore>,
    /// Likewise, but apart, so that looking at the cache never holds up a read.
    surveys: Arc<Semaphore>,
}

/// What reads and the writer have in common.
struct Shared {
    folder: Folder,
    block_size: u64,
    eviction: Eviction,
    admission: Mutex<Admission>,
    health: Health,
    gauges: TierGauges,
    /// Rises while the writer gets on.
    progress: AtomicU64,
}

/// What came of looking for a block.
pub(crate) enum Lookup {
    Hit(Buffer),
    Miss,
    Damaged,
}

impl DiskTier {
    /// Starts the writer, which opens the folder in the background.
    pub(crate) fn new(
        dir: &Path,
        settings: &BlockCacheBuilder,
        name: &str,
        metrics: &Metrics,
    ) -> Result<Self> {
        let &BlockCacheBuilder { block_size, eviction, disk_budget, memory, .. } = settings;
        if memory <= block_size {
            tracing::warn!("blocks reach the disk cache through memory, whose budget is too small for one");
        }
        metrics.disk.capacity.set(gauge_value(disk_budget.unwrap_or(0)));
        let shared = Arc::new(Shared {
            folder: Folder::new(settings.disk.clone(), dir),
            block_size,
            eviction,
            admission: Mutex::new(Admission::new(eviction, disk_budget.unwrap_or(USUAL_BUDGET))),
            health: Health::new(&settings.registry, name, dir.into(), settings.clock.clone())?,
            gauges: metrics.disk.clone(),
            progress: AtomicU64::new(0),
        });
        let turns = Arc::new(Semaphore::new((memory / 8 / block_size).clamp(1, READS) as usize));
        let surveys = Arc::new(Semaphore::new(SURVEYS));
        Ok(Self { queue: Queue::start(shared.clone(), disk_budget, memory / 4)?, shared, turns, surveys })
    }

    pub(crate) fn usage(&self) -> TierUse {
        let mut usage = TierUse::default();
        usage.used_bytes = self.shared.gauges.used.value().unsigned_abs();
        usage.capacity_bytes = self.shared.gauges.capacity.value().unsigned_abs();
        usage
    }

    /// Fills an empty buffer with a block, if a good copy is stored.
    pub(crate) async fn read(&self, key: &BlockKey, mut buffer: Buffer) -> Lookup {
        if !self.shared.health.allows(Access::Read) {
            return Lookup::Miss;
        }
        let entry = Entry::new(key, self.shared.block_size);
        let read = self.attempt(move |folder| {
            let mut verdict = None;
            buffer.fill_with(|bytes| {
                verdict = folder.read(&entry, bytes)?;
                io::Result::Ok(verdict == Some(Verdict::Good))
            })?;
            Ok(match verdict {
                Some(Verdict::Good) => {
                    folder.touch(entry.address);
                    Lookup::Hit(buffer)
                }
                Some(Verdict::Damaged) => Lookup::Damaged,
                Some(Verdict::OtherVersion) | None => Lookup::Miss,
            })
        });
        let lookup = read.await.unwrap_or(Lookup::Miss);
        if let Lookup::Hit(buffer) = &lookup {
            self.observe(key, buffer.bytes());
        }
        lookup
    }

    /// Fills `bytes` with a whole block on this thread, if that needs no waiting. If it does not, `bytes` may
    /// hold anything, and [`read`](Self::read) will find the reason.
    pub(crate) fn read_now(&self, key: &BlockKey, bytes: &mut [u8]) -> bool {
        let entry = Entry::new(key, self.shared.block_size);
        let is_hit = self.shared.folder.read_now(&entry, bytes);
        if is_hit {
            self.observe(key, bytes);
            self.queue.touch(entry.address);
        }
        is_hit
    }

    /// The first of `indices` that is worth reading from the disk, or else their end.
    pub(crate) async fn next_stored(&self, file: &FileKey, indices: Range<u64>) -> u64 {
        let (file, block_size, end) = (file.clone(), self.shared.block_size, indices.end);
        if indices.is_empty() {
            return end;
        }
        let search = self.attempt(move |folder| {
            for index in indices {
                let verdict = folder.glance(&Entry::new(&file.block(index), block_size))?;
                if verdict.is_some_and(|verdict| verdict != Verdict::OtherVersion) {
                    return Ok(index);
                }
            }
            Ok(end)
        });
        search.await.unwrap_or(end)
    }

    /// How many bytes of this version are stored, going by the blocks' heads.
    pub(crate) async fn stored_bytes(&self, file: &FileKey) -> u64 {
        let (block_size, mut total) = (self.shared.block_size, 0);
        let count = file.size().div_ceil(block_size);
        for first in (0..count).step_by(GLANCES as usize) {
            let file = file.clone();
            let sum = self.attempt(move |folder| {
                (first..count.min(first + GLANCES)).map(|index| file.block(index)).try_fold(0, |sum, key| {
                    let is_stored = folder.glance(&Entry::new(&key, block_size))? == Some(Verdict::Good);
                    let span = key.span(block_size);
                    Ok(sum + if is_stored { span.end - span.start } else { 0 })
                })
            });
            let Some(bytes) = sum.await else { break };
            total += bytes;
        }
        total
    }

    /// What is stored of each file, going by the blocks' heads, for as many as the time allows. This blocks.
    pub(crate) fn survey(&self, files: Vec<Option<Layout>>) -> Vec<Shares> {
        let turn = Arc::clone(&self.surveys).try_acquire_owned().ok();
        let Some(turn) = turn.filter(|_| files.iter().any(Option::is_some)) else { return Vec::new() };
        let (shared, (sender, answers)) = (Arc::clone(&self.shared), mpsc::channel());
        let look = move || {
            let _turn = turn;
            let holds = |key: &BlockKey| {
                matches!(shared.folder.glance(&Entry::new(key, shared.block_size)), Ok(Some(Verdict::Good)))
            };
            let mut shares = files.iter().map(|file| file.as_ref().map(|file| file.shares(holds)));
            shares.try_for_each(|shares| sender.send(shares.unwrap_or_default()))
        };
        // A thread of its own, which a disk that hangs may keep. If none can be had, there are no answers.
        let _ = std::thread::Builder::new().name("weir-survey".into()).spawn(look);
        let deadline = Instant::now() + SURVEY_TIMEOUT;
        std::iter::from_fn(|| answers.recv_timeout(deadline.checked_duration_since(Instant::now())?).ok())
            .collect()
    }

    /// Whether this block of any version of a file is stored.
    pub(crate) async fn may_hold(&self, namespace: &str, name: &str, index: u64) -> bool {
        let address = Address::new(namespace.as_bytes(), name.as_bytes(), self.shared.block_size, index);
        self.attempt(move |folder| folder.find(address)).await.flatten().is_some()
    }

    /// Offers a block that was missed. This never waits: a disk that is behind goes without.
    pub(crate) fn offer(&self, block: &Arc<Block>) {
        self.observe(&block.key, block.bytes());
        if !(self.shared.health.allows(Access::Write) && self.queue.store(block, Claim::Missed)) {
            self.shared.health.skip();
        }
    }

    /// Stores a block past admission, at the disk's pace.
    pub(crate) async fn keep(&self, block: &Arc<Block>) {
        while self.shared.health.allows(Access::Write) {
            let is_queued = self.queue.store(block, Claim::Warmed);
            // Waiting even then leaves the queue to the blocks of ordinary reads.
            if !self.queue.flush().await || is_queued {
                return;
            }
        }
    }

    pub(crate) fn remove(&self, file: &FileKey) {
        self.queue.remove(file);
    }

    pub(crate) async fn flush(&self) {
        self.queue.flush().await;
    }

    fn observe(&self, key: &BlockKey, bytes: &[u8]) {
        self.shared
            .admission
            .lock()
            .observe(key.fingerprint(), (bytes.len() as u64).next_multiple_of(folder::PAGE));
    }

    /// The result of `read`, unless the disk fails, hangs or is being left alone.
    async fn attempt<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Folder) -> io::Result<T> + Send + 'static,
    ) -> Option<T> {
        let health = &self.shared.health;
        if !health.allows(Access::Read) {
            return None;
        }
        let work = async {
            let turn = self.turns.clone().acquire_owned().await.ok()?;
            let shared = self.shared.clone();
            // This fails only when the runtime shuts down, which says nothing of the disk.
            tokio::task::spawn_blocking(move || (read(&shared.folder), turn).0).await.ok()
        };
        let limit = READ_TIMEOUT + Duration::from_secs(self.shared.block_size / SLOWEST);
        let outcome =
            tokio::time::timeout(limit, work).await.unwrap_or_else(|late| Some(Err(late.into())))?;
        outcome
            .inspect(|_| health.succeed(Access::Read))
            .inspect_err(|error| health.fail(Access::Read, error))
            .ok()
    }
}
