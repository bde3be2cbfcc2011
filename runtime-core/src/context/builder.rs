//! The settings of a context.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use tensorweir_filesystem::blocking::FileSystem;
use tensorweir_monitoring::Registry;

use super::switches::Switches;
use super::{Context, Inner};
use crate::Result;
use crate::device::Devices;
use crate::executor::{Executor, Executors};
use crate::metrics::Published;
use crate::nesting::Depth;
use crate::op::OpRegistry;
use crate::tfrecord::DEFAULT_MAX_RECORD_SIZE;
use crate::thread::ThreadOptions;

/// The settings and collaborators of a [`Context`].
#[derive(Debug, Default)]
#[must_use]
pub struct ContextBuilder {
    registry: Option<Registry>,
    filesystem: Option<FileSystem>,
    ops: Option<OpRegistry>,
    max_record_size: Option<u64>,
    max_nesting: Option<usize>,
    max_node_series: Option<usize>,
    cpu_devices: Option<usize>,
    soft_placement: bool,
    log_placement: bool,
    switches: Switches,
    in_flight: Option<usize>,
    threads: Option<usize>,
    thread_options: ThreadOptions,
    uninstrumented: bool,
}

impl ContextBuilder {
    /// Where metrics go, in place of the global registry.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = Some(registry);
        self
    }

    /// What datasets read files through.
    pub fn filesystem(mut self, filesystem: FileSystem) -> Self {
        self.filesystem = Some(filesystem);
        self
    }

    /// The ops to offer, in place of [`OpRegistry::builtin`].
    pub fn ops(mut self, ops: OpRegistry) -> Self {
        self.ops = Some(ops);
        self
    }

    /// The largest record that datasets accept, in place of [`DEFAULT_MAX_RECORD_SIZE`].
    pub fn max_record_size(mut self, bytes: u64) -> Self {
        self.max_record_size = Some(bytes);
        self
    }

    /// How deep a model's text messages, and a session's calls and loops, may nest: from 1 to 1,000. The
    /// default is 100. Each further hundred levels run on a thread of their own, with a stack of 8 MiB.
    pub fn max_nesting(mut self, levels: usize) -> Self {
        self.max_nesting = Some(levels);
        self
    }

    /// How many nodes get a series of their own in `weir_node_seconds_total`, in place of 2,048. It holds
    /// for all contexts that share this one's metrics registry.
    pub fn max_node_series(mut self, count: usize) -> Self {
        self.max_node_series = Some(count);
        self
    }

    /// The number of CPU devices, from 1, the default, to 1,024.
    pub fn cpu_devices(mut self, count: usize) -> Self {
        self.cpu_devices = Some(count);
        self
    }

    /// The first value of [`Context::set_soft_placement`]; off by default.
    pub fn soft_placement(mut self, on: bool) -> Self {
        self.soft_placement = on;
        self
    }

    /// The first value of [`Context::set_log_placement`]; off by default.
    pub fn log_placement(mut self, on: bool) -> Self {
        self.log_placement = on;
        self
    }

    /// The first value of [`Context::set_run_eager_op_as_function`]; off by default.
    pub fn run_eager_op_as_function(mut self, on: bool) -> Self {
        self.switches.op_as_function = on.into();
        self
    }

    /// The first value of [`Context::set_jit_compile_rewrite`]; off by default.
    pub fn jit_compile_rewrite(mut self, on: bool) -> Self {
        self.switches.jit = on.into();
        self
    }

    /// Makes the default executor an [async one](Context::async_executor) with this bound.
    pub fn asynchronous(mut self, in_flight: usize) -> Self {
        self.in_flight = Some(in_flight);
        self
    }

    /// Gives kernels a pool of their own with this many threads, from 1 to 1,024. By default they share
    /// the process's global pool, which has one for each core.
    pub fn threads(mut self, count: usize) -> Self {
        self.threads = Some(count);
        self
    }

    /// The options of every thread that the context starts. Kernels then get a pool of their own.
    pub fn thread_options(mut self, options: ThreadOptions) -> Self {
        self.thread_options = options;
        self
    }

    /// Whether ops and steps are counted and timed; on by default.
    pub fn instrumented(mut self, on: bool) -> Self {
        self.uninstrumented = !on;
        self
    }

    /// Fails if a setting is out of range or cannot take effect here, or if something else in the registry
    /// has taken the name of a runtime metric.
    pub fn build(self) -> Result<Context> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let nesting = self.max_nesting.map(Depth::up_to).transpose()?.unwrap_or_default();
        let registry = self.registry.unwrap_or_else(Registry::global);
        let published = registry.component::<Published>()?;
        let metrics = Arc::clone(&published.0);
        if let Some(count) = self.max_node_series {
            metrics.sessions.limit_nodes(count);
        }
        let ops = self.ops.unwrap_or_else(OpRegistry::builtin);
        let options = self.thread_options;
        let own_pool = self.threads.is_some() || options != ThreadOptions::default();
        let executor = match self.in_flight {
            Some(limit) => Executor::start(&options, limit, &metrics.executors)?,
            None => Executor::sync(),
        };
        let devices = Devices::new(self.cpu_devices.unwrap_or(1), self.soft_placement, self.log_placement)?;
        let inner = Inner {
            id: NEXT_ID.fetch_add(1, Relaxed),
            op_metrics: ops.iter().map(|_| OnceLock::new()).collect(),
            ops,
            instrumented: !self.uninstrumented,
            device_list: metrics.devices.add(devices.list()),
            registry,
            metrics,
            devices,
            executors: Executors::new(executor),
            pool: own_pool.then(|| options.pool(self.threads).map(Arc::new)).transpose()?,
            switches: self.switches,
            thread_options: options,
            filesystem: self.filesystem,
            max_record_size: self.max_record_size.unwrap_or(DEFAULT_MAX_RECORD_SIZE),
            nesting,
        };
        Ok(Context(Arc::new(inner), Some(Arc::default())))
    }
}
