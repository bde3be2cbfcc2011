//! Reads the values of the wanted features out of a batch of records.

use foldhash::HashMap;

use crate::error::invalid;
use crate::example::{Feature, FeatureList, Section, for_each_entry};
use crate::{Bytes, DType, Error, Result, Tensor};

/// The values of one feature in a batch, end to end.
pub(super) struct Column {
    pub(super) values: Tensor,
    /// Row `i` is `splits[i]..splits[i + 1]` of the values. A row is a record, or a step of a list.
    pub(super) splits: Vec<usize>,
    /// For a feature list, the same for the steps of each record.
    pub(super) steps: Option<Vec<usize>>,
    /// The records that lack the feature, in order.
    pub(super) missing: Vec<usize>,
}

/// Reads one column for each name and type. Strings share the records' memory.
pub(super) fn read(records: &[Bytes], section: Section, wanted: &[(&[u8], DType)]) -> Result<Vec<Column>> {
    let names = Names::new(wanted)?;
    let mut columns: Vec<_> =
        wanted.iter().map(|&(_, dtype)| Builder::new(dtype, section, records.len())).collect();
    let mut found = vec![None; wanted.len()];
    for (index, record) in records.iter().enumerate() {
        for_each_entry(record, section, |name, body| {
            if let Some(column) = names.find(name) {
                found[column] = Some(body);
            }
            Ok(())
        })
        .map_err(|error| Error::from(error).context(format!("example {index}")))?;
        for ((column, body), (name, _)) in columns.iter_mut().zip(&mut found).zip(wanted) {
            column
                .push(index, record, body.take())
                .map_err(|error| in_feature(name, error.context(format!("example {index}"))))?;
        }
    }
    Ok(columns.into_iter().map(Builder::finish).collect())
}

pub(super) fn in_feature(name: &[u8], error: Error) -> Error {
    error.context(format!("feature {:?}", String::from_utf8_lossy(name)))
}

struct Names<'a> {
    listed: &'a [(&'a [u8], DType)],
    hashed: HashMap<&'a [u8], usize>,
}

impl<'a> Names<'a> {
    /// Up to this many names, comparing is quicker than hashing.
    const FEW: usize = 4;

    fn new(listed: &'a [(&'a [u8], DType)]) -> Result<Self> {
        let mut hashed = HashMap::default();
        for (index, &(name, _)) in listed.iter().enumerate() {
            if hashed.insert(name, index).is_some() {
                return Err(in_feature(name, invalid!("it is asked for twice")));
            }
        }
        Ok(Self { listed, hashed })
    }

    #[inline]
    fn find(&self, name: &[u8]) -> Option<usize> {
        if self.listed.len() <= Self::FEW {
            self.listed.iter().position(|&(wanted, _)| wanted == name)
        } else {
            self.hashed.get(name).copied()
        }
    }
}

struct Builder {
    values: Values,
    splits: Vec<usize>,
    steps: Option<Vec<usize>>,
    missing: Vec<usize>,
}

enum Values {
    Float(Vec<f32>),
    Int64(Vec<i64>),
    Bytes(Vec<Bytes>),
}

impl Builder {
    fn new(dtype: DType, section: Section, records: usize) -> Self {
        let values = match dtype {
            DType::F32 => Values::Float(Vec::new()),
            DType::I64 => Values::Int64(Vec::new()),
            _ => Values::Bytes(Vec::new()),
        };
        let mut splits = Vec::with_capacity(records + 1);
        splits.push(0);
        Self {
            values,
            splits,
            steps: matches!(section, Section::FeatureLists).then(|| vec![0]),
            missing: Vec::new(),
        }
    }

    #[inline]
    fn push(&mut self, index: usize, record: &Bytes, body: Option<&[u8]>) -> Result<()> {
        let present = if let Some(steps) = &mut self.steps {
            FeatureList(body.unwrap_or_default()).for_each_step(|step| {
                self.splits.push(self.values.append(record, step)?);
                Ok(())
            })?;
            steps.push(self.splits.len() - 1);
            body.is_some()
        } else {
            let feature = Feature::parse(body.unwrap_or_default())?;
            self.splits.push(self.values.append(record, feature)?);
            feature.dtype().is_some()
        };
        if !present {
            self.missing.push(index);
        }
        Ok(())
    }

    fn finish(self) -> Column {
        let values = match self.values {
            Values::Float(values) => Tensor::vector(values),
            Values::Int64(values) => Tensor::vector(values),
            Values::Bytes(values) => Tensor::vector(values),
        };
        Column { values, splits: self.splits, steps: self.steps, missing: self.missing }
    }
}

impl Values {
    /// Returns the new number of values.
    #[inline]
    fn append(&mut self, record: &Bytes, feature: Feature<'_>) -> Result<usize> {
        let check = |wanted| match feature.dtype() {
            Some(found) if found != wanted => Err(invalid!("it holds {found}, not {wanted}")),
            _ => Ok(()),
        };
        match self {
            Self::Float(out) => {
                check(DType::F32)?;
                feature.append_floats(out)?;
                Ok(out.len())
            }
            Self::Int64(out) => {
                check(DType::I64)?;
                feature.append_int64s(out)?;
                Ok(out.len())
            }
            Self::Bytes(out) => {
                check(DType::String)?;
                feature.for_each_bytes(|bytes| out.push(record.slice_ref(bytes)))?;
                Ok(out.len())
            }
        }
    }
}
