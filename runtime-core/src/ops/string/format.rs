//! `AsString`, which formats as C's `printf` does.

use super::{OUTPUT, StringsBuilder, rewrite};
use crate::error::invalid;
use crate::op::{Arg, AttrDef, Attrs, OpDef, Outputs, same_shape};
use crate::tensor::{Primitive, dispatch};
use crate::{DType, Result, Tensor};

const TYPES: &[DType] = {
    use DType::{BF16, Bool, F16, F32, F64, I8, I16, I32, I64, String, U8, U16, U32, U64};
    &[F16, BF16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool, String]
};

/// Enough for every digit of any `float64`.
const MAX_PRECISION: usize = 1100;

pub(super) static AS_STRING: OpDef = OpDef::new("AsString", same_shape, as_string)
    .with_inputs(&[Arg::typed("input", "T")])
    .with_outputs(OUTPUT)
    .with_attrs(&[
        AttrDef::dtype("T", TYPES),
        AttrDef::int("precision").or(|| (-1_i64).into()),
        AttrDef::flag("scientific"),
        AttrDef::flag("shortest"),
        AttrDef::int("width").or(|| (-1_i64).into()),
        AttrDef::choice("fill", &["", " ", "+", "-", "0", "#"]).or(|| "".into()),
    ]);

/// `%f`, `%e` or `%g`.
#[derive(Clone, Copy, PartialEq)]
enum Notation {
    Fixed,
    Scientific,
    Shortest,
}

struct Format<'a> {
    /// One of `printf`'s flags, or none.
    flag: &'a str,
    width: usize,
    precision: usize,
    notation: Notation,
}

fn as_string(attrs: &Attrs, inputs: &[&Tensor]) -> Result<Outputs<Tensor>> {
    let (input, dtype) = (inputs[0], inputs[0].dtype());
    let format = Format::new(attrs, dtype)?;
    if dtype == DType::String {
        return rewrite(input, |text, out| format.pad("", text, false, out));
    }
    let mut out = StringsBuilder::new(input.shape().clone())?;
    dispatch!(primitive dtype, T => input.as_slice::<T>()?.iter().try_for_each(|&value| {
        format.write(value, &mut out).map(|()| out.end_string())
    }))?;
    Ok([out.finish()?].into())
}

impl<'a> Format<'a> {
    fn new(attrs: &'a Attrs, dtype: DType) -> Result<Self> {
        let notation = match (attrs.bool("scientific")?, attrs.bool("shortest")?) {
            (false, false) => Notation::Fixed,
            (true, false) => Notation::Scientific,
            (false, true) => Notation::Shortest,
            (true, true) => return Err(invalid!("`scientific` and `shortest` exclude each other")),
        };
        let precision = usize::try_from(attrs.int("precision")?).ok();
        if !dtype.is_float() && dtype != DType::String && (precision.is_some() || notation != Notation::Fixed)
        {
            return Err(invalid!("`precision`, `scientific` and `shortest` are for floats, not {dtype}"));
        }
        if precision > Some(MAX_PRECISION) {
            return Err(invalid!("`precision` is over the limit of {MAX_PRECISION}"));
        }
        let width = usize::try_from(attrs.int("width")?).unwrap_or(0);
        Ok(Self { flag: attrs.string("fill")?, width, precision: precision.unwrap_or(6), notation })
    }

    fn write<T: Primitive>(&self, value: T, out: &mut StringsBuilder) -> Result<()> {
        let sign = |is_negative| match self.flag {
            _ if is_negative => "-",
            "+" | " " => self.flag,
            _ => "",
        };
        if T::DTYPE == DType::Bool {
            out.write(if value.cast() { b"true" } else { b"false" })
        } else if T::DTYPE.is_float() {
            let value: f64 = value.cast();
            self.pad(
                sign(value.is_sign_negative()),
                self.digits(value.abs()).as_bytes(),
                value.is_finite(),
                out,
            )
        } else if DType::SIGNED.contains(&T::DTYPE) {
            let value: i64 = value.cast();
            self.pad(sign(value < 0), value.unsigned_abs().to_string().as_bytes(), true, out)
        } else {
            self.pad("", value.cast::<u64>().to_string().as_bytes(), true, out)
        }
    }

    fn pad(&self, sign: &str, text: &[u8], takes_zeros: bool, out: &mut StringsBuilder) -> Result<()> {
        let missing = self.width.saturating_sub(sign.len() + text.len());
        let (before, zeros, after) = match self.flag {
            "-" => (0, 0, missing),
            "0" if takes_zeros => (0, missing, 0),
            _ => (missing, 0, 0),
        };
        out.fill(b' ', before)?;
        out.write(sign.as_bytes())?;
        out.fill(b'0', zeros)?;
        out.write(text)?;
        out.fill(b' ', after)
    }

    /// The text of a float that has no sign.
    fn digits(&self, value: f64) -> String {
        if !value.is_finite() {
            return if value.is_nan() { "nan" } else { "inf" }.into();
        }
        let fixed = |decimals: usize| (format!("{value:.decimals$}"), None);
        let scientific = |decimals: usize| {
            let text = format!("{value:.decimals$e}");
            let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
            (mantissa.to_owned(), exponent.parse::<i64>().ok())
        };
        let (mut text, exponent) = match self.notation {
            Notation::Fixed => fixed(self.precision),
            Notation::Scientific => scientific(self.precision),
            // Here the precision counts significant digits, and the exponent after rounding picks the form.
            Notation::Shortest => {
                let decimals = self.precision.saturating_sub(1);
                match scientific(decimals) {
                    (_, Some(exponent)) if (-4..=decimals as i64).contains(&exponent) => {
                        fixed((decimals as i64 - exponent) as usize)
                    }
                    other => other,
                }
            }
        };
        match (self.flag, text.contains('.')) {
            ("#", false) => text.push('.'),
            ("#", true) => {}
            (_, true) if self.notation == Notation::Shortest => {
                text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
            }
            _ => {}
        }
        match exponent {
            Some(exponent) => format!("{text}e{exponent:+03}"),
            None => text,
        }
    }
}
