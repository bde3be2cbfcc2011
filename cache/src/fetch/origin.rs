//! The origin, as a fetch uses it: one download, cut into blocks.

use async_trait::async_trait;
use bytes::{Buf, Bytes};
use futures::StreamExt;
use tokio::time::Instant;

use super::batch::{Batch, Stop};
use super::tier::{Outcome, Tier};
use crate::block::charge;
use crate::error::{Error, ErrorKind, Result};
use crate::fetcher::ByteStream;
use crate::key::BlockKey;
use crate::metrics::Source;
use crate::shared::Progress;
use crate::timesheet::Activity;

pub(super) struct OriginTier {
    /// Begun for all the blocks that are left, when the first is asked for.
    download: Option<Download>,
}

impl OriginTier {
    pub(super) fn new(under_way: Option<ByteStream>) -> Self {
        Self { download: under_way.map(Download::new) }
    }
}

#[async_trait]
impl Tier for OriginTier {
    fn source(&self) -> Source {
        Source::Origin
    }

    async fn read(&mut self, key: &BlockKey, batch: &mut Batch) -> Result<Outcome, Stop> {
        batch.wait_for(Activity::OriginWait);
        let began = self.download.is_none().then(Instant::now);
        let download =
            self.download.get_or_insert_with(|| Download::new(batch.file.fetcher.fetch(batch.range())));
        // Memory is taken only once there are bytes for it, so that a request which hangs evicts nothing.
        download.await_bytes(&batch.progress).await?;
        let quota = batch.file.engine.origins.quota(key.file.namespace());
        let _permit = quota.admit(charge(key)).await;
        let mut buffer = batch.reserve(key, Activity::OriginWait).await?;
        download.fill(buffer.as_mut(), &batch.progress).await?;
        if let Some(began) = began {
            quota.note_speed(key.length(), began.elapsed());
        }
        if batch.len() == 1 {
            download.finish().await?;
        }
        Ok(Outcome::Hit(buffer))
    }
}

struct Download {
    chunks: ByteStream,
    unused: Bytes,
}

impl Download {
    fn new(chunks: ByteStream) -> Self {
        Self { chunks, unused: Bytes::new() }
    }

    async fn await_bytes(&mut self, progress: &Progress) -> Result<()> {
        while self.unused.is_empty() {
            // Dropped first, so that the connection can reuse its buffer.
            self.unused = Bytes::new();
            self.unused = self.chunks.next().await.ok_or_else(wrong_length)??;
            progress.note();
        }
        Ok(())
    }

    async fn fill(&mut self, mut buffer: &mut [u8], progress: &Progress) -> Result<()> {
        while !buffer.is_empty() {
            self.await_bytes(progress).await?;
            let (filled, rest) = buffer.split_at_mut(self.unused.len().min(buffer.len()));
            self.unused.copy_to_slice(filled);
            buffer = rest;
        }
        Ok(())
    }

    /// Waits for the end, where a fetcher may still find that the version changed.
    async fn finish(&mut self) -> Result<()> {
        while self.unused.is_empty() {
            match self.chunks.next().await {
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
