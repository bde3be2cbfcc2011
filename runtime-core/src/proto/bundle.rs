//! The values in a checkpoint's index.

use super::{TensorShape, Versions};

/// `BundleHeaderProto`, the value of the empty key.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct BundleHeader {
    #[prost(uint32, tag = "1")]
    pub(crate) shards: u32,
    /// An enum of two values, in which little-endian is 0.
    #[prost(bool, tag = "2")]
    pub(crate) big_endian: bool,
    #[prost(message, optional, tag = "3")]
    pub(crate) versions: Option<Versions>,
}

/// `BundleEntryProto`: what a tensor is, and where.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct BundleEntry {
    #[prost(int32, tag = "1")]
    pub(crate) dtype: i32,
    #[prost(message, required, tag = "2")]
    pub(crate) shape: TensorShape,
    #[prost(uint32, tag = "3")]
    pub(crate) shard: u32,
    #[prost(uint64, tag = "4")]
    pub(crate) offset: u64,
    #[prost(uint64, tag = "5")]
    pub(crate) size: u64,
    #[prost(fixed32, tag = "6")]
    pub(crate) checksum: u32,
    /// The parts, if the tensor is partitioned. They have entries of their own.
    #[prost(message, repeated, tag = "7")]
    pub(crate) slices: Vec<TensorSlice>,
}

/// `TensorSliceProto`.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TensorSlice {
    #[prost(message, repeated, tag = "1")]
    pub(crate) extents: Vec<Extent>,
}

/// A range of one axis. Without a length it is the whole axis.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Extent {
    #[prost(int64, tag = "1")]
    pub(crate) start: i64,
    #[prost(int64, optional, tag = "2")]
    pub(crate) length: Option<i64>,
}
