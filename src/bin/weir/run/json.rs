//! Named tensors as a JSON object of nested arrays.

use std::io::Write;

use anyhow::{Context as _, bail};
use serde::ser::{self, SerializeMap};
use serde::{Serialize, Serializer};
use tensorweir::runtime::example::Values;
use tensorweir::runtime::{Bytes, Context, DType, Tensor};

use crate::records::{Item, List};

pub(super) struct Table<'a>(Vec<(&'a str, Tensor)>);

impl<'a> Table<'a> {
    /// Widens the narrow types, so that few are left to print.
    pub(super) fn new(
        context: &Context,
        columns: impl IntoIterator<Item = (&'a str, Tensor)>,
    ) -> anyhow::Result<Self> {
        let widen = |value: Tensor| {
            let wide = match value.dtype() {
                DType::F32 | DType::F64 | DType::I64 | DType::U64 | DType::Bool | DType::String => {
                    return Ok(value);
                }
                DType::F16 | DType::BF16 => DType::F32,
                other if other.is_complex() => {
                    bail!("JSON has no form for {other}; write it with --output NAME=FILE")
                }
                other if other.size().is_none() => bail!("a {other} cannot be printed"),
                _ => DType::I64,
            };
            Ok(context.cast(&value, wide)?.tensor()?.clone())
        };
        let widened = columns
            .into_iter()
            .map(|(name, value)| Ok((name, widen(value).with_context(|| format!("output `{name}`"))?)));
        Ok(Self(widened.collect::<anyhow::Result<_>>()?))
    }

    /// Writes one line: the `kept` features, and then the whole of each tensor or only that row, which each must have.
    pub(super) fn write(
        &self,
        row: Option<usize>,
        kept: &[(&str, Kept<'_>)],
        out: &mut impl Write,
    ) -> anyhow::Result<()> {
        let mut serializer = serde_json::Serializer::new(&mut *out);
        let mut object = serializer.serialize_map(None)?;
        for (name, feature) in kept {
            object.serialize_entry(name, feature)?;
        }
        for (name, tensor) in &self.0 {
            object.serialize_entry(
                name,
                &Part { tensor, axis: usize::from(row.is_some()), index: row.unwrap_or(0) },
            )?;
        }
        object.end()?;
        Ok(out.write_all(b"\n")?)
    }
}

/// A feature that is passed through: its one value, a list of several, or null if the record lacks it.
pub(super) struct Kept<'a>(pub(super) Option<Values<'a>>);

impl Serialize for Kept<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            None => serializer.serialize_none(),
            Some(Values::Int64(values)) if values.len() == 1 => values[0].serialize(serializer),
            Some(Values::Float(values)) if values.len() == 1 => Item::float(values[0]).serialize(serializer),
            Some(Values::Bytes(values)) if values.len() == 1 => Item::bytes(values[0]).serialize(serializer),
            Some(values) => List(values.clone()).serialize(serializer),
        }
    }
}

/// What is left of a tensor when the axes before `axis` are fixed. `index` counts such parts.
struct Part<'a> {
    tensor: &'a Tensor,
    axis: usize,
    index: usize,
}

impl Serialize for Part<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self { tensor, axis, index } = self;
        if let Some(&length) = tensor.shape().dims().get(axis) {
            let inner = |offset| Part { tensor, axis: axis + 1, index: index * length + offset };
            return serializer.collect_seq((0..length).map(inner));
        }
        macro_rules! element {
            ($type:ty) => {
                tensor.as_slice::<$type>().map_err(ser::Error::custom)?[index]
            };
        }
        match tensor.dtype() {
            DType::F32 => Item::float(element!(f32)).serialize(serializer),
            DType::F64 => match element!(f64) {
                value if value.is_finite() => serializer.serialize_f64(value),
                value => Item::float(value as f32).serialize(serializer),
            },
            DType::U64 => serializer.serialize_u64(element!(u64)),
            DType::Bool => serializer.serialize_bool(element!(bool)),
            DType::String => Item::bytes(&element!(Bytes)).serialize(serializer),
            _ => serializer.serialize_i64(element!(i64)),
        }
    }
}
