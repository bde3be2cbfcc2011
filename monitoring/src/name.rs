//! Turns TensorFlow-style names into conventional Prometheus ones.

use crate::export::Type;
use crate::{Error, Result};

/// The label that carries a string gauge's text.
pub(crate) const TEXT_LABEL: &str = "value";

/// What a metric is called, as given and as exported.
#[derive(Debug)]
pub(crate) struct Descriptor {
    pub(crate) given: String,
    pub(crate) name: String,
    pub(crate) help: String,
    pub(crate) labels: Vec<String>,
    pub(crate) kind: Type,
}

impl Descriptor {
    pub(crate) fn new(kind: Type, given: &str, help: &str, given_labels: &[&str]) -> Result<Self> {
        let mut name = conventional(given)?;
        if kind == Type::Counter && !name.ends_with("_total") {
            name.push_str("_total");
        }
        let mut labels = Vec::with_capacity(given_labels.len());
        for &given in given_labels {
            let label = conventional(given)?;
            if label.starts_with("__") {
                return Err(invalid(given, "Prometheus reserves labels that start with two underscores"));
            }
            if kind.reserved_label() == Some(label.as_str()) {
                return Err(invalid(given, "this kind of metric needs that label for its own export"));
            }
            if labels.contains(&label) {
                return Err(invalid(
                    given,
                    "the metric already has a label that is exported under this name",
                ));
            }
            labels.push(label);
        }
        // Prometheus clients refuse empty help, which TensorFlow allows.
        let help = if help.is_empty() { given } else { help }.to_owned();
        Ok(Self { given: given.to_owned(), name, help, labels, kind })
    }

    /// For a metric that is never exported.
    pub(crate) fn unchecked(kind: Type, given: &str) -> Self {
        Self {
            given: given.to_owned(),
            name: given.to_owned(),
            help: String::new(),
            labels: Vec::new(),
            kind,
        }
    }

    /// Every name that this metric's samples take in a scrape.
    pub(crate) fn exported_names(&self) -> Vec<String> {
        self.kind.suffixes().iter().map(|suffix| format!("{}{suffix}", self.name)).collect()
    }
}

/// Joins the runs of letters, digits and underscores in `given` with single underscores.
fn conventional(given: &str) -> Result<String> {
    if !given.chars().all(|c| c.is_ascii_graphic() || c == ' ') {
        return Err(invalid(given, "only printable ASCII can be exported"));
    }
    let words = given.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("_");
    match name.chars().next() {
        None => Err(invalid(given, "it holds no letter, digit or underscore")),
        Some(first) if first.is_ascii_digit() => Ok(format!("_{name}")),
        Some(_) => Ok(name),
    }
}

fn invalid(name: &str, reason: &'static str) -> Error {
    Error::InvalidName { name: name.to_owned(), reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_conventional() {
        for (kind, given, exported) in [
            (Type::Counter, "/tensorflow/core/graph_runs", "tensorflow_core_graph_runs_total"),
            (Type::Counter, "requests_total", "requests_total"),
            (Type::Gauge, "test/gauge", "test_gauge"),
            (Type::Gauge, "/tf.data//auto-tune/", "tf_data_auto_tune"),
            (Type::Histogram, "3d/time", "_3d_time"),
        ] {
            assert_eq!(Descriptor::new(kind, given, "", &[]).unwrap().name, exported);
        }
    }

    #[test]
    fn names_that_cannot_be_exported_are_refused() {
        for (kind, name, labels) in [
            (Type::Gauge, "", &[][..]),
            (Type::Gauge, "///", &[]),
            (Type::Gauge, "durée", &[]),
            (Type::Gauge, "a\nb", &[]),
            (Type::Gauge, "a", &["__name__"]),
            (Type::Gauge, "a", &["x/y", "x_y"]),
            (Type::Histogram, "a", &["le"]),
            (Type::Summary, "a", &["quantile"]),
            (Type::Text, "a", &["value"]),
        ] {
            let result = Descriptor::new(kind, name, "help", labels);
            assert!(matches!(result, Err(Error::InvalidName { .. })), "{name:?} {labels:?}");
        }
    }
}
