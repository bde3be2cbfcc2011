//! Prometheus's text format and OpenMetrics, written straight from the cells with no allocation for a series.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use prometheus::proto::MetricFamily;

use super::{Exported, SeriesSnapshot, Type, Value, foreign};
use crate::cells::exemplar::Exemplar;
use crate::name::TEXT_LABEL;
use crate::{Histogram, Registry};

/// Order helps only a human reader, and sorting a large metric would cost more than writing it.
const MAX_SORTED_SERIES: usize = 1000;

/// The two formats give the same series, so a scraper can change from one to the other unnoticed. That is why a
/// limit is `le="1"` in both, and why a histogram of negative samples keeps its `_sum`, which OpenMetrics would
/// have dropped. Prometheus's own client for Go keeps it too.
enum Format {
    Classic,
    /// With every name of the scrape.
    OpenMetrics(HashSet<String>),
}

impl Registry {
    /// Everything in Prometheus's text format, version 0.0.4.
    ///
    /// Metrics are sorted by name, and so are the series of a metric that has at most 1,000.
    /// Those of [joined](Self::join) collectors come last.
    pub fn encode_text(&self) -> String {
        let metrics = self.metrics();
        encode(&Format::Classic, &metrics, &self.joined_families(&metrics))
    }

    /// Everything in OpenMetrics 1.0, which adds exemplars to what [`encode_text`](Self::encode_text) gives.
    pub fn encode_openmetrics(&self) -> String {
        let metrics = self.metrics();
        let joined = self.joined_families(&metrics);
        let own_names = metrics.iter().flat_map(|metric| metric.descriptor().exported_names());
        let names = own_names.chain(joined.iter().flat_map(foreign::names)).collect();
        encode(&Format::OpenMetrics(names), &metrics, &joined) + "# EOF\n"
    }
}

fn encode(format: &Format, metrics: &[Arc<dyn Exported>], joined: &[MetricFamily]) -> String {
    let mut out = String::new();
    for metric in metrics {
        write_metric(&mut out, format, &**metric);
    }
    for family in joined {
        write_header(&mut out, format, family.name(), family.help(), foreign::kind(family));
        // Each of a collector's series may have other labels and buckets than the last.
        for SeriesSnapshot { labels, value, time_ms } in foreign::series(family) {
            let (names, values): (Vec<_>, Vec<Box<str>>) =
                labels.into_iter().map(|(name, value)| (name, value.into())).unzip();
            SeriesWriter::new(format, family.name(), &names, time_ms).write(&mut out, &values, value);
        }
    }
    out
}

fn write_header(out: &mut String, format: &Format, mut name: &str, help: &str, kind: Type) {
    let mut help = help.replace('\\', r"\\").replace('\n', r"\n");
    let mut type_name = match kind {
        Type::Counter => "counter",
        Type::Gauge | Type::Text => "gauge",
        Type::Histogram => "histogram",
        Type::Summary => "summary",
    };
    if let Format::OpenMetrics(taken) = format {
        help = help.replace('"', "\\\"");
        if kind == Type::Counter {
            // Here the counter `x_total` is called `x`, and owns `x_created`. If it cannot be, it loses its type
            // and keeps its series' name.
            let is_free = |bare: &&str| {
                !bare.is_empty() && !taken.contains(*bare) && !taken.contains(&format!("{bare}_created"))
            };
            match name.strip_suffix("_total").filter(is_free) {
                Some(bare) => name = bare,
                None => type_name = "unknown",
            }
        }
    }
    out.extend(["# HELP ", name, " ", &help, "\n# TYPE ", name, " ", type_name, "\n"]);
}

fn write_metric(out: &mut String, format: &Format, metric: &dyn Exported) {
    let descriptor = metric.descriptor();
    let header = out.len();
    write_header(out, format, &descriptor.name, &descriptor.help, descriptor.kind);

    let body = out.len();
    let mut writer = SeriesWriter::new(format, &descriptor.name, &descriptor.labels, None);
    let mut spans = Vec::new();
    metric.visit(&mut |labels, value| {
        let start = out.len() - body;
        writer.write(out, labels, value);
        if spans.len() <= MAX_SORTED_SERIES {
            spans.push(start..out.len() - body);
        }
    });

    match spans.len() {
        0 => out.truncate(header),
        2..=MAX_SORTED_SERIES => {
            let unsorted = out.split_off(body);
            spans.sort_unstable_by_key(|span| &unsorted[span.clone()]);
            out.extend(spans.into_iter().map(|span| &unsorted[span]));
        }
        _ => {}
    }
}

/// Holds the text that the series of one metric have in common.
struct SeriesWriter<'a> {
    format: &'a Format,
    name: &'a str,
    /// What precedes each label value: `{first="`, then `",second="` and so on.
    leads: Vec<String>,
    /// What follows each number: the time, if there is one, and the end of the line.
    ending: String,
    /// The bucket limits, which are the same for every series and slow to format.
    limits: Vec<String>,
    /// The labels of the present series, if it takes several lines.
    labels: String,
}

impl<'a> SeriesWriter<'a> {
    fn new(format: &'a Format, name: &'a str, labels: &[String], time_ms: Option<i64>) -> Self {
        let lead = |(index, label)| format!("{}{label}=\"", if index == 0 { "{" } else { "\"," });
        let leads = labels.iter().enumerate().map(lead).collect();
        let ending = match (time_ms, format) {
            (None, _) => "\n".to_owned(),
            (Some(time), Format::Classic) => format!(" {time}\n"),
            (Some(time), Format::OpenMetrics(_)) => format!(" {}.{:03}\n", time / 1000, time % 1000),
        };
        Self { format, name, leads, ending, limits: Vec::new(), labels: String::new() }
    }

    fn write(&mut self, out: &mut String, values: &[Box<str>], value: Value) {
        if let Value::Number(number) = value {
            out.push_str(self.name);
            push_labels(out, &self.leads, values);
            out.push_str(if values.is_empty() { " " } else { "\"} " });
            push_number(out, number);
            return out.push_str(&self.ending);
        }
        self.labels.clear();
        push_labels(&mut self.labels, &self.leads, values);
        let (sum, count) = match value {
            Value::Number(_) => return,
            Value::Text(text) => return self.line(out, "", Some((TEXT_LABEL, &text)), 1.0),
            Value::Histogram(histogram) => {
                self.write_buckets(out, &histogram);
                (histogram.sum(), histogram.count())
            }
            Value::Summary { quantiles, count, sum } => {
                for (quantile, value) in quantiles {
                    self.line(out, "", Some(("quantile", &quantile.to_string())), value);
                }
                (sum, count)
            }
        };
        self.line(out, "_sum", None, sum);
        self.line(out, "_count", None, count as f64);
    }

    fn write_buckets(&mut self, out: &mut String, histogram: &Histogram) {
        if self.limits.is_empty() {
            self.limits.extend(histogram.limits().iter().map(f64::to_string).chain(["+Inf".to_owned()]));
        }
        let mut total = 0;
        for (bucket, (limit, count)) in self.limits.iter().zip(histogram.counts()).enumerate() {
            total += count;
            self.line(out, "_bucket", Some(("le", limit)), total as f64);
            if let (Format::OpenMetrics(_), Some(exemplar)) = (self.format, histogram.exemplar(bucket)) {
                append_exemplar(out, exemplar);
            }
        }
    }

    fn line(&self, out: &mut String, suffix: &str, extra: Option<(&str, &str)>, number: f64) {
        out.extend([self.name, suffix, &self.labels]);
        if let Some((label, value)) = extra {
            out.extend([if self.labels.is_empty() { "{" } else { "\"," }, label, "=\""]);
            push_escaped(out, value);
        }
        out.push_str(if self.labels.is_empty() && extra.is_none() { " " } else { "\"} " });
        push_number(out, number);
        out.push_str(&self.ending);
    }
}

/// Adds to the line that has just been ended.
fn append_exemplar(out: &mut String, Exemplar { span, sample, time }: &Exemplar) {
    let labels = span.labels().map(|(name, value)| format!("{name}=\"{value}\"")).join(",");
    let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    out.pop();
    let _ = writeln!(out, " # {{{labels}}} {sample} {seconds:.3}"); // Writing to a `String` cannot fail.
}

/// Leaves the last value's quote open.
fn push_labels(out: &mut String, leads: &[String], values: &[Box<str>]) {
    for (lead, value) in leads.iter().zip(values) {
        out.push_str(lead);
        push_escaped(out, value);
    }
}

fn push_escaped(out: &mut String, mut text: &str) {
    while let Some(at) = text.bytes().position(|byte| matches!(byte, b'\\' | b'"' | b'\n')) {
        out.extend([&text[..at], "\\", if text.as_bytes()[at] == b'\n' { "n" } else { &text[at..=at] }]);
        text = &text[at + 1..];
    }
    out.push_str(text);
}

fn push_number(out: &mut String, number: f64) {
    let whole = number as i64;
    if whole as f64 == number {
        out.push_str(itoa::Buffer::new().format(whole));
    } else if number.is_infinite() {
        out.push_str(if number > 0.0 { "+Inf" } else { "-Inf" });
    } else {
        let _ = write!(out, "{number}"); // Writing to a `String` cannot fail.
    }
}

#[cfg(test)]
mod tests {
    use crate::*;

    const AWKWARD: [&str; 7] = ["", "plain", "q\"", "\\n\\", "two\nlines", "é雪\r\t", "\"} 1\nx{a=\""];

    fn reference(registry: &Registry) -> String {
        prometheus::TextEncoder::new().encode_to_string(&registry.gather()).unwrap()
    }

    fn sorted(text: &str) -> Vec<&str> {
        let mut lines: Vec<_> = text.split('\n').collect();
        lines.sort_unstable();
        lines
    }

    #[test]
    fn it_writes_the_lines_that_the_prometheus_crate_does() {
        let registry = Registry::new();
        let buckets = || Buckets::exponential(0.001, 3.0, 9).unwrap();
        let counter = Counter::new(&registry, "c", "Two\nlines, \"\\\".", ["a", "b"]).unwrap();
        let float = FloatGauge::new(&registry, "f", "", ["a"]).unwrap();
        let text = StringGauge::new(&registry, "t", "", ["a"]).unwrap();
        let sampler = Sampler::new(&registry, "s", "", ["a"], buckets()).unwrap();
        let bare = Sampler::new(&registry, "bare", "", [], buckets()).unwrap();
        let _empty = IntGauge::new(&registry, "empty", "", ["a"]).unwrap();
        for (label, number) in AWKWARD.into_iter().zip([0.0, -1.0, 0.1, 1e-9, 1e300, f64::NAN, 9e15]) {
            float.cell([label]).set(number);
            text.cell([label]).set(label);
            sampler.add([label], number);
            bare.add([], number);
            (0..200).for_each(|id| counter.cell([label, &id.to_string()]).increment_by(id));
        }
        assert_eq!(sorted(&registry.encode_text()), sorted(&reference(&registry)));
    }

    #[test]
    fn a_counter_whose_openmetrics_name_is_taken_keeps_its_series() {
        let registry = Registry::new();
        let counters = ["a", "b"].map(|name| Counter::new(&registry, name, "A \"count\".", []).unwrap());
        counters.iter().for_each(|counter| counter.increment_by([], 2));
        let gauge = IntGauge::new(&registry, "b", "B.", []).unwrap();
        gauge.cell([]).set(3);
        let expected = r#"# HELP a A \"count\".
# TYPE a counter
a_total 2
# HELP b B.
# TYPE b gauge
b 3
# HELP b_total A \"count\".
# TYPE b_total unknown
b_total 2
# EOF
"#;
        assert_eq!(registry.encode_openmetrics(), expected);
    }

    #[test]
    fn a_small_metric_is_sorted_and_infinity_has_its_standard_name() {
        let registry = Registry::new();
        let gauge = FloatGauge::new(&registry, "g", "", ["id"]).unwrap();
        (0..100).for_each(|id| gauge.cell([&id.to_string()]).set(f64::NEG_INFINITY));
        assert_eq!(registry.encode_text(), reference(&registry).replace("-inf", "-Inf"));
    }
}
