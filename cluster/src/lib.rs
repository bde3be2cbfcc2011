//! Clients of stock TensorFlow workers and of the tf.data service.
//!
//! ```no_run
//! use tensorweir_cluster::{Cluster, ServerDef};
//! use tensorweir_runtime_core::Context;
//!
//! let context = Context::new()?;
//! let def = ServerDef::new().job("worker", ["10.0.0.1:2222", "10.0.0.2:2222"]);
//! let cluster = Cluster::builder().connect(&context, &def)?;
//! let device = context.device("/job:worker/task:1/device:CPU:0")?;
//! println!("{}", device.name());
//! cluster.close()?;
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! This crate listens on no port. Its protocols carry no credentials and are not encrypted.

mod data;
mod eager;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod metrics;
mod rpc;
mod spec;

pub use eager::{Cluster, ClusterBuilder};
pub use spec::ServerDef;

pub use data::{DataService, Sharding};
