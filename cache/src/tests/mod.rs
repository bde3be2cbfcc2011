//! Tests of the cache through its public API, on tokio's paused clock.

mod blocks;
mod budget;
mod disk;
mod eviction;
mod explain;
mod read_ahead;
mod schedules;
pub(crate) mod shared;
mod simulator;
mod sparse;
mod traces;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tensorweir_monitoring::Registry;

use crate::block::BOOKKEEPING;
use crate::*;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const LATENCY: Duration = Duration::from_millis(30);

/// An LRU cache with room for exactly `blocks` blocks of files with short names.
fn builder(block_size: u64, blocks: u64) -> BlockCacheBuilder {
    let memory = blocks * (block_size + BOOKKEEPING + 8);
    BlockCache::builder()
        .registry(Registry::new())
        .eviction(Eviction::Lru)
        .block_size(block_size)
        .memory(memory)
}

fn cache(block_size: u64, blocks: u64) -> BlockCache {
    builder(block_size, blocks).build().unwrap()
}

fn noise(size: u64, seed: u64) -> Bytes {
    let mut bytes = vec![0; size as usize];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

/// How one request goes wrong.
#[derive(Debug, Clone, Copy)]
enum Fault {
    Refuse(ErrorKind),
    Short,
    Long,
    /// All the bytes, and then an error.
    Retract,
    Hang,
    HangInBody,
}

/// One version of a file, which answers after [`LATENCY`] and logs its requests.
#[derive(Debug, Default)]
struct Origin {
    data: Bytes,
    requests: Mutex<Vec<Range<u64>>>,
    faults: Mutex<VecDeque<Fault>>,
}

impl Origin {
    fn new(size: u64, seed: u64) -> Arc<Self> {
        Arc::new(Self { data: noise(size, seed), ..Self::default() })
    }

    fn open_version(self: &Arc<Self>, cache: &BlockCache, name: &str, validator: &str) -> CachedFile {
        cache.open(FileKey::new("", name, Signature::new(validator, self.data.len() as u64)), self.clone())
    }

    fn open(self: &Arc<Self>, cache: &BlockCache, name: &str) -> CachedFile {
        self.open_version(cache, name, "1")
    }

    /// What a read of `range` should give.
    fn slice(&self, range: Range<u64>) -> Bytes {
        let end = self.data.len().min(range.end as usize);
        self.data.slice(end.min(range.start as usize)..end)
    }

    /// The requests since the last call, as (start, end).
    fn take_requests(&self) -> Vec<(u64, u64)> {
        self.requests.lock().drain(..).map(|range| (range.start, range.end)).collect()
    }

    fn take_bytes(&self) -> u64 {
        self.take_requests().iter().map(|(start, end)| end - start).sum()
    }
}

impl Fetcher for Origin {
    fn fetch(&self, range: Range<u64>) -> ByteStream {
        assert!(
            range.start < range.end && range.end <= self.data.len() as u64,
            "{range:?} is not in the file"
        );
        self.requests.lock().push(range.clone());
        let mut bytes = self.slice(range);
        // Cut where no block ends.
        let head = Ok(bytes.split_to(bytes.len() / 3));
        let fault = self.faults.lock().pop_front();
        let hangs = matches!(fault, Some(Fault::Hang | Fault::HangInBody));
        let pieces = match fault {
            Some(Fault::Hang) => vec![],
            None => vec![head, Ok(bytes)],
            Some(Fault::Refuse(kind)) => vec![Err(Error::new(kind, "refused"))],
            Some(Fault::Short | Fault::HangInBody) => vec![head],
            Some(Fault::Long) => vec![head, Ok([&bytes[..], b"!"].concat().into())],
            Some(Fault::Retract) => vec![head, Ok(bytes), Err(Error::new(ErrorKind::Changed, "changed"))],
        };
        stream::once(async {
            tokio::time::sleep(LATENCY).await;
            stream::iter(pieces)
        })
        .flatten()
        .chain(stream::pending().take(hangs.into()))
        .boxed()
    }
}

async fn drain(mut reader: Reader) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(piece) = reader.next().await {
        bytes.extend_from_slice(&piece?);
    }
    Ok(bytes)
}
