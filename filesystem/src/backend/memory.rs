//! An origin inside the process.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::RwLock;
use tokio::time::{Instant, sleep, sleep_until};

use super::pager::Pager;
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest};
use crate::{Error, ErrorKind, Metadata, Result};

const CHUNK: usize = 256 << 10;
const PAGE: usize = 1000;

/// A bucket in memory that behaves like S3, and can be as slow.
#[derive(Default)]
pub struct MemoryBackend {
    objects: RwLock<BTreeMap<String, (Metadata, Bytes)>>,
    latency: Duration,
    bytes_per_second: u64,
}

impl MemoryBackend {
    /// An empty bucket that answers at once.
    pub fn new() -> Self {
        Self::default()
    }

    /// Delays each reply by `latency`, and sends each body at `bytes_per_second` (0 for no limit).
    pub fn with_delay(self, latency: Duration, bytes_per_second: u64) -> Self {
        Self { latency, bytes_per_second, ..self }
    }

    /// Stores a new version of `key`.
    pub fn insert(&self, key: impl Into<String>, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        let metadata = Metadata {
            modified: Some(SystemTime::now()),
            attributes: Some(Arc::default()),
            ..Metadata::file(bytes.len() as u64, Some(&format!("{:032x}", fastrand::u128(..))))
        };
        self.objects.write().insert(key.into(), (metadata, bytes));
    }

    /// Deletes `key`, and says whether it was there.
    pub fn remove(&self, key: &str) -> bool {
        self.objects.write().remove(key).is_some()
    }

    async fn delay(&self) {
        if !self.latency.is_zero() {
            sleep(self.latency).await;
        }
    }

    async fn find(&self, key: &str) -> Result<(Metadata, Bytes)> {
        self.delay().await;
        self.objects.read().get(key).cloned().ok_or_else(|| Error::new(ErrorKind::NotFound, "not found"))
    }
}

impl std::fmt::Debug for MemoryBackend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryBackend").field("objects", &self.objects.read().len()).finish_non_exhaustive()
    }
}

#[async_trait]
impl Backend for MemoryBackend {
    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        Ok(self.find(key).await?.0)
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        let (metadata, bytes) = self.find(key).await?;
        if request.if_match.is_some() && request.if_match != metadata.etag {
            return Err(Error::new(ErrorKind::Changed, "the ETag differs").into());
        }
        let range = request.range.start..request.range.end.min(metadata.size);
        if range.is_empty() {
            return Err(Error::new(ErrorKind::OutOfRange, "the range starts past the end").into());
        }
        let bytes = bytes.slice(range.start as usize..range.end as usize);
        let (began, speed) = (Instant::now(), self.bytes_per_second);
        let body = stream::iter((0..bytes.len()).step_by(CHUNK)).then(move |start| {
            let end = bytes.len().min(start + CHUNK);
            let chunk = bytes.slice(start..end);
            async move {
                if speed > 0 {
                    sleep_until(began + Duration::from_secs_f64(end as f64 / speed as f64)).await;
                }
                Ok(chunk)
            }
        });
        Ok(GetReply::new(metadata, range, body.boxed()))
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        self.delay().await;
        let mut pager = Pager::new(request, PAGE);
        let start = pager.position().max(request.prefix.as_str()).to_owned();
        for (key, (metadata, _)) in self.objects.read().range((Bound::Included(start), Bound::Unbounded)) {
            if !key.starts_with(&request.prefix) || pager.offer(key, || metadata.clone()).is_break() {
                break;
            }
        }
        Ok(pager.finish())
    }
}
