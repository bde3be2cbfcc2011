//! Runs ops.

use std::fmt;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use tensorweir_filesystem::blocking::FileSystem;
use tensorweir_monitoring::Registry;
use tensorweir_monitoring::inspect::RuntimeSnapshot;

use crate::error::invalid;
use crate::metrics::{Metrics, OpMetrics, Published};
use crate::op::{Attrs, OpDef, OpRegistry, Outputs};
use crate::tfrecord::DEFAULT_MAX_RECORD_SIZE;
use crate::{DType, Error, ErrorKind, Handle, Result, Tensor};

/// Runs ops eagerly, on the calling thread. Clones share everything, and any thread may use one.
///
/// Every typed method, such as [`cast`](Self::cast), is a call of [`execute`](Self::execute).
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    ops: OpRegistry,
    /// In the order of `ops`, and set on first use so that idle ops export no series.
    op_metrics: Vec<OnceLock<OpMetrics>>,
    metrics: Arc<Metrics>,
    filesystem: Option<FileSystem>,
    max_record_size: u64,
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

    /// Runs the op called `name`. A list among the inputs or outputs is laid out flat, in place.
    ///
    /// Attributes that the inputs determine, or that have a default, may be left out. Every error
    /// names the op; an unknown op is [`ErrorKind::NotFound`].
    pub fn execute(&self, name: &str, inputs: &[&Handle], attrs: Attrs) -> Result<Outputs<Handle>> {
        let (index, op) = self.0.ops.find(name)?;
        let metrics = self.0.op_metrics[index].get_or_init(|| self.0.metrics.op(op.name()));
        let _timer = metrics.seconds.timer();
        run(op, inputs, attrs).map_err(|error| {
            metrics.errors.increment();
            error.context(name)
        })
    }

    /// As [`execute`](Self::execute), for an op with one output.
    pub fn execute_one(&self, name: &str, inputs: &[&Handle], attrs: Attrs) -> Result<Handle> {
        match self.execute(name, inputs, attrs)?.into_inner() {
            Ok([output]) => Ok(output),
            Err(outputs) => Err(invalid!("{name} has {} outputs, not one", outputs.len())),
        }
    }

    /// The ops that this context can run.
    pub fn ops(&self) -> &OpRegistry {
        &self.0.ops
    }

    /// Op times, records and waits so far, of all contexts that share this one's metrics registry.
    pub fn snapshot(&self) -> RuntimeSnapshot {
        self.0.metrics.totals()
    }

    pub(crate) fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }

    pub(crate) fn max_record_size(&self) -> u64 {
        self.0.max_record_size
    }

    pub(crate) fn filesystem(&self) -> Result<&FileSystem> {
        self.0.filesystem.as_ref().ok_or_else(|| {
            Error::new(ErrorKind::FailedPrecondition, "to read files, set `ContextBuilder::filesystem`")
        })
    }
}

fn run(op: &OpDef, inputs: &[&Handle], attrs: Attrs) -> Result<Outputs<Handle>> {
    let dtypes: SmallVec<[DType; 8]> = inputs.iter().map(|input| input.dtype()).collect();
    let attrs = op.bind(&dtypes, attrs)?;
    let tensors: SmallVec<[&Tensor; 8]> = inputs.iter().map(|input| input.tensor()).collect::<Result<_>>()?;
    Ok(op.compute(&attrs, &tensors)?.into_iter().map(Handle::from).collect())
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("ops", &self.0.op_metrics.len()).finish_non_exhaustive()
    }
}

/// The settings and collaborators of a [`Context`].
#[derive(Debug, Default)]
#[must_use]
pub struct ContextBuilder {
    registry: Option<Registry>,
    filesystem: Option<FileSystem>,
    ops: Option<OpRegistry>,
    max_record_size: Option<u64>,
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

    /// Fails if something else in the registry has taken the name of a runtime metric.
    pub fn build(self) -> Result<Context> {
        let published = self.registry.unwrap_or_else(Registry::global).component::<Published>()?;
        let ops = self.ops.unwrap_or_else(OpRegistry::builtin);
        Ok(Context(Arc::new(Inner {
            op_metrics: ops.iter().map(|_| OnceLock::new()).collect(),
            ops,
            metrics: Arc::clone(&published.0),
            filesystem: self.filesystem,
            max_record_size: self.max_record_size.unwrap_or(DEFAULT_MAX_RECORD_SIZE),
        })))
    }
}
