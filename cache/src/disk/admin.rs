//! Looking after a cache's folder from outside.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::SystemDisk;
use super::entry::{self, Address, FIXED};
use super::folder::{Folder, SHARDS, found};
use super::ledger::Ledger;
use crate::{Error, Result};

/// The folder of a disk tier. Its methods block, and are safe while caches use the folder.
#[derive(Debug, Clone)]
pub struct CacheDir(Folder);

/// What a [`CacheDir`] holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheDirStats {
    /// The number of blocks.
    pub blocks: u64,
    /// The space that they and their folders take.
    pub used_bytes: u64,
    /// When the block that would leave first was last read.
    pub oldest_read: Option<SystemTime>,
    /// When any block was last read.
    pub newest_read: Option<SystemTime>,
}

impl CacheDir {
    /// The folder that caches were given as their [`dir`](crate::BlockCacheBuilder::dir). It must exist.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        std::fs::read_dir(dir).map_err(|error| Error::from(error).context(dir.display()))?;
        Ok(Self(Folder::new(Arc::new(SystemDisk), dir)))
    }

    /// Counts the blocks. This changes nothing.
    pub fn stats(&self) -> Result<CacheDirStats> {
        let mut stats = CacheDirStats::default();
        self.each_shard(|shard| {
            stats.used_bytes += self.0.space(&self.0.shard(shard))?;
            for block in self.0.scan(shard)? {
                let read = UNIX_EPOCH + Duration::from_micros(block.last_read);
                stats.blocks += 1;
                stats.used_bytes += block.space;
                stats.oldest_read = Some(stats.oldest_read.map_or(read, |oldest| oldest.min(read)));
                stats.newest_read = stats.newest_read.max(Some(read));
            }
            Ok(())
        })?;
        Ok(stats)
    }

    /// Reads every block, removes those that are damaged, and returns how many those were. `progress` is
    /// given the space of each block that has been checked.
    pub fn verify(&self, mut progress: impl FnMut(u64)) -> Result<u64> {
        let mut damaged = 0;
        self.each_shard(|shard| {
            for block in self.0.scan(shard)? {
                if self.is_damaged(block.address)? {
                    damaged += 1;
                    let mut ledger = Ledger::open(&self.0, &|| {})?;
                    // A cache may have mended it meanwhile.
                    if self.is_damaged(block.address)?
                        && let Some(block) = self.0.find(block.address)?
                    {
                        ledger.remove(block)?;
                    }
                    ledger.close()?;
                }
                progress(block.space);
            }
            Ok(())
        })?;
        Ok(damaged)
    }

    /// Removes every block, and returns how many there were. Files that are not ours stay.
    pub fn clear(&self) -> Result<u64> {
        let mut removed = 0;
        self.each_shard(|shard| {
            if found(self.0.disk.stat(&self.0.root))?.is_none() {
                return Ok(());
            }
            let mut ledger = Ledger::open(&self.0, &|| {})?;
            for block in ledger.scan(shard)? {
                ledger.remove(block)?;
                removed += 1;
            }
            ledger.prune(shard);
            // A disk that is still full may refuse the figures, which the next holder then counts again.
            let _ = ledger.close();
            Ok(())
        })?;
        Ok(removed)
    }

    fn is_damaged(&self, address: Address) -> io::Result<bool> {
        let (path, mut fixed, mut rest) = (self.0.path(address), [0; FIXED], Vec::new());
        let mut is_whole = || {
            self.0.disk.read(&path, &mut fixed, &mut rest)?;
            let stored = self.0.disk.stat(&path)?.length.checked_sub(FIXED as u64);
            let Some(length) = entry::rest_length(&fixed).filter(|&length| Some(length) == stored) else {
                return Ok(false);
            };
            rest.try_reserve_exact(length as usize)?;
            self.0.disk.read(&path, &mut fixed, &mut rest)?;
            Ok(entry::address_of(&fixed, &rest) == Some(address))
        };
        match found(is_whole()) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(true),
            outcome => Ok(outcome? == Some(false)),
        }
    }

    fn each_shard(&self, visit: impl FnMut(usize) -> io::Result<()>) -> Result<()> {
        (0..SHARDS).try_for_each(visit).map_err(|error| Error::from(error).context(self.0.root.display()))
    }
}
