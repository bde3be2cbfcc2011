//! A file being written.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::ready;

use super::Target;
use super::cached::Copy;
use super::spool::Spool;
use super::upload::{Upload, part_size, report};
use crate::location::Shown;
use crate::{ByteStream, Error, ErrorKind, Metadata, Result, WriteOptions};

/// A new version of a file, which nobody sees until [`finish`](Self::finish). Dropping it aborts.
///
/// After a call has failed or was cancelled, the write can only be aborted.
///
/// A local file is built in a `.weir-staging-*` folder, synced and renamed into place. It keeps the old file's
/// permissions, and is written through symbolic links.
#[must_use = "nothing is written until `finish` is called"]
pub struct Writer {
    url: String,
    /// `None` after a failure.
    draft: Option<Draft>,
    position: u64,
}

impl Writer {
    pub(super) fn new(url: &str, draft: Draft) -> Self {
        Self { url: url.to_owned(), position: draft.length, draft: Some(draft) }
    }

    /// Adds `bytes`. This waits only while earlier parts are still being sent.
    pub async fn write(&mut self, bytes: impl Into<Bytes>) -> Result<()> {
        self.write_slice(&bytes.into()).await
    }

    pub(crate) async fn write_slice(&mut self, bytes: &[u8]) -> Result<()> {
        let mut draft = self.take()?;
        if let Err(error) = draft.push(bytes).await {
            return Err(draft.fail(error).await.context(Shown(&self.url)));
        }
        (self.position, self.draft) = (draft.length, Some(draft));
        Ok(())
    }

    /// The size of the file so far.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Publishes the file, and returns once the origin has it.
    ///
    /// After `Unavailable` the outcome is unknown: the origin may have the file.
    pub async fn finish(mut self) -> Result<Metadata> {
        self.take()?.finish().await.map_err(|error| error.context(Shown(&self.url)))
    }

    /// Discards what was written, and waits until the origin has done so too.
    pub async fn abort(self) -> Result<()> {
        let Some(upload) = self.draft.and_then(|draft| draft.upload) else { return Ok(()) };
        upload.abort().await.map_err(|error| error.context(Shown(&self.url)))
    }

    fn take(&mut self) -> Result<Draft> {
        self.draft.take().ok_or_else(|| {
            Error::new(ErrorKind::FailedPrecondition, "an earlier write failed or was cancelled")
                .context(Shown(&self.url))
        })
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("url", &self.url).field("position", &self.position).finish()
    }
}

/// Bytes on their way to an object: one request if they fit in a part, else an upload.
pub(super) struct Draft {
    target: Target,
    options: WriteOptions,
    spool: Spool,
    upload: Option<Upload>,
    /// How many have been handed to the upload.
    parts: u32,
    /// Of those parts, for the cache.
    copy: Option<Copy>,
    length: u64,
}

impl Draft {
    pub(super) fn new(target: Target, options: WriteOptions) -> Self {
        let (spool, copy) = (target.shared.write_budget.spool(), target.empty_copy());
        Self { spool, target, options, upload: None, parts: 0, copy, length: 0 }
    }

    /// Adds all of `body`, or aborts.
    pub(super) async fn extend(mut self, mut body: ByteStream) -> Result<Self> {
        let pushed = async {
            while let Some(chunk) = body.try_next().await? {
                self.push(&chunk).await?;
            }
            Ok(())
        };
        match pushed.await {
            Ok(()) => Ok(self),
            Err(error) => Err(self.fail(error).await),
        }
    }

    async fn push(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let room = part_size(self.parts) - self.spool.len();
            if room == 0 {
                self.send_part().await?;
                continue;
            }
            let (now, later) = bytes.split_at(room.min(bytes.len() as u64) as usize);
            self.spool.push(now).await?;
            self.length += now.len() as u64;
            bytes = later;
        }
        Ok(())
    }

    async fn send_part(&mut self) -> Result<()> {
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(Upload::begin(&self.target, &self.options).await?),
        };
        let payload = self.spool.take()?;
        upload.send(self.parts, ready(Ok(payload.clone()))).await?;
        self.parts += 1;
        self.copy = self.target.add_to_copy(self.copy.take(), &payload).await;
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<Metadata> {
        if self.upload.is_some()
            && let Err(error) = self.send_last_part().await
        {
            return Err(self.fail(error).await);
        }
        let Self { target, options, mut spool, upload, copy, length, .. } = self;
        let (attributes, rest) = (Arc::new(options.attributes.clone()), spool.take()?);
        let copy = if upload.is_none() { target.add_to_copy(copy, &rest).await } else { copy };
        let published = target.change(move |object| async move {
            let Some(mut upload) = upload else { return object.put(rest, &options).await };
            let etag = upload.complete(&options.condition).await;
            report(upload.abort().await);
            Ok(Metadata::file(length, etag?.as_deref()))
        });
        let metadata = published.await?;
        target.cache(metadata.etag.as_deref(), copy);
        Ok(Metadata { attributes: metadata.attributes.or(Some(attributes)), ..metadata })
    }

    async fn send_last_part(&mut self) -> Result<()> {
        self.send_part().await?;
        match &mut self.upload {
            Some(upload) => upload.wait_until_sending(0).await,
            None => Ok(()),
        }
    }

    async fn fail(self, error: Error) -> Error {
        if let Some(upload) = self.upload {
            report(upload.abort().await);
        }
        error
    }
}
