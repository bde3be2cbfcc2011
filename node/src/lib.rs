//! A node: the one process of a machine that holds the cache, and offers it as an S3 endpoint and as mounts.
//!
//! Other processes of its user find it by a Unix socket, through which they ask for its state, have it warm
//! files, and stop it.
//!
//! ```
//! use tensorweir_node::{Identity, Sockets};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let runtime_dir = tempfile::tempdir()?;
//! let sockets = Sockets::in_runtime_dir(runtime_dir.path());
//! let identity = Identity::from_env("the cache's settings");
//! for node in sockets.find(Some(&identity)).await? {
//!     println!("{}", node?.status().await?.diagnosis["verdict"]);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! This crate knows nothing of flags, signals or terminals, which belong to the `weir` binary. It needs Unix.

mod identity;
mod mounts;
mod node;
mod socket;
mod usage;

pub use identity::{Identity, digest, real_path};
pub use mounts::MountSettings;
pub use node::{Lifetime, Node, Settings, Stopped};
pub use socket::{Client, Lock, MountInfo, NodeInfo, PlanInfo, Sockets, Status, Waiters};
