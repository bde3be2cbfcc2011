//! The shared tier, as a fetch uses it.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;

use super::batch::{Batch, Stop};
use super::tier::{Outcome, Tier};
use crate::block::Block;
use crate::key::BlockKey;
use crate::metrics::Source;
use crate::shared::{Found, Lease, SharedTier, Turn};
use crate::timesheet::Activity;

/// How often a block is said to be in the tier and then is not, before it is downloaded.
const MAX_LOOKS: u8 = 3;

/// One fetch's use of the shared tier: the counterpart of `DiskTier` and `OriginTier`.
pub(super) struct SharedReads {
    tier: Arc<SharedTier>,
    /// For each block that is to be downloaded, in order, what keeps other nodes from downloading it too.
    leases: VecDeque<Option<Lease>>,
}

impl SharedReads {
    pub(super) fn new(tier: &Arc<SharedTier>) -> Self {
        Self { tier: Arc::clone(tier), leases: VecDeque::new() }
    }

    /// Takes the leases of as many further blocks as no other node has or is downloading.
    async fn extend(&mut self, first: Lease, batch: &mut Batch) -> Outcome {
        let others: Vec<_> = batch.keys().skip(1).cloned().collect();
        self.leases.push_back(Some(first));
        self.leases.extend(self.tier.extend(&others, &batch.progress).await);
        Outcome::Miss { blocks: self.leases.len() }
    }
}

#[async_trait]
impl Tier for SharedReads {
    fn source(&self) -> Source {
        Source::Shared
    }

    async fn read(&mut self, key: &BlockKey, batch: &mut Batch) -> Result<Outcome, Stop> {
        let everything = Outcome::Miss { blocks: batch.len() };
        batch.wait_for(Activity::SharedWait);
        let job = batch.file.account().clone();
        if !self.tier.is_up().await {
            job.count(|all| all.shared.skipped += 1.0);
            return Ok(everything);
        }
        batch.wait_for(Activity::OriginWait);
        batch.file.fetcher.prove_access().await?;

        for _ in 0..MAX_LOOKS {
            let mut buffer = batch.reserve(key, Activity::SharedWait).await?;
            match self.tier.read(key, buffer.as_mut()).await {
                Found::Block => {
                    job.count(|all| all.shared.hits += 1.0);
                    return Ok(Outcome::Hit(buffer));
                }
                Found::Failure => job.count(|all| all.shared.failed += 1.0),
                Found::Damage => batch.file.engine.note_damage(key),
                Found::Nothing => {}
            }
            // A download that other nodes wait for may need the memory.
            drop(buffer);
            let turn = match self.tier.bid(key, &batch.progress).await {
                Some(turn) => turn,
                None => {
                    let turn = self.tier.wait(key, &batch.progress).await;
                    job.count(|all| match turn {
                        Turn::Look => all.shared.filled_leases += 1.0,
                        Turn::Download(_) => all.shared.expired_leases += 1.0,
                    });
                    turn
                }
            };
            match turn {
                Turn::Look => {}
                Turn::Download(Some(lease)) => return Ok(self.extend(lease, batch).await),
                Turn::Download(None) => break,
            }
        }
        Ok(everything)
    }

    async fn store(&mut self, block: &Arc<Block>, batch: &mut Batch) {
        let lease = self.leases.pop_front().flatten();
        batch.wait_for(Activity::SharedWait);
        if let Some(place) = self.tier.place(block.bytes().len()).await {
            self.tier.offer(Arc::clone(block), place, lease);
        }
    }
}
