//! Fetching neighbouring blocks: from the disk or the shared tier where they have them, and each gap with one request.
//!
//! A run is a task of its own, so it ends whatever its readers do. It holds memory for one block at a
//! time and publishes each as it arrives, so runs cannot deadlock over the budget.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::channel::oneshot;
use futures::{FutureExt, StreamExt};

use crate::disk::Lookup;
use crate::key::BlockKey;
use crate::memory::{Buffer, Urgency};
use crate::metrics::Source;
use crate::readahead::Ticket;
use crate::shared::{Found, Lease, Place, Progress, SharedTier, Turn};
use crate::timesheet::Stage;
use crate::{Activity, ByteStream, CachedFile, Error, ErrorKind, Result};

/// How often a block is said to be in the shared tier and then is not, before it is downloaded.
const MAX_LOOKS: u8 = 3;

/// Neighbouring blocks that this run alone is to fetch. Dropping it frees them for another.
pub(crate) struct Run {
    file: CachedFile,
    claims: VecDeque<Claim>,
    /// What the readers of its blocks wait for.
    wait: Activity,
}

struct Claim {
    key: BlockKey,
    waiters: oneshot::Sender<Result<()>>,
    stage: Stage,
    /// The block's share of the memory for read-ahead, unless a reader needs it now.
    ticket: Option<Ticket>,
    /// Keeps other nodes from downloading the block too.
    lease: Option<Lease>,
    looks: u8,
}

impl Run {
    pub(crate) fn new(file: &CachedFile) -> Self {
        let wait = match (file.disk(), file.shared()) {
            (Some(_), _) => Activity::DiskWait,
            (None, Some(_)) => Activity::SharedWait,
            (None, None) => Activity::OriginWait,
        };
        Self { file: file.clone(), claims: VecDeque::new(), wait }
    }

    pub(crate) fn len(&self) -> u64 {
        self.claims.len() as u64
    }

    /// Adds the block after the last one, unless it is in memory or on its way.
    pub(crate) fn claim(&mut self, index: u64, ticket: Option<Ticket>) -> bool {
        debug_assert!(self.claims.back().is_none_or(|last| last.key.index + 1 == index));
        let key = self.file.key.block(index);
        let stage = || Stage::new(&self.file.engine.timesheet, self.wait);
        let Some((waiters, stage)) = self.file.engine.memory.claim(&key, stage) else { return false };
        self.claims.push_back(Claim { key, waiters, stage, ticket, lease: None, looks: 0 });
        true
    }

    pub(crate) fn start(self) {
        self.spawn(None);
    }

    /// Starts with a download that begins at the first block.
    pub(crate) fn start_with(mut self, stream: ByteStream) {
        self.wait_for(Activity::OriginWait);
        self.spawn(Some(Body::new(stream)));
    }

    fn spawn(mut self, body: Option<Body>) {
        if self.claims.is_empty() {
            return;
        }
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn(async move {
                if let Err(error) = self.download(body).await {
                    self.fail(&error);
                }
            })),
            Err(_) => self.fail(&Error::new(ErrorKind::FailedPrecondition, "fetching needs a tokio runtime")),
        }
    }

    async fn download(&mut self, mut body: Option<Body>) -> Result<()> {
        let (adopted, file) = (body.is_some(), self.file.clone());
        // Until a download begins, which then brings all the blocks that are left.
        let mut disk = file.disk().filter(|_| !adopted);
        let mut shared = file.shared().filter(|_| !adopted);
        let progress = file.shared().map(|_| Progress::new());
        while let Some(next) = self.claims.front() {
            let key = next.key.clone();
            let urgency = if next.ticket.is_some() { Urgency::Ahead } else { Urgency::Demand };
            if let Some(tier) = disk {
                let Some(buffer) = self.reserve(&key, urgency).await? else { break };
                self.wait_for(Activity::DiskWait);
                match tier.read(&key, buffer).await {
                    Lookup::Hit(buffer) => {
                        self.deliver(buffer, Source::Disk, None);
                        continue;
                    }
                    Lookup::Miss => {}
                    Lookup::Damaged => self.note_damage(&key),
                }
                disk = None;
                let stored = tier.next_stored(&key.file, key.index + 1..key.index + self.len()).await;
                self.split_off(stored - key.index).start();
            }
            if let (Some(tier), Some(progress)) = (shared, &progress)
                && tier.is_up().await
            {
                self.wait_for(Activity::OriginWait);
                file.fetcher.prove_access().await?;
                let Some(buffer) = self.reserve(&key, urgency).await? else { break };
                if self.consult(tier, &key, buffer, progress).await {
                    shared = None;
                }
                continue;
            }
            shared = None;
            self.wait_for(Activity::OriginWait);
            let body = body.get_or_insert_with(|| Body::new(file.fetcher.fetch(self.span())));
            // Memory is taken only once there are bytes for it, so that a request which hangs evicts nothing.
            body.await_bytes(progress.as_ref()).await?;
            let engine = &file.engine;
            let _permit = engine.downloads.admit(file.key.namespace(), engine.memory.charge(&key)).await;
            let Some(mut buffer) = self.reserve(&key, urgency).await? else { break };
            self.wait_for(Activity::OriginWait);
            body.fill(&mut buffer, progress.as_ref()).await?;
            // An adopted download may go on into blocks that others have claimed.
            if self.claims.len() == 1 && !(adopted && key.span(file.engine.block_size).end < file.size()) {
                body.finish().await?;
            }
            let place = match file.shared() {
                Some(tier) => {
                    self.wait_for(Activity::SharedWait);
                    tier.place(buffer.bytes().len()).await
                }
                None => None,
            };
            self.deliver(buffer, Source::Origin, place);
        }
        Ok(())
    }

    /// Delivers the first block from the shared tier, or waits until it is there. Otherwise this returns true,
    /// and has cut the run down to the blocks that no other node has or is downloading.
    async fn consult(
        &mut self,
        tier: &Arc<SharedTier>,
        key: &BlockKey,
        mut buffer: Buffer,
        progress: &Progress,
    ) -> bool {
        self.wait_for(Activity::SharedWait);
        match tier.read(key, &mut buffer).await {
            Found::Block => {
                self.deliver(buffer, Source::Shared, None);
                return false;
            }
            Found::Damage => self.note_damage(key),
            Found::Nothing => {}
        }
        // A download that other nodes wait for may need the memory.
        drop(buffer);
        let turn = match tier.bid(key, progress).await {
            Some(turn) => turn,
            None => tier.wait(key, progress).await,
        };
        let Some(first) = self.claims.front_mut() else { return false };
        first.looks += 1;
        match turn {
            Turn::Look if first.looks < MAX_LOOKS => return false,
            Turn::Look | Turn::Download(None) => return true,
            Turn::Download(lease) => first.lease = lease,
        }
        let others: Vec<_> = self.claims.iter().skip(1).map(|claim| claim.key.clone()).collect();
        let leases = tier.extend(&others, progress).await;
        self.split_off(1 + leases.len() as u64).start();
        self.claims.iter_mut().skip(1).zip(leases).for_each(|(claim, lease)| claim.lease = lease);
        true
    }

    fn note_damage(&self, key: &BlockKey) {
        self.file.engine.metrics.corrupt_blocks.increment();
        self.file.engine.memory.note_damage(key);
    }

    async fn reserve(&mut self, key: &BlockKey, urgency: Urgency) -> Result<Option<Buffer>> {
        let engine = self.file.engine.clone();
        let mut buffer = pin!(engine.memory.reserve(key, urgency));
        if let Some(at_once) = buffer.as_mut().now_or_never() {
            return at_once;
        }
        self.wait_for(Activity::MemoryWait);
        buffer.await
    }

    fn wait_for(&mut self, wait: Activity) {
        if std::mem::replace(&mut self.wait, wait) != wait {
            self.claims.iter().for_each(|claim| claim.stage.set(Some(wait)));
        }
    }

    /// Publishes the first block, and offers it to the tiers that missed it.
    fn deliver(&mut self, buffer: Buffer, source: Source, place: Option<Place>) {
        let Some(Claim { key, waiters, stage, ticket, lease, .. }) = self.claims.pop_front() else { return };
        let block = self.file.engine.memory.publish(key, buffer, source, ticket);
        if let Some(disk) = self.file.disk().filter(|_| source != Source::Disk) {
            disk.offer(&block);
        }
        if let (Some(shared), Some(place)) = (self.file.shared(), place) {
            shared.offer(block.clone(), place, lease);
        }
        drop(block);
        stage.set(None);
        let _ = waiters.send(Ok(()));
    }

    /// Keeps the first `count` blocks, and makes a run of the others.
    fn split_off(&mut self, count: u64) -> Self {
        Self { file: self.file.clone(), claims: self.claims.split_off(count as usize), wait: self.wait }
    }

    /// The bytes of the blocks that are still to come.
    fn span(&self) -> Range<u64> {
        let span =
            |claim: Option<&Claim>| claim.map_or(0..0, |claim| claim.key.span(self.file.engine.block_size));
        span(self.claims.front()).start..span(self.claims.back()).end
    }

    /// Tells those who wait now. The failure is not remembered, so the next reader tries again.
    fn fail(&mut self, error: &Error) {
        for claim in self.claims.drain(..) {
            drop(claim.lease);
            self.file.engine.memory.unclaim(&claim.key);
            claim.stage.set(None);
            let _ = claim.waiters.send(Err(error.clone()));
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        for claim in &self.claims {
            self.file.engine.memory.unclaim(&claim.key);
            claim.stage.set(None);
        }
    }
}

/// A download, cut into blocks.
struct Body {
    stream: ByteStream,
    unused: Bytes,
}

impl Body {
    fn new(stream: ByteStream) -> Self {
        Self { stream, unused: Bytes::new() }
    }

    async fn await_bytes(&mut self, progress: Option<&Progress>) -> Result<()> {
        while self.unused.is_empty() {
            // Dropped first, so that the connection can reuse its buffer.
            self.unused = Bytes::new();
            self.unused = self.stream.next().await.ok_or_else(wrong_length)??;
            if let Some(progress) = progress {
                progress.note();
            }
        }
        Ok(())
    }

    async fn fill(&mut self, buffer: &mut Buffer, progress: Option<&Progress>) -> Result<()> {
        while !buffer.is_full() {
            self.await_bytes(progress).await?;
            let taken = buffer.append(&self.unused);
            self.unused.advance(taken);
        }
        Ok(())
    }

    /// Waits for the end, where a fetcher may still find that the version changed.
    async fn finish(&mut self) -> Result<()> {
        while self.unused.is_empty() {
            match self.stream.next().await {
                Some(bytes) => self.unused = bytes?,
                None => return Ok(()),
            }
        }
        Err(wrong_length())
    }
}

pub(crate) fn wrong_length() -> Error {
    Error::new(ErrorKind::Corrupt, "the origin sent more or fewer bytes than were asked for")
}
