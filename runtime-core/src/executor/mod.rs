//! When ops run: at once, or in order on a thread of their own.
//!
//! ```
//! use tensorweir_runtime_core::{Context, Tensor};
//!
//! let cx = Context::new()?;
//! let executor = cx.async_executor(64)?;
//! let _scope = cx.use_executor(&executor);
//! let sum = cx.add(Tensor::scalar(40_f32), Tensor::scalar(2_f32))?; // Returns before the op has run.
//! assert_eq!(sum.to_scalar::<f32>()?, 42.0); // Waits for it.
//! # Ok::<(), tensorweir_runtime_core::Error>(())
//! ```
//!
//! Under an async executor, a wrong type or attribute fails at submission, and a wrong shape or value when
//! the op runs. Under any executor, a kernel's panic becomes an error that names the op.

mod metrics;
mod queue;
mod task;
mod work;

use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub(crate) use metrics::ExecutorMetrics;
use queue::Queue;
pub(crate) use task::{Promise, Task, run_kernel};

use crate::context::Setting;
use crate::device::remote::Request;
use crate::error::invalid;
use crate::op::Outputs;
use crate::thread::ThreadOptions;
use crate::{Context, Handle, Result, Scope};

/// The largest bound on an async executor's ops in flight.
pub const MAX_IN_FLIGHT: usize = 1 << 20;

/// Runs the ops of CPU devices, and hands those of remote devices to their workers. Clones are the same executor.
///
/// A sync one runs each op on the calling thread, and an error concerns that op alone. An
/// [async one](Context::async_executor) returns pending handles at once. When an op fails there, those
/// queued behind it are discarded and their outputs carry its error, as do all waits and submissions until
/// [`clear_error`](Self::clear_error).
///
/// Dropping the last clone does not wait: the ops that are queued still run, even if the context is gone.
#[derive(Clone)]
pub struct Executor(Option<Arc<Owner>>);

/// Closes the queue when no executor can submit to it any more.
struct Owner(Arc<Queue>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Executor {
    /// The executor that runs each op on the calling thread.
    pub fn sync() -> Self {
        Self(None)
    }

    pub(crate) fn start(
        options: &ThreadOptions,
        in_flight: usize,
        metrics: &ExecutorMetrics,
    ) -> Result<Self> {
        let limit = match in_flight {
            0 => MAX_IN_FLIGHT,
            1..=MAX_IN_FLIGHT => in_flight,
            _ => return Err(invalid!("at most {MAX_IN_FLIGHT} ops can be in flight, not {in_flight}")),
        };
        let queue = Arc::new(Queue::new(limit, metrics.add()));
        let served = Arc::clone(&queue);
        options.spawn("weir-executor", move || served.serve())?;
        Ok(Self(Some(Arc::new(Owner(queue)))))
    }

    /// Whether ops run on a thread of the executor's own.
    #[inline]
    pub fn is_async(&self) -> bool {
        self.0.is_some()
    }

    /// The number of ops that are queued or running.
    pub fn in_flight(&self) -> usize {
        self.queue().map_or(0, |queue| queue.in_flight())
    }

    /// Waits for the ops that were submitted before this call, and gives the error that stopped them.
    pub fn wait(&self) -> Result<()> {
        self.queue().map_or(Ok(()), |queue| queue.wait())
    }

    /// Accepts ops again after a failure. The outputs of failed and discarded ops keep their error.
    pub fn clear_error(&self) {
        self.queue().inspect(|queue| queue.clear_error());
    }

    /// Makes an async executor refuse further ops, then [waits](Self::wait).
    pub fn shut_down(&self) -> Result<()> {
        self.queue().inspect(|queue| queue.close());
        self.wait()
    }

    pub(crate) fn submit(&self, task: Task) -> Result<Outputs<Handle>> {
        match self.queue() {
            Some(queue) => queue.submit(task),
            None => Ok(task.run()?.into_iter().map(|tensor| Handle::ready(tensor, task.cpu)).collect()),
        }
    }

    pub(crate) fn send(&self, request: Request) -> Result<Outputs<Handle>> {
        let outputs = request.handles();
        match self.queue() {
            Some(queue) => queue.send(request)?,
            None => request.send()?,
        }
        Ok(outputs)
    }

    fn queue(&self) -> Option<&Arc<Queue>> {
        self.0.as_ref().map(|owner| &owner.0)
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executor")
            .field("async", &self.is_async())
            .field("in_flight", &self.in_flight())
            .finish()
    }
}

/// The executors of one context.
pub(crate) struct Executors {
    default: Executor,
    /// Those of any thread. A queue outlives its executor until it is empty.
    used: Mutex<Vec<Weak<Queue>>>,
}

impl Executors {
    pub(crate) fn new(default: Executor) -> Self {
        Self { used: Mutex::new(default.queue().map(Arc::downgrade).into_iter().collect()), default }
    }

    #[inline]
    pub(crate) fn default(&self) -> &Executor {
        &self.default
    }
}

impl Context {
    /// Starts an executor with a thread of its own. A thread that submits an op blocks while `in_flight`
    /// others are queued or running; 0 stands for [`MAX_IN_FLIGHT`].
    pub fn async_executor(&self, in_flight: usize) -> Result<Executor> {
        Executor::start(self.thread_options(), in_flight, &self.metrics().executors)
    }

    /// Gives this thread's ops to `executor` until the scope is dropped. Other threads are not affected.
    pub fn use_executor(&self, executor: &Executor) -> Scope {
        if let Some(queue) = executor.queue().map(Arc::downgrade) {
            let mut used = self.executors().used.lock();
            used.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&queue));
            used.push(queue);
        }
        self.enter(Setting::Executor(executor.clone()))
    }

    /// The executor of this thread's ops.
    pub fn executor(&self) -> Executor {
        let installed = self.setting(|setting| match setting {
            Setting::Executor(executor) => Some(executor.clone()),
            _ => None,
        });
        installed.unwrap_or_else(|| self.executors().default.clone())
    }

    /// [Waits](Executor::wait) for the executors of all threads and then for all workers, and gives the
    /// first error among them.
    pub fn wait(&self) -> Result<()> {
        let queues: Vec<_> = self.executors().used.lock().iter().filter_map(Weak::upgrade).collect();
        let results: Vec<_> = queues.iter().map(|queue| queue.wait()).collect();
        results.into_iter().collect::<Result<()>>().and(self.wait_for_workers())
    }
}
