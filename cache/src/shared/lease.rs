//! Leases, through which the nodes that miss a block together share one download.
//!
//! A fetch waits only while it holds no lease, and never waits once it holds one. So nodes cannot deadlock.
//!
//! A node that misses a block takes its lease, and those of the following blocks that nobody has, and downloads
//! them with one request. Other nodes poll until the block is there. A lease is renewed while its download brings
//! bytes, and given back if that fails.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::metrics::{Operation, Outcome};
use super::store::{Bid, Name};
use super::tier::{Connection, SharedTier};
use crate::key::BlockKey;

/// How long a lease outlives its holder.
const LIFE: Duration = Duration::from_secs(3);
const RENEWAL: Duration = Duration::from_secs(1);

/// A download that brings nothing for this long lets its leases run out.
const STALL: Duration = Duration::from_secs(5);

/// How long a node waits for a block that others keep downloading.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// A waiter asks again after a quarter of the time that it has waited, within these bounds.
const SHORTEST_POLL: Duration = Duration::from_millis(5);
const LONGEST_POLL: Duration = Duration::from_millis(200);

/// How many leases are asked for side by side.
const BATCH: usize = 32;

/// When a download last brought bytes.
#[derive(Clone)]
pub(crate) struct Progress(Arc<Mutex<Instant>>);

impl Progress {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    pub(crate) fn note(&self) {
        *self.0.lock() = Instant::now();
    }

    fn has_stalled(&self) -> bool {
        self.0.lock().elapsed() >= STALL
    }
}

/// The right to download one block. A task renews it, and gives it back when this is dropped.
pub(crate) struct Lease {
    tier: Arc<SharedTier>,
    /// Hands the task what makes a flush wait for the release.
    release: Option<oneshot::Sender<watch::Receiver<()>>>,
}

impl Lease {
    fn hold(tier: &Arc<SharedTier>, name: Name, progress: &Progress) -> Self {
        let (release, mut released) = oneshot::channel();
        let (lease, tier, progress) =
            (Self { tier: tier.clone(), release: Some(release) }, tier.clone(), progress.clone());
        tokio::spawn(async move {
            loop {
                match timeout(RENEWAL, &mut released).await {
                    Ok(Ok(_pending)) => {
                        tier.renew(name, Duration::ZERO).await;
                        break;
                    }
                    Ok(Err(_)) => break,
                    Err(_) if progress.has_stalled() => {}
                    Err(_) => _ = tier.renew(name, LIFE).await,
                }
            }
        });
        lease
    }

    /// Lets go of a lease that the server has ended.
    pub(super) fn forget(mut self) {
        self.release = None;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(release) = self.release.take() {
            let _ = release.send(self.tier.pending.subscribe());
        }
    }
}

/// What to do about a block that the tier lacked.
pub(crate) enum Turn {
    /// Look again: it has arrived.
    Look,
    /// Download it, with a lease unless the tier gives none.
    Download(Option<Lease>),
}

impl SharedTier {
    /// Asks for the lease of a block. `None` while another node has it.
    pub(crate) async fn bid(self: &Arc<Self>, key: &BlockKey, progress: &Progress) -> Option<Turn> {
        let name = self.name(key);
        match self.acquire(name).await {
            Some(Bid::Held) => None,
            Some(Bid::Stored) => Some(Turn::Look),
            Some(Bid::Granted) => {
                progress.note();
                Some(Turn::Download(Some(Lease::hold(self, name, progress))))
            }
            None => Some(Turn::Download(None)),
        }
    }

    /// Waits until another node's download brings the block, or its lease is free.
    pub(crate) async fn wait(self: &Arc<Self>, key: &BlockKey, progress: &Progress) -> Turn {
        let began = Instant::now();
        let turn = loop {
            sleep((began.elapsed() / 4).clamp(SHORTEST_POLL, LONGEST_POLL)).await;
            match self.bid(key, progress).await {
                Some(turn) => break turn,
                None if began.elapsed() >= MAX_WAIT => break Turn::Download(None),
                None => {}
            }
        };
        match turn {
            Turn::Look => self.link.cells.waits_filled.increment(),
            Turn::Download(_) => self.link.cells.waits_expired.increment(),
        }
        turn
    }

    /// Asks for the leases of blocks that could join a download, as far as the first that should not: one
    /// that is stored, or another node's.
    pub(crate) async fn extend(
        self: &Arc<Self>,
        keys: &[BlockKey],
        progress: &Progress,
    ) -> Vec<Option<Lease>> {
        let mut leases = Vec::new();
        for batch in keys.chunks(BATCH) {
            // Those beyond a gap are given back as they are dropped.
            for turn in join_all(batch.iter().map(|key| self.bid(key, progress))).await {
                let Some(Turn::Download(lease)) = turn else { return leases };
                leases.push(lease);
            }
        }
        leases
    }

    /// Whether another node has waited for a lease that this one holds.
    pub(super) async fn is_wanted(&self, name: Name) -> bool {
        self.renew(name, LIFE).await == Some(true)
    }

    async fn acquire(&self, name: Name) -> Option<Bid> {
        let ask = async |store: Connection| store.acquire(name, self.holder, LIFE).await;
        let bid = self.link.request(Operation::Lease, (&self.control_requests, 1), ask).await?;
        self.link
            .cells
            .count(Operation::Lease, if bid == Bid::Granted { Outcome::Ok } else { Outcome::Refused });
        Some(bid)
    }

    async fn renew(&self, name: Name, life: Duration) -> Option<bool> {
        let ask = async |store: Connection| store.renew(name, self.holder, life).await;
        let is_wanted = self.link.request(Operation::Lease, (&self.control_requests, 1), ask).await?;
        self.link.cells.count(Operation::Lease, Outcome::Ok);
        Some(is_wanted)
    }
}
