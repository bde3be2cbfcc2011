//! Encodes records.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::wire::{put_delimited, put_varint};
use super::{Section, field};

/// Builds an `Example`, or a `SequenceExample` if it is given steps.
///
/// Features are written in order of name, so equal contents give equal bytes. Setting a name again
/// replaces it.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ExampleBuilder {
    features: BTreeMap<String, Vec<u8>>,
    feature_lists: BTreeMap<String, Vec<u8>>,
}

impl ExampleBuilder {
    /// Starts with no features.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a feature of byte strings.
    pub fn bytes(self, name: &str, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut list = Vec::new();
        values.into_iter().for_each(|value| put_delimited(&mut list, field::ITEM, value.as_ref()));
        self.list(name, field::BYTES_LIST, &list)
    }

    /// Sets a feature of floats.
    pub fn floats(self, name: &str, values: impl IntoIterator<Item = f32>) -> Self {
        let packed: Vec<u8> = values.into_iter().flat_map(f32::to_le_bytes).collect();
        self.packed(name, field::FLOAT_LIST, &packed)
    }

    /// Sets a feature of integers.
    pub fn int64s(self, name: &str, values: impl IntoIterator<Item = i64>) -> Self {
        let mut packed = Vec::new();
        values.into_iter().for_each(|value| put_varint(&mut packed, value.cast_unsigned()));
        self.packed(name, field::INT64_LIST, &packed)
    }

    /// Appends each feature of `step` to the feature list of the same name.
    pub fn step(mut self, step: Self) -> Self {
        for (name, feature) in step.features {
            put_delimited(self.feature_lists.entry(name).or_default(), field::ITEM, &feature);
        }
        self
    }

    /// The serialized message.
    pub fn encode(&self) -> Bytes {
        let mut record = Vec::new();
        put_delimited(&mut record, Section::Features as u64, &encode_map(&self.features));
        if !self.feature_lists.is_empty() {
            put_delimited(&mut record, Section::FeatureLists as u64, &encode_map(&self.feature_lists));
        }
        record.into()
    }

    fn packed(self, name: &str, kind: u64, packed: &[u8]) -> Self {
        let mut list = Vec::new();
        if !packed.is_empty() {
            put_delimited(&mut list, field::ITEM, packed);
        }
        self.list(name, kind, &list)
    }

    fn list(mut self, name: &str, kind: u64, list: &[u8]) -> Self {
        let mut feature = Vec::new();
        put_delimited(&mut feature, kind, list);
        self.features.insert(name.to_owned(), feature);
        self
    }
}

fn encode_map(entries: &BTreeMap<String, Vec<u8>>) -> Vec<u8> {
    let (mut map, mut entry) = (Vec::new(), Vec::new());
    for (name, value) in entries {
        entry.clear();
        put_delimited(&mut entry, field::MAP_KEY, name.as_bytes());
        put_delimited(&mut entry, field::MAP_VALUE, value);
        put_delimited(&mut map, field::ITEM, &entry);
    }
    map
}
