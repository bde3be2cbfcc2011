//! The present values of a registry's metrics, as the API and reports list them.

use std::collections::BTreeMap;

use serde::Serialize;
use tensorweir_inspect::{Query, Search};
use tensorweir_monitoring::prometheus::proto::{self, MetricFamily, MetricType};

const MAX_SERIES: usize = 100;

#[derive(Debug, Serialize)]
pub(crate) struct Page {
    metrics: Vec<Metric>,
    next: Option<String>,
}

impl Page {
    /// `families` must be sorted by name.
    pub(crate) fn new(families: &[MetricFamily], query: &Query) -> Self {
        let search = Search::new(&query.search);
        let mut found = families.iter().filter(|family| {
            *family.name() > *query.after
                && [family.name(), family.help()].iter().any(|text| search.matches(text))
        });
        let metrics: Vec<_> = found.by_ref().take(query.page_size()).map(Metric::new).collect();
        let next = found.next().and(metrics.last()).map(|last| last.name.clone());
        Self { metrics, next }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Metric {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    help: String,
    series_count: usize,
    series: Vec<Series>,
}

impl Metric {
    pub(crate) fn new(family: &MetricFamily) -> Self {
        let (kind, series) = (family.get_field_type(), family.get_metric());
        Self {
            name: family.name().into(),
            kind: match kind {
                MetricType::COUNTER => "counter",
                MetricType::GAUGE => "gauge",
                MetricType::HISTOGRAM => "histogram",
                MetricType::SUMMARY => "summary",
                MetricType::UNTYPED => "untyped",
            },
            help: family.help().into(),
            series_count: series.len(),
            series: series.iter().take(MAX_SERIES).map(|series| Series::new(kind, series)).collect(),
        }
    }
}

/// A number that is not finite is written as `null`.
#[derive(Debug, Default, Serialize)]
struct Series {
    labels: BTreeMap<String, String>,
    value: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    buckets: Option<Vec<(Option<f64>, u64)>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quantiles: Option<Vec<(f64, f64)>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sum: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

impl Series {
    fn new(kind: MetricType, metric: &proto::Metric) -> Self {
        let labels = metric.get_label().iter().map(|pair| (pair.name().into(), pair.value().into()));
        let mut series = Self { labels: labels.collect(), ..Self::default() };
        match kind {
            MetricType::COUNTER => series.value = Some(metric.get_counter().value()),
            MetricType::GAUGE => series.value = Some(metric.get_gauge().value()),
            MetricType::UNTYPED => series.value = Some(metric.untyped.value()),
            MetricType::HISTOGRAM => {
                let histogram = metric.get_histogram();
                series.buckets = Some(buckets(histogram));
                (series.sum, series.count) = (Some(histogram.sample_sum()), Some(histogram.sample_count()));
            }
            MetricType::SUMMARY => {
                let summary = metric.get_summary();
                series.quantiles = Some(summary.quantile.iter().map(|q| (q.quantile(), q.value())).collect());
                (series.sum, series.count) = (Some(summary.sample_sum()), Some(summary.sample_count()));
            }
        }
        series
    }
}

/// Each bucket's own count. The last is worked out, since not every collector states the one without a bound.
fn buckets(histogram: &proto::Histogram) -> Vec<(Option<f64>, u64)> {
    let bounded = histogram.bucket.iter().filter(|bucket| bucket.upper_bound() < f64::MAX);
    let totals = bounded.map(|bucket| (Some(bucket.upper_bound()), bucket.cumulative_count()));
    let mut below = 0;
    let own = |(bound, total): (_, u64)| (bound, total.saturating_sub(std::mem::replace(&mut below, total)));
    totals.chain([(None, histogram.sample_count())]).map(own).collect()
}
