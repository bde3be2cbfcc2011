//! Prometheus's protobuf format, the only one that has native histograms.
//!
//! The messages of the `prometheus` crate predate those and exemplars. These have the fields that we write, with
//! the numbers of `io.prometheus.client`.

use std::time::UNIX_EPOCH;

use prost::Message;

use super::snapshot::MetricSnapshot;
use super::{SeriesSnapshot, Type, Value};
use crate::Registry;
use crate::cells::native::ZERO_THRESHOLD;

impl Registry {
    /// Everything as length-delimited `io.prometheus.client.MetricFamily` messages.
    pub fn encode_protobuf(&self) -> Vec<u8> {
        self.encode_for_push(&[])
    }

    /// The same for a Pushgateway, which overwrites the labels that name the group. A series that has one of
    /// those keeps it as `exported_NAME`, as it would in a scrape.
    pub fn encode_for_push(&self, group_labels: &[&str]) -> Vec<u8> {
        let mut metrics = self.snapshot();
        let labels =
            metrics.iter_mut().flat_map(|metric| &mut metric.series).flat_map(|series| &mut series.labels);
        for (name, _) in labels.filter(|(name, _)| group_labels.contains(&name.as_str())) {
            name.insert_str(0, "exported_");
        }
        metrics.into_iter().flat_map(|metric| family(metric).encode_length_delimited_to_vec()).collect()
    }
}

fn family(MetricSnapshot { name, help, kind, series }: MetricSnapshot) -> Family {
    let type_number = match kind {
        Type::Counter => 0,
        Type::Gauge | Type::Text => 1,
        Type::Summary => 2,
        Type::Histogram => 4,
    };
    let series = series.into_iter().map(|series| one_series(kind, series)).collect();
    Family { name, help, type_number, series }
}

fn one_series(kind: Type, SeriesSnapshot { labels, value, time_ms }: SeriesSnapshot) -> Series {
    let labels = labels.into_iter().map(|(name, value)| Label { name, value }).collect();
    let mut series = Series { labels, time_ms, ..Series::default() };
    match value {
        Value::Number(value) if kind == Type::Counter => series.counter = Some(Number { value }),
        Value::Number(value) => series.gauge = Some(Number { value }),
        Value::Text(_) => {}
        Value::Histogram(value) => series.histogram = Some(histogram(&value)),
        Value::Summary { quantiles, count, sum } => {
            let quantiles = quantiles.into_iter().map(|(quantile, value)| Quantile { quantile, value });
            series.summary = Some(Summary { count, sum, quantiles: quantiles.collect() });
        }
    }
    series
}

fn histogram(value: &crate::Histogram) -> Histogram {
    let mut message = Histogram { count: value.count(), sum: value.sum(), ..Histogram::default() };
    if let Some(native) = &value.native {
        // Samples may have come between the two readings, and Prometheus refuses a count that is not exactly
        // that of the native buckets.
        let counts = native.positive.iter().chain(&native.negative).map(|(_, count)| count);
        message.count = native.zero + counts.sum::<u64>();
        (message.schema, message.zero_count) = (Some(native.schema), Some(native.zero));
        // This also tells an empty native histogram from a classic one.
        message.zero_threshold = Some(ZERO_THRESHOLD);
        (message.positive_spans, message.positive_deltas) = spans_and_deltas(&native.positive);
        (message.negative_spans, message.negative_deltas) = spans_and_deltas(&native.negative);
        message.exemplars = value.exemplars.iter().flatten().map(exemplar).collect();
    }
    // The count implies the last bucket, which is written only to carry an exemplar.
    let last = value.exemplar(value.limits().len()).map(|_| (f64::INFINITY, message.count));
    for (bucket, (limit, count)) in value.cumulative().chain(last).enumerate() {
        let (count, exemplar) = (count.min(message.count), value.exemplar(bucket).map(exemplar));
        message.buckets.push(Bucket { count, limit, exemplar });
    }
    message
}

/// The runs of neighbouring buckets, and each count less the one before.
fn spans_and_deltas(buckets: &[(i32, u64)]) -> (Vec<Span>, Vec<i64>) {
    let (mut spans, mut deltas) = (Vec::<Span>::new(), Vec::new());
    let (mut next_index, mut last_count) = (0, 0);
    for &(index, count) in buckets {
        match spans.last_mut() {
            Some(span) if index == next_index => span.length += 1,
            _ => spans.push(Span { offset: index - next_index, length: 1 }),
        }
        deltas.push(count.wrapping_sub(last_count).cast_signed());
        (next_index, last_count) = (index + 1, count);
    }
    (spans, deltas)
}

fn exemplar(exemplar: &crate::cells::exemplar::Exemplar) -> Exemplar {
    let time = exemplar.time.duration_since(UNIX_EPOCH).unwrap_or_default();
    Exemplar {
        labels: exemplar.span.labels().map(|(name, value)| Label { name: name.into(), value }).into(),
        value: exemplar.sample,
        time: Some(Timestamp { seconds: time.as_secs(), nanos: time.subsec_nanos() }),
    }
}

// The schema is proto2 to some readers, which take a field that is left out as unknown and not as zero.

#[derive(Clone, PartialEq, Message)]
struct Family {
    #[prost(string, required, tag = "1")]
    name: String,
    #[prost(string, required, tag = "2")]
    help: String,
    #[prost(int32, required, tag = "3")]
    type_number: i32,
    #[prost(message, repeated, tag = "4")]
    series: Vec<Series>,
}

#[derive(Clone, PartialEq, Message)]
struct Series {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, optional, tag = "2")]
    gauge: Option<Number>,
    #[prost(message, optional, tag = "3")]
    counter: Option<Number>,
    #[prost(message, optional, tag = "4")]
    summary: Option<Summary>,
    #[prost(int64, optional, tag = "6")]
    time_ms: Option<i64>,
    #[prost(message, optional, tag = "7")]
    histogram: Option<Histogram>,
}

#[derive(Clone, PartialEq, Message)]
struct Label {
    #[prost(string, required, tag = "1")]
    name: String,
    #[prost(string, required, tag = "2")]
    value: String,
}

#[derive(Clone, PartialEq, Message)]
struct Number {
    #[prost(double, required, tag = "1")]
    value: f64,
}

#[derive(Clone, PartialEq, Message)]
struct Summary {
    #[prost(uint64, required, tag = "1")]
    count: u64,
    #[prost(double, required, tag = "2")]
    sum: f64,
    #[prost(message, repeated, tag = "3")]
    quantiles: Vec<Quantile>,
}

#[derive(Clone, PartialEq, Message)]
struct Quantile {
    #[prost(double, required, tag = "1")]
    quantile: f64,
    #[prost(double, required, tag = "2")]
    value: f64,
}

#[derive(Clone, PartialEq, Message)]
struct Histogram {
    #[prost(uint64, required, tag = "1")]
    count: u64,
    #[prost(double, required, tag = "2")]
    sum: f64,
    #[prost(message, repeated, tag = "3")]
    buckets: Vec<Bucket>,
    #[prost(sint32, optional, tag = "5")]
    schema: Option<i32>,
    #[prost(double, optional, tag = "6")]
    zero_threshold: Option<f64>,
    #[prost(uint64, optional, tag = "7")]
    zero_count: Option<u64>,
    #[prost(message, repeated, tag = "9")]
    negative_spans: Vec<Span>,
    #[prost(sint64, repeated, tag = "10")]
    negative_deltas: Vec<i64>,
    #[prost(message, repeated, tag = "12")]
    positive_spans: Vec<Span>,
    #[prost(sint64, repeated, tag = "13")]
    positive_deltas: Vec<i64>,
    #[prost(message, repeated, tag = "16")]
    exemplars: Vec<Exemplar>,
}

#[derive(Clone, PartialEq, Message)]
struct Bucket {
    #[prost(uint64, required, tag = "1")]
    count: u64,
    #[prost(double, required, tag = "2")]
    limit: f64,
    #[prost(message, optional, tag = "3")]
    exemplar: Option<Exemplar>,
}

#[derive(Clone, PartialEq, Message)]
struct Span {
    #[prost(sint32, required, tag = "1")]
    offset: i32,
    #[prost(uint32, required, tag = "2")]
    length: u32,
}

#[derive(Clone, PartialEq, Message)]
struct Exemplar {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(double, required, tag = "2")]
    value: f64,
    #[prost(message, optional, tag = "3")]
    time: Option<Timestamp>,
}

#[derive(Clone, PartialEq, Message)]
struct Timestamp {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}
