//! One request, in either protocol: its admission, its share of memory, its deadline and its count.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use bytes::{Bytes, BytesMut};
use flate2::bufread::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::{Body, Incoming};
use tensorweir_listener::{Audience, Guard, is_cross_origin};
use tensorweir_runtime_core::{DType, Tensor};
use tokio::sync::Semaphore;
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

/// How much is inflated before it is counted.
const INFLATE_STEP: u64 = 64 << 10;

/// What the requests of both listeners share.
pub(crate) struct Shared {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) settings: Arc<Settings>,
    /// For requests that fail before their signature is known.
    pub(crate) unrouted: Cells,
    pub(crate) held_bytes: AtomicUsize,
    /// One for each core. Otherwise a burst of small bodies would start a thread each, and the allocator keeps
    /// memory for each thread.
    pub(crate) inflaters: Semaphore,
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

    /// Undoes gzip. A small body may hold a large one, so the bytes are counted as they come out.
    pub(crate) async fn inflate(&mut self, zipped: &[u8]) -> Result<Bytes> {
        let shared = Arc::clone(&self.shared);
        // It fails only if the semaphore is closed, which it never is.
        let _turn = shared.inflaters.acquire().await;
        let (mut decoder, mut plain) = (MultiGzDecoder::new(zipped), Vec::new());
        convert(usize::MAX, || {
            loop {
                let step = decoder.by_ref().take(INFLATE_STEP).read_to_end(&mut plain);
                match step.map_err(|error| Failure::invalid(format!("the body is not gzip: {error}")))? {
                    0 => return Ok(plain.into()),
                    _ if plain.len() > self.limit() => return Err(Failure::too_large(self.limit())),
                    step => self.hold(step)?,
                }
            }
        })
    }

    /// The most bytes that the request may have, in any form.
    pub(crate) fn limit(&self) -> usize {
        self.shared.settings.max_request_size
    }

    /// Takes memory from what all requests share, until this one ends.
    pub(crate) fn hold(&mut self, bytes: usize) -> Result<()> {
        let budget = self.limit().saturating_mul(LARGEST_REQUESTS);
        // Trying again would not help a request that is too much on its own.
        let Some(own) = self.held_bytes.checked_add(bytes).filter(|&own| own <= budget) else {
            let message =
                format!("the request and its reply need over {budget} bytes (--max-request-size raises it)");
            return Err(Failure::new(Code::ResourceExhausted, message));
        };
        self.held_bytes = own;
        if self.shared.held_bytes.fetch_add(bytes, Relaxed).saturating_add(bytes) > budget {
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

    /// The caller has held the inputs. The outputs are held here, before a reply is made of them.
    pub(crate) async fn run<'a>(
        &mut self,
        servable: &'a Servable,
        inputs: Vec<(usize, Tensor)>,
        outputs: &[String],
    ) -> Result<Vec<(&'a str, Tensor)>> {
        let outputs = servable.run(inputs, outputs).await?;
        self.hold(size_of_tensors(&outputs))?;
        Ok(outputs)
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

/// The bytes that tensors count as. Strings count in full although they may share memory, since each is copied when
/// it is worked on or sent. An empty axis counts as 1, since JSON spells out the other axes all the same.
pub(crate) fn size_of_tensors<Name>(tensors: &[(Name, Tensor)]) -> usize {
    let size = |(_, value): &(Name, Tensor)| {
        let element = value.dtype().size().unwrap_or(size_of::<Bytes>());
        let elements =
            value.shape().dims().iter().map(|&dim| dim.max(1)).fold(element, usize::saturating_mul);
        let strings = if value.dtype() == DType::String { value.as_slice().unwrap_or_default() } else { &[] };
        strings.iter().map(Bytes::len).fold(elements, usize::saturating_add)
    };
    tensors.iter().map(size).fold(0, usize::saturating_add)
}

/// Does `work` on that many bytes here, after handing this thread's other tasks over if it will take long.
pub(crate) fn convert<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > HEAVY_BYTES { tokio::task::block_in_place(work) } else { work() }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::GzEncoder;
    use futures::FutureExt;
    use tensorweir_monitoring::Registry;

    use super::*;
    use crate::metrics::Metrics;

    const LIMIT: usize = 1 << 20;

    #[test]
    fn inflating_stops_where_the_memory_of_all_requests_ends() {
        let shared = Arc::new(Shared {
            catalog: Arc::default(),
            settings: Arc::new(Settings { max_request_size: LIMIT, ..Settings::default() }),
            unrouted: Metrics::new(&Registry::new()).unwrap().cells([""; 3]),
            held_bytes: 0.into(),
            inflaters: Semaphore::new(1),
        });
        let inflate = |length| {
            let (mut call, mut zipped) = (Call::new(&shared), Vec::new());
            GzEncoder::new(&vec![7; length][..], Compression::fast()).read_to_end(&mut zipped).unwrap();
            let plain = call.inflate(&zipped).now_or_never().unwrap();
            (plain.map(|plain| plain.len()).map_err(|failure| failure.code), call.held_bytes)
        };
        assert_eq!(inflate(LIMIT), (Ok(LIMIT), LIMIT));
        assert_eq!(inflate(LIMIT + 1).0, Err(Code::ResourceExhausted));
        let mut others = Call::new(&shared);
        others.hold(LARGEST_REQUESTS * LIMIT).unwrap();
        assert_eq!(inflate(LIMIT), (Err(Code::Unavailable), INFLATE_STEP as usize));
        assert_eq!(others.hold(usize::MAX).unwrap_err().code, Code::ResourceExhausted);
        drop(others);
        assert_eq!(shared.held_bytes.load(Relaxed), 0);
    }

    #[test]
    fn repeated_strings_and_empty_axes_count() {
        let strings = Tensor::vector(vec![Bytes::from_static(&[0; 100]); 3]);
        assert_eq!(size_of_tensors(&[((), strings)]), 3 * (100 + size_of::<Bytes>()));
        assert_eq!(size_of_tensors(&[((), Tensor::zeros(DType::F32, [1000, 0]).unwrap())]), 4000);
    }
}
