//! Metrics and spans for an OpenTelemetry collector, set up by the standard `OTEL_*` variables.
//!
//! A signal is sent only if it has an endpoint, or if `OTEL_METRICS_EXPORTER` or `OTEL_TRACES_EXPORTER` is `otlp`.
//!
//! ```no_run
//! use tensorweir_monitoring::{Registry, otlp};
//! use tracing_subscriber::prelude::*;
//!
//! let spans = otlp::Spans::from_env("trainer")?;
//! tracing_subscriber::registry().with(spans.as_ref().map(otlp::Spans::layer)).init();
//! let metrics = otlp::export_metrics_from_env("trainer", Registry::global())?;
//! // The program's work.
//! metrics.map(|metrics| metrics.finish()).transpose()?;
//! spans.map(|spans| spans.finish()).transpose()?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! `opentelemetry-otlp` sends only metrics that its own SDK has counted, and has no way in for a registry's. So
//! requests are sent here, for both signals. Sampling, batching and the resource are the SDK's.

mod metrics;
mod settings;
pub(crate) mod spans;
mod transport;

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use opentelemetry::{Key, KeyValue};
use opentelemetry_sdk::Resource;

pub use metrics::export_metrics_from_env;
pub use spans::Spans;

/// Describes this process. `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES` override what it says.
fn resource(service: &str) -> Resource {
    // Without it, the counters of two processes would be taken for one that jumps back and forth.
    static INSTANCE: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(std::process::id()));

    let given = Resource::builder().build();
    let defaults = [
        ("service.name", Some(service.to_owned())),
        ("service.instance.id", Some(format!("{:016x}", *INSTANCE))),
        ("host.name", sysinfo::System::host_name().ok()),
    ];
    let missing = defaults.into_iter().filter_map(|(key, value)| {
        // The SDK has a placeholder for a service without a name.
        let is_given =
            given.get(&Key::new(key)).is_some_and(|given| !given.as_str().starts_with("unknown_service"));
        Some(KeyValue::new(key, value.filter(|_| !is_given)?))
    });
    Resource::builder().with_attributes(missing).build()
}
