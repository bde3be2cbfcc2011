//! Our client and the bare one, set up alike.

use anyhow::Result;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use tensorweir_filesystem::{FileSystem, FileSystemBuilder, S3Config};

use crate::origin::{ACCESS_KEY, BUCKET, REGION, SECRET_KEY};

pub(super) fn ours(endpoint: &str, budget: u64) -> FileSystemBuilder {
    let s3 = S3Config::default().endpoint(endpoint).region(REGION).keys(ACCESS_KEY, SECRET_KEY);
    FileSystem::builder().s3(s3).cache_memory(budget)
}

pub(super) fn bare(endpoint: &str) -> Result<AmazonS3> {
    let builder = AmazonS3Builder::new().with_endpoint(endpoint).with_allow_http(true).with_region(REGION);
    Ok(builder
        .with_access_key_id(ACCESS_KEY)
        .with_secret_access_key(SECRET_KEY)
        .with_bucket_name(BUCKET)
        .build()?)
}
