//! The blocks that one fetch has claimed.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;

use crate::block::{Block, Buffer};
use crate::error::Error;
use crate::key::BlockKey;
use crate::memory::{Claim, Need};
use crate::open_file::OpenFile;
use crate::quota::Ticket;
use crate::shared::Progress;
use crate::timesheet::Activity;

/// Neighbouring blocks of one file, in order. Dropping it frees them for another fetch.
pub(crate) struct Batch {
    pub(super) file: OpenFile,
    /// When the download last brought bytes, which keeps its leases alive.
    pub(super) progress: Progress,
    /// Each with its share of the memory for read-ahead, unless a reader needs it now.
    claims: VecDeque<(Claim, Option<Ticket>)>,
    /// What their readers were last told that they wait for.
    activity: Option<Activity>,
}

/// Why a fetch ends early.
pub(super) enum Stop {
    Failed(Error),
    /// There is no room. Readers who wait will fetch their blocks again.
    NoMemory,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Batch {
    pub(crate) fn new(file: &OpenFile, claim: Claim, ticket: Option<Ticket>) -> Self {
        Self {
            file: file.clone(),
            progress: Progress::new(),
            claims: [(claim, ticket)].into(),
            activity: None,
        }
    }

    /// Adds the block that begins where the last one ends.
    pub(crate) fn push(&mut self, claim: Claim, ticket: Option<Ticket>) {
        debug_assert_eq!(self.range().end, claim.key.range.start);
        self.claims.push_back((claim, ticket));
    }

    pub(crate) fn len(&self) -> usize {
        self.claims.len()
    }

    /// The bytes that are still to come.
    pub(crate) fn range(&self) -> Range<u64> {
        let (first, last) = (self.keys().next(), self.keys().next_back());
        first.zip(last).map_or(0..0, |(first, last)| first.range.start..last.range.end)
    }

    pub(super) fn keys(&self) -> impl DoubleEndedIterator<Item = &BlockKey> {
        self.claims.iter().map(|(claim, _)| &claim.key)
    }

    /// Keeps the first `count` blocks, and makes a batch of the others, if there are any.
    pub(super) fn split_off(&mut self, count: usize) -> Option<Self> {
        (count < self.len()).then(|| Self {
            file: self.file.clone(),
            progress: Progress::new(),
            claims: self.claims.split_off(count),
            activity: self.activity,
        })
    }

    /// Counts the waits of the blocks' readers under `activity` from now on.
    pub(super) fn wait_for(&mut self, activity: Activity) {
        if self.activity.replace(activity) != Some(activity) {
            for (claim, _) in &self.claims {
                claim.pending.stage.set(Some(activity));
            }
        }
    }

    /// Memory for `key`, the first block. Its readers then wait for `activity`.
    pub(super) async fn reserve(&mut self, key: &BlockKey, activity: Activity) -> Result<Buffer, Stop> {
        let is_ahead = self.claims.front().is_some_and(|(_, ticket)| ticket.is_some());
        let (engine, job) = (Arc::clone(&self.file.engine), self.file.account().clone());
        let mut reserving =
            pin!(engine.memory.reserve(key, if is_ahead { Need::Ahead } else { Need::Now }, &job));
        let buffer = match reserving.as_mut().now_or_never() {
            Some(at_once) => at_once,
            None => {
                self.wait_for(Activity::MemoryWait);
                reserving.await
            }
        };
        self.wait_for(activity);
        buffer?.ok_or(Stop::NoMemory)
    }

    /// Hands the first block to its readers.
    pub(super) fn publish(&mut self, block: Arc<Block>) {
        if let Some((claim, ticket)) = self.claims.pop_front() {
            self.file.engine.memory.publish(&block, ticket);
            // Before the readers wake, so that evicting the block frees its memory at once.
            drop(block);
            drop(claim);
        }
    }

    /// Tells those who wait now.
    pub(super) fn fail(mut self, error: &Error) {
        for (claim, _) in &mut self.claims {
            claim.outcome = Err(error.clone());
        }
    }
}
