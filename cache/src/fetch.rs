//! Fetching neighbouring blocks: from the disk where it has them, and each gap with one request.
//!
//! A run is a task of its own, so it ends whatever its readers do. It holds memory for one block at a
//! time and publishes each as it arrives, so runs cannot deadlock over the budget.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::pin;

use bytes::{Buf, Bytes};
use futures::channel::oneshot;
use futures::{FutureExt, StreamExt};

use crate::disk::Lookup;
use crate::key::BlockKey;
use crate::memory::{Buffer, Urgency};
use crate::metrics::Source;
use crate::readahead::Ticket;
use crate::timesheet::Stage;
use crate::{Activity, ByteStream, CachedFile, Error, ErrorKind, Result};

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
}

impl Run {
    pub(crate) fn new(file: &CachedFile) -> Self {
        let wait = if file.disk().is_some() { Activity::DiskWait } else { Activity::OriginWait };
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
        self.claims.push_back(Claim { key, waiters, stage, ticket });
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
        while let Some(next) = self.claims.front() {
            let key = next.key.clone();
            let urgency = if next.ticket.is_some() { Urgency::Ahead } else { Urgency::Demand };
            let Some(mut buffer) = self.reserve(&key, urgency).await? else { break };
            if let Some(tier) = disk {
                self.wait_for(Activity::DiskWait);
                let unused = match tier.read(&key, buffer).await {
                    Lookup::Hit(buffer) => {
                        self.deliver(buffer, Source::Disk);
                        continue;
                    }
                    Lookup::Miss(buffer) => buffer,
                    Lookup::Damaged(buffer) => {
                        file.engine.metrics.corrupt_blocks.increment();
                        file.engine.memory.note_damage(&key);
                        Some(buffer)
                    }
                };
                disk = None;
                let stored = tier.next_stored(&key.file, key.index + 1..key.index + self.len()).await;
                self.split_off(stored - key.index).start();
                let Some(unused) = unused else { continue };
                buffer = unused;
            }
            self.wait_for(Activity::OriginWait);
            let body = body.get_or_insert_with(|| Body::new(file.fetcher.fetch(self.span())));
            body.fill(&mut buffer).await?;
            // An adopted download may go on into blocks that others have claimed.
            if self.claims.len() == 1 && !(adopted && key.span(file.engine.block_size).end < file.size()) {
                body.finish().await?;
            }
            self.deliver(buffer, Source::Origin);
        }
        Ok(())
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
    fn deliver(&mut self, buffer: Buffer, source: Source) {
        let Some(Claim { key, waiters, stage, ticket }) = self.claims.pop_front() else { return };
        let block = self.file.engine.memory.publish(key, buffer, source, ticket);
        if let Some(disk) = self.file.disk().filter(|_| source != Source::Disk) {
            disk.offer(&block);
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

    async fn fill(&mut self, buffer: &mut Buffer) -> Result<()> {
        loop {
            let taken = buffer.append(&self.unused);
            self.unused.advance(taken);
            if buffer.is_full() {
                return Ok(());
            }
            // Dropped first, so that the connection can reuse its buffer.
            self.unused = Bytes::new();
            self.unused = self.stream.next().await.ok_or_else(wrong_length)??;
        }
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
