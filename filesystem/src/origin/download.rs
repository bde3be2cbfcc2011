//! One range of one version, over as many requests as it takes.

use std::future::pending;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, Sleep, sleep_until};

use super::hedge::Pace;
use super::metrics::{Attempt, Phase};
use super::retry::{Retry, silence, within};
use super::{Call, Object, Origin};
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
    hedge_timer: Timer,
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
        let (pace, hedge_timer) = (object.origin.pace(), Timer::default());
        Self { object, version, wanted, begun: false, body, pace, hedge_timer, rival: None }
    }

    pub(super) fn into_stream(self) -> ByteStream {
        let origin = Arc::clone(&self.object.origin);
        let (metrics, job, mut busy) = (Arc::clone(&origin.metrics), self.object.job.clone(), None);
        let mut chunks = Box::pin(stream::try_unfold((self, origin), |(mut download, origin)| async move {
            Ok(download.next_chunk(&origin).await?.map(|chunk| (chunk, (download, origin))))
        }));
        let timed = stream::poll_fn(move |cx| {
            let next = chunks.poll_next_unpin(cx);
            // The origin counts as busy only while the reader waits for it. So a reader who pauses does not make
            // it look slow, and a chunk that is there already takes no lock.
            busy = next.is_pending().then(|| busy.take().unwrap_or_else(|| metrics.busy(job.as_ref())));
            next
        });
        timed.boxed()
    }

    /// Each chunk has retries of its own, so a download that moves is never given up.
    async fn next_chunk(&mut self, origin: &Origin) -> Result<Option<Bytes>> {
        if self.wanted.is_empty() {
            return Ok(None);
        }
        let mut retry = Retry::new();
        loop {
            match self.advance(origin, &retry).await {
                Ok(chunk) => return Ok(Some(chunk)),
                // Nothing would show that a second reply continues the first.
                Err(failure) if self.begun && self.version.strong_etag().is_none() => {
                    return Err(failure.error);
                }
                Err(failure) => {
                    let _pause = origin.metrics.backing_off(self.object.job.as_ref());
                    retry.after(failure, origin).await?;
                }
            }
        }
    }

    /// Sends the request for all that is still wanted.
    async fn connect(&mut self, origin: &Origin, retry: &Retry) -> Result<Body, Failure> {
        (self.rival, self.pace) = (None, origin.pace());
        let (object, version, range) = (&self.object, &self.version, &self.wanted);
        let call = retry.next(Call::get(object, range));
        let (reply, attempt) = origin.raced(call, || request(object, version, range.clone())).await?;
        let body = Body::accept(reply, attempt, version, range.start)?;
        origin.note_range(range, &body.left, version.size);
        Ok(body)
    }

    async fn advance(&mut self, origin: &Origin, retry: &Retry) -> Result<Bytes, Failure> {
        let mut body = match self.body.take() {
            Some(body) => body,
            // Boxed, since this future is large and the one around it is made anew for each chunk.
            None => Box::pin(self.connect(origin, retry)).await?,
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
            origin.metrics.lost(self.object.job.as_ref(), asked.elapsed(), failure);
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
                self.hedge_timer.wait(slack.unwrap_or(Duration::MAX)).await;
                self.object.origin.pay_for_hedge(Phase::Body).await;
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

/// Asks for `version` as the current one, and by its id if one is known or can be found.
///
/// A lock is made for versions that may have been replaced, so it tries the id first. Anyone else does so only once
/// the file has changed, since reading by id takes a further right.
async fn request(object: &Object, version: &Metadata, range: Range<u64>) -> Result<GetReply, Failure> {
    let (origin, is_locked) = (&object.origin, object.is_locked());
    let get = async |version_id: Option<&str>| {
        let (if_match, version_id) =
            (version.strong_etag().map(str::to_owned), version_id.map(str::to_owned));
        let request = GetRequest { range: range.clone(), if_match, version_id };
        match within(origin.retry.idle_timeout, object.backend().get(object.key(), &request)).await {
            Ok(reply) if version.contradicts(&reply.metadata) => Err(changed("changed")),
            Err(failure) if matches!(failure.error.kind(), ErrorKind::Changed | ErrorKind::OutOfRange) => {
                Err(changed("changed"))
            }
            Err(failure) if failure.error.kind() == ErrorKind::NotFound => Err(changed("was deleted")),
            outcome => outcome,
        }
    };
    let id = version.version_id.as_deref().filter(|_| version.strong_etag().is_some());
    let is_unavailable = |failure: &Failure| failure.error.kind() == ErrorKind::Unavailable;

    let mut by_id = None;
    if is_locked && id.is_some() {
        match get(id).await {
            Err(failure) if !is_unavailable(&failure) => by_id = Some(failure),
            outcome => return outcome,
        }
    }
    let as_current = match get(None).await {
        Err(failure) if failure.error.kind() == ErrorKind::Changed => failure,
        outcome => return outcome,
    };
    if by_id.is_none() {
        let outcome = async {
            let found = match (id, version.strong_etag()) {
                (None, Some(etag)) => {
                    within(origin.retry.idle_timeout, object.backend().find_version(object.key(), etag))
                        .await?
                }
                _ => id.map(str::to_owned),
            };
            get(Some(&found.ok_or_else(|| changed("changed"))?)).await
        };
        match outcome.await {
            // A reader without a lock does better to open the new version than to wait for the old.
            Err(failure) if !(is_locked && is_unavailable(&failure)) => by_id = id.and(Some(failure)),
            outcome => return outcome,
        }
    }
    if !is_locked {
        return Err(as_current);
    }
    let message = match by_id.filter(|failure| failure.error.kind() != ErrorKind::Changed) {
        Some(Failure { error, .. }) => {
            format!("the version in the lock has been replaced, and cannot be read by its id: {error}")
        }
        None => "the version in the lock is gone from the origin".to_owned(),
    };
    Err(Error::new(ErrorKind::Changed, message).into())
}

async fn rival(object: Object, version: Arc<Metadata>, range: Range<u64>) -> Option<Body> {
    let (start, call) = (range.start, Call::get(&object, &range));
    let (reply, attempt) =
        object.origin.attempt(call, request(&object, &version, range.clone())).await.ok()?;
    // A server that ignores ranges would start over.
    Body::accept(reply, attempt, &version, start).ok().filter(|body| body.left.start == start)
}

/// The body of one reply.
pub(super) struct Body {
    chunks: ByteStream,
    /// What the reply has yet to send.
    left: Range<u64>,
    attempt: Attempt,
    idle_timer: Timer,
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
            return Ok(Self { chunks: reply.body, left: reply.range, attempt, idle_timer: Timer::default() });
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
            if part == (start..self.left.start) {
                return Ok(chunk);
            }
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
        let chunk: Result<_> = tokio::select! {
            biased;
            chunk = next => chunk,
            () = self.idle_timer.wait(idle) => return Err(silence(idle)),
        };
        let Some(chunk) = chunk? else { return Ok(None) };
        self.attempt.received(chunk.len());
        if chunk.len() as u64 > self.left.end - self.left.start {
            return Err(corrupt("the origin sent more bytes than it announced".to_owned()));
        }
        self.left.start += chunk.len() as u64;
        Ok(Some(chunk))
    }
}

/// One timer for all chunks of a download. Putting a timer off takes no lock, unlike adding and removing one.
#[derive(Default)]
struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    async fn wait(&mut self, time: Duration) {
        let Some(deadline) = Instant::now().checked_add(time) else { return pending().await };
        let sleep = self.0.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        sleep.as_mut().reset(deadline);
        sleep.await;
    }
}

fn changed(how: &str) -> Failure {
    Error::new(ErrorKind::Changed, format!("the file {how} after it was opened")).into()
}

fn corrupt(message: String) -> Failure {
    Error::new(ErrorKind::Corrupt, message).into()
}
