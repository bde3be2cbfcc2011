//! Prometheus's text format, written straight from the cells with no allocation for a series.

use std::fmt::Write;

use super::{Exported, Type, Value};
use crate::Registry;
use crate::name::{Descriptor, TEXT_LABEL};

/// Order helps only a human reader, and sorting a large metric would cost more than writing it.
const MAX_SORTED_SERIES: usize = 1000;

impl Registry {
    /// Everything in Prometheus's text format, version 0.0.4.
    ///
    /// Metrics are sorted by name, and so are the series of a metric that has at most 1,000.
    /// Those of [joined](Self::join) collectors come last.
    pub fn encode_text(&self) -> String {
        let (mut out, metrics) = (String::new(), self.metrics());
        for metric in &metrics {
            write_metric(&mut out, &**metric);
        }
        // This encoder refuses only a family without a name or a series, and none such gets here.
        let _ = prometheus::TextEncoder::new().encode_utf8(&self.joined_families(&metrics), &mut out);
        out
    }
}

fn write_metric(out: &mut String, metric: &dyn Exported) {
    let Descriptor { name, help, kind, .. } = metric.descriptor();
    let kind = match kind {
        Type::Counter => "counter",
        Type::Gauge | Type::Text => "gauge",
        Type::Histogram => "histogram",
        Type::Summary => "summary",
    };
    let header = out.len();
    let help = help.replace('\\', r"\\").replace('\n', r"\n");
    out.extend(["# HELP ", name, " ", &help, "\n# TYPE ", name, " ", kind, "\n"]);

    let body = out.len();
    let mut writer = SeriesWriter::new(metric.descriptor());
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
    name: &'a str,
    /// What precedes each label value: `{first="`, then `",second="` and so on.
    leads: Vec<String>,
    /// The bucket limits, which are the same for every series and slow to format.
    limits: Vec<String>,
    /// The labels of the present series, if it takes several lines.
    labels: String,
}

impl<'a> SeriesWriter<'a> {
    fn new(descriptor: &'a Descriptor) -> Self {
        let lead = |(index, label)| format!("{}{label}=\"", if index == 0 { "{" } else { "\"," });
        let leads = descriptor.labels.iter().enumerate().map(lead).collect();
        Self { name: &descriptor.name, leads, limits: Vec::new(), labels: String::new() }
    }

    fn write(&mut self, out: &mut String, values: &[Box<str>], value: Value) {
        if let Value::Number(number) = value {
            out.push_str(self.name);
            push_labels(out, &self.leads, values);
            out.push_str(if values.is_empty() { " " } else { "\"} " });
            push_number(out, number);
            return out.push('\n');
        }
        self.labels.clear();
        push_labels(&mut self.labels, &self.leads, values);
        let (sum, count) = match value {
            Value::Number(_) => return,
            Value::Text(text) => return self.line(out, "", Some((TEXT_LABEL, &text)), 1.0),
            Value::Histogram(histogram) => {
                if self.limits.is_empty() {
                    self.limits.extend(histogram.limits().iter().map(f64::to_string));
                }
                for (limit, (_, count)) in self.limits.iter().zip(histogram.cumulative()) {
                    self.line(out, "_bucket", Some(("le", limit)), count as f64);
                }
                self.line(out, "_bucket", Some(("le", "+Inf")), histogram.count() as f64);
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

    fn line(&self, out: &mut String, suffix: &str, extra: Option<(&str, &str)>, number: f64) {
        out.extend([self.name, suffix, &self.labels]);
        if let Some((label, value)) = extra {
            out.extend([if self.labels.is_empty() { "{" } else { "\"," }, label, "=\""]);
            push_escaped(out, value);
        }
        out.push_str(if self.labels.is_empty() && extra.is_none() { " " } else { "\"} " });
        push_number(out, number);
        out.push('\n');
    }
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
    fn a_small_metric_is_sorted_and_infinity_has_its_standard_name() {
        let registry = Registry::new();
        let gauge = FloatGauge::new(&registry, "g", "", ["id"]).unwrap();
        (0..100).for_each(|id| gauge.cell([&id.to_string()]).set(f64::NEG_INFINITY));
        assert_eq!(registry.encode_text(), reference(&registry).replace("-inf", "-Inf"));
    }
}
