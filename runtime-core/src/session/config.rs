//! The settings of a session, and their form as TensorFlow's `ConfigProto`.

use std::collections::BTreeMap;
use std::sync::Arc;

use prost::Message;

use crate::error::invalid;
use crate::ops::lookup::Assets;
use crate::{Result, optimize};

/// The settings of a [`Session`](super::Session).
///
/// By default plans are optimized, placement is soft, and devices and threads are the context's.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    /// The message as it came, followed by each change. Protobuf merges messages that are joined, so
    /// fields that mean nothing here survive.
    encoded: Vec<u8>,
    known: ConfigProto,
    pub(super) optimizes: bool,
    pub(super) optimizer: optimize::Options,
    /// The files that the graph may read. Only a model gives it any.
    pub(crate) assets: Option<Arc<Assets>>,
}

impl Default for Config {
    fn default() -> Self {
        Self::empty().soft_placement(true)
    }
}

impl Config {
    fn empty() -> Self {
        let (encoded, known, optimizer) = Default::default();
        Self { encoded, known, optimizes: true, assets: None, optimizer }
    }

    /// What `TF_CreateConfig` makes. Unlike it, this changes nothing else in the process.
    pub fn create(jit: bool, allow_gpu_growth: bool, cpu_devices: usize) -> Self {
        let config = Self::empty().cpu_devices(cpu_devices).change(|proto| {
            proto.gpu_options = Some(GpuOptions { allow_growth: Some(allow_gpu_growth) });
            proto.inter_op_threads = Some(1);
        });
        config.jit(jit)
    }

    /// Reads a serialized `ConfigProto`. As in TensorFlow, placement is soft only if it says so.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let known = ConfigProto::decode(bytes).map_err(|error| invalid!("not a ConfigProto: {error}"))?;
        Ok(Self { encoded: bytes.to_vec(), known, ..Self::empty() })
    }

    /// A serialized `ConfigProto`, with every field that was decoded. The optimizer's settings are not in it.
    pub fn encode(&self) -> Vec<u8> {
        self.encoded.clone()
    }

    /// Whether graphs are optimized before they run.
    pub fn optimize(self, on: bool) -> Self {
        Self { optimizes: on, ..self }
    }

    /// The optimizer's settings.
    pub fn optimizer(self, optimizer: optimize::Options) -> Self {
        Self { optimizer, ..self }
    }

    /// The number of CPU devices that nodes may ask for, from 1 to 1,024.
    pub fn cpu_devices(self, count: usize) -> Self {
        self.change(|proto| proto.device_count = [(CPU.to_owned(), saturated(count))].into())
    }

    /// Gives kernels a pool of their own with this many threads. With 0 they use the context's.
    pub fn threads(self, count: usize) -> Self {
        self.change(|proto| proto.intra_op_threads = Some(saturated(count)))
    }

    /// Whether a node that asks for a missing device runs on another of the same task.
    pub fn soft_placement(self, on: bool) -> Self {
        self.change(|proto| proto.allow_soft_placement = Some(on))
    }

    /// Whether each node's device is logged when a plan is made.
    pub fn log_placement(self, on: bool) -> Self {
        self.change(|proto| proto.log_device_placement = Some(on))
    }

    /// Whether a plan is made, and optimized, for each set of feed shapes.
    pub fn jit(self, on: bool) -> Self {
        let optimizer_options = Some(OptimizerOptions { global_jit_level: Some(if on { 1 } else { -1 }) });
        self.change(|proto| proto.graph_options = Some(GraphOptions { optimizer_options }))
    }

    fn change(mut self, set: impl Fn(&mut ConfigProto)) -> Self {
        let mut patch = ConfigProto::default();
        set(&mut patch);
        set(&mut self.known);
        self.encoded.extend(patch.encode_to_vec());
        self
    }

    pub(super) fn cpu_count(&self) -> Option<usize> {
        self.known.device_count.get(CPU).map(|&count| count.try_into().unwrap_or(0))
    }

    pub(super) fn thread_count(&self) -> Option<usize> {
        self.known.intra_op_threads?.try_into().ok().filter(|&count| count > 0)
    }

    pub(super) fn places_softly(&self) -> bool {
        self.known.allow_soft_placement()
    }

    pub(super) fn logs_placement(&self) -> bool {
        self.known.log_device_placement()
    }

    pub(super) fn specializes(&self) -> bool {
        let options = self.known.graph_options.as_ref().and_then(|graph| graph.optimizer_options.as_ref());
        options.is_some_and(|options| options.global_jit_level() > 0)
    }
}

const CPU: &str = "CPU";

fn saturated(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

/// Scalars are optional, so that a change to zero is written too.
#[derive(Clone, PartialEq, Message)]
struct ConfigProto {
    #[prost(btree_map = "string, int32", tag = "1")]
    device_count: BTreeMap<String, i32>,
    #[prost(int32, optional, tag = "2")]
    intra_op_threads: Option<i32>,
    #[prost(int32, optional, tag = "5")]
    inter_op_threads: Option<i32>,
    #[prost(message, optional, tag = "6")]
    gpu_options: Option<GpuOptions>,
    #[prost(bool, optional, tag = "7")]
    allow_soft_placement: Option<bool>,
    #[prost(bool, optional, tag = "8")]
    log_device_placement: Option<bool>,
    #[prost(message, optional, tag = "10")]
    graph_options: Option<GraphOptions>,
}

#[derive(Clone, PartialEq, Message)]
struct GpuOptions {
    #[prost(bool, optional, tag = "4")]
    allow_growth: Option<bool>,
}

#[derive(Clone, PartialEq, Message)]
struct GraphOptions {
    #[prost(message, optional, tag = "3")]
    optimizer_options: Option<OptimizerOptions>,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct OptimizerOptions {
    #[prost(int32, optional, tag = "5")]
    global_jit_level: Option<i32>,
}
