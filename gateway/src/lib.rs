//! The cache for programs that are not changed: an S3 endpoint in front of any URL.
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

mod s3;

pub use s3::{S3Endpoint, S3EndpointBuilder};
