//! Looking after a cache's folder from outside.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::device::{SystemDisk, found};
use super::extent::PIECE;
use super::index::{Location, PackId};
use super::row::{self, Kind, ROW, Row};
use super::space::space_of;
use super::store::{Outcome, Store};
use super::transaction::Transaction;
use crate::error::{Error, Result};

/// The folder of a disk tier. Its methods block, and are safe while caches use the folder.
#[derive(Debug, Clone)]
pub struct CacheDir(PathBuf);

/// What a [`CacheDir`] holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheDirStats {
    /// The number of blocks.
    pub blocks: u64,
    /// The space that they, their indexes and the saved signatures take.
    pub used_bytes: u64,
    /// When the block that would leave first was last read.
    pub oldest_read: Option<SystemTime>,
    /// When any block was last read.
    pub newest_read: Option<SystemTime>,
}

impl CacheDirStats {
    fn add_block(&mut self, last_read: u64) {
        let read = UNIX_EPOCH + Duration::from_micros(last_read);
        self.blocks += 1;
        self.oldest_read = Some(self.oldest_read.map_or(read, |oldest| oldest.min(read)));
        self.newest_read = self.newest_read.max(Some(read));
    }
}

impl CacheDir {
    /// The folder that caches were given as their [`dir`](crate::BlockCacheBuilder::dir). It must exist.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = dir.as_ref();
        std::fs::read_dir(dir).map_err(|error| Error::from(error).context(dir.display()))?;
        Ok(Self(dir.into()))
    }

    /// Counts the blocks. This changes nothing.
    pub fn stats(&self) -> Result<CacheDirStats> {
        self.with_store(|store| {
            let index = store.index.read();
            let mut stats = CacheDirStats { used_bytes: index.space(), ..CacheDirStats::default() };
            let slots = index.packs().values().flat_map(|pack| &pack.slots);
            for slot in slots.filter(|slot| slot.row.kind == Kind::Block) {
                stats.add_block(slot.last_read.load(Relaxed));
            }
            for address in store.legacy.first(usize::MAX) {
                if let Some(stat) = store.legacy.stat(address)? {
                    stats.add_block(row::plausible(row::micros(stat.modified), row::now()));
                    stats.used_bytes += space_of(&stat);
                }
            }
            Ok(stats)
        })
    }

    /// Reads every block, removes those that are damaged, and returns how many those were. `progress` is
    /// given the space of each block that has been checked. Damaged records count as blocks.
    pub fn verify(&self, mut progress: impl FnMut(u64)) -> Result<u64> {
        self.with_store(|store| {
            let mut count = 0;
            let packs: Vec<_> = store.index.read().packs().keys().copied().collect();
            for pack in packs {
                let damaged = find_damage(store, pack, &mut progress)?;
                if !damaged.is_empty() {
                    count += damaged.len() as u64;
                    let mut transaction = Transaction::begin(store)?;
                    transaction.erase(damaged)?;
                    transaction.commit()?;
                }
            }
            for address in store.legacy.first(usize::MAX) {
                let is_intact = store.legacy.read(address)?.is_some();
                // A block that is gone by now was migrated, not damaged.
                let Some(stat) = store.legacy.stat(address)? else { continue };
                if !is_intact {
                    count += 1;
                    let mut transaction = Transaction::begin(store)?;
                    transaction.delete_legacy(address)?;
                    transaction.commit()?;
                }
                progress(space_of(&stat));
            }
            Ok(count)
        })
    }

    /// Removes every block and record, and returns how many blocks there were. Files that are not ours stay.
    pub fn clear(&self) -> Result<u64> {
        self.with_store(|store| {
            // Without the lock, whose file a disk that format 1 has filled may have no room for.
            let mut removed = 0;
            for address in store.legacy.first(usize::MAX) {
                removed += u64::from(store.legacy.delete(address)? > 0);
                store.legacy.forget(address);
            }
            if !store.legacy.is_present() && found(store.folder.disk.stat(&store.folder.root))?.is_none() {
                return Ok(0);
            }
            let mut transaction = Transaction::begin(store)?;
            removed += store.index.read().block_count() as u64;
            let packs: Vec<_> = store.index.read().packs().keys().copied().collect();
            for pack in packs {
                transaction.remove_pack(pack)?;
            }
            transaction.prune_legacy()?;
            // A disk that is still full may refuse the ledger, and the next writer then counts again.
            let _ = transaction.commit();
            Ok(removed)
        })
    }

    fn with_store<T>(&self, work: impl FnOnce(&Store) -> io::Result<T>) -> Result<T> {
        let store = Store::new(Arc::new(SystemDisk), &self.0);
        let outcome = store.refresh().and_then(|()| work(&store));
        outcome.map_err(|error| Error::from(error).context(self.0.display()))
    }
}

/// The rows of a pack that are damaged, or whose extents are.
fn find_damage(store: &Store, pack: PackId, progress: &mut impl FnMut(u64)) -> io::Result<Vec<Location>> {
    let count = store.index.read().packs().get(&pack).map_or(0, |pack| pack.size.rows);
    let (mut damaged, mut buffer) = (Vec::new(), vec![0; PIECE]);
    for (bytes, row) in store.folder.read_rows(pack, 0, count)?.iter().zip(0..) {
        let location = Location { pack, row };
        let row = store.index.read().row(location);
        let is_damaged = match row.kind {
            Kind::Removed => Row::decode(bytes).is_none(),
            Kind::Block | Kind::Record => is_damaged(store, location, &row, &mut buffer)?,
        };
        if is_damaged || row.kind == Kind::Block {
            progress(row.stored_length() + ROW as u64);
        }
        damaged.extend(is_damaged.then_some(location));
    }
    Ok(damaged)
}

fn is_damaged(store: &Store, location: Location, row: &Row, buffer: &mut [u8]) -> io::Result<bool> {
    let length = row.length as usize;
    // Even an empty record has a head to check.
    for start in (0..length.max(1)).step_by(PIECE) {
        match store.read_extent(location, row, None, start, &mut buffer[..PIECE.min(length - start)])? {
            Outcome::Hit => {}
            outcome => return Ok(matches!(outcome, Outcome::Damaged(_))),
        }
    }
    Ok(false)
}
