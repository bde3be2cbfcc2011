//! Ties spans of the `tracing` crate to distributed traces. Without the feature `otlp`, there are none.

use http::HeaderMap;
use tracing::Span;

use crate::SpanIds;

/// The ids of `span`, if it is being exported.
#[inline]
pub fn ids(span: &Span) -> Option<SpanIds> {
    if span.is_disabled() { None } else { backend::ids(span) }
}

/// Makes `span`, which has not been entered yet, a child of the span that a request's `traceparent` header names.
#[inline]
pub fn continue_from(span: &Span, headers: &HeaderMap) {
    if !span.is_disabled() {
        backend::continue_from(span, headers);
    }
}

#[cfg(feature = "otlp")]
use crate::otlp::spans as backend;

#[cfg(not(feature = "otlp"))]
mod backend {
    use super::{HeaderMap, Span, SpanIds};

    pub(super) fn ids(_: &Span) -> Option<SpanIds> {
        None
    }

    pub(super) fn continue_from(_: &Span, _: &HeaderMap) {}
}
