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
