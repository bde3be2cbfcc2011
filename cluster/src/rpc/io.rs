//! The threads that talk to peers, and a way for synchronous code to wait for them.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use tensorweir_runtime_core::{Error, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinHandle;

/// An I/O runtime. Dropping it ends its tasks, and is safe on any thread.
#[derive(Debug)]
pub(crate) struct Io {
    handle: Handle,
    /// `None` only while being dropped.
    runtime: Option<Runtime>,
}

impl Io {
    pub(crate) fn start(threads: usize) -> Result<Self> {
        let mut builder = Builder::new_multi_thread();
        let runtime = builder.worker_threads(threads.max(1)).thread_name("weir-cluster").enable_all().build();
        let runtime = runtime.map_err(|error| Error::from(error).context("cannot start the I/O threads"))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.handle.spawn(task)
    }

    /// Runs `future` on this thread. Unlike tokio's `block_on`, it may be called inside another runtime.
    pub(crate) fn block_on<F: Future>(&self, future: F) -> F::Output {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }

        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let _context = self.handle.enter();
        // An enclosing task cannot yield here, so its spent budget would never be renewed.
        let mut future = pin!(tokio::task::unconstrained(future));
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => thread::park(),
            }
        }
    }
}

impl Drop for Io {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
