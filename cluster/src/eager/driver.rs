//! The task that carries one context's queue to its worker, and notices when the worker is gone.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use futures::stream;
use tensorweir_runtime_core::{Error, ErrorKind, Result};
use tokio::time::sleep;
use tonic::Code;

use super::link::Link;
use super::proto::{self, ContextRequest, Empty, EnqueueRequest, Item};
use super::queue::Queue;
use super::settings::Settings;
use super::step::Kind;
use crate::metrics::{MethodMetrics, Outcome};
use crate::rpc::{self, Peer};

/// How long releases wait for a step to ride on.
const FLUSH_DELAY: Duration = Duration::from_millis(10);

#[derive(Debug, Clone)]
pub(super) struct Driver {
    pub(super) link: Arc<Link>,
    pub(super) peer: Peer,
    pub(super) settings: Settings,
}

/// Ends a stream's requests when dropped. The transport owns them, and would keep them and their connection.
struct OpenRequests<'a> {
    link: &'a Link,
    is_open: Arc<AtomicBool>,
}

impl Drop for OpenRequests<'_> {
    fn drop(&mut self) {
        self.link.end_stream(&self.is_open);
    }
}

impl Driver {
    /// Runs until the context is lost.
    pub(super) async fn run(self) {
        let requests = self.peer.metrics().method("StreamingEnqueue");
        let (Err(cause), outcome) = tokio::select! {
            biased;
            broken = self.carry(&requests) => (broken, Outcome::Error),
            never = self.flush_releases() => match never {},
            silent = self.watch() => (silent, Outcome::Timeout),
        };
        let error = cause.context(format_args!("lost the context on {}", self.link.task));
        tracing::warn!("{error}");
        self.peer.metrics().set_up(false);
        self.link.change(|queue| {
            queue.oldest().iter().for_each(|batch| requests.record(outcome, batch.sent.elapsed()));
            queue.lose(error);
        });
    }

    /// Fails unless the worker answers in time, and still has the context.
    pub(super) async fn keep_alive(&self, timeout: Duration) -> Result<()> {
        let request = ContextRequest { context_id: self.link.context_id };
        let reply = self.peer.call::<Empty>(proto::KEEP_ALIVE, &request, Settings::once(timeout)).await;
        reply.map(drop).map_err(|error| match rpc::code(&error) {
            // Older releases call an unknown context an invalid argument.
            Some(Code::InvalidArgument) => {
                Error::new(ErrorKind::Unavailable, error.to_string()).with_original(Arc::new(Code::Aborted))
            }
            _ => error,
        })
    }

    /// A worker answers `KeepAlive` while an op runs, which tells a long op from a frozen process. HTTP/2
    /// pings would too, but gRPC hangs up on a client that pings more often than every five minutes.
    async fn watch(&self) -> Result<Infallible> {
        let pause = (self.settings.timeout / 8).min(self.settings.keep_alive / 4);
        loop {
            sleep(pause).await;
            // The rest of the timeout is left for the error to reach the job.
            if let Err(error) = self.keep_alive(self.settings.timeout / 4 * 3).await
                // While nothing waits for it, a silent worker may come back with its values.
                && (rpc::code(&error) == Some(Code::Aborted) || self.link.inspect(Queue::has_steps))
            {
                return Err(error);
            }
        }
    }

    async fn flush_releases(&self) -> Infallible {
        loop {
            self.link.released.notified().await;
            sleep(FLUSH_DELAY).await;
            self.link.flush();
        }
    }

    /// Opens one stream after another, as each op that fails ends one.
    async fn carry(&self, requests: &MethodMetrics) -> Result<Infallible> {
        loop {
            poll_fn(|context| self.link.poll_due(context.waker())).await;
            let Err(error) = self.stream(requests).await;
            self.recover(error, requests).await?;
        }
    }

    async fn stream(&self, metrics: &MethodMetrics) -> Result<Infallible> {
        let (link, is_open) = (self.link.clone(), Arc::new(AtomicBool::new(true)));
        let _requests = OpenRequests { link: &self.link, is_open: is_open.clone() };
        let requests = stream::poll_fn(move |context| link.poll_request(context, &is_open));
        let mut replies =
            self.peer.stream(proto::STREAMING_ENQUEUE, requests, self.link.max_reply_bytes).await?;
        while let Some(reply) = replies.message().await.map_err(|status| rpc::to_error(&status))? {
            self.peer.metrics().count_received(reply.len() as u64);
            self.link.change(|queue| -> Result<()> {
                let sent = queue.oldest().map(|batch| batch.sent);
                queue.answer(reply)?;
                sent.iter().for_each(|sent| metrics.record(Outcome::Ok, sent.elapsed()));
                Ok(())
            })?;
        }
        Err(Error::new(ErrorKind::Unavailable, "the worker ended the stream"))
    }

    /// Settles the request that a stream ended on. Fails if it cannot be known what the worker has run.
    async fn recover(&self, error: Error, requests: &MethodMetrics) -> Result<()> {
        let (oldest, is_due) = self.link.inspect(|queue| {
            let oldest =
                queue.oldest().map(|batch| (batch.markers().collect(), batch.has_fetch(), batch.sent));
            (oldest, queue.can_send())
        });
        let Some((markers, has_fetch, sent)): Option<(Vec<i64>, _, _)> = oldest else {
            // A stream that breaks while it is idle takes nothing with it.
            return if is_due || error.kind() == ErrorKind::Corrupt { Err(error) } else { Ok(()) };
        };
        let was_refused_here = rpc::code(&error).is_none();
        let done = if !was_refused_here {
            self.keep_alive(self.settings.timeout).await?;
            self.count_markers(&markers).await?
        } else if has_fetch && error.kind() == ErrorKind::OutOfRange {
            markers.len()
        } else {
            return Err(error);
        };
        requests.record(Outcome::Error, sent.elapsed());
        let error = error.context(&self.link.task);
        let Some(failed) = self.link.change(|queue| queue.recover(done, error.clone())) else {
            return Ok(());
        };
        if let Kind::Run(outputs) = failed.kind {
            if outputs == 0 {
                tracing::warn!("{}: {error}", failed.name);
            }
            // A kernel that failed leaves entries for its outputs; an op that was refused leaves none.
            self.release((0..outputs).map(|output| Item::release(failed.id, output))).await?;
        }
        Ok(())
    }

    /// Releases the markers that a failed request has left, which are the first so many.
    async fn count_markers(&self, markers: &[i64]) -> Result<usize> {
        for (count, &marker) in markers.iter().enumerate() {
            if !self.release([Item::release(marker, 0)]).await? {
                // A worker that has forgotten the whole context refuses as well.
                self.keep_alive(self.settings.timeout).await?;
                return Ok(count);
            }
        }
        Ok(markers.len())
    }

    /// Whether the worker had these values.
    async fn release(&self, items: impl IntoIterator<Item = Item>) -> Result<bool> {
        let request = EnqueueRequest::new(self.link.context_id, items);
        match self.peer.call::<Empty>(proto::ENQUEUE, &request, Settings::once(self.settings.timeout)).await {
            Ok(_) => Ok(true),
            Err(error) if rpc::code(&error).is_some() && error.kind() != ErrorKind::Unavailable => Ok(false),
            Err(error) => Err(error),
        }
    }
}
