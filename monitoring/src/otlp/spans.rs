//! Spans of the `tracing` crate, sampled and batched by the SDK.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::HeaderMap;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use opentelemetry_proto::transform::trace::tonic::group_spans_by_resource_and_scope;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::{Span, Subscriber};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::registry::LookupSpan;

use super::settings::{self, Settings, TRACES};
use super::transport::Transport;
use crate::SpanIds;

/// Sends spans in batches from a thread of its own. When its queue is full, further spans are dropped.
#[derive(Debug)]
pub struct Spans(SdkTracerProvider);

impl Spans {
    /// `None` if the variables do not ask for spans. `service` is the name to use without `OTEL_SERVICE_NAME`.
    pub fn from_env(service: &str) -> io::Result<Option<Self>> {
        let Some(settings) = Settings::read(TRACES, settings::from_env)? else { return Ok(None) };
        let resource = super::resource(service);
        let exporter = Exporter {
            transport: Transport::new(settings)?,
            resource: (&resource).into(),
            was_failing: AtomicBool::new(false),
        };
        Ok(Some(Self(
            SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build(),
        )))
    }

    /// The layer that exports a subscriber's spans. Filter it, or it takes those of every crate.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let layer = tracing_opentelemetry::layer().with_tracer(self.0.tracer("tensorweir"));
        // A task's span moves between threads, and the source file's path is that of the machine that built it.
        layer.with_threads(false).with_location(false).with_tracked_inactivity(false)
    }

    /// Sends the spans that have ended, and waits up to five seconds for that.
    pub fn finish(self) -> io::Result<()> {
        match self.0.shutdown() {
            // The exporter has logged it.
            Ok(()) | Err(OTelSdkError::InternalFailure(_)) => Ok(()),
            Err(error) => Err(io::Error::other(format!("cannot send the last spans: {error}"))),
        }
    }
}

#[derive(Debug)]
struct Exporter {
    transport: Transport,
    resource: ResourceAttributesWithSchema,
    was_failing: AtomicBool,
}

impl SpanExporter for Exporter {
    /// Blocks, which it may on the SDK's thread.
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let resource_spans = group_spans_by_resource_and_scope(batch, &self.resource);
        let outcome = self.transport.send("spans", &ExportTraceServiceRequest { resource_spans });
        // Once for each outage, or a collector that is away would fill the log.
        if let (Err(error), false) = (&outcome, self.was_failing.swap(outcome.is_err(), Relaxed)) {
            tracing::warn!("{error}");
        }
        outcome.map_err(|error| OTelSdkError::InternalFailure(error.to_string()))
    }
}

pub(crate) fn ids(span: &Span) -> Option<SpanIds> {
    let context = span.context();
    let span = context.span();
    let ids = span.span_context();
    ids.is_sampled().then(|| SpanIds {
        trace_id: u128::from_be_bytes(ids.trace_id().to_bytes()),
        span_id: u64::from_be_bytes(ids.span_id().to_bytes()),
    })
}

pub(crate) fn continue_from(span: &Span, headers: &HeaderMap) {
    // This fails if spans are only being logged.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&Headers(headers)));
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(http::HeaderName::as_str).collect()
    }
}
