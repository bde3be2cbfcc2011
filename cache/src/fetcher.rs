//! The origin as a collaborator.

use std::ops::Range;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;

use crate::error::Result;

/// Bytes as they arrive.
pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// Where the bytes of one version of a file come from.
pub trait Fetcher: Send + Sync + 'static {
    /// Exactly these bytes of that version, or an error: [`Changed`](crate::ErrorKind::Changed) if the version is gone.
    ///
    /// The range is never empty and lies within the file. Retries and time limits are the fetcher's job.
    fn fetch(&self, range: Range<u64>) -> ByteStream;

    /// Whether the file's key means the same bytes in every process, as it must for blocks on disk.
    fn may_persist(&self) -> bool {
        true
    }

    /// Whether the key means the same bytes on every machine, as it must for blocks in a shared tier.
    fn may_share(&self) -> bool {
        self.may_persist()
    }

    /// Fails unless the origin lets this process read the file. No block is taken from a shared tier before.
    fn prove_access(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    /// Whether a fetch downloads its own range only. If each starts at the file's first byte instead,
    /// read-ahead makes few, long ones.
    fn can_seek(&self) -> bool {
        true
    }
}
