//! One run of a kernel, and the outputs that it owes.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, OnceLock};

use rayon::ThreadPool;
use smallvec::SmallVec;

use crate::device::Cancellation;
use crate::error::invalid;
use crate::metrics::OpMetrics;
use crate::op::{Attrs, OpDef, Outputs};
use crate::{DType, Error, Handle, PartialShape, Result, Tensor};

/// A bound op with all that it needs to run. It holds no context, so either may outlive the other.
pub(crate) struct Task {
    pub(crate) op: &'static OpDef,
    pub(crate) attrs: Attrs,
    pub(crate) inputs: SmallVec<[Handle; 4]>,
    pub(crate) cpu: u32,
    pub(crate) metrics: Option<Arc<OpMetrics>>,
    pub(crate) pool: Option<Arc<ThreadPool>>,
}

impl Task {
    /// Waits for pending inputs. One that failed passes its error on unchanged.
    pub(super) fn run(&self) -> Result<Outputs<Tensor>> {
        let inputs: SmallVec<[&Tensor; 8]> = self.inputs.iter().map(Handle::tensor).collect::<Result<_>>()?;
        run_kernel(self.op, &self.attrs, &inputs, self.metrics.as_deref(), self.pool.as_deref())
    }

    pub(super) fn promises(&self) -> Result<Outputs<Arc<Promise>>> {
        let dtypes = self.op.output_types(&self.attrs).map_err(|error| error.context(self.op.name()))?;
        let inputs: Vec<_> = self.inputs.iter().map(Handle::spec).collect();
        // Shapes that do not fit are the kernel's to report, whether or not they are known by now.
        let mut specs = self.op.infer(&inputs, self.attrs.clone()).unwrap_or_default().into_iter();
        let promise = |dtype| {
            let shape = specs.next().map_or_else(PartialShape::unknown, |spec| spec.shape);
            Arc::new(Promise { dtype, shape, value: OnceLock::new() })
        };
        Ok(dtypes.into_iter().map(promise).collect())
    }
}

/// An output of a queued op.
pub(crate) struct Promise {
    dtype: DType,
    shape: PartialShape,
    value: OnceLock<Result<Tensor>>,
}

impl Promise {
    pub(crate) fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn shape(&self) -> PartialShape {
        match self.peek() {
            Some(Ok(tensor)) => tensor.shape().into(),
            _ => self.shape.clone(),
        }
    }

    pub(crate) fn peek(&self) -> Option<&Result<Tensor>> {
        self.value.get()
    }

    pub(crate) fn wait(&self) -> Result<&Tensor> {
        self.value.wait().as_ref().map_err(Error::clone)
    }

    pub(super) fn settle(&self, value: Result<Tensor>) {
        self.value.get_or_init(|| value);
    }
}

/// Runs a kernel, counts it, and turns its panic into an error. Errors name the op.
#[inline]
pub(crate) fn run_kernel(
    op: &OpDef,
    attrs: &Attrs,
    inputs: &[&Tensor],
    metrics: Option<&OpMetrics>,
    pool: Option<&ThreadPool>,
) -> Result<Outputs<Tensor>> {
    let timing = metrics.and_then(|metrics| metrics.start(inputs));
    let compute = || match pool {
        Some(pool) if !is_slight(inputs) => {
            let cancellation = Cancellation::current();
            pool.install(|| Cancellation::within(cancellation, || op.compute(attrs, inputs)))
        }
        _ => op.compute(attrs, inputs),
    };
    // Inputs are immutable, so a kernel that stops halfway leaves them whole.
    let result =
        panic::catch_unwind(AssertUnwindSafe(compute)).unwrap_or_else(|cause| Err(panicked(&*cause)));
    drop(timing);
    result.map_err(|error| {
        metrics.inspect(|metrics| metrics.fail());
        error.context(op.name())
    })
}

/// Whether the work is too little to be shared out, so that entering a pool would only cost time.
///
/// Broadcasting can multiply the inputs' sizes, and an integer can stand for any size.
fn is_slight(inputs: &[&Tensor]) -> bool {
    const ELEMENTS: usize = 4096;
    inputs.iter().all(|input| DType::FLOATS.contains(&input.dtype()))
        && inputs.iter().fold(1, |size, input| input.len().max(1).saturating_mul(size)) <= ELEMENTS
}

#[cold]
fn panicked(cause: &(dyn Any + Send)) -> Error {
    let message =
        cause.downcast_ref::<String>().map(String::as_str).or_else(|| cause.downcast_ref().copied());
    invalid!("the kernel panicked: {}", message.unwrap_or("no message"))
}
