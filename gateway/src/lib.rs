//! The cache for programs that are not changed: an S3 endpoint in front of any URL and, on Linux with
//! the `fuse` feature, a `Mount` that shows one as a folder.
//!
//! ```
//! use tensorweir_filesystem::FileSystem;
//! use tensorweir_gateway::S3Endpoint;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let shutdown = async {};
//! let fs = FileSystem::builder().build()?;
//! let endpoint = S3Endpoint::builder(fs).bucket("code", "src").bind("127.0.0.1:0".parse()?)?;
//! println!("aws s3 ls s3://code --endpoint-url http://{}", endpoint.address());
//! endpoint.serve(shutdown).await?;
//! # Ok(())
//! # }
//! ```
//!
//! This crate only translates. Versions, caching and retries belong to `tensorweir-filesystem`.

#[cfg(all(feature = "fuse", target_os = "linux"))]
mod mount;
mod s3;

#[cfg(all(feature = "fuse", target_os = "linux"))]
pub use mount::{Mount, MountBuilder};
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub use s3::fuzz;
pub use s3::{S3Endpoint, S3EndpointBuilder};
