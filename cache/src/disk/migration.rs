//! Moving the blocks of format 1 into packs, a batch at a time.
//!
//! A block's file is deleted once its copy is synced, so a migration that is killed goes on where it was.
//!
//! Where there is no room for both, the old file is deleted first. A kill then costs the block that is being moved,
//! or the whole batch on a filesystem that has run out of space or inodes.

use std::io;

use super::eviction::{Limits, make_room};
use super::extent::{Extent, Key};
use super::legacy::Legacy;
use super::row;
use super::transaction::Transaction;
use crate::entry::Address;

/// The most that one batch holds, beyond its first block. Other writes get their turn between batches.
const BATCH_BLOCKS: usize = 1024;
const BATCH_BYTES: usize = 8 << 20;

/// Blocks that have been read, each with its extent unless it is damaged or gone.
pub(super) struct Batch(Vec<(Address, Option<Extent>)>);

impl Batch {
    pub(super) fn read(legacy: &Legacy) -> io::Result<Self> {
        let (mut blocks, mut bytes) = (Vec::new(), 0);
        for address in legacy.first(BATCH_BLOCKS) {
            // Format 1 kept the time of the last read as the file's modification time.
            let last_read = legacy.stat(address)?.map_or(0, |stat| row::micros(stat.modified));
            let extent = legacy.read_or_give_up(address)?.and_then(|block| {
                bytes += block.data.len();
                Extent::new(&Key::of_file(&block.file), block.offset, block.data, last_read)
            });
            blocks.push((address, extent));
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        Ok(Self(blocks))
    }

    /// Deletes the files ahead of their copies, for a disk that has no room even for the ledger.
    pub(super) fn delete_files(&self, legacy: &Legacy) -> io::Result<()> {
        self.0.iter().try_for_each(|&(address, _)| legacy.delete(address).map(drop))
    }

    pub(super) fn store(&self, transaction: &mut Transaction<'_>, limits: Limits) -> io::Result<()> {
        let mut copied = Vec::new();
        for (address, extent) in &self.0 {
            let is_new = |extent: &&Extent| {
                !transaction.store.index.read().covers(extent.row.id, extent.row.offset..extent.row.end())
            };
            if let Some(extent) = extent.as_ref().filter(is_new) {
                let length = extent.row.stored_length();
                if transaction.used_with(1, length) > limits.hard {
                    delete(transaction, &mut copied)?;
                }
                if transaction.used_with(1, length) > limits.hard {
                    // The budget has no room for the block twice, so for a moment it is only in memory.
                    transaction.delete_legacy(*address)?;
                }
                let fits = transaction.used_with(1, length) <= limits.hard;
                if fits || make_room(transaction, limits, limits.hard, length)? {
                    // A block alone in a pack would take a page more than it did, which a full folder lacks.
                    transaction.append(extent.clone(), limits.pack_size.max(length + 1))?;
                }
            }
            copied.push(*address);
        }
        delete(transaction, &mut copied)?;
        transaction.prune_legacy()
    }
}

fn delete(transaction: &mut Transaction<'_>, copied: &mut Vec<Address>) -> io::Result<()> {
    transaction.sync()?;
    for address in copied.drain(..) {
        transaction.delete_legacy(address)?;
        transaction.store.legacy.forget(address);
    }
    Ok(())
}
