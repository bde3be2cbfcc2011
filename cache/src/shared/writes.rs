//! Storing downloaded blocks: the bounded queue, and what a full server is given.
//!
//! A full server gets only a trickle of blocks, and those that another node is waiting for. All nodes pick the same
//! blocks for the trickle, and other ones each minute. Nodes that read in step thus still download once an epoch
//! between them, though they keep little for the next. In a cluster the fullest server decides. A node that may not
//! run `INFO` cannot tell, and stores every block.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::lease::Lease;
use super::metrics::{Operation, Outcome};
use super::store::Name;
use super::tier::{Connection, ENTRY_LIFE, SharedTier};
use crate::block::Block;
use crate::entry::Entry;

/// How long a download waits for a place in the queue, since a block that is skipped costs every other node
/// a download. If that was in vain, none waits for [`CONGESTION`].
const PLACE_TIMEOUT: Duration = Duration::from_millis(250);
const CONGESTION: Duration = Duration::from_secs(5);

const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);

/// From this share of its memory on, a server keeps what it has. Were it given every block, its LRU would
/// evict each just before the next epoch needs it.
const FULL: f64 = 0.9;

/// It still gets one block in this many, so that data which nobody reads makes way.
const TRICKLE: u64 = 16;

/// A place in the queue of writes.
pub(crate) struct Place {
    _room: OwnedSemaphorePermit,
    _pending: watch::Receiver<()>,
}

impl SharedTier {
    /// A place for a block of `length` bytes, unless the tier is down or behind.
    pub(crate) async fn place(&self, length: usize) -> Option<Place> {
        let room = if self.link.is_up().await { self.room(length).await } else { None };
        if room.is_none() {
            self.link.cells.skipped_writes.increment();
        }
        Some(Place { _room: room?, _pending: self.pending.subscribe() })
    }

    async fn room(&self, length: usize) -> Option<OwnedSemaphorePermit> {
        let (queue, weight) = (self.queue.turns.clone(), self.queue.weight(length));
        if Instant::now() < *self.congested_until.lock() {
            return queue.try_acquire_many_owned(weight).ok();
        }
        let room = timeout(PLACE_TIMEOUT, queue.acquire_many_owned(weight)).await;
        room.inspect_err(|_| *self.congested_until.lock() = Instant::now() + CONGESTION).ok()?.ok()
    }

    /// Stores a block in the background. It keeps its share of the memory budget until then.
    pub(crate) fn offer(self: &Arc<Self>, block: Arc<Block>, place: Place, lease: Option<Lease>) {
        let tier = self.clone();
        tokio::spawn(async move {
            match (tier.write(&block, lease.is_some()).await, lease) {
                (true, Some(lease)) => lease.forget(),
                (_, lease) => drop(lease),
            }
            drop(place);
        });
    }

    /// Stores a block at the server's pace, if it was skipped or came from another tier.
    pub(crate) async fn keep(&self, block: &Block) {
        // Turns are given in order, so this outlasts the block's own write if it has one.
        drop(self.writes.turns.acquire_many(self.writes.capacity).await);
        if !self.holds(&block.key).await && self.link.is_up().await {
            self.write(block, false).await;
        }
    }

    /// Waits for the writes and the releases of leases that are under way, but not for long.
    pub(crate) async fn flush(&self) {
        let _ = timeout(FLUSH_TIMEOUT, self.pending.closed()).await;
    }

    async fn write(&self, block: &Block, is_leased: bool) -> bool {
        let (entry, bytes, cells) =
            (Entry::new(&block.key, self.block_size), block.bytes(), &self.link.cells);
        let name = Name(entry.digest());
        // Judged when its turn has come: the blocks before it in the queue may have filled the server.
        let Ok(_turn) = self.writes.turns.acquire_many(self.writes.weight(bytes.len())).await else {
            return false;
        };
        if !(self.link.fullness() < FULL || trickles(name) || (is_leased && self.is_wanted(name).await)) {
            cells.count(Operation::Put, Outcome::Refused);
            return false;
        }
        let head = entry.head(bytes);
        let put = async |store: Connection| store.put(name, [&head, bytes], ENTRY_LIFE).await;
        let is_stored = self.link.request(Operation::Put, (&self.control_requests, 1), put).await.is_some();
        if is_stored {
            cells.count(Operation::Put, Outcome::Ok);
            self.link.note_written(bytes.len() as u64);
        } else if !self.link.is_up().await {
            cells.skipped_writes.increment();
        }
        is_stored
    }
}

/// All nodes pick the same blocks, so a large fleet admits no more than one node. Each minute they pick others.
fn trickles(name: Name) -> bool {
    let minute = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 60;
    xxh3_64_with_seed(&name.0.to_le_bytes(), minute).is_multiple_of(TRICKLE)
}
