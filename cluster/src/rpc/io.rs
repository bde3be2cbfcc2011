//! The threads that talk to peers, and a way for synchronous code to wait for them.

use std::ops::Deref;

use tensorweir_filesystem::blocking::IoRuntime;
use tensorweir_runtime_core::Result;
use tokio::task::JoinHandle;

/// An I/O runtime apart from the filesystem's, so that downloads never delay a peer.
#[derive(Debug)]
pub(crate) struct Io(IoRuntime);

impl Io {
    pub(crate) fn start(threads: usize) -> Result<Self> {
        IoRuntime::new("weir-cluster", threads).map(Self)
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.handle().spawn(task)
    }
}

impl Deref for Io {
    type Target = IoRuntime;

    fn deref(&self) -> &IoRuntime {
        &self.0
    }
}
