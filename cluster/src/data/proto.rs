//! The messages of the package `tensorflow.data`, with only the fields that a consumer needs.

use bytes::Bytes;
use prost::Message;

/// Also `DisableCompressionAtRuntimeResponse` and others whose fields do not matter.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Empty {}

/// Every message that holds only the id of a job, an iteration's client or a task.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Id {
    #[prost(int64, tag = "1")]
    pub(super) id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct DisableCompressionRequest {
    #[prost(string, tag = "1")]
    pub(super) dataset_id: String,
    #[prost(bool, tag = "4")]
    pub(super) disable: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct GetOrCreateJobRequest {
    #[prost(string, tag = "1")]
    pub(super) dataset_id: String,
    #[prost(message, required, tag = "2")]
    pub(super) processing_mode: ProcessingMode,
    #[prost(string, optional, tag = "3")]
    pub(super) job_name: Option<String>,
    #[prost(int32, tag = "6")]
    pub(super) target_workers: i32,
}

/// `TARGET_WORKERS_AUTO`, which Python's consumers send. All consumers of a job must agree on it.
pub(super) const TARGET_WORKERS_AUTO: i32 = 1;

#[derive(Clone, PartialEq, Message)]
pub(super) struct ProcessingMode {
    #[prost(int32, tag = "1")]
    pub(super) sharding_policy: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct GetOrCreateIterationRequest {
    #[prost(int64, tag = "1")]
    pub(super) job_id: i64,
    #[prost(int64, tag = "2")]
    pub(super) repetition: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ClientHeartbeatResponse {
    #[prost(message, repeated, tag = "1")]
    pub(super) tasks: Vec<TaskInfo>,
    #[prost(bool, tag = "2")]
    pub(super) iteration_finished: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TaskInfo {
    #[prost(string, tag = "1")]
    pub(super) worker_address: String,
    #[prost(int64, tag = "2")]
    pub(super) task_id: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct GetElementResponse {
    #[prost(bool, tag = "2")]
    pub(super) end_of_sequence: bool,
    #[prost(message, optional, tag = "3")]
    pub(super) compressed: Option<CompressedElement>,
    #[prost(bool, tag = "4")]
    pub(super) skip_task: bool,
    #[prost(message, optional, tag = "5")]
    pub(super) uncompressed: Option<UncompressedElement>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct UncompressedElement {
    /// Serialized `TensorProto`s.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub(super) components: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct CompressedElement {
    /// One raw Snappy block, of all components in order.
    #[prost(bytes = "bytes", tag = "1")]
    pub(super) data: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub(super) components: Vec<ComponentMetadata>,
    #[prost(int32, tag = "3")]
    pub(super) version: i32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ComponentMetadata {
    #[prost(int32, tag = "1")]
    pub(super) dtype: i32,
    #[prost(message, required, tag = "2")]
    pub(super) shape: TensorShape,
    /// One for each string, or one for all numbers, or none for a tensor without elements.
    #[prost(uint64, repeated, tag = "4")]
    pub(super) sizes: Vec<u64>,
}

/// As much of a `TensorProto` as tells its size, and what a variant holds.
#[derive(Clone, PartialEq, Message)]
pub(super) struct TensorOutline {
    #[prost(int32, tag = "1")]
    pub(super) dtype: i32,
    #[prost(message, required, tag = "2")]
    pub(super) shape: TensorShape,
    #[prost(bytes = "bytes", tag = "4")]
    pub(super) content: Bytes,
    #[prost(message, repeated, tag = "15")]
    pub(super) variants: Vec<VariantData>,
}

/// `DT_STRING`.
pub(super) const STRING: i32 = 7;
/// `DT_VARIANT`.
pub(super) const VARIANT: i32 = 21;

#[derive(Clone, PartialEq, Message)]
pub(super) struct VariantData {
    #[prost(string, tag = "1")]
    pub(super) type_name: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub(super) metadata: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct TensorShape {
    #[prost(message, repeated, tag = "2")]
    pub(super) dims: Vec<Dim>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Dim {
    #[prost(int64, tag = "1")]
    pub(super) size: i64,
}
