//! Checks on what other collectors give. One bad line would make Prometheus refuse a whole scrape.

use std::collections::{BTreeMap, HashSet};

use prometheus::proto::{Gauge, Histogram, Metric, MetricFamily, MetricType};

use super::{SeriesSnapshot, Type, Value};
use crate::Buckets;

/// Every name that the family's samples take in a scrape.
pub(super) fn names(family: &MetricFamily) -> Vec<String> {
    kind(family).suffixes().iter().map(|suffix| format!("{}{suffix}", family.name())).collect()
}

/// One family for each valid name, with each of its valid series once.
pub(super) fn well_formed(families: Vec<MetricFamily>) -> impl Iterator<Item = MetricFamily> {
    let mut merged = BTreeMap::<String, MetricFamily>::new();
    for mut family in families.into_iter().filter(|family| is_name(&family.name().replace(':', "_"))) {
        if family.get_field_type() == MetricType::UNTYPED {
            make_gauge(&mut family);
        }
        if let Some(first) = merged.get_mut(family.name()) {
            first.metric.append(&mut family.metric);
        } else {
            merged.insert(family.name().to_owned(), family);
        }
    }
    merged.into_values().filter_map(|mut family| {
        let (kind, mut seen) = (kind(&family), HashSet::new());
        family.set_field_type(family.get_field_type());
        family.metric.retain(|series| {
            // Prometheus's parser of text takes no sign before a time.
            series.timestamp_ms() >= 0
                && has_value(kind, series)
                && labels(kind, series).is_some_and(|labels| seen.insert(labels))
        });
        // The count implies the last bucket, and each encoder adds it from there.
        for histogram in family.metric.iter_mut().filter_map(|series| series.histogram.as_mut()) {
            histogram.bucket.pop_if(|last| last.upper_bound() == f64::INFINITY);
        }
        (!family.metric.is_empty()).then_some(family)
    })
}

/// The series of a family that is [well formed](well_formed).
pub(super) fn series(family: &MetricFamily) -> impl Iterator<Item = SeriesSnapshot> {
    family.metric.iter().map(|series| SeriesSnapshot {
        labels: series.label.iter().map(|pair| (pair.name().to_owned(), pair.value().to_owned())).collect(),
        value: match kind(family) {
            Type::Counter => Value::Number(series.counter.value()),
            Type::Gauge | Type::Text => Value::Number(series.gauge.value()),
            Type::Histogram => Value::Histogram(histogram(&series.histogram)),
            Type::Summary => Value::Summary {
                quantiles: series.summary.quantile.iter().map(|q| (q.quantile(), q.value())).collect(),
                count: series.summary.sample_count(),
                sum: series.summary.sample_sum(),
            },
        },
        time_ms: series.timestamp_ms.filter(|&time| time != 0),
    })
}

fn histogram(theirs: &Histogram) -> crate::Histogram {
    let limits = theirs.bucket.iter().map(|bucket| bucket.upper_bound()).collect();
    let mut ours = crate::Histogram::empty(Buckets::unchecked(limits));
    let totals = theirs.bucket.iter().map(|bucket| bucket.cumulative_count()).chain([theirs.sample_count()]);
    let mut below = 0;
    for (count, total) in ours.counts.iter_mut().zip(totals) {
        (*count, below) = (total - below, total);
    }
    ours.sum = theirs.sample_sum();
    ours
}

pub(super) fn kind(family: &MetricFamily) -> Type {
    match family.get_field_type() {
        MetricType::COUNTER => Type::Counter,
        MetricType::GAUGE | MetricType::UNTYPED => Type::Gauge,
        MetricType::HISTOGRAM => Type::Histogram,
        MetricType::SUMMARY => Type::Summary,
    }
}

/// The `prometheus` crate's text encoder panics on an untyped family.
fn make_gauge(family: &mut MetricFamily) {
    family.set_field_type(MetricType::GAUGE);
    for series in &mut family.metric {
        if let Some(untyped) = series.untyped.take() {
            series.set_gauge(Gauge { value: untyped.value, ..Default::default() });
        }
    }
}

/// The labels that identify a series, if all are valid. To Prometheus, an empty one is absent.
fn labels(kind: Type, series: &Metric) -> Option<BTreeMap<String, String>> {
    let mut labels = BTreeMap::new();
    for pair in &series.label {
        let name = pair.name();
        let valid = is_name(name) && !name.starts_with("__") && kind.reserved_label() != Some(name);
        if !valid || labels.insert(name.to_owned(), pair.value().to_owned()).is_some() {
            return None;
        }
    }
    labels.retain(|_, value| !value.is_empty());
    Some(labels)
}

fn has_value(kind: Type, series: &Metric) -> bool {
    match kind {
        Type::Counter => series.counter.is_some(),
        Type::Gauge | Type::Text => series.gauge.is_some(),
        Type::Histogram => series.histogram.as_ref().is_some_and(is_cumulative),
        Type::Summary => series.summary.as_ref().is_some_and(|summary| {
            let mut seen = HashSet::new();
            summary.quantile.iter().all(|quantile| seen.insert(quantile.quantile().to_bits()))
        }),
    }
}

fn is_cumulative(histogram: &Histogram) -> bool {
    let (buckets, total) = (&histogram.bucket, histogram.sample_count());
    buckets.is_sorted_by(|a, b| {
        a.upper_bound() < b.upper_bound() && a.cumulative_count() <= b.cumulative_count()
    }) && buckets.last().is_none_or(|last| match last.upper_bound() {
        f64::INFINITY => last.cumulative_count() == total,
        limit => !limit.is_nan() && last.cumulative_count() <= total,
    })
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use prometheus::proto::Bucket;

    use super::*;

    #[test]
    fn buckets_must_agree_with_each_other_and_with_the_count() {
        let of_three = |buckets: &[(f64, u64)]| {
            let bucket = |&(limit, count)| Bucket {
                upper_bound: Some(limit),
                cumulative_count: Some(count),
                ..Default::default()
            };
            let bucket = buckets.iter().map(bucket).collect();
            is_cumulative(&Histogram { sample_count: Some(3), bucket, ..Default::default() })
        };
        assert!(of_three(&[]) && of_three(&[(1.0, 1), (2.0, 2)]) && of_three(&[(f64::INFINITY, 3)]));
        for buckets in [
            &[(1.0, 2), (2.0, 1)][..],
            &[(1.0, 1), (1.0, 2)],
            &[(1.0, 4)],
            &[(f64::INFINITY, 2)],
            &[(f64::NAN, 1)],
        ] {
            assert!(!of_three(buckets), "{buckets:?}");
        }
    }
}
