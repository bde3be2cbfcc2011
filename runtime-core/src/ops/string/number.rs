//! Numbers from text.

use super::{excerpt, map, trim};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, same_shape};
use crate::tensor::dispatch;
use crate::{DType, Element, Result, Tensor};

const TYPES: &[DType] = &[DType::F32, DType::F64, DType::I32, DType::I64, DType::U32, DType::U64];

pub(super) static TO_NUMBER: OpDef = OpDef::new("StringToNumber", same_shape, to_number)
    .with_inputs(&[Arg::fixed("string_tensor", DType::String)])
    .with_outputs(&[Arg::typed("output", "out_type")])
    .with_attrs(&[AttrDef::dtype("out_type", TYPES).or(|| DType::F32.into())]);

fn to_number(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    dispatch!(@match attrs.dtype("out_type")?, T => map(inputs[0], |text| T::from_text(text)), [
        F32 f32, F64 f64, I32 i32, I64 i64, U32 u32, U64 u64,
    ] other)
}

/// A number that can be read as TensorFlow reads it.
pub(in crate::ops) trait FromText: Element {
    fn parse(text: &str) -> Option<Self>;

    /// White space may surround the number.
    fn from_text(text: &[u8]) -> Result<Self> {
        let number = str::from_utf8(trim(text)).ok().and_then(Self::parse);
        number.ok_or_else(|| invalid!("{} is not a valid {}", excerpt(text), Self::DTYPE))
    }
}

macro_rules! from_text {
    ($($T:ty),* => |$text:ident| $parse:expr) => {$(
        impl FromText for $T {
            fn parse($text: &str) -> Option<Self> {
                $parse
            }
        }
    )*};
}

from_text!(i32, i64, u32, u64 => |text| text.parse().ok());
from_text!(f32, f64 => |text| text.parse().ok().or_else(|| c_float(text).map(|value| value as Self)));

/// The forms that C's `strtod` takes and Rust does not: `0x1.8p3` and `nan(123)`.
fn c_float(text: &str) -> Option<f64> {
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let text = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    if let Some(payload) = text.strip_prefix("nan(").and_then(|rest| rest.strip_suffix(')')) {
        return payload.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(f64::NAN);
    }
    let text = text.strip_prefix("0x")?;
    let (digits, exponent) = text.split_once('p').unwrap_or((text, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let mut exponent = i64::from(exponent.parse::<i32>().ok()?) - 4 * fraction.len() as i64;
    let mut mantissa = 0_u64;
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u64::from(digit.to_digit(16)?);
        if mantissa.leading_zeros() >= 4 {
            mantissa = mantissa << 4 | digit;
        } else {
            // A digit that does not fit matters only in breaking a tie when rounding.
            mantissa |= u64::from(digit != 0);
            exponent += 4;
        }
    }
    Some(sign * libm::scalbn(mantissa as f64, exponent.clamp(-5000, 5000) as i32))
}
