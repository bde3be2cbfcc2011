//! S3 over a filesystem.

mod access;
mod auth;
mod buckets;
mod builder;
mod conditions;
mod error;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod fuzz;
mod list;
mod metrics;
mod object;
mod range;
mod relay;
mod reply;
mod request;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use http::header::{CONNECTION, HOST, RANGE, VIA};
use http::{HeaderName, HeaderValue, Method, Request, StatusCode};
use hyper::body::{Body, Incoming};
use tensorweir_filesystem::readers::Readers;
use tensorweir_filesystem::{Error, FileSystem};
use tensorweir_listener::{AllowedHosts, Peer};
use tensorweir_monitoring::jobs::Client;
use tensorweir_monitoring::trace;
use tracing::Instrument;

use self::access::Audience;
use self::auth::{Keys, Verified};
use self::buckets::{Bucket, Buckets};
pub use self::builder::{S3Endpoint, S3EndpointBuilder};
use self::error::Fault;
use self::metrics::{Metrics, Operation};
use self::reply::Reply;
use self::request::Call;

const RESOURCE_POLICY: HeaderName = HeaderName::from_static("cross-origin-resource-policy");

/// What all connections share.
#[derive(Debug)]
struct Endpoint {
    fs: FileSystem,
    buckets: Buckets,
    hosts: AllowedHosts,
    audience: Audience,
    keys: Option<Keys>,
    allow_writes: bool,
    /// The buckets for which that is decided otherwise.
    allow_writes_to: BTreeMap<String, bool>,
    scheme: &'static str,
    body_limits: write::BodyLimits,
    receipts: write::Receipts,
    readers: Readers,
    metrics: std::sync::Arc<Metrics>,
}

impl Endpoint {
    fn bucket(&self, name: &str) -> Result<&Bucket, Fault> {
        self.buckets.get(name)
    }

    async fn respond(&self, request: Request<Incoming>) -> Reply {
        let (operation, began) = (Operation::of(&request), Instant::now());
        let has_body = !request.body().is_end_stream();
        // The query is left out, since it may hold a signature.
        let (method, path) = (request.method(), request.uri().path());
        let span = tracing::debug_span!("endpoint", %method, path, range = ?request.headers().get(RANGE));
        trace::continue_from(&span, request.headers());
        let mut reply = self.route(request).instrument(span.clone()).await.unwrap_or_else(Fault::into_reply);
        if has_body && !reply.status().is_success() {
            // A body that was left unread ends the connection, and a client that is not told would use it again.
            reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if self.audience != Audience::Signed {
            // Over plain HTTP to any name but a loopback one, a browser does not say that a page is asking
            // for an image or a script. This has it withhold the reply.
            reply.headers_mut().insert(RESOURCE_POLICY, HeaderValue::from_static("same-origin"));
        }
        self.metrics.record(operation, reply.status(), began.elapsed(), &span);
        reply
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Reply, Fault> {
        access::check(&self.hosts, self.audience, &request)?;
        let (head, body) = request.into_parts();
        let in_host = head.headers.get(HOST).and_then(|host| self.buckets.in_host(host.to_str().ok()?));
        let call = Call::parse(head, in_host)?;
        let verified = auth::verify(self.keys.as_ref(), &call, SystemTime::now())?;
        let Ok(bucket) = self.bucket(&call.bucket) else { return self.dispatch(call, verified, body).await };
        let via = call.head.headers.get_all(VIA).iter().filter_map(|value| value.to_str().ok());
        let passage = bucket.route.enter(via).map_err(loop_detected)?;
        // Each node of a loop answers 508, which neither the node before it nor a client retries.
        self.dispatch(call, verified, body)
            .await
            .map_err(|fault| passage.found_loop().map_or(fault, loop_detected))
    }

    /// A handle that reads on behalf of the caller's job.
    async fn fs_for(&self, call: &Call) -> FileSystem {
        let client = match call.head.extensions.get() {
            Some(&Peer { socket: Some(inode), .. }) => Client::Socket(inode),
            Some(Peer { address, .. }) => Client::Remote(address.ip().to_canonical(), call.access_key()),
            None => return self.fs.clone(),
        };
        self.fs.for_client(client).await
    }

    async fn dispatch(&self, call: Call, verified: Verified, body: Incoming) -> Result<Reply, Fault> {
        // The rarer requests are boxed, so that the future of a read stays small.
        match call.head.method {
            Method::GET | Method::HEAD if call.key.is_empty() => {
                Box::pin(list::handle(self, &self.fs_for(&call).await, &call)).await
            }
            Method::GET | Method::HEAD => object::handle(self, &self.fs_for(&call).await, &call).await,
            _ if *self.allow_writes_to.get(&call.bucket).unwrap_or(&self.allow_writes) => {
                Box::pin(write::handle(self, call, verified, body)).await
            }
            _ => Err(denied(
                "this bucket is read-only here; start with --allow-writes, or give its source allow-writes",
            )),
        }
    }
}

fn loop_detected(error: Error) -> Fault {
    Fault::new(StatusCode::LOOP_DETECTED, "LoopDetected", error.to_string())
}

fn denied(message: &str) -> Fault {
    Fault::new(StatusCode::FORBIDDEN, "AccessDenied", message)
}
