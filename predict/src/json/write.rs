//! From tensors to JSON.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde_json::to_writer;
use tensorweir_runtime_core::{DType, Element, Tensor, bf16, f16};

use crate::error::{Failure, Result};

/// Writes one row of the output `name`, which must have it, or all of it.
pub(crate) fn write_part(out: &mut Vec<u8>, name: &str, tensor: &Tensor, row: Option<usize>) -> Result<()> {
    let part = Part { tensor, row };
    macro_rules! plain {
        ($type:ty) => {
            part.write::<$type>(out, |out, value| _ = to_writer(out, value))
        };
    }
    match tensor.dtype() {
        DType::F32 => part.write::<f32>(out, |out, &value| write_float(out, value)),
        DType::F16 => part.write::<f16>(out, |out, value| write_float(out, value.to_f32())),
        DType::BF16 => part.write::<bf16>(out, |out, value| write_float(out, value.to_f32())),
        DType::F64 => part.write::<f64>(out, |out, &value| match value.is_finite() {
            true => _ = to_writer(out, &value),
            false => write_float(out, value as f32),
        }),
        DType::I8 => plain!(i8),
        DType::I16 => plain!(i16),
        DType::I32 => plain!(i32),
        DType::I64 => plain!(i64),
        DType::U8 => plain!(u8),
        DType::U16 => plain!(u16),
        DType::U32 => plain!(u32),
        DType::U64 => plain!(u64),
        DType::Bool => plain!(bool),
        DType::String => part.write::<Bytes>(out, |out, value| match str::from_utf8(value) {
            // The ending is how a model tells TensorFlow Serving that an output is binary.
            Ok(text) if !name.ends_with("_bytes") => write_text(out, text),
            _ => out.extend(format!(r#"{{"b64":"{}"}}"#, BASE64_STANDARD.encode(value)).as_bytes()),
        }),
        dtype => {
            Err(Failure::invalid(format!("output `{name}` is {dtype}, which JSON has no form for; use gRPC")))
        }
    }
}

pub(crate) fn write_float(out: &mut Vec<u8>, value: f32) {
    match value {
        f32::INFINITY => out.extend(b"Infinity"),
        f32::NEG_INFINITY => out.extend(b"-Infinity"),
        _ if value.is_nan() => out.extend(b"NaN"),
        // Writing to memory cannot fail.
        _ => _ = to_writer(out, &value),
    }
}

pub(crate) fn write_text(out: &mut Vec<u8>, text: &str) {
    let _ = to_writer(out, text);
}

struct Part<'a> {
    tensor: &'a Tensor,
    row: Option<usize>,
}

impl Part<'_> {
    fn write<T: Element>(&self, out: &mut Vec<u8>, element: impl Fn(&mut Vec<u8>, &T)) -> Result<()> {
        let (dims, values) = (self.tensor.shape().dims(), self.tensor.as_slice()?);
        let (dims, start) = match self.row {
            Some(row) => (&dims[1..], row * (values.len() / dims[0])),
            None => (dims, 0),
        };
        nested(out, dims, &mut values[start..].iter(), &element);
        Ok(())
    }
}

fn nested<T>(
    out: &mut Vec<u8>,
    dims: &[usize],
    values: &mut std::slice::Iter<'_, T>,
    element: &impl Fn(&mut Vec<u8>, &T),
) {
    let Some((&length, inner)) = dims.split_first() else {
        if let Some(value) = values.next() {
            element(out, value);
        }
        return;
    };
    out.push(b'[');
    for index in 0..length {
        if index > 0 {
            out.push(b',');
        }
        nested(out, inner, values, element);
    }
    out.push(b']');
}
