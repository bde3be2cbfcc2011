//! One request, in either protocol: its admission, its share of memory, its deadline and its count.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::{Body, Incoming};
use tensorweir_listener::{Audience, Guard, is_cross_origin};
use tensorweir_runtime_core::Tensor;
use tonic::Code;

use crate::Settings;
use crate::catalog::{Catalog, Wanted};
use crate::error::{Failure, Result};
use crate::metrics::{Cells, Outcome};
use crate::signature::Servable;
use crate::version::Version;

/// All requests under way may hold as many bytes as this many of the largest.
const LARGEST_REQUESTS: usize = 16;

/// Work on more bytes than this would hold up the other connections of its thread.
const HEAVY_BYTES: usize = 256 << 10;

/// What the requests of both listeners share.
pub(crate) struct Shared {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) settings: Arc<Settings>,
    /// For requests that fail before their signature is known.
    pub(crate) unrouted: Cells,
    pub(crate) held_bytes: AtomicUsize,
}

/// It is counted when it is dropped, so a client that hangs up is counted too.
pub(crate) struct Call {
    pub(crate) shared: Arc<Shared>,
    started: Instant,
    held_bytes: usize,
    servable: Option<Servable>,
    outcome: Outcome,
}

impl Call {
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        let (shared, started) = (Arc::clone(shared), Instant::now());
        Self { shared, started, held_bytes: 0, servable: None, outcome: Outcome::Cancelled }
    }

    /// Does `work` within the deadline, and notes how it ended.
    pub(crate) async fn within_deadline<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let limit = self.shared.settings.request_timeout;
        let left = limit.saturating_sub(self.started.elapsed());
        let result = tokio::time::timeout(left, work(self)).await.unwrap_or_else(|_| {
            let message = format!("there was no result within {limit:?} (--request-timeout raises it)");
            Err(Failure::new(Code::DeadlineExceeded, message))
        });
        self.outcome = result.as_ref().map_or_else(|failure| failure.code.into(), |_| Outcome::Ok);
        result
    }

    pub(crate) async fn read(&mut self, mut body: Incoming) -> Result<Bytes> {
        let limit = self.limit();
        if body.size_hint().lower() > limit as u64 {
            return Err(Failure::too_large(limit));
        }
        let mut whole = BytesMut::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Failure::invalid(format!("the body broke off: {error}")))?;
            let Ok(data) = frame.into_data() else { continue };
            if whole.len() + data.len() > limit {
                return Err(Failure::too_large(limit));
            }
            // Only what has arrived counts, so announcing a large body takes nothing from others.
            self.hold(data.len())?;
            whole.extend_from_slice(&data);
        }
        Ok(whole.freeze())
    }

    /// The most bytes that the request may have, in any form.
    pub(crate) fn limit(&self) -> usize {
        self.shared.settings.max_request_size
    }

    /// Takes memory from what all requests share, until this one ends.
    pub(crate) fn hold(&mut self, bytes: usize) -> Result<()> {
        self.held_bytes += bytes;
        let held = self.shared.held_bytes.fetch_add(bytes, Relaxed) + bytes;
        if held > self.limit().saturating_mul(LARGEST_REQUESTS) {
            return Err(Failure::new(Code::Unavailable, "too many large requests are under way; try again"));
        }
        Ok(())
    }

    /// Finds the signature, under whose labels the request is then counted.
    pub(crate) fn route(&mut self, wanted: Wanted<'_>, signature: &str) -> Result<Servable> {
        self.route_within(&*self.shared.catalog.version(wanted)?, signature)
    }

    pub(crate) fn route_within(&mut self, version: &Version, signature: &str) -> Result<Servable> {
        Ok(self.servable.insert(version.signature(signature)?.clone()).clone())
    }

    pub(crate) async fn run<'a>(
        &mut self,
        servable: &'a Servable,
        inputs: Vec<(usize, Tensor)>,
        outputs: &[String],
    ) -> Result<Vec<(&'a str, Tensor)>> {
        self.hold(inputs.iter().map(|(_, value)| value.nbytes()).sum())?;
        servable.run(inputs, outputs).await
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.shared.held_bytes.fetch_sub(self.held_bytes, Relaxed);
        let cells = match (&self.servable, self.outcome) {
            (Some(servable), _) => servable.cells(),
            // It asked for a status or for metadata, and not for a result.
            (None, Outcome::Ok) => return,
            (None, _) => &self.shared.unrouted,
        };
        cells.record(self.outcome, self.started.elapsed());
    }
}

pub(crate) fn admit<B>(guard: &Guard, request: &Request<B>) -> Result<()> {
    guard.check(request, Audience::Trusted)?;
    // A browser runs as its user, so any page could otherwise call a model on loopback.
    if is_cross_origin(request.headers()) {
        return Err(Failure::new(Code::PermissionDenied, "requests from pages of other origins are refused"));
    }
    Ok(())
}

/// Does `work` on that many bytes here, after handing this thread's other tasks over if it will take long.
pub(crate) fn convert<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > HEAVY_BYTES { tokio::task::block_in_place(work) } else { work() }
}
