//! Waiting for a future without tokio's `block_on`, which panics inside another runtime.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::write::UnfinishedWrites;
use crate::{Error, Result};

/// Enough to fill a fast network, and it leaves a large machine's cores to the job.
const MAX_THREADS: usize = 16;

/// Threads for I/O. Dropping them ends their tasks, and is safe on any thread.
#[derive(Debug)]
pub struct IoRuntime {
    handle: Handle,
    /// `None` only while being dropped.
    runtime: Option<Runtime>,
    writes: UnfinishedWrites,
}

impl IoRuntime {
    pub(super) fn start(writes: UnfinishedWrites) -> Result<Self> {
        let threads = thread::available_parallelism().map_or(2, usize::from).clamp(2, MAX_THREADS);
        let mut runtime = Self::new("weir-io", threads)?;
        runtime.writes = writes;
        Ok(runtime)
    }

    /// Starts `threads` threads, at least one, that are called `name`.
    pub fn new(name: &str, threads: usize) -> Result<Self> {
        let runtime =
            Builder::new_multi_thread().worker_threads(threads.max(1)).thread_name(name).enable_all().build();
        let runtime = runtime.map_err(|error| Error::from(error).context("cannot start the I/O threads"))?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
            writes: UnfinishedWrites::default(),
        })
    }

    /// For spawning tasks on these threads.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Runs `future` on this thread. Unlike tokio's `block_on`, it may be called inside another runtime.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        thread_local!(static WAKER: Waker = Unpark::current());
        let waker = WAKER.try_with(Waker::clone).unwrap_or_else(|_| Unpark::current());
        let _context = self.handle.enter();
        // Once an enclosing task's budget is spent, tokio would wait for that task to yield, which it cannot.
        let mut future = pin!(tokio::task::unconstrained(future));
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => thread::park(),
            }
        }
    }
}

impl Drop for IoRuntime {
    fn drop(&mut self) {
        // The tasks that abort dropped writes run on these threads.
        if !self.writes.is_empty() {
            self.block_on(self.writes.wait());
        }
        // A plain drop waits for the threads, and panics inside another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

struct Unpark(Thread);

impl Unpark {
    fn current() -> Waker {
        Arc::new(Self(thread::current())).into()
    }
}

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
