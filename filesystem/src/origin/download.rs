//! One range of one version, over as many requests as it takes.

use std::future::pending;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use tokio::time::Instant;

use super::Object;
use super::hedge::Pace;
use super::metrics::{Attempt, Operation, Phase};
use super::retry::{Retry, within};
use crate::backend::{Failure, GetReply, GetRequest};
use crate::{ByteStream, Error, ErrorKind, Metadata, Result};

pub(super) struct Download {
    object: Object,
    version: Arc<Metadata>,
    /// What the reader has yet to get.
    wanted: Range<u64>,
    begun: bool,
    body: Option<Body>,
    pace: Pace,
    /// The request that races `body`.
    rival: Option<BoxFuture<'static, Option<Body>>>,
}

impl Download {
    pub(super) fn new(
        object: Object,
        version: Arc<Metadata>,
        wanted: Range<u64>,
        body: Option<Body>,
    ) -> Self {
        if let Some(body) = &body {
            object.origin.note_range(&wanted, &body.left, version.size);
        }
        Self { pace: object.origin.pace(), object, version, wanted, begun: false, body, rival: None }
    }

    pub(super) fn into_stream(self) -> ByteStream {
        let chunks = stream::try_unfold(self, |mut download| async move {
            Ok(download.next_chunk().await?.map(|chunk| (chunk, download)))
        });
        chunks.boxed()
    }

    /// Each chunk has retries of its own, so a download that moves is never given up.
    async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        if self.wanted.is_empty() {
            return Ok(None);
        }
        let mut retry = Retry::new();
        // For each chunk, so that a reader who pauses does not make the origin look busy.
        let _busy = self.object.origin.metrics.busy();
        loop {
            match self.advance().await {
                Ok(chunk) => return Ok(Some(chunk)),
                // Nothing would show that a second reply continues the first.
                Err(failure) if self.begun && self.version.strong_etag().is_none() => {
                    return Err(failure.error);
                }
                Err(failure) => {
                    let _pause = self.object.origin.metrics.backing_off();
                    retry.after(failure, &self.object.origin).await?;
                }
            }
        }
    }

    async fn advance(&mut self) -> Result<Bytes, Failure> {
        let origin = Arc::clone(&self.object.origin);
        let mut body = match self.body.take() {
            Some(body) => body,
            None => {
                (self.rival, self.pace) = (None, origin.pace());
                let (object, version, range) = (&self.object, &self.version, &self.wanted);
                let (reply, attempt) =
                    origin.raced(Operation::Get, || request(object, version, range.clone())).await?;
                let body = Body::accept(reply, attempt, version, range.start)?;
                origin.note_range(range, &body.left, version.size);
                body
            }
        };
        let (wanted, mut asked) = (self.wanted.clone(), Instant::now());
        let chunk = loop {
            let successor = tokio::select! {
                biased;
                chunk = body.next(&wanted, origin.retry.idle_timeout) => break chunk,
                successor = self.overtake() => successor,
            };
            origin.metrics.hedge_won(Phase::Body);
            (body, self.pace, asked) = (successor, origin.pace(), Instant::now());
        };
        let chunk = chunk.inspect_err(|failure| {
            body.attempt.failed(failure);
            origin.metrics.lost(asked.elapsed(), failure);
        })?;
        self.pace.received(chunk.len(), asked.elapsed());
        self.wanted.start += chunk.len() as u64;
        self.begun = true;
        if self.wanted.is_empty() || body.left.is_empty() {
            origin.finished(&self.pace);
            self.rival = None;
        } else {
            self.body = Some(body);
        }
        Ok(chunk)
    }

    /// A second body for the rest, once the first has fallen behind. The request for it outlives this call, so
    /// that it also overtakes a body which trickles.
    async fn overtake(&mut self) -> Body {
        let rival = match &mut self.rival {
            Some(rival) => rival,
            none => {
                let slack = self.pace.slack().filter(|_| self.version.strong_etag().is_some());
                self.object.origin.hedge_due(slack, Phase::Body).await;
                none.insert(
                    rival(self.object.clone(), Arc::clone(&self.version), self.wanted.clone()).boxed(),
                )
            }
        };
        let body = rival.await;
        // One that is of no use stays as a rival that never answers, so that the origin is not asked again.
        self.rival = Some(pending().boxed());
        let Some(body) = body.filter(|body| body.left.contains(&self.wanted.start)) else {
            return pending().await;
        };
        self.rival = None;
        body
    }
}

async fn request(object: &Object, version: &Metadata, range: Range<u64>) -> Result<GetReply, Failure> {
    let origin = &object.origin;
    let request = GetRequest { range, if_match: version.strong_etag().map(str::to_owned) };
    let reply = within(origin.retry.idle_timeout, origin.backend.get(object.key(), &request)).await;
    reply.map_err(|failure| match failure.error.kind() {
        ErrorKind::Changed | ErrorKind::OutOfRange => changed("changed"),
        ErrorKind::NotFound => changed("was deleted"),
        _ => failure,
    })
}

async fn rival(object: Object, version: Arc<Metadata>, range: Range<u64>) -> Option<Body> {
    let start = range.start;
    let (reply, attempt) =
        object.origin.attempt(Operation::Get, request(&object, &version, range)).await.ok()?;
    // A server that ignores ranges would start over.
    Body::accept(reply, attempt, &version, start).ok().filter(|body| body.left.start == start)
}

/// The body of one reply.
pub(super) struct Body {
    chunks: ByteStream,
    /// What the reply has yet to send.
    left: Range<u64>,
    attempt: Attempt,
}

impl Body {
    /// Checks that `reply` is of `version` and holds the byte at `start`: servers ignore conditions and ranges.
    pub(super) fn accept(
        reply: GetReply,
        mut attempt: Attempt,
        version: &Metadata,
        start: u64,
    ) -> Result<Self, Failure> {
        let failure = if version.contradicts(&reply.metadata) {
            changed("changed")
        } else if !reply.range.contains(&start) || reply.range.end > version.size {
            corrupt(format!("asked for byte {start} of {}, the origin sent {:?}", version.size, reply.range))
        } else {
            return Ok(Self { chunks: reply.body, left: reply.range, attempt });
        };
        attempt.failed(&failure);
        Err(failure)
    }

    /// The next bytes of `wanted`, at least one.
    async fn next(&mut self, wanted: &Range<u64>, idle: Duration) -> Result<Bytes, Failure> {
        loop {
            let start = self.left.start;
            let Some(chunk) = self.receive(idle).await? else {
                let message = format!("the reply ended {} bytes early", self.left.end - start);
                return Err(Error::new(ErrorKind::Unavailable, message).into());
            };
            // Seeing the end shows a body that is too long, and frees the connection for reuse.
            if self.left.is_empty()
                && let Err(failure) = self.receive(idle).await
                && failure.error.kind() != ErrorKind::Unavailable
            {
                return Err(failure);
            }
            let part = wanted.start.max(start)..wanted.end.min(self.left.start);
            if !part.is_empty() {
                return Ok(chunk.slice((part.start - start) as usize..(part.end - start) as usize));
            }
        }
    }

    async fn receive(&mut self, idle: Duration) -> Result<Option<Bytes>, Failure> {
        let next = async {
            loop {
                match self.chunks.next().await.transpose()? {
                    Some(chunk) if chunk.is_empty() => tokio::task::coop::consume_budget().await,
                    chunk => return Ok(chunk),
                }
            }
        };
        let Some(chunk) = within(idle, next).await? else { return Ok(None) };
        self.attempt.received(chunk.len());
        if chunk.len() as u64 > self.left.end - self.left.start {
            return Err(corrupt("the origin sent more bytes than it announced".to_owned()));
        }
        self.left.start += chunk.len() as u64;
        Ok(Some(chunk))
    }
}

fn changed(how: &str) -> Failure {
    Error::new(ErrorKind::Changed, format!("the file {how} after it was opened")).into()
}

fn corrupt(message: String) -> Failure {
    Error::new(ErrorKind::Corrupt, message).into()
}
