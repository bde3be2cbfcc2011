//! The messages of TensorFlow's files, with the fields that we use. Decoding skips the others.

mod bundle;
mod types;

pub(crate) use bundle::{BundleEntry, BundleHeader};
pub(crate) use types::{TensorShape, decode_dtype, encode_dtype};

use crate::Result;
use crate::error::corrupt;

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
    M::decode(bytes).map_err(|error| corrupt!("{error}"))
}
