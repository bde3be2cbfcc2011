//! A block cache with hard budgets that never mixes versions of a file.
//!
//! Blocks are keyed by a [`FileKey`], which cannot be made without the file's [`Signature`]. The cache
//! knows nothing of object stores: a [`Fetcher`] gives it the bytes of one version.
//!
//! ```
//! use std::{ops::Range, sync::Arc};
//!
//! use bytes::Bytes;
//! use futures::StreamExt;
//! use tensorweir_cache::{BlockCache, ByteStream, Fetcher, FileKey, Signature};
//!
//! struct Zeros;
//!
//! impl Fetcher for Zeros {
//!     fn fetch(&self, range: Range<u64>) -> ByteStream {
//!         futures::stream::iter([Ok(Bytes::from(vec![0; (range.end - range.start) as usize]))]).boxed()
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> tensorweir_cache::Result<()> {
//! let cache = BlockCache::builder().memory(64 << 20).build()?;
//! let file = cache.open(FileKey::new("example", "zeros", Signature::new("v1", 1000)), Arc::new(Zeros));
//!
//! assert_eq!(file.read(10..20).await?, vec![0; 10]);
//! assert_eq!(cache.cached_bytes(file.key()), 1000);
//! # Ok(())
//! # }
//! ```

mod block;
mod builder;
mod cache;
mod caller;
mod clock;
mod coverage;
mod cursor;
mod disk;
mod engine;
mod entry;
mod error;
mod eviction;
mod explain;
mod fetch;
mod fetcher;
mod file;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod key;
mod load;
mod memory;
mod metrics;
mod open_file;
mod plans;
mod prefetch;
mod quota;
mod ranges;
mod read_plan;
mod readahead;
mod reader;
mod settings;
#[cfg_attr(not(feature = "shared"), allow(dead_code, reason = "there is no client to use it"))]
mod shared;
mod sizing;
mod sync;
#[cfg(test)]
mod tests;
mod timesheet;

pub use block::SharedPlace;
pub use builder::BlockCacheBuilder;
pub use cache::BlockCache;
pub use caller::{Caller, Urgency};
pub use clock::{Clock, SystemClock};
#[doc(hidden)]
pub use coverage::Coverage;
pub use disk::{CacheDir, CacheDirStats, Disk, DiskFile, DiskStat, OpenMode, SystemDisk};
pub use error::{Error, ErrorKind, Result};
pub use eviction::Eviction;
pub use fetcher::{ByteStream, Fetcher};
pub use file::CachedFile;
pub use key::{FileKey, Signature};
pub use plans::{PlanProgress, Prefetch};
pub use read_plan::ReadPlan;
pub use reader::Reader;
#[cfg(feature = "shared")]
pub use shared::valkey::SharedCache;
#[doc(hidden)]
pub use timesheet::{Activity, Check, Meter, Span};
