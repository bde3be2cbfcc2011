//! One cache's connection to the tier, and its reads.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future, stream};
use parking_lot::Mutex;
use tensorweir_inspect as inspect;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::Instant;

use super::link::Link;
use super::metrics::{Cells, Operation, Outcome};
use super::store::{Name, Servers, Store};
use crate::entry::{Entry, Verdict};
use crate::error::{Error, ErrorKind, Result};
use crate::key::{BlockKey, FileKey};
use crate::metrics::TierGauges;
use crate::settings::Settings;

/// How long an entry lives after it was last read.
pub(super) const ENTRY_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

/// Half of the longest value that a stock server takes.
const MAX_BLOCK_SIZE: u64 = 256 << 20;

/// The most bytes on their way in each direction. The client's copies of them are outside the budget.
const IN_FLIGHT: u64 = 8 << 20;

/// How many requests other than reads may be under way.
const CONTROL_REQUESTS: usize = 256;

/// How many blocks of a file are looked for at once.
const PARALLEL_CHECKS: usize = 16;

pub(super) type Connection = Arc<dyn Store>;

pub(crate) struct SharedTier {
    pub(super) link: Arc<Link>,
    pub(super) block_size: u64,
    /// Tells this cache's leases from all others.
    pub(super) holder: u64,
    reads: Gate,
    pub(super) writes: Gate,
    pub(super) control_requests: Semaphore,
    /// The blocks that wait to be written.
    pub(super) queue: Gate,
    pub(super) congested_until: Mutex<Instant>,
    /// Each of its receivers is something that a flush waits for.
    pub(super) pending: watch::Sender<()>,
    /// Dropping it ends the link's supervisor.
    _alive: oneshot::Sender<()>,
}

/// What came of looking for a block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Found {
    Block,
    Nothing,
    /// Something else, which has been removed.
    Damage,
    /// The servers did not say.
    Failure,
}

impl SharedTier {
    /// Starts to connect in the background.
    pub(crate) fn new(servers: &Servers, settings: &Settings, name: &str) -> Result<Arc<Self>> {
        let &Settings { block_size, memory, .. } = settings;
        if block_size > MAX_BLOCK_SIZE {
            return Err(Error::new(
                ErrorKind::Invalid,
                "a shared cache needs a block size of at most 256 MiB",
            ));
        }
        let cells = Cells::new(&settings.registry, name)?;
        let gauges = TierGauges::new(&settings.registry, name, "shared")?;
        let link = Arc::new(Link::new(servers.address.clone(), block_size, cells, gauges));
        let (alive, dropped) = oneshot::channel();
        let (supervised, connector) = (link.clone(), servers.connector.clone());
        let supervisor = async move {
            tokio::select! {
                () = supervised.supervise(&*connector) => {}
                _ = dropped => {}
            }
        };
        if servers.has_thread {
            // The cache may be built outside a runtime, and used from several that come and go.
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            std::thread::Builder::new()
                .name("weir-shared".into())
                .spawn(move || runtime.block_on(supervisor))?;
        } else {
            tokio::spawn(supervisor);
        }
        Ok(Arc::new(Self {
            link,
            block_size,
            holder: RandomState::new().hash_one(std::process::id()),
            reads: Gate::new(IN_FLIGHT.min(memory / 16)),
            writes: Gate::new(IN_FLIGHT.min(memory / 16)),
            control_requests: Semaphore::new(CONTROL_REQUESTS),
            queue: Gate::new((8 * IN_FLIGHT).min(memory / 8)),
            congested_until: Mutex::new(Instant::now()),
            pending: watch::Sender::new(()),
            _alive: alive,
        }))
    }

    pub(crate) async fn is_up(&self) -> bool {
        self.link.is_up().await
    }

    pub(crate) fn snapshot(&self) -> inspect::SharedTier {
        self.link.snapshot()
    }

    /// Fills `out` with a block, if a good copy of it is stored, or of the cell that it is a part of.
    pub(crate) async fn read(&self, key: &BlockKey, out: &mut [u8]) -> Found {
        let cell = key.file.block(key.file.cell(key.range.start, self.block_size));
        match self.read_entry(&cell, (key.range.start - cell.range.start) as usize, out).await {
            Found::Nothing if cell != *key => self.read_entry(key, 0, out).await,
            found => found,
        }
    }

    /// Fills `out` with the bytes from `offset` on of the entry for `key`.
    async fn read_entry(&self, key: &BlockKey, offset: usize, out: &mut [u8]) -> Found {
        let entry = Entry::new(key, self.block_size);
        let (name, length) = (Name(entry.digest()), entry.head_length() + key.length() as usize);
        let get = async |store: Connection| {
            // Asked first, so that an entry which is too long is never brought here.
            match store.length(name, ENTRY_LIFE).await? {
                None => return Ok(Found::Nothing),
                Some(stored) if stored != length as u64 => return Ok(Found::Damage),
                Some(_) => {}
            }
            let Some(stored) = store.get(name).await? else { return Ok(Found::Nothing) };
            Ok(match stored.split_at_checked(entry.head_length()) {
                Some((head, bytes)) if entry.check(head, bytes) == Verdict::Good => {
                    out.copy_from_slice(&bytes[offset..offset + out.len()]);
                    Found::Block
                }
                _ => Found::Damage,
            })
        };
        let turn = (&*self.reads.turns, self.reads.weight(length));
        let Some(found) = self.link.request(Operation::Get, turn, get).await else { return Found::Failure };
        self.link
            .cells
            .count(Operation::Get, if found == Found::Block { Outcome::Hit } else { Outcome::Miss });
        if found == Found::Damage {
            self.remove(key).await;
        }
        found
    }

    /// Removes the entries of these blocks, for all nodes.
    pub(crate) async fn remove_all(&self, keys: Vec<BlockKey>) {
        stream::iter(keys)
            .for_each_concurrent(PARALLEL_CHECKS, |key| async move { self.remove(&key).await })
            .await;
    }

    async fn remove(&self, key: &BlockKey) {
        let name = self.name(key);
        let remove = async |store: Connection| store.remove(name).await;
        self.link.request(Operation::Put, (&self.control_requests, 1), remove).await;
    }

    /// How many bytes of this version are stored, going by which whole cells have an entry.
    pub(crate) async fn stored_bytes(&self, file: &FileKey) -> u64 {
        let stored = async |index| {
            let key = file.block(file.cell(index * self.block_size, self.block_size));
            if self.holds(&key).await { key.length() } else { 0 }
        };
        let blocks = stream::iter(0..file.size().div_ceil(self.block_size));
        blocks
            .map(stored)
            .buffer_unordered(PARALLEL_CHECKS)
            .fold(0, |sum, bytes| future::ready(sum + bytes))
            .await
    }

    pub(super) async fn holds(&self, key: &BlockKey) -> bool {
        let name = self.name(key);
        let measure = async |store: Connection| store.length(name, ENTRY_LIFE).await;
        let length = self.link.request(Operation::Get, (&self.control_requests, 1), measure).await;
        length.flatten().is_some_and(|length| length > 0)
    }

    pub(super) fn name(&self, key: &BlockKey) -> Name {
        Name(Entry::new(key, self.block_size).digest())
    }
}

/// Lets a number of bytes through at a time, or one block that is larger.
pub(super) struct Gate {
    pub(super) turns: Arc<Semaphore>,
    pub(super) capacity: u32,
}

impl Gate {
    /// The bytes that one turn stands for. Tiny blocks take a whole one, as each costs a request.
    const TURN: u64 = 16 << 10;

    fn new(bytes: u64) -> Self {
        let capacity = (bytes / Self::TURN).max(1) as u32;
        Self { turns: Arc::new(Semaphore::new(capacity as usize)), capacity }
    }

    pub(super) fn weight(&self, length: usize) -> u32 {
        ((length as u64 / Self::TURN) as u32).clamp(1, self.capacity)
    }
}
