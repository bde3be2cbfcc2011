//! How metrics leave the process.

pub(crate) mod collector;
pub(crate) mod families;
mod foreign;
pub(crate) mod process;
#[cfg(feature = "http")]
mod protobuf;
#[cfg(any(feature = "http", feature = "otlp"))]
pub(crate) mod snapshot;
mod text;

use crate::Histogram;
use crate::name::{Descriptor, TEXT_LABEL};

pub(crate) use model::{Type, Value};

/// `pub` only because the sealed trait of cell kinds names these types.
mod model {
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Type {
        Counter,
        Gauge,
        Text,
        Histogram,
        Summary,
    }

    #[derive(Debug, Clone)]
    pub enum Value {
        Number(f64),
        Text(String),
        Histogram(super::Histogram),
        Summary { quantiles: Vec<(f64, f64)>, count: u64, sum: f64 },
    }
}

impl Type {
    /// The label that the export adds, and so the user may not.
    pub(crate) fn reserved_label(self) -> Option<&'static str> {
        match self {
            Self::Counter | Self::Gauge => None,
            Self::Text => Some(TEXT_LABEL),
            Self::Histogram => Some("le"),
            Self::Summary => Some("quantile"),
        }
    }

    /// What the export appends to the metric's name.
    pub(crate) fn suffixes(self) -> &'static [&'static str] {
        match self {
            Self::Counter | Self::Gauge | Self::Text => &[""],
            Self::Histogram => &["", "_bucket", "_sum", "_count"],
            Self::Summary => &["", "_sum", "_count"],
        }
    }
}

/// One series at one moment.
pub(crate) struct SeriesSnapshot {
    pub(crate) labels: Vec<(String, String)>,
    pub(crate) value: Value,
    /// When it was measured, if a collector says so.
    pub(crate) time_ms: Option<i64>,
}

/// A metric of any kind, as the registry holds it.
pub(crate) trait Exported: Send + Sync {
    fn descriptor(&self) -> &Descriptor;

    /// Calls `visit` with the label values and value of each series, in no particular order.
    fn visit(&self, visit: &mut dyn FnMut(&[Box<str>], Value));
}
