//! A folder of format 1, which has a file for each block. It is served from until it has been migrated.
//!
//! A block's name follows from its file's name, the block size and its index. So a listing and a few heads are
//! enough to say what is stored, though not of which version.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use bytes::{Buf, Bytes};
use parking_lot::RwLock;

use super::device::{Disk, DiskStat, OpenMode, found};
use super::space::space_of;
use crate::entry::{self, Address, FIXED};
use crate::key::{FileKey, Signature};

const SUBFOLDER: &str = "weir-blocks-v1";
const SHARDS: u128 = 64;

/// How many heads are read at the start to learn the block sizes. Any others are learnt during the migration.
const SAMPLE: usize = 128;

/// The most blocks that one question looks for.
const MAX_LOOKUPS: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Legacy {
    disk: Arc<dyn Disk>,
    root: PathBuf,
    /// Whether the folder exists.
    is_present: AtomicBool,
    addresses: RwLock<BTreeSet<Address>>,
    block_sizes: RwLock<BTreeSet<u64>>,
    /// The block that a migration could not read last, and how often in a row.
    unreadable: RwLock<Option<(Address, u8)>>,
}

/// An intact block.
#[derive(Debug)]
pub(crate) struct LegacyBlock {
    pub(super) file: FileKey,
    pub(super) offset: u64,
    pub(super) data: Bytes,
    block_size: u64,
}

impl LegacyBlock {
    /// The block in a file's `bytes`, if it is intact and belongs at `address`.
    pub(super) fn decode(address: Address, bytes: Bytes) -> Option<Self> {
        let (fixed, mut rest) = bytes.split_at_checked(FIXED)?;
        if entry::address_of(fixed, rest)? != address {
            return None;
        }
        let (block_size, index) = block_size_and_index(fixed);
        let mut text = || {
            let length = rest.try_get_u32_le().ok()?;
            str::from_utf8(rest.split_off(..length as usize)?).ok()
        };
        let (namespace, name, validator) = (text()?, text()?, text()?);
        let size = rest.try_get_u64_le().ok()?;
        let offset = index.checked_mul(block_size)?;
        let file = FileKey::new(namespace, name, Signature::new(validator, size));
        let is_whole = !rest.is_empty() && rest.len() as u64 == size.checked_sub(offset)?.min(block_size);
        is_whole.then(|| Self { file, offset, data: bytes.slice_ref(rest), block_size })
    }
}

fn block_size_and_index(fixed: &[u8]) -> (u64, u64) {
    let mut fields = &fixed[8..];
    (fields.get_u64_le(), fields.get_u64_le())
}

impl Legacy {
    pub(crate) fn new(disk: Arc<dyn Disk>, dir: &Path) -> Self {
        Self {
            disk,
            root: dir.join(SUBFOLDER),
            is_present: AtomicBool::new(false),
            addresses: RwLock::default(),
            block_sizes: RwLock::default(),
            unreadable: RwLock::default(),
        }
    }

    pub(super) fn is_present(&self) -> bool {
        self.is_present.load(Relaxed)
    }

    /// Lists the folder, if there is one.
    pub(super) fn load(&self, progress: &AtomicU64) -> io::Result<()> {
        if found(self.disk.stat(&self.root))?.is_none() {
            self.is_present.store(false, Relaxed);
            self.addresses.write().clear();
            return Ok(());
        }
        let mut addresses = Vec::new();
        for shard in 0..SHARDS {
            let mut visit = |name: &OsStr| {
                addresses.extend(parse(name).filter(|address| address.0 % SHARDS == shard));
                progress.fetch_add(1, Relaxed);
            };
            found(self.disk.list(&self.shard(shard), &mut visit))?;
        }
        *self.addresses.write() = addresses.into_iter().collect();
        // Addresses are hashes, so the first ones are a fair sample.
        for address in self.first(SAMPLE) {
            let mut fixed = [0; FIXED];
            let file = self.disk.open(&self.path(address), OpenMode::Read);
            if file.and_then(|file| file.read_at(0, &mut fixed)).is_ok()
                && entry::rest_length(&fixed).is_some()
            {
                self.learn(block_size_and_index(&fixed).0);
            }
            progress.fetch_add(1, Relaxed);
        }
        self.is_present.store(true, Relaxed);
        Ok(())
    }

    fn learn(&self, block_size: u64) {
        if block_size > 0 {
            self.block_sizes.write().insert(block_size);
        }
    }

    /// Up to `count` of the blocks that are left.
    pub(super) fn first(&self, count: usize) -> Vec<Address> {
        self.addresses.read().iter().take(count).copied().collect()
    }

    /// The blocks that overlap `within`. They may turn out to be of another version of the file.
    pub(super) fn blocks_in(&self, file: &FileKey, within: Range<u64>) -> Vec<(Address, Range<u64>)> {
        let size = file.signature().size();
        let end = within.end.min(size);
        let mut blocks = Vec::new();
        if !self.is_present() || within.start >= end {
            return blocks;
        }
        let addresses = self.addresses.read();
        for &block_size in self.block_sizes.read().iter() {
            for index in (within.start / block_size..end.div_ceil(block_size)).take(MAX_LOOKUPS) {
                let address =
                    Address::new(file.namespace().as_bytes(), file.name().as_bytes(), block_size, index);
                if addresses.contains(&address) {
                    let start = index * block_size;
                    blocks.push((address, start..start.saturating_add(block_size).min(size)));
                }
            }
        }
        blocks
    }

    pub(super) fn stat(&self, address: Address) -> io::Result<Option<DiskStat>> {
        found(self.disk.stat(&self.path(address)))
    }

    /// Reads a block, unless it is gone, damaged or another user's.
    pub(super) fn read(&self, address: Address) -> io::Result<Option<LegacyBlock>> {
        use io::ErrorKind::{NotFound, PermissionDenied, UnexpectedEof};

        let path = self.path(address);
        let read = || {
            let (file, mut fixed) = (self.disk.open(&path, OpenMode::Read)?, [0; FIXED]);
            file.read_at(0, &mut fixed)?;
            // The head must agree with the file's length before that much memory is taken.
            let length = self.disk.stat(&path)?.length;
            if entry::rest_length(&fixed).map(|rest| rest + FIXED as u64) != Some(length) {
                return Ok(None);
            }
            let mut bytes = vec![0; length as usize];
            file.read_at(0, &mut bytes)?;
            io::Result::Ok(LegacyBlock::decode(address, bytes.into()))
        };
        match read() {
            Err(error) if matches!(error.kind(), NotFound | PermissionDenied | UnexpectedEof) => Ok(None),
            Ok(Some(block)) => {
                self.learn(block.block_size);
                Ok(Some(block))
            }
            outcome => outcome,
        }
    }

    /// As [`read`](Self::read), but a block that keeps failing counts as damaged. A migration always begins with the
    /// same block, and its failures pause all writes, so one bad sector would stop them for good.
    pub(crate) fn read_or_give_up(&self, address: Address) -> io::Result<Option<LegacyBlock>> {
        const ATTEMPTS: u8 = 3;
        self.read(address).or_else(|error| {
            let mut unreadable = self.unreadable.write();
            let before = unreadable.filter(|&(last, _)| last == address).map_or(0, |(_, count)| count);
            *unreadable = Some((address, before.saturating_add(1)));
            if before < ATTEMPTS - 1 { Err(error) } else { Ok(None) }
        })
    }

    /// Deletes a block's file, and returns the space that it took. It is listed until it is
    /// [forgotten](Self::forget).
    pub(super) fn delete(&self, address: Address) -> io::Result<u64> {
        let Some(stat) = self.stat(address)? else { return Ok(0) };
        found(self.disk.remove(&self.path(address)))?;
        Ok(space_of(&stat))
    }

    pub(super) fn forget(&self, address: Address) {
        self.addresses.write().remove(&address);
    }

    /// The space that the folder takes.
    pub(super) fn measure(&self, progress: &AtomicU64) -> io::Result<u64> {
        let blocks = self.first(usize::MAX).into_iter().map(|address| self.path(address));
        let mut space = 0_u64;
        for path in blocks.chain(self.other_paths()) {
            space = space.saturating_add(found(self.disk.stat(&path))?.as_ref().map_or(0, space_of));
            progress.fetch_add(1, Relaxed);
        }
        Ok(space)
    }

    /// Removes what is left once the blocks are gone. A folder stays if someone else has put a file in it.
    pub(super) fn remove_folder(&self) {
        for path in self.other_paths() {
            let _ = self.disk.remove(&path);
        }
        self.is_present.store(false, Relaxed);
    }

    /// All that is ours but the blocks, with each folder after what it holds.
    fn other_paths(&self) -> impl Iterator<Item = PathBuf> {
        let files = ["ledger", "incoming.block"].map(|name| self.root.join(name));
        files.into_iter().chain((0..SHARDS).map(|shard| self.shard(shard))).chain([self.root.clone()])
    }

    fn shard(&self, shard: u128) -> PathBuf {
        self.root.join(format!("{shard:02x}"))
    }

    fn path(&self, address: Address) -> PathBuf {
        self.shard(address.0 % SHARDS).join(file_name(address))
    }
}

fn file_name(address: Address) -> String {
    format!("{:032x}.block", address.0)
}

fn parse(name: &OsStr) -> Option<Address> {
    let digits = name.to_str()?.strip_suffix(".block")?;
    Some(Address(u128::from_str_radix(digits, 16).ok()?)).filter(|&address| *name == *file_name(address))
}
