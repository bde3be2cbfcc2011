//! Reads an `EnqueueResponse`.
//!
//! Two bytes of a reply can declare an item that takes dozens in memory, so items are counted as they are
//! read, against the number that was asked for.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{self, DecodeContext};
use tensorweir_runtime_core::{PartialShape, Result};

use super::proto::TensorShape;
use crate::rpc::malformed;

/// TensorFlow's highest rank, 254, takes less.
const MAX_SHAPE_BYTES: usize = 4096;

/// The `QueueResponse` of each of a request's `count` items.
pub(crate) fn items(reply: Bytes, count: usize) -> Result<Vec<Bytes>> {
    repeated(reply, 1, count, "items")
}

pub(crate) fn shapes(item: Bytes, count: usize) -> Result<Vec<PartialShape>> {
    repeated(item, 1, count, "shapes")?.into_iter().map(shape).collect()
}

/// The serialized tensor that answers a fetch.
pub(crate) fn tensor(item: Bytes) -> Result<Bytes> {
    Ok(repeated(item, 2, 1, "tensors")?.pop().unwrap_or_default())
}

fn shape(bytes: Bytes) -> Result<PartialShape> {
    if bytes.len() > MAX_SHAPE_BYTES {
        return Err(malformed(format_args!("a shape takes {} bytes", bytes.len())));
    }
    let shape = TensorShape::decode(bytes).map_err(malformed)?;
    if shape.unknown_rank {
        return Ok(PartialShape::unknown());
    }
    let lengths = shape.dim.iter().map(|dim| match usize::try_from(dim.size) {
        Ok(length) => Ok(Some(length)),
        Err(_) => Err(malformed(format_args!("a shape has the length {}", dim.size))),
    });
    Ok(PartialShape::new(lengths.collect::<Result<Vec<_>>>()?))
}

/// The values of a repeated field, which must be exactly `count`.
fn repeated(mut message: Bytes, field: u32, count: usize, what: &str) -> Result<Vec<Bytes>> {
    let mut values = Vec::with_capacity(count);
    while !message.is_empty() {
        let (tag, wire_type) = encoding::decode_key(&mut message).map_err(malformed)?;
        let context = DecodeContext::default();
        if tag != field {
            encoding::skip_field(wire_type, tag, &mut message, context).map_err(malformed)?;
        } else if values.len() < count {
            encoding::bytes::merge_repeated(wire_type, &mut values, &mut message, context)
                .map_err(malformed)?;
        } else {
            return Err(malformed(format_args!("expected {count} {what}, but it has more")));
        }
    }
    if values.len() < count {
        return Err(malformed(format_args!("expected {count} {what}, but it has {}", values.len())));
    }
    Ok(values)
}
