//! The disk tier: extents of files packed into large files, each with an index. Nothing here can fail a read.
//!
//! Reads take no file lock, and check all that they are given. Changes are made by one thread, under a lock
//! that the processes on a folder share. `docs/compatibility.md` describes the format.
//!
//! A process that is stopped in the middle of a write holds up the others' writes, but not their reads. Versions
//! of a file lie side by side, and stored blocks serve any block size. Checksums guard only against accidents, so a
//! file that belongs to another user, other than root, is never used.

mod admin;
mod cache;
mod device;
mod eviction;
mod extent;
mod folder;
#[cfg(any(test, fuzzing))]
mod fuzz;
mod health;
mod index;
pub(crate) mod ledger;
pub(crate) mod legacy;
mod migration;
mod queue;
mod row;
mod space;
mod store;
mod transaction;
mod turns;
mod writer;

pub use self::admin::{CacheDir, CacheDirStats};
pub(crate) use self::cache::{DiskCache, DiskRead, DiskSettings};
pub use self::device::{Disk, DiskFile, DiskStat, OpenMode, SystemDisk};
#[cfg(fuzzing)]
pub use self::fuzz::packs;
pub(crate) use self::space::{budget_for, footprint};
