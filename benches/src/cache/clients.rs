//! Our client and the bare one, set up alike, and the check of what they read.

use anyhow::{Result, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use tensorweir::filesystem::{FileSystem, FileSystemBuilder, S3Config};

use crate::origin::{ACCESS_KEY, BUCKET, SECRET_KEY, content};

pub(super) const REGION: &str = "us-east-1";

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

pub(super) fn url(key: &str) -> String {
    format!("s3://{BUCKET}/{key}")
}

/// Checks both ends of a piece that was read at `offset`, and returns where the next one starts.
/// That catches a misplaced or unfilled piece at no measurable cost.
pub(super) fn check(offset: u64, piece: &[u8]) -> Result<u64> {
    let (end, sample) = (offset + piece.len() as u64, piece.len().min(16) as u64);
    ensure!(
        piece.starts_with(content(offset..offset + sample)) && piece.ends_with(content(end - sample..end)),
        "wrong bytes at offset {offset}"
    );
    Ok(end)
}
