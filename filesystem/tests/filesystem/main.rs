//! The filesystem through its public API.
#![cfg(test)]

mod blocking;
#[cfg(all(feature = "azure", feature = "gcp"))]
mod clouds;
mod epochs;
mod faults;
mod hedging;
#[cfg(feature = "http")]
mod http;
mod inspect;
mod local;
mod locks;
#[cfg(any(feature = "http", all(feature = "azure", feature = "gcp")))]
mod mock;
mod model;
mod plans;
mod promises;
mod renewal;
#[cfg(feature = "aws")]
mod s3;
mod store;
mod suite;
mod unruly;
mod waits;
mod writes;

use tensorweir_filesystem::{Entry, File, FileSystem, FileSystemBuilder, Result};
use tensorweir_monitoring::Registry;

const BLOCK: u64 = 4096;

fn builder() -> FileSystemBuilder {
    FileSystem::builder().registry(Registry::new()).cache_memory(32 << 20).block_size(BLOCK)
}

fn noise(length: u64, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

async fn contents(file: &File) -> Result<Vec<u8>> {
    Ok(file.read(0..u64::MAX).await?.into())
}

async fn cat(fs: &FileSystem, url: &str) -> Result<Vec<u8>> {
    contents(&fs.open(url).await?).await
}

/// The sum of the series of `name` whose labels hold `label`.
fn metric(fs: &FileSystem, name: &str, label: &str) -> f64 {
    let text = fs.registry().encode_text();
    let series = text.lines().filter(|line| line.starts_with(name) && line.contains(label));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// The URLs of `entries` without `root`.
fn names(entries: Result<Vec<Entry>>, root: &str) -> Vec<String> {
    entries.unwrap().iter().map(|entry| entry.url.strip_prefix(root).unwrap().to_owned()).collect()
}
