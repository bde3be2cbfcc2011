//! Views of one feature and of one list of features.

use super::field;
use super::wire::{self, Malformed, Value};
use crate::{DType, Result};

/// A list of values of one type, still encoded.
#[derive(Clone, Copy, Debug)]
pub struct Feature<'a> {
    dtype: Option<DType>,
    /// The tail of the message in which every list is of that type.
    lists: &'a [u8],
}

/// The decoded values of a [`Feature`].
#[derive(Clone, Debug, PartialEq)]
pub enum Values<'a> {
    /// The feature has no type, which parsing ops treat as if it were absent.
    None,
    /// Byte strings, borrowed from the record.
    Bytes(Vec<&'a [u8]>),
    /// 32-bit floats.
    Float(Vec<f32>),
    /// 64-bit integers.
    Int64(Vec<i64>),
}

impl<'a> Feature<'a> {
    #[inline]
    pub(crate) fn parse(mut message: &'a [u8]) -> Result<Self, Malformed> {
        let mut feature = Self { dtype: None, lists: message };
        loop {
            let lists = message;
            let dtype = match wire::next_field(&mut message)? {
                None => return Ok(feature),
                Some((field::BYTES_LIST, _)) => Some(DType::String),
                Some((field::FLOAT_LIST, _)) => Some(DType::F32),
                Some((field::INT64_LIST, _)) => Some(DType::I64),
                Some(_) => continue,
            };
            // In a protobuf `oneof`, a repeat of one member adds to it, and another member replaces it.
            if dtype != feature.dtype {
                feature = Self { dtype, lists };
            }
        }
    }

    /// `String`, `F32` or `I64`, or `None` for a feature that holds no list at all.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// Decodes the values, which fails if they are malformed.
    pub fn values(&self) -> Result<Values<'a>> {
        let mut values = match self.dtype {
            None => Values::None,
            Some(DType::F32) => Values::Float(Vec::new()),
            Some(DType::I64) => Values::Int64(Vec::new()),
            Some(_) => Values::Bytes(Vec::new()),
        };
        match &mut values {
            Values::None => {}
            Values::Bytes(out) => self.for_each_bytes(|bytes| out.push(bytes))?,
            Values::Float(out) => self.append_floats(out)?,
            Values::Int64(out) => self.append_int64s(out)?,
        }
        Ok(values)
    }

    #[inline]
    pub(crate) fn for_each_bytes(&self, mut visit: impl FnMut(&'a [u8])) -> Result<(), Malformed> {
        self.for_each_item(field::BYTES_LIST, |item| item.delimited().map(&mut visit))
    }

    pub(crate) fn append_floats(&self, out: &mut Vec<f32>) -> Result<(), Malformed> {
        self.for_each_item(field::FLOAT_LIST, |item| {
            if let Value::Fixed32(bytes) = item {
                out.push(f32::from_le_bytes(bytes));
                return Ok(());
            }
            let (packed, []) = item.delimited()?.as_chunks() else { return Err(Malformed::Cut) };
            out.extend(packed.iter().copied().map(f32::from_le_bytes));
            Ok(())
        })
    }

    pub(crate) fn append_int64s(&self, out: &mut Vec<i64>) -> Result<(), Malformed> {
        self.for_each_item(field::INT64_LIST, |item| {
            if let Value::Varint(value) = item {
                out.push(value.cast_signed());
                return Ok(());
            }
            let mut packed = item.delimited()?;
            while !packed.is_empty() {
                out.push(wire::varint(&mut packed)?.cast_signed());
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn for_each_item(
        &self,
        list: u64,
        mut visit: impl FnMut(Value<'a>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        wire::for_each(self.lists, list, |list| wire::for_each(list.delimited()?, field::ITEM, &mut visit))
    }
}

/// One [`Feature`] for each step of a sequence, still encoded.
#[derive(Clone, Copy, Debug)]
pub struct FeatureList<'a>(pub(crate) &'a [u8]);

impl<'a> FeatureList<'a> {
    /// Visits the steps in order, stopping at a malformed one or at the visitor's first error.
    pub fn for_each_step(&self, mut visit: impl FnMut(Feature<'a>) -> Result<()>) -> Result<()> {
        wire::for_each(self.0, field::ITEM, |step| visit(Feature::parse(step.delimited()?)?))
    }
}
