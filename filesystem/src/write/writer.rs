//! A file being written.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::spool::Spool;
use super::unfinished::WriteGuard;
use super::{MAX_PARTS, Target, cut_short};
use crate::backend::{Part, Payload};
use crate::location::Shown;
use crate::origin::Object;
use crate::{ByteStream, Condition, Error, ErrorKind, Metadata, Result, WriteOptions};

const PARALLEL_PARTS: usize = 4;

/// How long an abort waits for the parts being sent. It is short, since the process may have been told to stop.
const LANDING_TIME: Duration = Duration::from_secs(2);

/// The largest part that every cloud takes: Azure's limit.
const MAX_BLOCK: u64 = 4000 << 20;

/// Parts start at 8 MiB and double every thousand, so that 10,000 of them hold more than S3's 5 TiB.
fn part_size(parts_before: u32) -> u64 {
    MAX_BLOCK.min((8 << 20) << (parts_before / 1000))
}

/// A new version of a file, which nobody sees until [`finish`](Self::finish). Dropping it aborts.
///
/// After a call has failed or was cancelled, the write can only be aborted.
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
    length: u64,
}

impl Draft {
    pub(super) fn new(target: Target, options: WriteOptions) -> Self {
        Self { spool: target.shared.write_budget.spool(), target, options, upload: None, length: 0 }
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
            let room = part_size(self.upload.as_ref().map_or(0, |upload| upload.parts)) - self.spool.len();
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
        upload.send(self.length - self.spool.len(), self.spool.take()?).await
    }

    pub(super) async fn finish(mut self) -> Result<Metadata> {
        if self.upload.is_some()
            && let Err(error) = self.send_last_part().await
        {
            return Err(self.fail(error).await);
        }
        let Self { target, options, mut spool, upload, length } = self;
        let attributes = Arc::new(options.attributes.clone());
        let published = target.change(move |object| async move {
            match upload {
                Some(upload) => {
                    Ok(Metadata::file(length, upload.complete(&options.condition).await?.as_deref()))
                }
                None => object.put(spool.take()?, &options).await,
            }
        });
        let metadata = published.await?;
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

/// An upload in parts, which is aborted unless it is completed.
struct Upload {
    object: Object,
    /// Empty once there is nothing left to abort.
    id: String,
    parts: u32,
    sending: JoinSet<Result<(u32, String)>>,
    sent: Vec<(u32, String)>,
    runtime: Handle,
    guard: WriteGuard,
}

impl Upload {
    /// On a task of its own, so that an id which arrives after the caller has gone is still aborted.
    async fn begin(target: &Target, options: &WriteOptions) -> Result<Self> {
        let (object, options) = (target.object.clone(), options.clone());
        let guard = target.shared.write_budget.unfinished.begin();
        let begun = tokio::spawn(async move {
            let id = object.begin_upload(&options).await?;
            Ok(Self {
                object,
                id,
                parts: 0,
                sending: JoinSet::new(),
                sent: Vec::new(),
                runtime: Handle::current(),
                guard,
            })
        });
        begun.await.map_err(cut_short)?
    }

    async fn send(&mut self, offset: u64, payload: Payload) -> Result<()> {
        if self.parts == MAX_PARTS {
            return Err(Error::new(ErrorKind::Invalid, "the file is too large for 10,000 parts"));
        }
        self.wait_until_sending(PARALLEL_PARTS - 1).await?;
        self.parts += 1;
        let (object, id) = (self.object.clone(), self.id.clone());
        let part = Part { number: self.parts, offset: Some(offset), payload, s3_headers: Default::default() };
        self.sending.spawn(async move { Ok((part.number, object.put_part(&id, &part).await?)) });
        Ok(())
    }

    async fn wait_until_sending(&mut self, at_most: usize) -> Result<()> {
        while self.sending.len() > at_most
            && let Some(part) = self.sending.join_next().await
        {
            self.sent.push(part.map_err(cut_short)??);
        }
        Ok(())
    }

    async fn complete(mut self, condition: &Condition) -> Result<Option<String>> {
        self.sent.sort_unstable();
        let outcome = self.object.complete_upload(&self.id, &self.sent, condition, &Default::default()).await;
        match outcome {
            Ok(_) => self.id.clear(),
            Err(_) => report(self.abort().await),
        }
        outcome
    }

    async fn abort(mut self) -> Result<()> {
        let discard = self.discard();
        self.runtime.spawn(discard).await.map_err(cut_short)?
    }

    fn discard(&mut self) -> impl Future<Output = Result<()>> + use<> {
        let (object, id) = (self.object.clone(), std::mem::take(&mut self.id));
        let (mut sending, guard) = (std::mem::take(&mut self.sending), self.guard.clone());
        async move {
            let _guard = guard;
            // A part that lands after the abort may outlive it.
            let landed = async { while sending.join_next().await.is_some() {} };
            let _ = tokio::time::timeout(LANDING_TIME, landed).await;
            sending.shutdown().await;
            match object.abort_upload(&id).await {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    Err(error.context(format_args!("cannot abort the upload {id}")))
                }
                _ => Ok(()),
            }
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if !self.id.is_empty() {
            let discard = self.discard();
            self.runtime.spawn(async { report(discard.await) });
        }
    }
}

/// For an abort whose failure no caller will see.
fn report(outcome: Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!("{error}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_grow_to_hold_the_largest_object() {
        assert!((0..MAX_PARTS).map(part_size).sum::<u64>() > 5 << 40);
        assert!((0..MAX_PARTS).map(part_size).all(|size| (5 << 20..=4000 << 20).contains(&size)));
    }
}
