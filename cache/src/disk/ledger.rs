//! The account of the space in use, which all processes on a folder share.
//!
//! Whoever changes the folder holds the ledger's lock, and first marks the shard as doubtful on disk. The
//! marks go when the new figures are written. So after a crash or an error, the next holder knows which
//! shards to count again. Readers of blocks need no lock.

use std::io::{self, Read, Seek, Write};

use bytes::{Buf, BufMut};

use super::LockedFile;
use super::entry::{Address, crc32c, unseal};
use super::folder::{Folder, PAGE, SHARDS, Stored, found, shard_of};

const LENGTH: usize = 8 + SHARDS * 24 + 4;

/// Set aside for our subfolder, the ledger, and the growth of a shard's folder during a write.
pub(super) const OVERHEAD: u64 = 8 * PAGE;

/// The folder, locked for changes. Dropping it without [`close`](Self::close) is as safe as a crash.
pub(super) struct Ledger<'a> {
    folder: &'a Folder,
    file: Box<dyn LockedFile>,
    shards: [Shard; SHARDS],
    /// A bit for each shard that is marked on disk.
    doubtful: u64,
    /// Told of each step of work that may take long.
    progress: &'a dyn Fn(),
}

#[derive(Debug, Clone, Copy, Default)]
struct Shard {
    blocks: u64,
    block_space: u64,
    folder_space: u64,
}

impl<'a> Ledger<'a> {
    /// Waits for the lock, and mends what the last holder left undone.
    pub(super) fn open(folder: &'a Folder, progress: &'a dyn Fn()) -> io::Result<Self> {
        let mut file = match found(folder.disk.lock(&folder.ledger()))? {
            Some(file) => file,
            None => {
                folder.disk.create_folder(&folder.root).and_then(|()| folder.disk.lock(&folder.ledger()))?
            }
        };
        let mut sealed = Vec::with_capacity(LENGTH);
        Read::take(&mut file, LENGTH as u64).read_to_end(&mut sealed)?;
        let mut ledger =
            Self { folder, file, shards: [Shard::default(); SHARDS], doubtful: u64::MAX, progress };
        if let Some(mut bytes) = unseal(&sealed).filter(|_| sealed.len() == LENGTH) {
            ledger.doubtful = bytes.get_u64_le();
            ledger.shards.fill_with(|| Shard {
                blocks: bytes.get_u64_le(),
                block_space: bytes.get_u64_le(),
                folder_space: bytes.get_u64_le(),
            });
        }
        if ledger.doubtful != 0 {
            ledger.recount(ledger.doubtful)?;
        }
        Ok(ledger)
    }

    /// The space that everything of ours takes.
    pub(super) fn used(&self) -> u64 {
        let parts = self.shards.iter().flat_map(|shard| [shard.block_space, shard.folder_space]);
        parts.fold(OVERHEAD, u64::saturating_add)
    }

    pub(super) fn blocks(&self) -> u64 {
        self.shards.iter().map(|shard| shard.blocks).fold(0, u64::saturating_add)
    }

    /// The blocks of one shard. If they are not as many as were noted, as after a power cut or a deletion
    /// by hand, every shard is counted again.
    pub(super) fn scan(&mut self, shard: usize) -> io::Result<Vec<Stored>> {
        let noted = self.shards[shard].blocks;
        let blocks = self.count(shard)?;
        if blocks.len() as u64 != noted {
            self.recount(u64::MAX)?;
        }
        Ok(blocks)
    }

    /// Stores a block at an address that is free.
    pub(super) fn insert(&mut self, address: Address, head: &[u8], bytes: &[u8]) -> io::Result<()> {
        let (Folder { disk, .. }, shard, incoming) = (self.folder, shard_of(address), self.folder.incoming());
        self.doubt(shard)?;
        if self.shards[shard].blocks == 0 {
            disk.create_folder(&self.folder.shard(shard))?;
        }
        let path = self.folder.path(address);
        if let Err(error) = disk.write(&incoming, head, bytes).and_then(|()| disk.rename(&incoming, &path)) {
            let _ = disk.remove(&incoming);
            return Err(error);
        }
        // The kernel's own stamps are too coarse to order blocks by.
        self.folder.touch(address);
        let figures = &mut self.shards[shard];
        figures.blocks = figures.blocks.saturating_add(1);
        figures.block_space = figures.block_space.saturating_add(self.folder.space(&path)?);
        figures.folder_space = self.folder.space(&self.folder.shard(shard))?;
        Ok(())
    }

    pub(super) fn remove(&mut self, block: Stored) -> io::Result<()> {
        let shard = shard_of(block.address);
        // A full disk may refuse the mark, and removing is the cure. At worst the figures stay too high.
        let _ = self.doubt(shard);
        found(self.folder.disk.remove(&self.folder.path(block.address)))?;
        let figures = &mut self.shards[shard];
        figures.blocks = figures.blocks.saturating_sub(1);
        figures.block_space = figures.block_space.saturating_sub(block.space);
        if figures.blocks == 0 {
            self.prune(shard);
        }
        (self.progress)();
        Ok(())
    }

    /// Removes a shard's folder if it is empty, since most filesystems never shrink one.
    pub(super) fn prune(&mut self, shard: usize) {
        if self.shards[shard].folder_space > 0 && self.folder.disk.remove(&self.folder.shard(shard)).is_ok() {
            self.shards[shard] = Shard::default();
        }
    }

    /// Writes the figures down as true, and unlocks.
    pub(super) fn close(mut self) -> io::Result<()> {
        self.doubtful = 0;
        self.save()
    }

    fn recount(&mut self, shards: u64) -> io::Result<()> {
        found(self.folder.disk.remove(&self.folder.incoming()))?;
        (0..SHARDS).filter(|shard| shards >> shard & 1 == 1).try_for_each(|shard| self.count(shard).map(drop))
    }

    fn count(&mut self, shard: usize) -> io::Result<Vec<Stored>> {
        let blocks = self.folder.scan(shard)?;
        self.shards[shard] = Shard {
            blocks: blocks.len() as u64,
            block_space: blocks.iter().map(|block| block.space).fold(0, u64::saturating_add),
            folder_space: self.folder.space(&self.folder.shard(shard))?,
        };
        (self.progress)();
        Ok(blocks)
    }

    fn doubt(&mut self, shard: usize) -> io::Result<()> {
        let before = self.doubtful;
        self.doubtful |= 1 << shard;
        if self.doubtful == before { Ok(()) } else { self.save().inspect_err(|_| self.doubtful = before) }
    }

    fn save(&mut self) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(LENGTH);
        bytes.put_u64_le(self.doubtful);
        for shard in &self.shards {
            [shard.blocks, shard.block_space, shard.folder_space].iter().for_each(|&n| bytes.put_u64_le(n));
        }
        bytes.put_u32_le(crc32c(&bytes));
        self.file.rewind()?;
        self.file.write_all(&bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use super::*;
    use crate::SystemDisk;

    /// With no cache around it, since a cache counts a shard of its own choosing anew at each start.
    #[test]
    fn the_first_format_is_read_and_written() {
        let fixture = include_bytes!("../tests/disk/fixture/weir-blocks-v1/ledger");
        let dir = tempfile::tempdir().unwrap();
        let folder = Folder::new(Arc::new(SystemDisk), dir.path());
        fs::create_dir(&folder.root).unwrap();
        fs::write(folder.ledger(), fixture).unwrap();

        let ledger = Ledger::open(&folder, &|| {}).unwrap();
        // Two blocks of 24 KiB, each in a folder of 12 KiB. A new count would find none.
        assert_eq!((ledger.blocks(), ledger.used()), (2, OVERHEAD + 2 * (24 + 12) * 1024));
        fs::write(folder.ledger(), "").unwrap();
        ledger.close().unwrap();
        assert_eq!(fs::read(folder.ledger()).unwrap(), fixture);
    }
}
