//! The disk tier, as a fetch uses it.

use std::sync::Arc;

use async_trait::async_trait;

use super::batch::{Batch, Stop};
use super::tier::{Outcome, Tier};
use crate::block::Block;
use crate::disk::DiskRead;
use crate::key::BlockKey;
use crate::metrics::Source;
use crate::timesheet::Activity;

pub(super) struct DiskTier;

#[async_trait]
impl Tier for DiskTier {
    fn source(&self) -> Source {
        Source::Disk
    }

    async fn read(&mut self, key: &BlockKey, batch: &mut Batch) -> Result<Outcome, Stop> {
        let file = batch.file.clone();
        let Some(disk) = file.disk() else { return Ok(Outcome::Miss { blocks: batch.len() }) };
        if !file.is_on_disk(&key.range) {
            // Another process may have stored it.
            disk.refresh().await;
        }
        // The index is asked first, so that no cached block is evicted for a buffer that stays empty.
        if file.is_on_disk(&key.range) {
            let buffer = batch.reserve(key, Activity::DiskWait).await?;
            match disk.read(&key.file, key.range.start, buffer).await {
                DiskRead::Hit(buffer) => return Ok(Outcome::Hit(buffer)),
                DiskRead::Damaged => file.engine.note_damage(key),
                DiskRead::Miss => {}
            }
        }
        let missing = batch.keys().skip(1).take_while(|next| !file.is_on_disk(&next.range)).count();
        Ok(Outcome::Miss { blocks: 1 + missing })
    }

    async fn store(&mut self, block: &Arc<Block>, batch: &mut Batch) {
        if let Some(disk) = batch.file.disk() {
            disk.offer(&block.key.file, block.key.range.start, block.share());
        }
    }
}
