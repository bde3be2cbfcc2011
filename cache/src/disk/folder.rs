//! Our subfolder: which names are ours, and what lies under them.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use super::entry::{Address, Entry, FIXED, Verdict};
use super::{Disk, DiskStat};

/// Another format gets another subfolder, so that two releases never fight over one.
const SUBFOLDER: &str = "weir-blocks-v1";
const EXTENSION: &str = ".block";

pub(super) const SHARDS: usize = 64;

/// The least that a file is taken to occupy, since some filesystems report their allocations late.
pub(super) const PAGE: u64 = 4096;

#[derive(Debug, Clone)]
pub(super) struct Folder {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) root: PathBuf,
}

/// A block's file. They sort from the oldest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Stored {
    /// In microseconds since 1970.
    pub(super) last_read: u64,
    pub(super) address: Address,
    pub(super) space: u64,
}

impl Folder {
    pub(super) fn new(disk: Arc<dyn Disk>, dir: &Path) -> Self {
        let root = dir.join(SUBFOLDER);
        Self { disk, root: std::path::absolute(&root).unwrap_or(root) }
    }

    pub(super) fn ledger(&self) -> PathBuf {
        self.root.join("ledger")
    }

    /// The one temporary name. Only who holds the ledger writes, so crashes cannot pile up such files.
    pub(super) fn incoming(&self) -> PathBuf {
        self.root.join("incoming.block")
    }

    pub(super) fn shard(&self, shard: usize) -> PathBuf {
        self.root.join(format!("{shard:02x}"))
    }

    pub(super) fn path(&self, address: Address) -> PathBuf {
        self.shard(shard_of(address)).join(file_name(address))
    }

    /// The space that a file or folder itself takes, which is none if it is missing.
    pub(super) fn space(&self, path: &Path) -> io::Result<u64> {
        Ok(found(self.disk.stat(path))?.map_or(0, |stat| space(&stat)))
    }

    pub(super) fn find(&self, address: Address) -> io::Result<Option<Stored>> {
        Ok(found(self.disk.stat(&self.path(address)))?.map(|stat| {
            // A time far ahead, left by a wrong clock, would keep its block for ever.
            let last_read = Some(micros(stat.modified)).filter(|&time| time < now() + 60_000_000);
            Stored { last_read: last_read.unwrap_or(0), address, space: space(&stat) }
        }))
    }

    /// Judges a block by the start of its head, if it has a file.
    pub(super) fn glance(&self, entry: &Entry) -> io::Result<Option<Verdict>> {
        let mut fixed = [0; FIXED];
        match found(self.disk.read(&self.path(entry.address), &mut fixed, &mut Vec::new())) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Some(Verdict::Damaged)),
            outcome => Ok(outcome?.map(|()| entry.glance(&fixed))),
        }
    }

    /// Reads a block into the spare capacity of `bytes`, if it has a file.
    pub(super) fn read(&self, entry: &Entry, bytes: &mut Vec<u8>) -> io::Result<Option<Verdict>> {
        let mut head = vec![0; entry.head_length()];
        match found(self.disk.read(&self.path(entry.address), &mut head, bytes)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                // Another version's whole file may be shorter than this one's head.
                let glance = self.glance(entry)?;
                Ok(glance.map(|verdict| if verdict == Verdict::Good { Verdict::Damaged } else { verdict }))
            }
            outcome => Ok(outcome?.map(|()| entry.check(&head, bytes))),
        }
    }

    /// Notes that a block was read now. If that fails, the block only looks older than it is.
    pub(super) fn touch(&self, address: Address) {
        let _ = self.disk.touch(&self.path(address), SystemTime::now());
    }

    /// Whether `bytes` could be filled with the intact block without waiting.
    pub(super) fn read_now(&self, entry: &Entry, bytes: &mut [u8]) -> bool {
        let mut head = vec![0; entry.head_length()];
        self.disk.read_now(&self.path(entry.address), &mut head, bytes)
            && entry.check(&head, bytes) == Verdict::Good
    }

    /// The blocks of one shard. Files of any other name are not ours.
    pub(super) fn scan(&self, shard: usize) -> io::Result<Vec<Stored>> {
        let mut addresses = Vec::new();
        let mut visit =
            |name: &OsStr| addresses.extend(parse(name).filter(|&address| shard_of(address) == shard));
        found(self.disk.list(&self.shard(shard), &mut visit))?;
        addresses.into_iter().filter_map(|address| self.find(address).transpose()).collect()
    }
}

pub(super) fn shard_of(address: Address) -> usize {
    (address.0 % SHARDS as u128) as usize
}

fn file_name(address: Address) -> String {
    format!("{:032x}{EXTENSION}", address.0)
}

fn parse(name: &OsStr) -> Option<Address> {
    let digits = name.to_str()?.strip_suffix(EXTENSION)?;
    Some(Address(u128::from_str_radix(digits, 16).ok()?)).filter(|&address| *name == *file_name(address))
}

fn space(stat: &DiskStat) -> u64 {
    stat.allocated.max(stat.length.div_ceil(PAGE).saturating_mul(PAGE))
}

/// The time on the scale of [`Stored::last_read`]. It is the wall clock's, as processes must agree on it.
pub(super) fn now() -> u64 {
    micros(SystemTime::now())
}

fn micros(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros().try_into().unwrap_or(u64::MAX))
}

/// Takes a missing file for no error.
pub(super) fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
