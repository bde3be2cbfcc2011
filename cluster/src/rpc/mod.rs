//! gRPC calls with a deadline, bounded retries, a limit on replies, and metrics.

mod codec;
mod io;
mod screen;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::Stream;
use http::uri::{Authority, PathAndQuery};
use prost::Message;
use tensorweir_runtime_core::{Error, ErrorKind, Result};
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic::{Request, Status, Streaming};

pub(crate) use self::codec::Raw;
pub(crate) use self::io::Io;
use self::screen::Screened;
pub(crate) use self::status::{code, to_error};
use crate::metrics::{Outcome, PeerMetrics};

/// The most that a protocol buffer can hold.
pub(crate) const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;
/// Large enough that flow control does not slow one large tensor down.
const WINDOW_BYTES: u32 = 16 << 20;
const FRAME_BYTES: u32 = 1 << 20;

/// The bounds of one call.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// For each attempt, connecting included.
    pub(crate) timeout: Duration,
    /// Further attempts after an [`ErrorKind::Unavailable`]. Only for calls that are safe to repeat.
    pub(crate) retries: u32,
    pub(crate) max_reply_bytes: usize,
}

/// One server. It is dialled on first use, and again after the connection broke. Clones share the connection.
#[derive(Debug, Clone)]
pub(crate) struct Peer {
    address: Arc<str>,
    channel: Screened,
    metrics: PeerMetrics,
}

impl Peer {
    /// `address` is `host:port`, with or without `grpc://`. The connection lives on `runtime`.
    pub(crate) fn new(runtime: &tokio::runtime::Handle, address: &str, metrics: PeerMetrics) -> Result<Self> {
        let address = host_and_port(address)?;
        let endpoint = Endpoint::from_shared(format!("http://{address}"))
            .map_err(|error| Error::new(ErrorKind::Invalid, format!("cannot use {address:?}: {error}")))?
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        let _context = runtime.enter();
        Ok(Self { address: address.into(), channel: Screened(endpoint.connect_lazy()), metrics })
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn metrics(&self) -> &PeerMetrics {
        &self.metrics
    }

    /// Calls `path`, such as `/tensorflow.data.WorkerService/GetElement`. Errors name the method and the
    /// address. Dropping the future cancels the call.
    pub(crate) async fn call<R: Message + Default>(
        &self,
        path: &'static str,
        request: &impl Message,
        limits: Limits,
    ) -> Result<R> {
        let request = encode(request);
        self.call_with(path, || request.clone(), limits).await
    }

    /// As [`call`](Self::call), with a serialized request that is made anew for each attempt.
    pub(crate) async fn call_with<R: Message + Default>(
        &self,
        path: &'static str,
        mut request: impl FnMut() -> Bytes,
        limits: Limits,
    ) -> Result<R> {
        let method = path.rsplit('/').next().unwrap_or(path);
        let metrics = self.metrics.method(method);
        let mut retries = 0;
        loop {
            let start = Instant::now();
            let attempt = self.attempt(path, request(), limits.max_reply_bytes);
            let (outcome, result) = match tokio::time::timeout(limits.timeout, attempt).await {
                Ok(Ok(reply)) => (Outcome::Ok, Ok(reply)),
                Ok(Err(error)) => (Outcome::Error, Err(error)),
                Err(_) => (Outcome::Timeout, Err(timed_out(limits.timeout))),
            };
            metrics.record(outcome, start.elapsed());
            let unavailable = matches!(&result, Err(error) if error.kind() == ErrorKind::Unavailable);
            self.metrics.set_up(!unavailable);
            if !unavailable || retries == limits.retries {
                return result.map_err(|error| match retries {
                    0 => error.context(format_args!("{method} at {}", self.address)),
                    _ => error.context(format_args!("{method} at {}, after {retries} retries", self.address)),
                });
            }
            tokio::time::sleep(backoff(retries)).await;
            self.metrics.retries.increment();
            retries += 1;
        }
    }

    async fn attempt<R: Message + Default>(
        &self,
        path: &'static str,
        request: Bytes,
        limit: usize,
    ) -> Result<R> {
        let mut client = self.client(limit).await?;
        self.metrics.sent.increment_by(request.len() as u64);
        let reply = client.unary(Request::new(request), PathAndQuery::from_static(path), Raw).await;
        let reply = reply.map_err(|status| to_error(&status))?.into_inner();
        self.metrics.count_received(reply.len() as u64);
        R::decode(reply).map_err(malformed)
    }

    /// Opens a stream in both directions. The caller counts its messages and bounds its time.
    pub(crate) async fn stream(
        &self,
        path: &'static str,
        requests: impl Stream<Item = Bytes> + Send + 'static,
        max_reply_bytes: usize,
    ) -> Result<Streaming<Bytes>> {
        let mut client = self.client(max_reply_bytes).await?;
        let replies = client.streaming(Request::new(requests), PathAndQuery::from_static(path), Raw).await;
        Ok(replies.map_err(|status| to_error(&status))?.into_inner())
    }

    async fn client(&self, max_reply_bytes: usize) -> Result<Grpc<Screened>> {
        let mut client = Grpc::new(self.channel.clone()).max_decoding_message_size(max_reply_bytes);
        client.ready().await.map_err(|error| to_error(&Status::from_error(error.into())))?;
        Ok(client)
    }
}

pub(crate) fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}

/// The pause before a retry, of which `earlier` have been made: 50 ms, doubling up to 1 s, and up to a
/// quarter more so that clients do not return in step.
pub(crate) fn backoff(earlier: u32) -> Duration {
    Duration::from_millis((50 << earlier.min(5)).min(1000)).mul_f64(1.0 + fastrand::f64() / 4.0)
}

pub(crate) fn timed_out(timeout: Duration) -> Error {
    Error::new(ErrorKind::Unavailable, format!("no answer within {timeout:?}"))
}

pub(crate) fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("the reply is malformed: {cause}"))
}

/// Checks an address, and takes `grpc://` off it.
pub(crate) fn host_and_port(address: &str) -> Result<&str> {
    if address.contains('@') {
        // Not echoed: what stands before the `@` may be a password.
        return Err(Error::new(ErrorKind::Invalid, "an address is host:port, and takes no user or password"));
    }
    let bare = address.strip_prefix("grpc://").unwrap_or(address);
    match bare.parse::<Authority>() {
        Ok(parts) if !parts.host().is_empty() && parts.port_u16().is_some_and(|port| port != 0) => Ok(bare),
        _ => Err(Error::new(ErrorKind::Invalid, format!("the address {address:?} is not host:port"))),
    }
}
