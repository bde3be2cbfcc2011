//! The messages of `tensorflow.eager.EagerService`, with the fields that a client needs.
//!
//! Tensors, attributes and functions arrive here serialized, and are declared as bytes.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

pub(super) const CREATE_CONTEXT: &str = "/tensorflow.eager.EagerService/CreateContext";
pub(super) const ENQUEUE: &str = "/tensorflow.eager.EagerService/Enqueue";
pub(super) const STREAMING_ENQUEUE: &str = "/tensorflow.eager.EagerService/StreamingEnqueue";
pub(super) const KEEP_ALIVE: &str = "/tensorflow.eager.EagerService/KeepAlive";
pub(super) const CLOSE_CONTEXT: &str = "/tensorflow.eager.EagerService/CloseContext";

/// As an operation's id, it asks for the outputs in the reply, and the worker does not keep them.
pub(super) const FETCH_ID: i64 = -1;

/// Any message whose fields are of no interest.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Empty {}

#[derive(Clone, PartialEq, Message)]
pub(super) struct JobDef {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(btree_map = "uint32, string", tag = "2")]
    pub tasks: BTreeMap<u32, String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ClusterDef {
    #[prost(message, repeated, tag = "1")]
    pub job: Vec<JobDef>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ServerDef {
    #[prost(message, optional, tag = "1")]
    pub cluster: Option<ClusterDef>,
    #[prost(string, tag = "2")]
    pub job_name: String,
    #[prost(uint32, tag = "3")]
    pub task_index: u32,
    #[prost(string, tag = "5")]
    pub protocol: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct CreateContextRequest {
    #[prost(message, optional, tag = "1")]
    pub server_def: Option<ServerDef>,
    #[prost(int64, tag = "3")]
    pub keep_alive_secs: i64,
    #[prost(fixed64, tag = "7")]
    pub context_id: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DeviceAttributes {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct CreateContextResponse {
    #[prost(message, repeated, tag = "2")]
    pub device_attributes: Vec<DeviceAttributes>,
}

/// `KeepAliveRequest`, and `CloseContextRequest` for a context that was never updated.
#[derive(Clone, PartialEq, Message)]
pub(super) struct ContextRequest {
    #[prost(fixed64, tag = "1")]
    pub context_id: u64,
}

/// `RemoteTensorHandle`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Handle {
    #[prost(int64, tag = "1")]
    pub op_id: i64,
    #[prost(uint32, tag = "2")]
    pub output_num: u32,
    /// By this a worker knows an input as its own. A release does without.
    #[prost(string, tag = "3")]
    pub device: String,
}

/// `Operation.Input`, of which one field is set.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Input {
    #[prost(message, optional, tag = "1")]
    pub remote_handle: Option<Handle>,
    #[prost(bytes = "bytes", optional, tag = "2")]
    pub tensor: Option<Bytes>,
}

/// An entry of the map `Operation.attrs`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Attr {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

/// An `AttrValue` that holds a type.
#[derive(Clone, PartialEq, Message)]
pub(super) struct TypeAttr {
    #[prost(int32, tag = "6")]
    pub dtype: i32,
}

/// The type of a `TensorProto`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct TensorType {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Operation {
    #[prost(int64, tag = "1")]
    pub id: i64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub attrs: Vec<Attr>,
    #[prost(string, tag = "6")]
    pub device: String,
    #[prost(bool, tag = "9")]
    pub is_function: bool,
    #[prost(message, repeated, tag = "10")]
    pub op_inputs: Vec<Input>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct SendTensor {
    #[prost(int64, tag = "1")]
    pub op_id: i64,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub tensors: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct FunctionLibrary {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub function: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct RegisterFunction {
    #[prost(bytes = "bytes", tag = "1")]
    pub function_def: Bytes,
    #[prost(message, optional, tag = "3")]
    pub library: Option<FunctionLibrary>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Item {
    #[prost(message, tag = "1")]
    Release(Handle),
    #[prost(message, tag = "2")]
    Operation(Operation),
    #[prost(message, tag = "3")]
    SendTensor(SendTensor),
    #[prost(message, tag = "4")]
    RegisterFunction(RegisterFunction),
    /// Waits for all that the stream has queued.
    #[prost(message, tag = "6")]
    Sync(Empty),
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct QueueItem {
    #[prost(oneof = "Item", tags = "1, 2, 3, 4, 6")]
    pub item: Option<Item>,
}

/// Serialized requests that are laid end to end are one request with all their items.
#[derive(Clone, PartialEq, Message)]
pub(super) struct EnqueueRequest {
    #[prost(fixed64, tag = "1")]
    pub context_id: u64,
    #[prost(message, repeated, tag = "3")]
    pub queue: Vec<QueueItem>,
}

impl EnqueueRequest {
    pub(super) fn new(context_id: u64, items: impl IntoIterator<Item = Item>) -> Self {
        Self { context_id, queue: items.into_iter().map(|item| QueueItem { item: Some(item) }).collect() }
    }
}

impl Item {
    pub(super) fn release(op_id: i64, output_num: u32) -> Self {
        Self::Release(Handle { op_id, output_num, device: String::new() })
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Dim {
    #[prost(int64, tag = "1")]
    pub size: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TensorShape {
    #[prost(message, repeated, tag = "2")]
    pub dim: Vec<Dim>,
    #[prost(bool, tag = "3")]
    pub unknown_rank: bool,
}
