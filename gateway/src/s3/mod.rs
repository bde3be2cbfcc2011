//! Path-style S3 over a filesystem.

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
mod reply;
mod request;
#[cfg(test)]
mod tests;
mod write;

use std::time::{Instant, SystemTime};

use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use tensorweir_filesystem::FileSystem;
use tensorweir_filesystem::readers::Readers;
use tensorweir_monitoring::http::AllowedHosts;

use self::auth::Keys;
use self::buckets::{Bucket, Buckets};
pub use self::builder::{S3Endpoint, S3EndpointBuilder};
use self::error::Fault;
use self::metrics::{Metrics, Operation};
use self::reply::Reply;
use self::request::Call;

/// What all connections share.
#[derive(Debug)]
struct Endpoint {
    fs: FileSystem,
    buckets: Buckets,
    hosts: AllowedHosts,
    keys: Option<Keys>,
    allow_writes: bool,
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
        let reply = self.route(request).await.unwrap_or_else(Fault::into_reply);
        self.metrics.record(operation, reply.status(), began.elapsed());
        reply
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Reply, Fault> {
        if !self.hosts.admits(&request) {
            return Err(denied(
                "this Host is not served; use path-style addresses, or admit it with --allow-host",
            ));
        }
        let (head, body) = request.into_parts();
        let call = Call::parse(head)?;
        let verified = auth::verify(self.keys.as_ref(), &call, SystemTime::now())?;
        // The rarer requests are boxed, so that the future of a read stays small.
        match call.head.method {
            Method::GET | Method::HEAD if call.key.is_empty() => Box::pin(list::handle(self, &call)).await,
            Method::GET | Method::HEAD => object::handle(self, &call).await,
            _ if self.allow_writes => Box::pin(write::handle(self, call, verified, body)).await,
            _ => Err(denied("this endpoint is read-only; start it with --allow-writes")),
        }
    }
}

fn denied(message: &str) -> Fault {
    Fault::new(StatusCode::FORBIDDEN, "AccessDenied", message)
}
