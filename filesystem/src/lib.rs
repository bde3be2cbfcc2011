//! Cached access to object storage and local files, in which a read never mixes two versions.
//!
//! ```
//! use std::sync::Arc;
//! use tensorweir_filesystem::{FileSystem, MemoryBackend, blocking};
//!
//! let origin = Arc::new(MemoryBackend::new());
//! origin.insert("set/train-0", "hello");
//! let fs = FileSystem::builder().scheme("demo", move |_bucket| Ok(origin.clone())).build()?;
//! let fs = blocking::FileSystem::new(fs)?;
//!
//! for entry in fs.glob("demo://data/set/train-*")? {
//!     assert_eq!(std::io::read_to_string(fs.open(&entry.url)?)?, "hello");
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Backend`] makes single requests and is not trusted: retries, timeouts, metrics and the checks of
//! each reply are written once, above it. Blocks, budgets and eviction belong to `tensorweir-cache`.

pub mod backend;
pub mod blocking;
mod builder;
mod confine;
mod disk;
mod environment;
mod file;
mod filesystem;
mod flights;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod glob;
mod inspect;
mod jobs;
mod listing;
mod location;
mod lock;
mod markers;
mod metadata;
mod old_versions;
mod open;
mod origin;
mod os_path;
mod plan;
#[doc(hidden)]
pub mod readers;
mod rights;
#[doc(hidden)]
pub mod route;
mod schemes;
mod sources;
mod stale;
mod store;
mod units;
mod versions;
#[doc(hidden)]
pub mod warm;
mod write;

#[cfg(feature = "azure")]
pub use backend::azure::AzureConfig;
#[cfg(feature = "gcp")]
pub use backend::gcs::GcsConfig;
#[cfg(feature = "http")]
pub use backend::http::HttpConfig;
#[cfg(feature = "http")]
pub use backend::hub::HubConfig;
#[cfg(feature = "aws")]
pub use backend::s3::S3Config;
pub use backend::{Backend, LocalBackend, MemoryBackend};
pub use builder::FileSystemBuilder;
pub use file::File;
pub use filesystem::FileSystem;
pub use glob::PathFilter;
pub use listing::{PARALLEL_LOOKUPS, Selected, may_be_glob};
pub use location::{display_url, parse_local_path};
pub use lock::{Change, Lock};
pub use metadata::{Attributes, Entry, Metadata};
pub use object_store;
pub use os_path::decode_path;
pub use plan::{Plan, PlanSummary};
pub use sources::{Addressing, SourceConfig};
pub use store::CachedStore;
#[cfg(feature = "shared")]
pub use tensorweir_cache::SharedCache;
pub use tensorweir_cache::{
    ByteStream, Caller, Disk, DiskFile, DiskStat, Error, ErrorKind, Eviction, OpenMode, PlanProgress, Result,
    SystemDisk, Urgency,
};
pub use units::{check_budget, format_size, parse_duration, parse_size};
#[cfg(target_os = "linux")]
#[doc(hidden)]
pub use write::StagedFile;
pub use write::{Condition, WriteOptions, Writer};
