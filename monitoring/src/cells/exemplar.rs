//! Exemplars: for each bucket of a sampler, the latest sample that is part of a trace.

use std::sync::OnceLock;
use std::time::SystemTime;

use parking_lot::Mutex;

/// The span in which a sample was taken, by the ids of W3C Trace Context.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SpanIds {
    /// The id of the whole trace.
    pub trace_id: u128,
    /// The id of the span within it.
    pub span_id: u64,
}

impl SpanIds {
    /// The ids under the names, and in the spelling, that Grafana and Prometheus's clients use.
    pub(crate) fn labels(self) -> [(&'static str, String); 2] {
        [("trace_id", format!("{:032x}", self.trace_id)), ("span_id", format!("{:016x}", self.span_id))]
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Exemplar {
    pub(crate) span: SpanIds,
    pub(crate) sample: f64,
    pub(crate) time: SystemTime,
}

/// Takes no memory until the first exemplar, since most cells never get one.
#[derive(Debug, Default)]
pub(super) struct Exemplars(OnceLock<Box<[Mutex<Option<Exemplar>>]>>);

impl Exemplars {
    pub(super) fn offer(&self, bucket: usize, buckets: usize, exemplar: Exemplar) {
        let slots = self.0.get_or_init(|| (0..buckets).map(|_| Mutex::new(None)).collect());
        // Any recent sample will do, so a writer need not wait for another or for a scrape.
        if let Some(mut slot) = slots[bucket].try_lock() {
            *slot = Some(exemplar);
        }
    }

    /// One entry for each bucket, or none at all.
    pub(super) fn read(&self) -> Vec<Option<Exemplar>> {
        self.0.get().into_iter().flatten().map(|slot| *slot.lock()).collect()
    }
}
