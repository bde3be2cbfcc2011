//! Finds the features of one record.

use smallvec::SmallVec;

use super::wire::{self, Malformed};
use super::{Feature, FeatureList, field};
use crate::Result;

/// A top-level field. An `Example` is encoded as a `SequenceExample` with no feature lists.
#[derive(Clone, Copy)]
pub(crate) enum Section {
    Features = 1,
    FeatureLists = 2,
}

/// Visits the name and the encoded value of each entry in a section. If a name repeats, as it may
/// when records were concatenated, the last entry is the one that counts.
#[inline]
pub(crate) fn for_each_entry<'a>(
    record: &'a [u8],
    section: Section,
    mut visit: impl FnMut(&'a [u8], &'a [u8]) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    wire::for_each(record, section as u64, |map| {
        wire::for_each(map.delimited()?, field::ITEM, |entry| {
            let mut entry = entry.delimited()?;
            let (mut name, mut body): (&[u8], &[u8]) = (&[], &[]);
            while let Some((number, value)) = wire::next_field(&mut entry)? {
                match number {
                    field::MAP_KEY => name = value.delimited()?,
                    field::MAP_VALUE => body = value.delimited()?,
                    _ => {}
                }
            }
            visit(name, body)
        })
    })
}

type Entries<'a, T> = SmallVec<[(&'a str, T); 8]>;

/// A view of an `Example` or a `SequenceExample`, borrowing the record.
#[derive(Clone, Debug)]
pub struct Example<'a> {
    features: Entries<'a, Feature<'a>>,
    feature_lists: Entries<'a, FeatureList<'a>>,
}

impl<'a> Example<'a> {
    /// Finds the features. Their values are decoded, and so checked, only when asked for.
    ///
    /// Fails with [`ErrorKind::Invalid`](crate::ErrorKind) if `record` is not such a message.
    pub fn parse(record: &'a [u8]) -> Result<Self> {
        let features = entries(record, Section::Features, Feature::parse)?;
        let feature_lists = entries(record, Section::FeatureLists, |body| Ok(FeatureList(body)))?;
        if features.is_empty() && feature_lists.is_empty() {
            // Protobuf skips unknown fields, which would let any other message pass as an empty one.
            let mut rest = record;
            while let Some((number, _)) = wire::next_field(&mut rest)? {
                if number > Section::FeatureLists as u64 {
                    return Err(Malformed::NoKnownField.into());
                }
            }
        }
        Ok(Self { features, feature_lists })
    }

    /// The features (a `SequenceExample`'s context), sorted by name.
    pub fn features(&self) -> &[(&'a str, Feature<'a>)] {
        &self.features
    }

    /// The feature lists, sorted by name. An `Example` has none.
    pub fn feature_lists(&self) -> &[(&'a str, FeatureList<'a>)] {
        &self.feature_lists
    }
}

fn entries<'a, T>(
    record: &'a [u8],
    section: Section,
    parse: impl Fn(&'a [u8]) -> Result<T, Malformed>,
) -> Result<Entries<'a, T>, Malformed> {
    let mut entries = Entries::new();
    for_each_entry(record, section, |name, body| {
        entries.push((str::from_utf8(name).map_err(|_| Malformed::NameNotUtf8)?, parse(body)?));
        Ok(())
    })?;
    // Reversed before a stable sort, so that of equal names the last comes first and is kept.
    entries.reverse();
    entries.sort_by_key(|entry| entry.0);
    entries.dedup_by_key(|entry| entry.0);
    Ok(entries)
}
