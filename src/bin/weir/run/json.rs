//! Named tensors as a JSON object of nested arrays.

use std::io::Write;

use anyhow::{Context as _, bail};
use serde::{Serialize, Serializer, ser};
use tensorweir::runtime::{Bytes, Context, DType, Tensor};

use crate::records::Item;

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

    /// Writes one line, with the whole of each tensor or only that row, which each must have.
    pub(super) fn write(&self, row: Option<usize>, out: &mut impl Write) -> anyhow::Result<()> {
        let parts = self.0.iter().map(|(name, tensor)| {
            (name, Part { tensor, axis: usize::from(row.is_some()), index: row.unwrap_or(0) })
        });
        serde_json::Serializer::new(&mut *out).collect_map(parts)?;
        Ok(out.write_all(b"\n")?)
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
