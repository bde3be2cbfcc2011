//! A tensor as the text that TensorFlow prints for it.

use std::iter;

use crate::error::invalid;
use crate::tensor::{Primitive, dispatch};
use crate::{Bytes, DType, Result, Tensor, tensor_size_limit};

/// Tensors of a higher rank, which TensorFlow cannot make, would overflow the stack.
const MAX_RANK: usize = 254;

/// Appends `tensor` to `text`. Of each axis the first and last `edge` entries are shown, or all if it is negative.
pub(super) fn summarize(tensor: &Tensor, edge: i64, text: &mut Vec<u8>) -> Result<()> {
    let dims = tensor.shape().dims();
    if dims.len() > MAX_RANK {
        return Err(invalid!("a tensor of rank {} cannot be printed", dims.len()));
    }
    // TensorFlow shows no more entries of an axis than there are elements, so none of an empty tensor's rows.
    let edge = usize::try_from(edge).unwrap_or(usize::MAX).min(tensor.len());
    Summary { tensor, edge, text }.block(dims, 0)
}

struct Summary<'a> {
    tensor: &'a Tensor,
    edge: usize,
    text: &'a mut Vec<u8>,
}

impl Summary<'_> {
    /// The `index`th block of the shape `dims`, with which the tensor's shape ends.
    fn block(&mut self, dims: &[usize], index: usize) -> Result<()> {
        let limit = tensor_size_limit();
        if self.text.len() as u64 > limit {
            return Err(invalid!(
                "the text is over the tensor size limit of {limit} (--max-tensor-size raises it)"
            ));
        }
        let Some((&length, inner)) = dims.split_first() else { return self.element(index) };
        let head = 0..length.min(self.edge);
        let tail = length.saturating_sub(self.edge).max(self.edge)..length;
        let gap = (tail.start > head.end && length > head.end).then_some(None);
        self.text.push(b'[');
        for entry in head.map(Some).chain(gap).chain(tail.map(Some)) {
            if entry != Some(0) {
                // Rows are parted by a line break, matrices by two, and each lines up under the one before.
                let indent = if inner.is_empty() { 1 } else { self.tensor.shape().rank() - inner.len() };
                self.text.extend(iter::repeat_n(b'\n', inner.len()).chain(iter::repeat_n(b' ', indent)));
            }
            match entry {
                Some(entry) => self.block(inner, index * length + entry)?,
                None => self.text.extend(b"..."),
            }
        }
        self.text.push(b']');
        Ok(())
    }

    fn element(&mut self, index: usize) -> Result<()> {
        let tensor = self.tensor;
        let shown = match tensor.dtype() {
            DType::String => {
                quote(&tensor.as_slice::<Bytes>()?[index], self.text);
                return Ok(());
            }
            DType::Bool => u8::from(tensor.as_slice::<bool>()?[index]).to_string(),
            DType::F64 => {
                let value = tensor.as_slice::<f64>()?[index];
                float(value, [15, 17], |text| text.parse() == Ok(value))
            }
            dtype if dtype.is_float() => {
                let value: f32 = dispatch!(float dtype, T => Ok(tensor.as_slice::<T>()?[index].cast()))?;
                float(value.into(), [6, 9], |text| text.parse() == Ok(value))
            }
            dtype if DType::INTEGERS.contains(&dtype) => {
                dispatch!(integer dtype, T => Ok(tensor.as_slice::<T>()?[index].to_string()))?
            }
            _ => "?".to_owned(),
        };
        self.text.extend(shown.as_bytes());
        Ok(())
    }
}

/// With the `short` number of digits if that is exact, and else with the `long` one.
fn float(value: f64, [short, long]: [usize; 2], is_exact: impl Fn(&str) -> bool) -> String {
    if !value.is_finite() {
        return value.to_string().to_lowercase();
    }
    Some(general(value, short)).filter(|text| is_exact(text)).unwrap_or_else(|| general(value, long))
}

/// C's `%g` with that many significant digits.
fn general(value: f64, digits: usize) -> String {
    fn trimmed(number: &str) -> &str {
        if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
    }
    let scientific = format!("{value:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    let exponent: isize = exponent.parse().unwrap_or(0);
    match (digits - 1).checked_add_signed(-exponent) {
        Some(decimals) if exponent >= -4 => trimmed(&format!("{value:.decimals$}")).to_owned(),
        _ => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

/// With C's escapes, except that bytes outside ASCII stay as they are.
fn quote(string: &[u8], text: &mut Vec<u8>) {
    text.push(b'"');
    for &byte in string {
        match byte {
            b'\n' | b'\r' | b'\t' | b'"' | b'\'' | b'\\' => text.extend(byte.escape_ascii()),
            _ if byte.is_ascii_control() => text.extend(format!("\\{byte:03o}").bytes()),
            _ => text.push(byte),
        }
    }
    text.push(b'"');
}
