//! Serves TensorFlow models by TensorFlow Serving's REST and gRPC APIs, so that its clients work unchanged.
//!
//! ```no_run
//! use tensorweir_filesystem::{FileSystem, blocking};
//! use tensorweir_predict::Server;
//! use tensorweir_runtime_core::Context;
//!
//! let fs = blocking::FileSystem::new(FileSystem::builder().build()?)?;
//! let context = Context::builder().filesystem(fs).build()?;
//! let server = Server::builder(context).model("mnist", "models/mnist").start()?;
//! println!("POST to http://{}/v1/models/mnist:predict", server.rest_address());
//! // It serves, and takes up new versions, until it is dropped.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A request goes from `rest` or `grpc` through a `call`, which bounds and counts it, to the `batch` queue of one
//! `signature` of a `version` in the `catalog`. Beside that, `watch` loads versions as they appear.

mod batch;
mod call;
mod catalog;
mod error;
mod examples;
mod fingerprint;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod grpc;
pub mod json;
mod metrics;
mod rest;
mod server;
mod settings;
mod signature;
mod version;
mod watch;

pub use server::{Server, ServerBuilder};
pub use settings::Settings;
#[doc(no_inline)]
pub use tensorweir_listener::Access;
