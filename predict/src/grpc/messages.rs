//! The messages of the package `tensorflow.serving`, with the fields that we use.
//!
//! Tensors, examples and signatures stay serialized, since the runtime reads and writes those. On the wire, a nested
//! message and its bytes are the same.

use std::collections::BTreeMap;

use bytes::Bytes;

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ModelSpec {
    #[prost(string, tag = "1")]
    pub(crate) name: String,
    #[prost(message, optional, tag = "2")]
    pub(crate) version: Option<i64>,
    #[prost(string, tag = "3")]
    pub(crate) signature_name: String,
    #[prost(string, optional, tag = "4")]
    pub(crate) version_label: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct PredictRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) model_spec: ModelSpec,
    #[prost(btree_map = "string, bytes", tag = "2")]
    pub(crate) inputs: BTreeMap<String, Vec<u8>>,
    #[prost(string, repeated, tag = "3")]
    pub(crate) output_filter: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct PredictResponse {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub(crate) outputs: BTreeMap<String, Vec<u8>>,
    #[prost(message, required, tag = "2")]
    pub(crate) model_spec: ModelSpec,
}

/// Also `ExampleListWithContext`.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ExampleList {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub(crate) examples: Vec<Bytes>,
    #[prost(bytes = "bytes", tag = "2")]
    pub(crate) context: Bytes,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Input {
    #[prost(message, optional, tag = "1")]
    pub(crate) example_list: Option<ExampleList>,
    #[prost(message, optional, tag = "2")]
    pub(crate) example_list_with_context: Option<ExampleList>,
}

/// `ClassificationRequest` and `RegressionRequest`.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ExamplesRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) model_spec: ModelSpec,
    #[prost(message, required, tag = "2")]
    pub(crate) input: Input,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Class {
    #[prost(string, tag = "1")]
    pub(crate) label: String,
    #[prost(float, tag = "2")]
    pub(crate) score: f32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Classifications {
    #[prost(message, repeated, tag = "1")]
    pub(crate) classes: Vec<Class>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ClassificationResult {
    #[prost(message, repeated, tag = "1")]
    pub(crate) classifications: Vec<Classifications>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ClassificationResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) result: ClassificationResult,
    #[prost(message, required, tag = "2")]
    pub(crate) model_spec: ModelSpec,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Regression {
    #[prost(float, tag = "1")]
    pub(crate) value: f32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RegressionResult {
    #[prost(message, repeated, tag = "1")]
    pub(crate) regressions: Vec<Regression>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RegressionResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) result: RegressionResult,
    #[prost(message, required, tag = "2")]
    pub(crate) model_spec: ModelSpec,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct InferenceTask {
    #[prost(message, required, tag = "1")]
    pub(crate) model_spec: ModelSpec,
    #[prost(string, tag = "2")]
    pub(crate) method_name: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct MultiInferenceRequest {
    #[prost(message, repeated, tag = "1")]
    pub(crate) tasks: Vec<InferenceTask>,
    #[prost(message, required, tag = "2")]
    pub(crate) input: Input,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct InferenceResult {
    #[prost(message, required, tag = "1")]
    pub(crate) model_spec: ModelSpec,
    #[prost(message, optional, tag = "2")]
    pub(crate) classification_result: Option<ClassificationResult>,
    #[prost(message, optional, tag = "3")]
    pub(crate) regression_result: Option<RegressionResult>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct MultiInferenceResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) results: Vec<InferenceResult>,
}

/// `GetModelMetadataRequest` and, without the fields, `GetModelStatusRequest`.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ModelRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) model_spec: ModelSpec,
    #[prost(string, repeated, tag = "2")]
    pub(crate) metadata_field: Vec<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SignatureDefMap {
    #[prost(btree_map = "string, bytes", tag = "1")]
    pub(crate) signature_def: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Any {
    #[prost(string, tag = "1")]
    pub(crate) type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) value: Vec<u8>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct GetModelMetadataResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) model_spec: ModelSpec,
    #[prost(btree_map = "string, message", tag = "2")]
    pub(crate) metadata: BTreeMap<String, Any>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StatusProto {
    #[prost(int32, tag = "1")]
    pub(crate) error_code: i32,
    #[prost(string, tag = "2")]
    pub(crate) error_message: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ModelVersionStatus {
    #[prost(int64, tag = "1")]
    pub(crate) version: i64,
    #[prost(int32, tag = "2")]
    pub(crate) state: i32,
    #[prost(message, required, tag = "3")]
    pub(crate) status: StatusProto,
}

impl ModelVersionStatus {
    pub(crate) const AVAILABLE: i32 = 30;
    pub(crate) const END: i32 = 50;
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct GetModelStatusResponse {
    #[prost(message, repeated, tag = "1")]
    pub(crate) model_version_status: Vec<ModelVersionStatus>,
}
