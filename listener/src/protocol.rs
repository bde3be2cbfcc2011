//! Answers the requests of one connection, in HTTP/1 or HTTP/2.

use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::{Limits, Peer};

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// hyper panics on a smaller buffer.
const MIN_HEAD_BYTES: usize = 8192;

pub(super) trait Protocol: Clone + Send + 'static {
    /// Once `drain` ends, the requests under way are the last.
    fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        drain: oneshot::Receiver<()>,
    ) -> impl Future<Output = ()> + Send;
}

#[derive(Clone)]
pub(super) struct Http1<S> {
    builder: http1::Builder,
    service: S,
}

impl<S> Http1<S> {
    pub(super) fn new(service: S, limits: &Limits) -> Self {
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(limits.head_time())
            // One read can overshoot the buffer's limit, so that alone would let a larger head through.
            .max_header_size(limits.head_bytes.max(MIN_HEAD_BYTES))
            .max_buf_size(limits.head_bytes.max(MIN_HEAD_BYTES));
        Self { builder, service }
    }
}

impl<S, B> Protocol for Http1<S>
where
    S: Service<Request<Incoming>, Response = Response<B>, Future: Send, Error: Into<BoxError>>,
    S: Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        drain: oneshot::Receiver<()>,
    ) {
        let Self { builder, service } = self;
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            service.call(request)
        });
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            _ = drain => connection.as_mut().graceful_shutdown(),
        }
        let _ = connection.await;
    }
}

#[derive(Clone)]
pub(super) struct Http2<S> {
    builder: http2::Builder<TokioExecutor>,
    service: S,
    idle_timeout: Duration,
    stall_timeout: Duration,
}

impl<S> Http2<S> {
    pub(super) fn new(service: S, limits: &Limits) -> Self {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_header_list_size(limits.head_bytes.max(MIN_HEAD_BYTES).try_into().unwrap_or(u32::MAX));
        Self { builder, service, idle_timeout: limits.head_time(), stall_timeout: limits.stall_timeout }
    }
}

impl<S, B> Protocol for Http2<S>
where
    S: Service<Request<Incoming>, Response = Response<B>, Future: Send + 'static, Error: Into<BoxError>>,
    S: Clone + Send + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    async fn converse(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        drain: oneshot::Receiver<()>,
    ) {
        let Self { builder, service, idle_timeout, stall_timeout } = self;
        // hyper has no idle timeout for HTTP/2. So each request sets this, and holds a clone while it is answered.
        let was_used = Arc::new(AtomicBool::new(false));
        let activity = Arc::downgrade(&was_used);
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            let (answer, was_used) = (service.call(request), Arc::clone(&was_used));
            async move {
                let response = answer.await;
                was_used.store(true, Relaxed);
                response
            }
        });
        let idle_for = async |period| loop {
            sleep(period).await;
            let was_used = activity.upgrade().is_some_and(|was_used| was_used.swap(false, Relaxed));
            if !was_used && activity.strong_count() <= 1 {
                break;
            }
        };
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            biased;
            _ = &mut connection => return,
            _ = drain => {}
            () = idle_for(idle_timeout) => {}
        }
        connection.as_mut().graceful_shutdown();
        // A client that never greeted us, or that takes no reply, would not end the connection.
        tokio::select! {
            _ = connection => {}
            () = idle_for(stall_timeout) => {}
        }
    }
}
