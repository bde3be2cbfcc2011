//! From JSON to tensors, without a tree in between.

use base64::Engine;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bytes::Bytes;
use jiter::{Jiter, Peek};
use tensorweir_runtime_core::{DType, Tensor, bf16, f16};

use super::each_item;
use crate::error::{Failure, Result};

/// Also bounds the recursion.
const MAX_RANK: usize = 32;

/// Collects values of one shape, to become one tensor or the rows of one.
pub(crate) struct TensorReader {
    dtype: DType,
    limit: usize,
    /// The length of the lists at each depth, from when the first of them has ended.
    dims: Vec<Option<usize>>,
    /// The depth of the elements, from when the first has been read.
    rank: Option<usize>,
    values: usize,
    /// Little-endian.
    numbers: Vec<u8>,
    strings: Vec<Bytes>,
}

impl TensorReader {
    /// The elements may take `limit` bytes.
    pub(crate) fn new(dtype: DType, limit: usize) -> Self {
        Self {
            dtype,
            limit,
            dims: Vec::new(),
            rank: None,
            values: 0,
            numbers: Vec::new(),
            strings: Vec::new(),
        }
    }

    /// How many values have been read.
    pub(crate) fn len(&self) -> usize {
        self.values
    }

    /// Reads the next value.
    pub(crate) fn read(&mut self, json: &mut Jiter<'_>) -> Result<()> {
        self.values += 1;
        self.nested(json, 0)
    }

    /// The one value that has been read.
    pub(crate) fn into_only(self) -> Result<Tensor> {
        let rows = self.into_rows()?;
        Ok(rows.reshape(&rows.shape().dims()[1..])?)
    }

    /// The values, along a new first axis.
    pub(crate) fn into_rows(self) -> Result<Tensor> {
        let dims: Vec<_> = [self.values].into_iter().chain(self.dims.into_iter().flatten()).collect();
        Ok(match self.dtype {
            DType::String => Tensor::new(dims.as_slice(), self.strings)?,
            dtype => Tensor::from_le_bytes(dtype, dims.as_slice(), &self.numbers)?,
        })
    }

    fn nested(&mut self, json: &mut Jiter<'_>, depth: usize) -> Result<()> {
        let uneven = || Failure::invalid("its lists are not all nested equally deep");
        let next = json.peek()?;
        if next != Peek::Array {
            if *self.rank.get_or_insert(depth) != depth || self.dims.len() != depth {
                return Err(uneven());
            }
            return self.element(json, next);
        }
        if depth == self.dims.len() {
            if self.rank.is_some() {
                return Err(uneven());
            }
            if depth == MAX_RANK {
                return Err(Failure::invalid(format!("its lists are nested more than {MAX_RANK} deep")));
            }
            self.dims.push(None);
        }
        let length = each_item(json, |_, json| self.nested(json, depth + 1))?;
        match *self.dims[depth].get_or_insert(length) {
            expected if expected == length => Ok(()),
            expected => Err(Failure::invalid(format!("it has a list of {length} beside one of {expected}"))),
        }
    }

    fn element(&mut self, json: &mut Jiter<'_>, next: Peek) -> Result<()> {
        if self.numbers.len() + size_of_val(self.strings.as_slice()) >= self.limit {
            return Err(Failure::too_large(self.limit));
        }
        let (dtype, numbers) = (self.dtype, &mut self.numbers);
        macro_rules! integer {
            ($type:ty) => {{
                let value = read_integer(json, next)?;
                let unfit = |_| Failure::invalid(format!("{dtype} cannot hold {value}"));
                numbers.extend(<$type>::try_from(value).map_err(unfit)?.to_le_bytes())
            }};
        }
        match dtype {
            DType::F32 => numbers.extend((json.known_float(next)? as f32).to_le_bytes()),
            DType::F64 => numbers.extend(json.known_float(next)?.to_le_bytes()),
            DType::F16 => numbers.extend(f16::from_f64(json.known_float(next)?).to_le_bytes()),
            DType::BF16 => numbers.extend(bf16::from_f64(json.known_float(next)?).to_le_bytes()),
            DType::I8 => integer!(i8),
            DType::I16 => integer!(i16),
            DType::I32 => integer!(i32),
            DType::I64 => integer!(i64),
            DType::U8 => integer!(u8),
            DType::U16 => integer!(u16),
            DType::U32 => integer!(u32),
            DType::U64 => integer!(u64),
            DType::Bool => numbers.push(json.known_bool(next)?.into()),
            DType::String => self.strings.push(read_bytes(json)?),
            _ => return Err(Failure::invalid(format!("JSON has no form for {dtype}"))),
        }
        Ok(())
    }
}

fn read_integer(json: &mut Jiter<'_>, next: Peek) -> Result<i128> {
    /// Beyond this, a float may not be the integer that was meant.
    const MAX_EXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;
    let text = String::from_utf8_lossy(json.known_number_bytes(next)?);
    // An array of floats that hold whole numbers prints them as `3.0`.
    let whole = || text.parse::<f64>().ok().filter(|value| value.fract() == 0.0 && value.abs() < MAX_EXACT);
    let value = text.parse().ok().or_else(|| whole().map(|value| value as i128));
    value.ok_or_else(|| Failure::invalid(format!("expected an integer, not {text:.40}")))
}

/// A string, or `{"b64": "..."}`.
pub(crate) fn read_bytes(json: &mut Jiter<'_>) -> Result<Bytes> {
    if json.peek()? != Peek::Object {
        return Ok(Bytes::copy_from_slice(json.next_str()?.as_bytes()));
    }
    let misshapen = || Failure::invalid(r#"expected a string or {"b64": "..."}, not another object"#);
    if json.next_object()? != Some("b64") {
        return Err(misshapen());
    }
    // Encoders differ in their alphabet, their padding, and whether they break lines.
    let text: Vec<u8> = json.next_str()?.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let alphabet = if text.iter().any(|byte| b"-_".contains(byte)) { &URL_SAFE } else { &STANDARD };
    let config = GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let bytes = GeneralPurpose::new(alphabet, config).decode(text);
    let bytes = bytes.map_err(|error| Failure::invalid(format!("`b64` is not base64: {error}")))?;
    if json.next_key()?.is_some() { Err(misshapen()) } else { Ok(bytes.into()) }
}
