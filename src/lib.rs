//! A cache, tensor runtime and dashboard for ML jobs whose data lives in object storage.
//!
//! This crate gathers the others under one name. A program that needs only some, such as a cache and a
//! dashboard without the tensor runtime, can depend on those alone.
//!
//! ```
//! use std::io::Read;
//!
//! use tensorweir::dashboard::Dashboard;
//! use tensorweir::filesystem::{FileSystem, blocking};
//!
//! let dashboard = Dashboard::builder().start("127.0.0.1:0".parse()?)?;
//! println!("watch at {}", dashboard.url());
//!
//! let fs = blocking::FileSystem::new(FileSystem::builder().cache_memory(64 << 20).build()?)?;
//! let mut text = String::new();
//! fs.open("Cargo.toml")?.read_to_string(&mut text)?;
//! assert!(text.contains("tensorweir"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use tensorweir_cache as cache;
#[cfg(feature = "cluster")]
pub use tensorweir_cluster as cluster;
pub use tensorweir_dashboard as dashboard;
pub use tensorweir_filesystem as filesystem;
pub use tensorweir_gateway as gateway;
pub use tensorweir_monitoring as monitoring;
#[cfg(feature = "predict")]
pub use tensorweir_predict as predict;
pub use tensorweir_runtime_core as runtime;
