//! OTLP, as the `OTEL_*` variables ask for it.
//!
//! They are often set for a whole pod, with other programs in mind. So a mistake in them, or a collector that is
//! away, is a warning and never fails the command.

#[cfg(feature = "otlp")]
pub(super) use enabled::Exports;

#[cfg(feature = "otlp")]
mod enabled {
    use std::io;

    use tensorweir::monitoring::otlp::{Spans, export_metrics_from_env};
    use tensorweir::monitoring::{Periodic, Registry};
    use tracing::Level;
    use tracing_subscriber::Layer;
    use tracing_subscriber::filter::Targets;

    use crate::logging::LogOptions;

    const SERVICE: &str = "weir";

    pub(crate) struct Exports {
        spans: Option<Spans>,
        metrics: Option<Periodic>,
    }

    impl Exports {
        /// Sets up the log, with a layer for spans if they are wanted.
        pub(crate) fn init(log: &LogOptions) -> Self {
            let spans = Spans::from_env(SERVICE);
            // Only our crates' spans: those of the HTTP client would trace the export itself.
            let ours = Targets::new().with_target("tensorweir", Level::DEBUG);
            let wanted = spans.as_ref().ok().and_then(Option::as_ref);
            log.init(wanted.map(|spans| spans.layer().with_filter(ours).boxed()));
            Self { spans: or_warn(spans), metrics: None }
        }

        /// Starts on the metrics, and says whether anything is being sent.
        pub(crate) fn start(&mut self) -> bool {
            self.metrics = or_warn(export_metrics_from_env(SERVICE, Registry::global()));
            self.metrics.is_some() || self.spans.is_some()
        }

        pub(crate) fn finish(self) {
            or_warn(self.metrics.map_or(Ok(()), Periodic::finish));
            or_warn(self.spans.map_or(Ok(()), Spans::finish));
        }
    }

    fn or_warn<T: Default>(outcome: io::Result<T>) -> T {
        outcome.inspect_err(|error| tracing::warn!("OTLP: {error}")).unwrap_or_default()
    }
}

#[cfg(not(feature = "otlp"))]
pub(super) struct Exports;

#[cfg(not(feature = "otlp"))]
impl Exports {
    pub(super) fn init(log: &crate::logging::LogOptions) -> Self {
        log.init(None);
        Self
    }

    pub(super) fn start(&mut self) -> bool {
        false
    }

    pub(super) fn finish(self) {}
}
