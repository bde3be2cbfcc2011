//! Finds the features of each batch, and parses them into tensors.

use std::collections::BTreeMap;

use serde::Serialize;
use tensorweir::runtime::data::RecordBatch;
use tensorweir::runtime::example::Example;
use tensorweir::runtime::{Bytes, Context, DType, Error, ErrorKind, Handle, Parsed, Result, Schema};

use super::stats::{Stats, type_name};

/// More names than this in one section are data, not a schema, and would grow without bound.
const MAX_NAMES: usize = 100_000;

/// The statistics of every feature seen so far.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Features {
    pub(super) features: Section,
    #[serde(skip_serializing_if = "Section::is_empty")]
    pub(super) feature_lists: Section,
}

impl Features {
    /// An error names the record at fault.
    pub(super) fn add(&mut self, context: &Context, batch: &RecordBatch) -> Result<()> {
        let records = || Ok::<_, Error>(batch.payloads.as_slice::<Bytes>()?.iter().zip(&batch.locations));
        for (payload, location) in records()? {
            self.discover(payload).map_err(|error| error.context(location))?;
        }
        self.summarize(context, &batch.payloads.clone().into()).or_else(|error| {
            // The op knows only an index in the batch, so look for the record again.
            records()?
                .try_for_each(|(payload, location)| decode(payload).map_err(|e| e.context(location)))?;
            Err(error)
        })
    }

    /// Notes names and types, leaving the values to the ops.
    fn discover(&mut self, payload: &[u8]) -> Result<()> {
        let example = Example::parse(payload)?;
        for (position, (name, feature)) in example.features().iter().enumerate() {
            agree(self.features.enter(name, position)?, name, feature.dtype())?;
        }
        for (position, (name, list)) in example.feature_lists().iter().enumerate() {
            let stats = self.feature_lists.enter(name, position)?;
            list.for_each_step(|step| agree(stats, name, step.dtype()))?;
        }
        Ok(())
    }

    fn summarize(&mut self, context: &Context, payloads: &Handle) -> Result<()> {
        let schema = self.features.schema();
        let (features, lists) = if self.feature_lists.in_batch.is_empty() {
            (context.parse_example(payloads, &schema)?, Parsed::default())
        } else {
            context.parse_sequence_example(payloads, &schema, &self.feature_lists.schema())?
        };
        self.features.finish_batch(context, &features)?;
        self.feature_lists.finish_batch(context, &lists)
    }
}

/// The features of records, or their feature lists.
#[derive(Debug, Default)]
pub(super) struct Section {
    by_name: BTreeMap<String, usize>,
    entries: Vec<Entry>,
    /// The entries of the last record, in order. Most records repeat them, which saves the lookups.
    previous: Vec<usize>,
    in_batch: Vec<usize>,
}

#[derive(Debug)]
struct Entry {
    name: String,
    stats: Stats,
    in_batch: bool,
}

impl Section {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// In order of name.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &Stats)> {
        self.by_name.iter().map(|(name, &index)| (name.as_str(), &self.entries[index].stats))
    }

    /// Counts a record that has `name` at `position` among its features.
    fn enter(&mut self, name: &str, position: usize) -> Result<&mut Stats> {
        let index = match self.previous.get(position) {
            Some(&index) if self.entries[index].name == name => index,
            _ => {
                let index = self.find_or_add(name)?;
                self.previous.truncate(position);
                self.previous.push(index);
                index
            }
        };
        let entry = &mut self.entries[index];
        if !entry.in_batch {
            entry.in_batch = true;
            self.in_batch.push(index);
        }
        entry.stats.records += 1;
        Ok(&mut entry.stats)
    }

    fn find_or_add(&mut self, name: &str) -> Result<usize> {
        if let Some(&index) = self.by_name.get(name) {
            return Ok(index);
        }
        if self.entries.len() == MAX_NAMES {
            return Err(Error::new(ErrorKind::Invalid, format!("there are over {MAX_NAMES} feature names")));
        }
        self.by_name.insert(name.to_owned(), self.entries.len());
        self.entries.push(Entry { name: name.to_owned(), stats: Stats::default(), in_batch: false });
        Ok(self.entries.len() - 1)
    }

    /// Ragged, which fits features that vary in length or are missing. One with no type yet has no
    /// values, so any type reads it.
    fn schema(&self) -> Schema {
        let entries = self.in_batch.iter().map(|&index| &self.entries[index]);
        entries.fold(Schema::new(), |schema, entry| {
            schema.ragged(&entry.name, entry.stats.dtype.unwrap_or(DType::I64))
        })
    }

    fn finish_batch(&mut self, context: &Context, parsed: &Parsed) -> Result<()> {
        for index in self.in_batch.drain(..) {
            let entry = &mut self.entries[index];
            entry.in_batch = false;
            entry.stats.add(context, &parsed.ragged(&entry.name)?)?;
        }
        Ok(())
    }
}

impl Serialize for Section {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(name, stats)| (name, stats.summary())))
    }
}

/// No parser could read a feature whose type changes, so that is an error.
fn agree(stats: &mut Stats, name: &str, dtype: Option<DType>) -> Result<()> {
    match (stats.dtype, dtype) {
        (Some(earlier), Some(now)) if earlier != now => {
            let (now, earlier) = (type_name(dtype), type_name(stats.dtype));
            Err(Error::new(
                ErrorKind::Invalid,
                format!("feature {name:?} is {now} here, but was {earlier} before"),
            ))
        }
        _ => {
            stats.dtype = stats.dtype.or(dtype);
            Ok(())
        }
    }
}

fn decode(payload: &[u8]) -> Result<()> {
    let example = Example::parse(payload)?;
    example.features().iter().try_for_each(|(_, feature)| feature.values().map(drop))?;
    example
        .feature_lists()
        .iter()
        .try_for_each(|(_, list)| list.for_each_step(|step| step.values().map(drop)))
}
