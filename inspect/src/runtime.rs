//! What a tensor runtime reports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A tensor runtime and its input pipelines. Totals count from the start of the process.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct RuntimeSnapshot {
    /// The cores that the process may use.
    pub cores: u64,
    /// The ops that have run, those with the most time first.
    pub ops: Vec<OpTime>,
    /// Records read.
    pub records: u64,
    /// Bytes in those records.
    pub record_bytes: u64,
    /// Damaged records that were skipped. A stretch in which none could be told apart counts once.
    pub damaged_records: u64,
    /// The stages of input pipelines, by pipeline and then from the source on.
    pub stages: Vec<StageTime>,
    /// Time that consumers waited for input.
    pub input_wait_seconds: f64,
    /// Bytes of the process's live tensors.
    pub tensor_bytes: u64,
    /// Ops that are queued or running in async executors.
    pub queued_ops: u64,
    /// Ops that gradient tapes hold.
    pub tape_ops: u64,
    /// Steps that the job has finished.
    pub steps: u64,
    /// Their total time.
    pub step_seconds: f64,
    /// The wait for input that was charged to them.
    pub step_input_wait_seconds: f64,
    /// The latest of each figure that the job reported, such as its loss, if that is finite.
    pub values: BTreeMap<String, f64>,
    /// The devices of the live contexts. One that several contexts have stands once.
    pub devices: Vec<DeviceInfo>,
    /// The executor that runs ops on the calling thread, and the live async ones.
    pub executors: Vec<ExecutorInfo>,
    /// The models that are loaded or have a live session.
    pub models: Vec<ModelInfo>,
    /// The 50 nodes of graphs with the most time, slowest first.
    pub nodes: Vec<NodeTime>,
}

/// What one stage of an input pipeline has done, in all passes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct StageTime {
    /// The pipeline's name. The datasets that the interleave at position 2 of `train` opens are `train/2`.
    pub pipeline: String,
    /// Its place in the pipeline, from 0 for the source. It reads from the stage one before.
    pub position: u64,
    /// What it does, such as `records`, `batch` or `parallel_map`.
    pub name: String,
    /// How many threads can do its work at once.
    pub parallelism: u64,
    /// The elements that it gave.
    pub elements: u64,
    /// The time of its own work, summed over its threads.
    pub busy_seconds: f64,
    /// Time that it was asked for an element and waited: for earlier stages, files or its own threads.
    pub waiting_seconds: f64,
}

/// The time spent in one op.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct OpTime {
    /// The op's TensorFlow name.
    pub name: String,
    /// How often it ran.
    pub count: u64,
    /// How often it failed.
    pub errors: u64,
    /// Its total time.
    pub seconds: f64,
}

/// A place where ops run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its full name.
    pub name: String,
    /// `cpu`, `custom` or `remote`.
    pub kind: String,
}

/// What decides when ops run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ExecutorInfo {
    /// `sync`, or `async-N` in the order in which they were started.
    pub name: String,
    /// Whether it has a thread of its own.
    pub is_async: bool,
    /// Ops that are queued or running there.
    pub queued_ops: u64,
}

/// A loaded model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct ModelInfo {
    /// Its URL or path, without secrets.
    pub name: String,
    /// The ways to call it.
    pub signatures: Vec<SignatureInfo>,
}

/// One way to call a model.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SignatureInfo {
    /// Its name, such as `serving_default`.
    pub name: String,
    /// What it takes.
    pub inputs: Vec<PortInfo>,
    /// What it gives.
    pub outputs: Vec<PortInfo>,
}

/// An input or output of a signature.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct PortInfo {
    /// Its name in the signature.
    pub name: String,
    /// The element type, or `?` if that is unknown.
    pub dtype: String,
    /// The shape, as far as it is known.
    pub shape: String,
}

/// The time spent in one node of a graph.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct NodeTime {
    /// The node's name.
    pub name: String,
    /// Its op.
    pub op: String,
    /// The time in its kernel, over all runs.
    pub seconds: f64,
}
