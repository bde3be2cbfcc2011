//! A copy of every series, our own and the collectors' alike, for the formats that are built as messages.

use super::{Exported, SeriesSnapshot, Type, Value, foreign};
use crate::Registry;
use crate::name::TEXT_LABEL;

pub(crate) struct MetricSnapshot {
    pub(crate) name: String,
    pub(crate) help: String,
    pub(crate) kind: Type,
    pub(crate) series: Vec<SeriesSnapshot>,
}

impl Registry {
    /// Every metric that has a series. A text has become a label of a gauge of 1.
    pub(crate) fn snapshot(&self) -> Vec<MetricSnapshot> {
        let metrics = self.metrics();
        let joined = self.joined_families(&metrics).into_iter().map(|family| MetricSnapshot {
            name: family.name().to_owned(),
            help: family.help().to_owned(),
            kind: foreign::kind(&family),
            series: foreign::series(&family).collect(),
        });
        let own = metrics.iter().map(|metric| copy(&**metric));
        own.chain(joined).filter(|metric| !metric.series.is_empty()).collect()
    }
}

fn copy(metric: &dyn Exported) -> MetricSnapshot {
    let descriptor = metric.descriptor();
    let mut series = Vec::new();
    metric.visit(&mut |values, mut value| {
        let values = values.iter().map(|value| value.to_string());
        let mut labels: Vec<_> = descriptor.labels.iter().cloned().zip(values).collect();
        if let Value::Text(text) = value {
            labels.push((TEXT_LABEL.to_owned(), text));
            value = Value::Number(1.0);
        }
        series.push(SeriesSnapshot { labels, value, time_ms: None });
    });
    series.sort_unstable_by(|a, b| a.labels.cmp(&b.labels));
    MetricSnapshot {
        name: descriptor.name.clone(),
        help: descriptor.help.clone(),
        kind: descriptor.kind,
        series,
    }
}
