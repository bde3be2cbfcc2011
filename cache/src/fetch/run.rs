//! Walking the tiers in order.

use tracing::Instrument;

use super::batch::{Batch, Stop};
use super::disk::DiskTier;
use super::origin::OriginTier;
use super::shared::SharedReads;
use super::tier::{Outcome, Tier};
use crate::error::{Error, ErrorKind};
use crate::fetcher::ByteStream;

/// Fetches the blocks in the background.
pub(crate) fn start(batch: Batch) {
    spawn(batch, None);
}

/// As [`start`], with a download from the origin that is under way and holds just these blocks.
pub(crate) fn adopt(batch: Batch, download: ByteStream) {
    spawn(batch, Some(download));
}

fn spawn(mut batch: Batch, download: Option<ByteStream>) {
    let Ok(runtime) = tokio::runtime::Handle::try_current() else {
        return batch.fail(&Error::new(ErrorKind::FailedPrecondition, "fetching needs a tokio runtime"));
    };
    let file = &batch.file;
    let span = tracing::debug_span!("fetch", file = file.key.name(), range = ?batch.range(), job = file.caller.job.as_ref().map(|job| job.name()));

    let mut tiers: Vec<Box<dyn Tier>> = Vec::new();
    if file.disk().is_some() {
        tiers.push(Box::new(DiskTier));
    }
    if let Some(shared) = file.shared() {
        tiers.push(Box::new(SharedReads::new(shared)));
    }
    let first = if download.is_some() { tiers.len() } else { 0 };
    tiers.push(Box::new(OriginTier::new(download)));

    let fetch = async move {
        if let Err(Stop::Failed(error)) = walk(&mut batch, tiers, first).await {
            batch.fail(&error);
        }
    };
    runtime.spawn(fetch.instrument(span));
}

/// Takes blocks from the tier at `depth` for as long as it has them, and then goes on to the next. The last is
/// the origin, which has every block or fails.
async fn walk(batch: &mut Batch, mut tiers: Vec<Box<dyn Tier>>, mut depth: usize) -> Result<(), Stop> {
    loop {
        let Some(key) = batch.keys().next().cloned() else { return Ok(()) };
        let (missed, [tier, ..]) = tiers.split_at_mut(depth) else { return Ok(()) };
        match tier.read(&key, batch).await? {
            Outcome::Hit(buffer) => {
                tracing::trace!(range = ?key.range, source = ?tier.source(), "block");
                let block = batch.file.engine.new_block(&key, buffer, tier.source());
                // Before the readers get it, so that a flush after their last read finds it queued.
                for tier in missed {
                    tier.store(&block, batch).await;
                }
                batch.publish(block);
            }
            Outcome::Miss { blocks } => {
                // The tier may have the blocks after these, so those start again from the top, side by side.
                if let Some(rest) = batch.split_off(blocks) {
                    start(rest);
                }
                depth += 1;
            }
        }
    }
}
