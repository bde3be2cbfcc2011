//! An origin inside the process.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::{Mutex, RwLock};
use tokio::time::{Instant, sleep, sleep_until};

use super::pager::Pager;
use super::write::{no_such_part, no_such_upload, random_name};
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest, Part, Payload, WriteBackend};
use crate::{Attributes, Condition, Error, ErrorKind, Metadata, Result, WriteOptions};

const CHUNK: usize = 256 << 10;
const PAGE: usize = 1000;

/// A bucket in memory that behaves like S3, and can be as slow.
#[derive(Default)]
pub struct MemoryBackend {
    objects: RwLock<BTreeMap<String, (Metadata, Bytes)>>,
    /// By key and id.
    uploads: Mutex<BTreeMap<(String, String), Upload>>,
    latency: Duration,
    bytes_per_second: u64,
}

struct Upload {
    attributes: Attributes,
    /// With their ETags.
    parts: BTreeMap<u32, (String, Bytes)>,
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
        self.objects.write().insert(key.into(), (new_version(&bytes, Attributes::default()), bytes));
    }

    /// How many uploads were begun and neither completed nor aborted.
    #[doc(hidden)]
    pub fn unfinished_uploads(&self) -> usize {
        self.uploads.lock().len()
    }

    fn publish(
        &self,
        key: &str,
        bytes: Bytes,
        attributes: &Attributes,
        condition: &Condition,
    ) -> Result<Metadata> {
        let (mut objects, metadata) = (self.objects.write(), new_version(&bytes, attributes.clone()));
        condition.check(objects.get(key).map(|(current, _)| current))?;
        objects.insert(key.to_owned(), (metadata.clone(), bytes));
        Ok(metadata)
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
    fn can_list_from_any_key(&self) -> bool {
        true
    }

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

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Ok(self)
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

#[async_trait]
impl WriteBackend for MemoryBackend {
    async fn put(&self, key: &str, payload: Payload, options: &WriteOptions) -> Result<Metadata, Failure> {
        self.delay().await;
        Ok(self.publish(key, joined(payload.as_ref()), &options.attributes, &options.condition)?)
    }

    async fn delete(&self, key: &str) -> Result<(), Failure> {
        self.delay().await;
        self.remove(key);
        Ok(())
    }

    async fn copy(&self, from: &str, to: &str, _: u64) -> Result<(), Failure> {
        let (metadata, bytes) = self.find(from).await?;
        self.publish(to, bytes, &metadata.attributes.unwrap_or_default(), &Condition::Always)?;
        Ok(())
    }

    async fn begin_upload(&self, key: &str, attributes: &Attributes) -> Result<String, Failure> {
        self.delay().await;
        let (id, upload) = (random_name(), Upload { attributes: attributes.clone(), parts: BTreeMap::new() });
        self.uploads.lock().insert((key.to_owned(), id.clone()), upload);
        Ok(id)
    }

    async fn put_part(&self, key: &str, id: &str, part: &Part) -> Result<String, Failure> {
        self.delay().await;
        let (etag, bytes, mut uploads) = (random_name(), joined(part.payload.as_ref()), self.uploads.lock());
        let upload = uploads.get_mut(&(key.to_owned(), id.to_owned())).ok_or_else(no_such_upload)?;
        upload.parts.insert(part.number, (etag.clone(), bytes));
        Ok(etag)
    }

    async fn complete_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
    ) -> Result<Option<String>, Failure> {
        self.delay().await;
        let (name, mut uploads) = ((key.to_owned(), id.to_owned()), self.uploads.lock());
        let upload = uploads.get(&name).ok_or_else(no_such_upload)?;
        let bytes_of = |(number, etag): &(u32, String)| {
            let part = upload.parts.get(number).filter(|(stored, _)| stored == etag);
            part.map(|(_, bytes)| bytes.clone()).ok_or_else(|| no_such_part(*number))
        };
        let bytes = joined(&parts.iter().map(bytes_of).collect::<Result<Vec<_>>>()?);
        let metadata = self.publish(key, bytes, &upload.attributes, condition)?;
        uploads.remove(&name);
        Ok(metadata.etag)
    }

    async fn abort_upload(&self, key: &str, id: &str) -> Result<(), Failure> {
        self.delay().await;
        self.uploads.lock().remove(&(key.to_owned(), id.to_owned())).ok_or_else(no_such_upload)?;
        Ok(())
    }
}

/// Always a copy: a payload holds a share of the writer's budget.
fn joined(pieces: &[Bytes]) -> Bytes {
    pieces.concat().into()
}

fn new_version(bytes: &Bytes, attributes: Attributes) -> Metadata {
    Metadata {
        modified: Some(SystemTime::now()),
        attributes: Some(Arc::new(attributes)),
        ..Metadata::file(bytes.len() as u64, Some(&random_name()))
    }
}
