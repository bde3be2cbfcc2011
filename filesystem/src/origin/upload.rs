//! Requests that change an origin.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;

use super::metrics::Operation;
use super::progress::Progress;
use super::retry::{Retry, within};
use super::{Call, Object};
use crate::backend::{Failure, Part, Payload, S3Checksums, S3Copy, S3Reply, S3Request, WriteBackend};
use crate::{Condition, Error, ErrorKind, Metadata, Result, WriteOptions};

/// The HTTP client does not show how far a request's body has got. So a request gets one more idle timeout for
/// each so many bytes, which by default lets it be as slow as 13 kB/s.
const BYTES_PER_TIMEOUT: usize = 128 << 10;
/// Idle timeouts for a server that is copying or joining gigabytes.
const SERVER_WORK: u32 = 90;

/// What it means if a request is refused after an attempt whose reply was lost.
#[derive(Clone, Copy, PartialEq)]
enum Repeat {
    /// The same as at first.
    Harmless,
    /// Perhaps only that the earlier attempt succeeded.
    Ambiguous,
}

impl Object {
    pub(crate) fn idle_timeout(&self) -> Duration {
        self.origin.retry.idle_timeout
    }

    pub(crate) fn shares_bucket(&self, other: &Self) -> bool {
        self.namespace() == other.namespace()
    }

    /// Whether one request can reach both, as a copy on the server must.
    pub(crate) fn shares_credentials(&self, other: &Self) -> bool {
        self.origin.own_backend(self.key()).map(Arc::as_ptr).map(<*const _>::cast::<()>)
            == other.origin.own_backend(other.key()).map(Arc::as_ptr).map(<*const _>::cast::<()>)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        self.shares_bucket(other) && self.key() == other.key()
    }

    /// Fails if the origin is read-only.
    pub(crate) async fn has_directories(&self) -> Result<bool> {
        Ok(self.writable().await?.has_directories())
    }

    pub(crate) async fn put(&self, payload: Payload, options: &WriteOptions) -> Result<Metadata> {
        let repeat =
            if options.condition == Condition::Always { Repeat::Harmless } else { Repeat::Ambiguous };
        let put = self.send(Operation::Put, patience_for(&payload), repeat, |to| {
            to.put(self.key(), payload.clone(), options)
        });
        self.progress().advance(&self.url, "", 0);
        let outcome = put.await;
        self.progress().end(&self.url, "");
        outcome.inspect_err(|error| self.note_failure(error))
    }

    /// Shows on the dashboard that a write of it has failed.
    pub(crate) fn note_failure(&self, error: &Error) {
        self.progress().fail(&self.url, error);
    }

    fn progress(&self) -> &Progress {
        &self.origin.metrics.uploads
    }

    /// Deletes `keys` of this object's bucket with one request, and gives those that were refused.
    pub(crate) async fn delete_many(&self, keys: &[&str]) -> Result<Vec<(String, Error)>> {
        self.send(Operation::Delete, SERVER_WORK, Repeat::Harmless, |to| to.delete_many(keys)).await
    }

    pub(crate) async fn delete(&self) -> Result<()> {
        self.send(Operation::Delete, 1, Repeat::Harmless, |to| to.delete(self.key())).await
    }

    pub(crate) async fn delete_tree(&self) -> Result<()> {
        self.send(Operation::Delete, SERVER_WORK, Repeat::Harmless, |to| to.delete_tree(self.key())).await
    }

    pub(crate) async fn copy_to(&self, target: &Self, size: u64) -> Result<()> {
        self.send(Operation::Copy, SERVER_WORK, Repeat::Harmless, |to| {
            to.copy(self.key(), target.key(), size)
        })
        .await
    }

    pub(crate) async fn copy_from_s3(&self, copy: &S3Copy) -> Result<Option<String>> {
        self.send(Operation::Copy, SERVER_WORK, Repeat::Harmless, |to| to.copy_with(copy, self.key())).await
    }

    /// Sends a request about `key` with the credentials of this object.
    pub(crate) async fn relay(&self, key: &str, request: &S3Request) -> Result<S3Reply> {
        let (operation, timeouts) = match request.method {
            "GET" | "HEAD" => (Operation::Head, 1),
            _ => (Operation::Put, SERVER_WORK),
        };
        self.send(operation, timeouts, Repeat::Harmless, |to| to.relay(key, request)).await
    }

    pub(crate) async fn rename_to(&self, target: &Self) -> Result<()> {
        self.send(Operation::Copy, SERVER_WORK, Repeat::Ambiguous, |to| to.rename(self.key(), target.key()))
            .await
    }

    pub(crate) async fn begin_upload(&self, options: &WriteOptions) -> Result<String> {
        let begun =
            self.send(Operation::Put, 1, Repeat::Harmless, |to| to.begin_upload_with(self.key(), options));
        let id = begun.await.inspect_err(|error| self.note_failure(error))?;
        self.progress().advance(&self.url, &id, 0);
        Ok(id)
    }

    pub(crate) async fn put_part(&self, id: &str, part: &Part) -> Result<String> {
        let timeouts = patience_for(&part.payload);
        let sent =
            self.send(Operation::Put, timeouts, Repeat::Harmless, |to| to.put_part(self.key(), id, part));
        let etag = sent.await.inspect_err(|error| self.note_failure(error))?;
        self.progress().advance(&self.url, id, part.payload.content_length() as u64);
        Ok(etag)
    }

    pub(crate) async fn complete_upload(
        &self,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
        checksums: &S3Checksums,
    ) -> Result<Option<String>> {
        self.send(Operation::Put, SERVER_WORK, Repeat::Ambiguous, |to| {
            to.complete_upload_with(self.key(), id, parts, condition, checksums)
        })
        .await
        .inspect(|_| self.progress().end(&self.url, id))
        .inspect_err(|error| self.note_failure(error))
    }

    pub(crate) async fn abort_upload(&self, id: &str) -> Result<()> {
        self.progress().end(&self.url, id);
        self.send(Operation::Delete, 3, Repeat::Harmless, |to| to.abort_upload(self.key(), id)).await
    }

    async fn writable(&self) -> Result<&dyn WriteBackend> {
        let mut retry = Retry::new();
        loop {
            match within(self.idle_timeout(), self.backend().writable()).await {
                Ok(backend) => return Ok(backend),
                Err(failure) => retry.after(failure, &self.origin).await?,
            }
        }
    }

    async fn send<'a, T>(
        &'a self,
        operation: Operation,
        timeouts: u32,
        repeat: Repeat,
        request: impl Fn(&'a dyn WriteBackend) -> BoxFuture<'a, Result<T, Failure>>,
    ) -> Result<T> {
        let backend = self.writable().await?;
        // Work on a disk cannot be cancelled, so a second attempt would only run beside the first.
        let limit = if backend.has_directories() {
            Duration::MAX
        } else {
            self.idle_timeout().saturating_mul(timeouts)
        };
        let (mut retry, mut in_doubt) = (None::<Retry>, false);
        loop {
            let first = Call::on(operation, self);
            let call = retry.as_ref().map_or(first, |retry| retry.next(first));
            let failure = match self.origin.attempt(call, within(limit, request(backend))).await {
                Ok((answer, _)) => return Ok(answer),
                Err(failure) => failure,
            };
            match failure.error.kind() {
                // Azure calls a list of blocks invalid once it has joined them.
                ErrorKind::Changed | ErrorKind::AlreadyExists | ErrorKind::NotFound | ErrorKind::Invalid
                    if in_doubt =>
                {
                    let doubt =
                        "the write may have succeeded, since its reply was lost and its repeat refused";
                    return Err(Error::new(ErrorKind::Unavailable, format!("{doubt}: {}", failure.error)));
                }
                _ => in_doubt |= repeat == Repeat::Ambiguous && !failure.is_turned_away,
            }
            // The window opens at the first failure, as one long request would use it up.
            retry.get_or_insert_with(Retry::new).after(failure, &self.origin).await?;
        }
    }
}

fn patience_for(payload: &Payload) -> u32 {
    u32::try_from(1 + payload.content_length().div_ceil(BYTES_PER_TIMEOUT)).unwrap_or(u32::MAX)
}
