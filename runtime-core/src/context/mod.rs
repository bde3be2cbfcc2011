//! Runs ops.

mod builder;
mod execute;
mod kernels;
mod scope;
mod switches;

use std::fmt;
use std::sync::{Arc, OnceLock};

use tensorweir_filesystem::blocking::FileSystem;
use tensorweir_inspect::RuntimeSnapshot;
use tensorweir_monitoring::{Job, Registry};

pub use builder::ContextBuilder;
pub use scope::Scope;
pub(crate) use scope::Setting;

use crate::device::{DeviceList, Devices};
use crate::executor::Executors;
use crate::metrics::{Metrics, OpMetrics, Step};
use crate::nesting::Depth;
use crate::op::OpRegistry;
use crate::thread::{Thread, ThreadOptions};
use crate::trace::OpFunctions;
use crate::{Error, ErrorKind, Result};

/// Runs ops eagerly. Clones share everything, and any thread may use one.
///
/// Every typed method, such as [`cast`](Self::cast), is a call of [`execute`](Self::execute). An op runs
/// on the calling thread, unless an [executor](crate::executor) or a [device](crate::device) takes it,
/// or a [trace](Self::trace) keeps it for later.
#[derive(Clone)]
pub struct Context(
    Arc<Inner>,
    /// Apart from the rest, because their sessions hold that.
    Option<Arc<OpFunctions>>,
);

struct Inner {
    /// What this thread's scopes know the context by.
    id: u64,
    ops: OpRegistry,
    /// In the order of `ops`, and set on first use so that idle ops export no series.
    op_metrics: Vec<OnceLock<Arc<OpMetrics>>>,
    instrumented: bool,
    registry: Registry,
    metrics: Arc<Metrics>,
    devices: Devices,
    device_list: Arc<DeviceList>,
    executors: Executors,
    switches: switches::Switches,
    thread_options: ThreadOptions,
    /// `None` leaves kernels to the process's global pool.
    pool: Option<Arc<rayon::ThreadPool>>,
    filesystem: Option<FileSystem>,
    max_record_size: u64,
    nesting: Depth,
}

impl Context {
    /// A context with the built-in ops, the global metrics registry and no filesystem.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts from the defaults of [`new`](Self::new).
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// The ops that this context can run.
    pub fn ops(&self) -> &OpRegistry {
        &self.0.ops
    }

    /// Where this context's metrics go.
    pub fn registry(&self) -> &Registry {
        &self.0.registry
    }

    /// Starts a thread with this context's [`ThreadOptions`].
    pub fn spawn<T: Send + 'static>(
        &self,
        name: impl AsRef<str>,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Thread<T>> {
        self.0.thread_options.spawn(name.as_ref(), body)
    }

    /// Publishes one of the job's own figures, such as its loss, as `weir_job_value{name}`.
    pub fn report(&self, name: &str, value: f64) {
        self.job().report(name, value);
    }

    /// What this context's steps count towards. Mark the end of each epoch with [`Job::epoch`].
    pub fn job(&self) -> &Job {
        &self.0.metrics.job
    }

    /// Times one step of the job, until the guard is dropped.
    ///
    /// The step is charged with all the wait for input since the previous one ended, so its batch may be
    /// fetched before or after this call.
    pub fn step(&self) -> Step<'_> {
        Step::start(self.0.instrumented.then_some(&self.0.metrics))
    }

    /// The figures so far of all contexts that share this one's metrics registry.
    pub fn snapshot(&self) -> RuntimeSnapshot {
        self.0.metrics.totals()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub(crate) fn device_set(&self) -> &Devices {
        &self.0.devices
    }

    pub(crate) fn device_list(&self) -> &DeviceList {
        &self.0.device_list
    }

    pub(crate) fn thread_options(&self) -> &ThreadOptions {
        &self.0.thread_options
    }

    pub(crate) fn executors(&self) -> &Executors {
        &self.0.executors
    }

    pub(crate) fn max_record_size(&self) -> u64 {
        self.0.max_record_size
    }

    /// The outermost level, with this context's limit.
    pub(crate) fn nesting(&self) -> Depth {
        self.0.nesting
    }

    /// The filesystem that it was built with. Without one this is an error.
    pub fn filesystem(&self) -> Result<&FileSystem> {
        self.0.filesystem.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::FailedPrecondition, "to read files, set `ContextBuilder::filesystem`")
        })
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("ops", &self.0.op_metrics.len()).finish_non_exhaustive()
    }
}
