//! The messages of TensorFlow's files, with the fields that we use. Decoding skips the others.

mod attr;
mod bundle;
mod graph;
mod saved_model;
mod tensor;
mod text;
mod types;

pub(crate) use attr::{Attr, AttrValue, ListValue};
pub(crate) use bundle::{BundleEntry, BundleHeader, TensorSlice};
pub(crate) use graph::*;
pub(crate) use saved_model::*;
pub(crate) use tensor::TensorProto;
pub(crate) use types::{TensorShape, decode_dtype, encode_dtype};

use crate::error::{corrupt, invalid};
use crate::nesting::Depth;
use crate::{Bytes, Error, Result};

/// The largest message that protocol buffers allow.
pub(crate) const MAX_MESSAGE: usize = i32::MAX as usize;

/// `VersionDef`: who wrote some data, and which readers may use it.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Versions {
    #[prost(int32, tag = "1")]
    pub(crate) producer: i32,
    #[prost(int32, tag = "2")]
    pub(crate) min_consumer: i32,
    #[prost(int32, repeated, tag = "3")]
    pub(crate) bad_consumers: Vec<i32>,
}

impl Versions {
    pub(crate) fn admits(&self, consumer: i32) -> bool {
        self.min_consumer <= consumer && !self.bad_consumers.contains(&consumer)
    }
}

pub(crate) fn decode<M: prost::Message + Default>(bytes: &[u8]) -> Result<M> {
    M::decode(bytes).map_err(undecodable)
}

/// As [`decode`], but large fields are slices of `bytes`, not copies.
pub(crate) fn decode_shared<M: prost::Message + Default>(bytes: Bytes) -> Result<M> {
    M::decode(bytes).map_err(undecodable)
}

fn undecodable(error: prost::DecodeError) -> Error {
    let message = error.to_string();
    // prost does not tell an error's kind, and would name the field of each of the hundred levels.
    if message.ends_with("recursion limit reached") {
        return invalid!("messages are nested more than 100 deep, which is the decoder's fixed limit");
    }
    corrupt!("{message}")
}

/// Reads a whole file in either format. `full_name` is `tensorflow.GraphDef` or `tensorflow.SavedModel`.
pub(crate) fn parse<M: prost::Message + Default>(full_name: &str, bytes: Bytes, depth: Depth) -> Result<M> {
    // The tags of the binary format's first fields are control characters.
    let is_text = || bytes.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    let wire = if is_text() { text::to_wire(full_name, &bytes, depth).map(Bytes::from) } else { Ok(bytes) };
    // A text with only comments or blank lines is as empty as a file without bytes.
    let message = wire
        .and_then(|wire| if wire.is_empty() { Err(corrupt!("it is empty")) } else { decode_shared(wire) });
    message.map_err(|error| error.context(format!("not a valid {full_name}")))
}
