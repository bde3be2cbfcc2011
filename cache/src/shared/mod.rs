//! The tier that machines share: the disk tier's self-checking entries, on servers that all can reach.
//!
//! It holds blocks and leases, never a signature. Nothing here can fail a read. `docs/shared-cache.md` has
//! the format.

mod lease;
mod link;
mod metrics;
pub(crate) mod store;
#[cfg(feature = "shared")]
pub(crate) mod valkey;
mod writes;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future, stream};
use parking_lot::Mutex;
use tensorweir_monitoring::inspect;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::Instant;

pub(crate) use self::lease::{Lease, Progress, Turn};
use self::link::Link;
use self::metrics::{Cells, Operation, Outcome};
use self::store::{Connector, Name, Store};
pub(crate) use self::writes::Place;
use crate::disk::entry::{Entry, Verdict};
use crate::key::BlockKey;
use crate::memory::Buffer;
use crate::metrics::TierGauges;
use crate::{BlockCacheBuilder, Error, ErrorKind, FileKey, Result};

/// How long an entry lives after it was last read.
const ENTRY_LIFE: Duration = Duration::from_secs(24 * 60 * 60);

/// Half of the longest value that a stock server takes.
const MAX_BLOCK_SIZE: u64 = 256 << 20;

/// The most bytes on their way in each direction. The client's copies of them are outside the budget.
const IN_FLIGHT: u64 = 8 << 20;

/// How many requests other than reads may be under way.
const ERRANDS: usize = 256;

/// How many blocks of a file are looked for at once.
const GLANCES: usize = 16;

type Connection = Arc<dyn Store>;

/// The servers of a tier.
#[derive(Clone)]
pub(crate) struct Servers {
    /// For users, with no secret.
    pub(crate) address: String,
    pub(crate) connector: Arc<dyn Connector>,
    /// Whether the connection lives on a thread of its own, or else on the current runtime.
    pub(crate) has_thread: bool,
}

impl fmt::Debug for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Servers").field(&self.address).finish()
    }
}

pub(crate) struct SharedTier {
    link: Arc<Link>,
    block_size: u64,
    /// Tells this cache's leases from all others.
    holder: u64,
    reads: Gate,
    writes: Gate,
    errands: Semaphore,
    /// The blocks that wait to be written.
    queue: Gate,
    congested_until: Mutex<Instant>,
    /// Each of its receivers is something that a flush waits for.
    pending: watch::Sender<()>,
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
}

impl SharedTier {
    /// Starts to connect in the background.
    pub(crate) fn new(servers: &Servers, settings: &BlockCacheBuilder, name: &str) -> Result<Arc<Self>> {
        let &BlockCacheBuilder { block_size, memory, .. } = settings;
        if block_size > MAX_BLOCK_SIZE {
            return Err(Error::new(
                ErrorKind::Invalid,
                "a shared cache needs a block size of at most 256 MiB",
            ));
        }
        if memory <= block_size {
            tracing::warn!(
                "blocks of the shared cache pass through memory, whose budget is too small for one"
            );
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
            errands: Semaphore::new(ERRANDS),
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

    /// Fills an empty buffer with a block, if a good copy is stored.
    pub(crate) async fn read(&self, key: &BlockKey, buffer: &mut Buffer) -> Found {
        let (entry, span) = (Entry::new(key, self.block_size), key.span(self.block_size));
        let (name, length) = (Name(entry.digest()), entry.head_length() + (span.end - span.start) as usize);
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
                    buffer.append(bytes);
                    Found::Block
                }
                _ => Found::Damage,
            })
        };
        let turn = (&*self.reads.turns, self.reads.weight(length));
        let Some(found) = self.link.request(Operation::Get, turn, get).await else { return Found::Nothing };
        self.link
            .cells
            .count(Operation::Get, if found == Found::Block { Outcome::Hit } else { Outcome::Miss });
        if found == Found::Damage {
            let remove = async |store: Connection| store.remove(name).await;
            self.link.request(Operation::Put, (&self.errands, 1), remove).await;
        }
        found
    }

    /// How many bytes of this version are stored, going by which entries exist.
    pub(crate) async fn stored_bytes(&self, file: &FileKey) -> u64 {
        let stored = async |index| {
            let key = file.block(index);
            let span = key.span(self.block_size);
            if self.holds(&key).await { span.end - span.start } else { 0 }
        };
        let blocks = stream::iter(0..file.size().div_ceil(self.block_size));
        blocks.map(stored).buffer_unordered(GLANCES).fold(0, |sum, bytes| future::ready(sum + bytes)).await
    }

    async fn holds(&self, key: &BlockKey) -> bool {
        let name = self.name(key);
        let measure = async |store: Connection| store.length(name, ENTRY_LIFE).await;
        let length = self.link.request(Operation::Get, (&self.errands, 1), measure).await;
        length.flatten().is_some_and(|length| length > 0)
    }

    fn name(&self, key: &BlockKey) -> Name {
        Name(Entry::new(key, self.block_size).digest())
    }
}

/// Lets a number of bytes through at a time, or one block that is larger.
struct Gate {
    turns: Arc<Semaphore>,
    capacity: u32,
}

impl Gate {
    /// The bytes that one turn stands for. Tiny blocks take a whole one, as each costs a request.
    const TURN: u64 = 16 << 10;

    fn new(bytes: u64) -> Self {
        let capacity = (bytes / Self::TURN).max(1) as u32;
        Self { turns: Arc::new(Semaphore::new(capacity as usize)), capacity }
    }

    fn weight(&self, length: usize) -> u32 {
        ((length as u64 / Self::TURN) as u32).clamp(1, self.capacity)
    }
}
