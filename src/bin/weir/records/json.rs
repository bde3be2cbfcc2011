//! An `Example` or a `SequenceExample` as one line of JSON.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, Serializer};
use tensorweir::runtime::Result;
use tensorweir::runtime::example::{Example, Values};

/// Replaces the contents of `line`.
pub(super) fn encode(payload: &[u8], line: &mut Vec<u8>) -> anyhow::Result<()> {
    let example = Example::parse(payload)?;
    let features = example.features().iter().map(|(name, feature)| Ok((*name, List(feature.values()?))));
    let context = features.collect::<Result<_>>()?;
    let mut feature_lists = BTreeMap::new();
    for (name, list) in example.feature_lists() {
        let steps: &mut Vec<_> = feature_lists.entry(*name).or_default();
        list.for_each_step(|step| step.values().map(|values| steps.push(List(values))))?;
    }
    let message = if feature_lists.is_empty() {
        Message::Example(context)
    } else {
        Message::Sequence { context, feature_lists }
    };
    line.clear();
    serde_json::to_writer(&mut *line, &message)?;
    line.push(b'\n');
    Ok(())
}

#[derive(Serialize)]
#[serde(untagged)]
enum Message<'a> {
    Example(BTreeMap<&'a str, List<'a>>),
    Sequence { context: BTreeMap<&'a str, List<'a>>, feature_lists: BTreeMap<&'a str, Vec<List<'a>>> },
}

pub(crate) struct List<'a>(pub(crate) Values<'a>);

impl Serialize for List<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Values::None => serializer.collect_seq([(); 0]),
            Values::Int64(values) => serializer.collect_seq(values),
            Values::Float(values) => serializer.collect_seq(values.iter().map(|&value| Item::float(value))),
            Values::Bytes(values) => serializer.collect_seq(values.iter().map(|value| Item::bytes(value))),
        }
    }
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Item<'a> {
    Number(f32),
    Text(&'a str),
    Binary { base64: String },
}

impl<'a> Item<'a> {
    /// JSON has no number for these, so they take the names of protobuf's JSON mapping.
    pub(crate) fn float(value: f32) -> Self {
        match value {
            f32::INFINITY => Self::Text("Infinity"),
            f32::NEG_INFINITY => Self::Text("-Infinity"),
            _ if value.is_nan() => Self::Text("NaN"),
            _ => Self::Number(value),
        }
    }

    /// Dark pixels are valid UTF-8, so control characters also mark a string as binary.
    pub(crate) fn bytes(bytes: &'a [u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace()) => Self::Text(text),
            _ => Self::Binary { base64: BASE64_STANDARD.encode(bytes) },
        }
    }
}
