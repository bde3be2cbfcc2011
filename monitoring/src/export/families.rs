//! Metrics as the `prometheus` crate's data model.

use prometheus::proto::{self, LabelPair, MetricFamily, MetricType};

use super::{Exported, Type, Value};
use crate::name::TEXT_LABEL;
use crate::{Histogram, Registry};

impl Registry {
    /// Every metric that has a series, sorted by name. The registry's own series are sorted by label values.
    pub fn gather(&self) -> Vec<MetricFamily> {
        let metrics = self.metrics();
        let mut families: Vec<_> = metrics.iter().filter_map(|metric| family(&**metric)).collect();
        families.extend(self.joined_families(&metrics));
        families.sort_by(|a, b| a.name().cmp(b.name()));
        families
    }
}

pub(crate) fn family(metric: &dyn Exported) -> Option<MetricFamily> {
    let descriptor = metric.descriptor();
    let mut series = Vec::new();
    metric.visit(&mut |labels, value| {
        let labels = descriptor.labels.iter().zip(labels).map(|(name, value)| pair(name, value));
        series.push(sample(descriptor.kind, labels.collect(), value));
    });
    if series.is_empty() {
        return None;
    }
    series.sort_unstable_by(|a, b| {
        a.label.iter().map(LabelPair::value).cmp(b.label.iter().map(LabelPair::value))
    });

    let mut family = MetricFamily::default();
    family.set_name(descriptor.name.clone());
    family.set_help(descriptor.help.clone());
    family.set_field_type(match descriptor.kind {
        Type::Counter => MetricType::COUNTER,
        Type::Gauge | Type::Text => MetricType::GAUGE,
        Type::Histogram => MetricType::HISTOGRAM,
        Type::Summary => MetricType::SUMMARY,
    });
    family.set_metric(series);
    Some(family)
}

fn sample(kind: Type, labels: Vec<LabelPair>, value: Value) -> proto::Metric {
    let gauge = |value| proto::Gauge { value: Some(value), ..Default::default() };
    let mut sample = proto::Metric::from_label(labels);
    match value {
        Value::Number(value) if kind == Type::Counter => {
            sample.set_counter(proto::Counter { value: Some(value), ..Default::default() });
        }
        Value::Number(value) => sample.set_gauge(gauge(value)),
        Value::Text(text) => {
            sample.label.push(pair(TEXT_LABEL, &text));
            sample.set_gauge(gauge(1.0));
        }
        Value::Histogram(value) => sample.set_histogram(histogram(&value)),
        Value::Summary { quantiles, count, sum } => {
            let quantile = |(quantile, value)| proto::Quantile {
                quantile: Some(quantile),
                value: Some(value),
                ..Default::default()
            };
            sample.set_summary(proto::Summary {
                sample_count: Some(count),
                sample_sum: Some(sum),
                quantile: quantiles.into_iter().map(quantile).collect(),
                ..Default::default()
            });
        }
    }
    sample
}

fn histogram(value: &Histogram) -> proto::Histogram {
    let bucket = |(limit, count)| proto::Bucket {
        upper_bound: Some(limit),
        cumulative_count: Some(count),
        ..Default::default()
    };
    proto::Histogram {
        sample_count: Some(value.count()),
        sample_sum: Some(value.sum()),
        bucket: value.cumulative().map(bucket).collect(),
        ..Default::default()
    }
}

fn pair(name: &str, value: &str) -> LabelPair {
    LabelPair { name: Some(name.to_owned()), value: Some(value.to_owned()), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use crate::*;

    #[test]
    fn every_kind_is_exported_with_its_value() {
        let registry = Registry::new();
        let int = IntGauge::new(&registry, "a", "Int.", ["k"]).unwrap();
        int.cell(["q\"\\\n"]).set(1);
        int.cell(["q\"\\\n"]).add(-6);
        let float = FloatGauge::new(&registry, "b", "Float.", []).unwrap();
        float.cell([]).add(0.5);
        let flag = BoolGauge::new(&registry, "c", "Bool.", []).unwrap();
        flag.cell([]).set(true);
        let text = StringGauge::new(&registry, "d", "Text.", []).unwrap();
        text.cell([]).set("ready");
        let callback = CallbackGauge::new(&registry, "e", "Callback.", ["k"]).unwrap();
        callback.cell(["unset"]);
        callback.cell(["set"]).set(|| 7.0);
        let sampler =
            Sampler::new(&registry, "f", "Sampler.", [], Buckets::explicit([1.0, 2.0]).unwrap()).unwrap();
        sampler.add([], 1.0);
        sampler.add([], 5.0);

        let text = registry.encode_text();
        let samples: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        let expected = [
            r#"a{k="q\"\\\n"} -5"#,
            "b 0.5",
            "c 1",
            r#"d{value="ready"} 1"#,
            r#"e{k="set"} 7"#,
            r#"f_bucket{le="1"} 1"#,
            r#"f_bucket{le="2"} 1"#,
            r#"f_bucket{le="+Inf"} 2"#,
            "f_sum 6",
            "f_count 2",
        ];
        assert_eq!(samples, expected);
    }
}
