//! The disk tier as the rest of the cache sees it.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tensorweir_inspect::TierUse;
use tensorweir_monitoring::Registry;

use super::device::Disk;
use super::eviction::garbage_bytes;
use super::extent::{Key, ids_of_versions};
use super::health::{Access, Health};
use super::index::Location;
use super::queue::Queue;
use super::row::{ROW, Row, head_length};
use super::space::budget_for;
use super::store::{Outcome, Store};
use super::turns::Turns;
use super::writer::{Job, Reason, Write, Writer, fingerprint};
use crate::clock::Clock;
use crate::error::Result;
use crate::eviction::{Admission, Eviction};
use crate::key::FileKey;
use crate::metrics::{TierGauges, gauge_value};

pub(crate) struct DiskSettings<'a> {
    pub(crate) dir: &'a Path,
    pub(crate) budget: Option<u64>,
    /// The memory budget. Queued writes may hold a quarter of it, and reads under way an eighth.
    pub(crate) memory: u64,
    pub(crate) eviction: Eviction,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) registry: &'a Registry,
    pub(crate) name: &'a str,
    pub(crate) gauges: TierGauges,
}

/// What came of a read.
pub(crate) enum DiskRead<B> {
    Hit(B),
    Miss,
    Damaged,
}

/// Stores extents of versions of files, and small named records.
pub(crate) struct DiskCache {
    store: Arc<Store>,
    health: Arc<Health>,
    admission: Arc<Mutex<Admission>>,
    gauges: TierGauges,
    queue: Queue,
    turns: Turns,
}

impl DiskCache {
    /// Starts the writer, which opens the folder in the background.
    pub(crate) fn new(settings: DiskSettings<'_>) -> Result<Self> {
        let DiskSettings { dir, budget, memory, eviction, clock, disk, registry, name, gauges } = settings;
        gauges.capacity.set(gauge_value(budget.unwrap_or(0)));
        let store = Arc::new(Store::new(disk, dir));
        let health = Arc::new(Health::new(registry, name, dir.into(), clock)?);
        let writer = Writer::new(Arc::clone(&store), Arc::clone(&health), gauges.clone(), eviction, budget);
        Ok(Self {
            admission: Arc::clone(&writer.admission),
            queue: Queue::start(writer, memory / 4)?,
            turns: Turns::new(Arc::clone(&store), Arc::clone(&health), memory / 8),
            store,
            health,
            gauges,
        })
    }

    pub(crate) fn usage(&self) -> TierUse {
        let mut usage = TierUse::default();
        usage.used_bytes = self.gauges.used.value().unsigned_abs();
        usage.capacity_bytes = self.gauges.capacity.value().unsigned_abs();
        usage
    }

    /// Whether `bytes` more can be stored without evicting any block.
    pub(crate) fn has_room_for(&self, bytes: u64) -> bool {
        let TierUse { used_bytes, capacity_bytes, .. } = self.usage();
        let live = used_bytes.saturating_sub(garbage_bytes(&self.store.index.read()));
        budget_for(live.saturating_add(bytes)) <= capacity_bytes
    }

    /// Waits until the index is loaded, and takes in what other processes have written since. When there is
    /// nothing new, this is one small read that does not wait.
    pub(crate) async fn refresh(&self) {
        if !self.store.is_up_to_date() {
            self.turns.run(0, Store::refresh).await;
        }
    }

    /// The stored extents that overlap `within`, sorted by start. This does no I/O.
    pub(crate) fn extents(&self, file: &FileKey, within: Range<u64>) -> Vec<Range<u64>> {
        if self.health.allows(Access::Read) { self.store.extents(file, within) } else { Vec::new() }
    }

    /// Whether any bytes of any version of a file are stored. During a migration the answer is always yes,
    /// since format 1 cannot be searched by name.
    pub(crate) async fn has_any_version(&self, namespace: &str, name: &str) -> bool {
        self.refresh().await;
        self.health.allows(Access::Read)
            && (self.store.legacy.is_present()
                || self.store.index.read().has_any(ids_of_versions(namespace, name)))
    }

    /// Fills `out` on this thread, if that needs no waiting. If it does not, `out` may hold anything, and
    /// [`read`](Self::read) will find the reason.
    pub(crate) fn read_now(&self, file: &FileKey, offset: u64, out: &mut [u8]) -> bool {
        self.store.read_now(file, offset, out, |row| observe_hit(&self.admission, row))
    }

    /// Fills `buffer`, if intact extents cover it.
    pub(crate) async fn read<B: AsMut<[u8]> + Send + 'static>(
        &self,
        file: &FileKey,
        offset: u64,
        mut buffer: B,
    ) -> DiskRead<B> {
        let (file, admission) = (file.clone(), Arc::clone(&self.admission));
        let read = self.turns.run(buffer.as_mut().len(), move |store| {
            let outcome = store.read(&file, offset, buffer.as_mut(), |row| observe_hit(&admission, row))?;
            Ok((outcome, buffer))
        });
        match read.await {
            Some((Outcome::Hit, buffer)) => DiskRead::Hit(buffer),
            Some((Outcome::Damaged(location), _)) => {
                self.erase(location);
                DiskRead::Damaged
            }
            Some((Outcome::Miss | Outcome::Gone, _)) | None => DiskRead::Miss,
        }
    }

    /// Offers a block that was missed. This never waits: a disk that is behind goes without.
    pub(crate) fn offer(&self, file: &FileKey, offset: u64, bytes: Bytes) {
        let (key, length) = (Key::of_file(file), bytes.len() as u64);
        let space = head_length(key.bytes.len() as u64, length) + length + ROW as u64;
        self.admission.lock().observe(fingerprint(key.id, offset), space);
        match self.queue.reserve(bytes.len()).filter(|_| self.health.allows(Access::Write)) {
            Some(room) => {
                self.queue.send(Job::Write(Write { key, offset, bytes, reason: Reason::Missed }, room))
            }
            None => self.health.skip(),
        }
    }

    /// Stores a block past admission, at the disk's pace.
    pub(crate) async fn keep(&self, file: &FileKey, offset: u64, bytes: Bytes) {
        // The writer skips what is in packs, but only a read tells whether format 1 has this version.
        if self.store.legacy.is_present()
            && matches!(self.read(file, offset, vec![0; bytes.len()]).await, DiskRead::Hit(_))
        {
            return;
        }
        self.write(Write { key: Key::of_file(file), offset, bytes, reason: Reason::Warmed }).await;
    }

    /// Removes a version's blocks, unless the queue is full. Then they leave by age.
    pub(crate) fn remove(&self, file: &FileKey) {
        if let Some(room) = self.queue.reserve_small() {
            self.queue.send(Job::Remove(Key::of_file(file).id, room));
        }
    }

    /// Waits until all that is queued is written, and the times of reads too.
    pub(crate) async fn flush(&self) {
        self.queue.flush(true).await;
    }

    /// Stores a record of up to 1 MiB in place of any other of its name.
    pub(crate) async fn save(&self, name: &str, bytes: Bytes) {
        self.write(Write { key: Key::of_record(name), offset: 0, bytes, reason: Reason::Record }).await;
    }

    /// The record of this name that any process saved last.
    pub(crate) async fn load(&self, name: &str) -> Option<Bytes> {
        self.refresh().await;
        let key = Key::of_record(name);
        let (_, row) = self.store.index.read().record(key.id)?;
        let read = self.turns.run(row.length as usize, move |store| {
            let mut bytes = Vec::new();
            Ok((store.read_record(&key, &mut bytes)?, bytes))
        });
        match read.await? {
            (Outcome::Hit, bytes) => Some(bytes.into()),
            (Outcome::Damaged(location), _) => {
                self.erase(location);
                None
            }
            (Outcome::Miss | Outcome::Gone, _) => None,
        }
    }

    /// Queues a write as soon as there is room, and waits for it. Those that wait together are written together.
    async fn write(&self, write: Write) {
        while self.health.allows(Access::Write) {
            if let Some(room) = self.queue.reserve(write.bytes.len()) {
                self.queue.send(Job::Write(write, room));
                self.queue.flush(false).await;
                return;
            }
            if !self.queue.flush(false).await {
                return;
            }
        }
    }

    fn erase(&self, location: Location) {
        if let Some(room) = self.queue.reserve_small() {
            self.queue.send(Job::Erase(location, room));
        }
    }
}

fn observe_hit(admission: &Mutex<Admission>, row: &Row) {
    admission.lock().observe(fingerprint(row.id, row.offset), row.stored_length() + ROW as u64);
}
