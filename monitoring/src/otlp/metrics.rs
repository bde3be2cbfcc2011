//! A registry's metrics as OTLP's messages, under the names that Prometheus knows them by.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::metrics::v1 as otlp;
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::transform::common::tonic::ResourceAttributesWithSchema;
use otlp::metric::Data;

use super::settings::{self, METRICS, Settings};
use super::transport::Transport;
use crate::cells::exemplar::Exemplar;
use crate::export::snapshot::MetricSnapshot;
use crate::export::{Type, Value};
use crate::{Periodic, Registry};

const INTERVAL_VARIABLE: &str = "OTEL_METRIC_EXPORT_INTERVAL";

/// Starts sending `registry`, unless the variables do not ask for metrics. `service` is the name to use without
/// `OTEL_SERVICE_NAME`. Sums are cumulative, so an export that is lost loses no counts.
pub fn export_metrics_from_env(service: &str, registry: Registry) -> io::Result<Option<Periodic>> {
    let Some(settings) = Settings::read(METRICS, settings::from_env)? else { return Ok(None) };
    let interval = settings::milliseconds(INTERVAL_VARIABLE, settings::from_env(INTERVAL_VARIABLE), 60_000)?;
    let transport = Transport::new(settings)?;
    let attributes = ResourceAttributesWithSchema::from(&super::resource(service)).attributes.0;
    let (resource, start) = (Resource { attributes, ..Resource::default() }, nanoseconds(SystemTime::now()));
    let scope = InstrumentationScope {
        name: "tensorweir".into(),
        version: env!("CARGO_PKG_VERSION").into(),
        ..InstrumentationScope::default()
    };
    let export = move || {
        let now = nanoseconds(SystemTime::now());
        let metrics = registry.snapshot().into_iter().map(|snapshot| metric(snapshot, start, now)).collect();
        let scope_metrics =
            vec![otlp::ScopeMetrics { scope: Some(scope.clone()), metrics, ..Default::default() }];
        let all =
            otlp::ResourceMetrics { resource: Some(resource.clone()), scope_metrics, ..Default::default() };
        transport.send("metrics", &ExportMetricsServiceRequest { resource_metrics: vec![all] })
    };
    Periodic::start(interval, export).map(Some)
}

fn metric(snapshot: MetricSnapshot, start_time_unix_nano: u64, time_unix_nano: u64) -> otlp::Metric {
    let (mut numbers, mut histograms, mut summaries) = (Vec::new(), Vec::new(), Vec::new());
    for series in snapshot.series {
        let attributes = series.labels.into_iter().map(attribute).collect();
        match series.value {
            Value::Number(number) => numbers.push(otlp::NumberDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                value: Some(otlp::number_data_point::Value::AsDouble(number)),
                ..Default::default()
            }),
            Value::Text(_) => {}
            Value::Histogram(histogram) => histograms.push(otlp::HistogramDataPoint {
                attributes,
                start_time_unix_nano,
                time_unix_nano,
                count: histogram.count(),
                sum: Some(histogram.sum()),
                bucket_counts: histogram.counts().to_vec(),
                explicit_bounds: histogram.limits().to_vec(),
                exemplars: histogram.exemplars.iter().flatten().map(exemplar).collect(),
                min: histogram.min(),
                max: histogram.max(),
                ..Default::default()
            }),
            Value::Summary { quantiles, count, sum } => {
                let at = |(quantile, value)| otlp::summary_data_point::ValueAtQuantile { quantile, value };
                summaries.push(otlp::SummaryDataPoint {
                    attributes,
                    start_time_unix_nano,
                    time_unix_nano,
                    count,
                    sum,
                    quantile_values: quantiles.into_iter().map(at).collect(),
                    ..Default::default()
                });
            }
        }
    }
    let aggregation_temporality = otlp::AggregationTemporality::Cumulative.into();
    let data = match snapshot.kind {
        Type::Counter => {
            Data::Sum(otlp::Sum { data_points: numbers, aggregation_temporality, is_monotonic: true })
        }
        Type::Gauge | Type::Text => Data::Gauge(otlp::Gauge { data_points: numbers }),
        Type::Histogram => {
            Data::Histogram(otlp::Histogram { data_points: histograms, aggregation_temporality })
        }
        Type::Summary => Data::Summary(otlp::Summary { data_points: summaries }),
    };
    otlp::Metric { name: snapshot.name, description: snapshot.help, data: Some(data), ..Default::default() }
}

fn attribute((key, value): (String, String)) -> KeyValue {
    KeyValue { key, value: Some(opentelemetry::Value::from(value).into()), ..KeyValue::default() }
}

fn exemplar(Exemplar { span, sample, time }: &Exemplar) -> otlp::Exemplar {
    otlp::Exemplar {
        time_unix_nano: nanoseconds(*time),
        trace_id: span.trace_id.to_be_bytes().into(),
        span_id: span.span_id.to_be_bytes().into(),
        value: Some(otlp::exemplar::Value::AsDouble(*sample)),
        ..Default::default()
    }
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}
