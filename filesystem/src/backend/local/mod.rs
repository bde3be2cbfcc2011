//! Local files, on tokio's blocking threads.

mod paused;
mod root;
mod version;
mod walk;
mod write;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, stream};

use self::paused::Paused;
use self::root::Root;
use self::version::Stat;
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest, WriteBackend};
use crate::{Error, ErrorKind, Metadata, Result};

const CHUNK: u64 = 1 << 20;

/// A folder as a bucket. Plain paths and `file://` URLs need no set-up; this is for a scheme of your own.
#[derive(Debug, Clone)]
pub struct LocalBackend {
    root: Arc<Root>,
    paused: Arc<Paused>,
}

impl LocalBackend {
    /// The files under `folder`, which no key can leave by `..`, an absolute path or a symlink.
    pub fn confined(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = folder.as_ref();
        let root = Root::confined(folder).map_err(|error| error.context(folder.display()))?;
        Ok(Self { root: Arc::new(root), paused: Arc::default() })
    }

    /// Every file that the process may read.
    pub(crate) fn unconfined() -> Self {
        Self { root: Arc::new(Root::Everything), paused: Arc::default() }
    }
}

#[async_trait]
impl Backend for LocalBackend {
    fn namespace(&self) -> Option<String> {
        Some(format!("file://{}", self.root.path().display()))
    }

    fn is_local(&self) -> bool {
        true
    }

    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        let (root, key) = (Arc::clone(&self.root), key.to_owned());
        Ok(unblock(move || version::settled(|| root.stat(&key))).await?)
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        let (root, key, request) = (Arc::clone(&self.root), key.to_owned(), request.clone());
        Ok(unblock(move || open(&root, &key, &request)).await?)
    }

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Ok(self)
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        let (Self { root, paused }, request) = (self.clone(), request.clone());
        let page = unblock(move || walk::list(&root, &paused, &request)).await;
        self.paused.sweep_later();
        Ok(page?)
    }
}

fn open(root: &Root, key: &str, request: &GetRequest) -> Result<GetReply> {
    let mut file = root.open(key)?;
    let metadata = version::settled(|| Stat::of(&file))?;
    if request.if_match.is_some() && request.if_match != metadata.etag {
        return Err(changed());
    }
    let range = request.range.start.min(metadata.size)..request.range.end.min(metadata.size);
    file.seek(SeekFrom::Start(range.start))?;
    let reading = Reading { file, version: metadata.clone(), left: range.clone() };
    let body = stream::try_unfold(reading, |mut reading| async move {
        if reading.left.is_empty() {
            return Ok(None);
        }
        unblock(move || Ok(Some((reading.next_chunk()?, reading)))).await
    });
    Ok(GetReply::new(metadata, range, body.boxed()))
}

struct Reading {
    file: File,
    version: Metadata,
    left: Range<u64>,
}

impl Reading {
    fn next_chunk(&mut self) -> Result<Bytes> {
        let length = CHUNK.min(self.left.end - self.left.start);
        let mut chunk = Vec::with_capacity(length as usize);
        (&self.file).take(length).read_to_end(&mut chunk)?;
        // A write changes the times before the bytes, so looking afterwards catches one that overlapped.
        let now = Stat::of(&self.file)?.metadata();
        let is_same = now.modified == self.version.modified
            && (self.version.etag.is_none() || now.etag == self.version.etag);
        if !is_same || chunk.len() as u64 != length {
            return Err(changed());
        }
        self.left.start += length;
        Ok(chunk.into())
    }
}

fn changed() -> Error {
    Error::new(ErrorKind::Changed, "the file changed while it was being read")
}

async fn unblock<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Error::new(ErrorKind::Unavailable, format!("file I/O was cut short: {error}")))?
}
