//! What a fetch needs of each place that blocks come from.

use std::sync::Arc;

use async_trait::async_trait;

use super::batch::{Batch, Stop};
use crate::block::{Block, Buffer};
use crate::key::BlockKey;
use crate::metrics::Source;

/// One fetch's use of a tier. It may keep state between blocks, such as a download or leases.
#[async_trait]
pub(super) trait Tier: Send {
    fn source(&self) -> Source;

    /// Looks for `key`, the first block of `batch`.
    async fn read(&mut self, key: &BlockKey, batch: &mut Batch) -> Result<Outcome, Stop>;

    /// Offers the first block of `batch`, which this tier missed and a later one had.
    async fn store(&mut self, _block: &Arc<Block>, _batch: &mut Batch) {}
}

pub(super) enum Outcome {
    Hit(Buffer),
    /// The tier lacks this many blocks in a row, from the first on. It is not asked for them again.
    Miss {
        blocks: usize,
    },
}
