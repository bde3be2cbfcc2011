//! Threads with a chosen stack size, guard size and NUMA node.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod other;

use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver};
use std::{fmt, io, thread};

#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
use other as system;

use crate::error::invalid;
use crate::{Error, ErrorKind, Result};

const MAX_POOL_THREADS: usize = 1024;

type Body = Box<dyn FnOnce() + Send>;

/// Waits for a thread to end. Dropping it detaches the thread.
type Join = Box<dyn FnOnce() + Send + Sync>;

/// How threads are started. What is not set is the system's choice.
///
/// The guard size and the NUMA node need Linux; elsewhere they are [`ErrorKind::Unsupported`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ThreadOptions {
    stack_size: Option<usize>,
    guard_size: Option<usize>,
    numa_node: Option<usize>,
}

impl ThreadOptions {
    /// Nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The least size of the stack, in bytes; 0 is the default size.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self { stack_size: (bytes > 0).then_some(bytes), ..self }
    }

    /// The least size of the unmapped area that catches an overflow of the stack; 0 is the default size.
    pub fn guard_size(self, bytes: usize) -> Self {
        Self { guard_size: (bytes > 0).then_some(bytes), ..self }
    }

    /// Keeps threads on the CPUs of this node, where the memory that they first touch is then placed too.
    pub fn numa_node(self, node: usize) -> Self {
        Self { numa_node: Some(node), ..self }
    }

    /// Starts a thread. If an option cannot take effect, this fails and `body` does not run.
    pub fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> Result<Thread<T>> {
        let (sender, result) = mpsc::sync_channel(1);
        let body = move || drop(sender.send(panic::catch_unwind(AssertUnwindSafe(body))));
        let join = self.start(name, Box::new(body));
        Ok(Thread {
            join: join.map_err(|error| error.context(format_args!("cannot start thread {name:?}")))?,
            result,
        })
    }

    fn start(&self, name: &str, body: Body) -> Result<Join> {
        let Some(node) = self.numa_node else { return self.start_anywhere(name, body) };
        let (sender, bound) = mpsc::sync_channel(1);
        let body = move || {
            let result = system::bind_to_node(node);
            let proceed = result.is_ok();
            if sender.send(result).is_ok() && proceed {
                body();
            }
        };
        let join = self.start_anywhere(name, Box::new(body))?;
        bound.recv().map_err(io::Error::other)?.map(|()| join)
    }

    fn start_anywhere(&self, name: &str, body: Body) -> Result<Join> {
        if name.contains('\0') {
            return Err(invalid!("the name holds a zero byte"));
        }
        if let Some(guard_size) = self.guard_size {
            return system::start_guarded(name, self.stack_size, guard_size, body);
        }
        let mut builder = thread::Builder::new().name(name.to_owned());
        if let Some(bytes) = self.stack_size {
            builder = builder.stack_size(bytes);
        }
        let thread = builder.spawn(body)?;
        Ok(Box::new(move || drop(thread.join())))
    }

    /// A pool for kernels, by default with a thread for each core.
    pub(crate) fn pool(&self, threads: Option<usize>) -> Result<rayon::ThreadPool> {
        if let Some(count) = threads.filter(|count| !(1..=MAX_POOL_THREADS).contains(count)) {
            return Err(invalid!("`threads` must be from 1 to {MAX_POOL_THREADS}, not {count}"));
        }
        let mut failure = None;
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(threads.unwrap_or_else(|| thread::available_parallelism().map_or(1, usize::from)))
            .spawn_handler(|worker| {
                let started = self.spawn(&format!("weir-kernel-{}", worker.index()), || worker.run());
                started.map(drop).map_err(|error| failure.insert(error).clone().into())
            })
            .build();
        pool.map_err(|error| failure.unwrap_or_else(|| Error::new(ErrorKind::Unavailable, error.to_string())))
    }
}

/// A running thread. Dropping this lets it run on.
pub struct Thread<T> {
    join: Join,
    result: Receiver<thread::Result<T>>,
}

impl<T> Thread<T> {
    /// Waits for the thread to end, and gives its result or the payload of its panic.
    pub fn join(self) -> thread::Result<T> {
        (self.join)();
        self.result.recv().unwrap_or_else(|error| Err(Box::new(error)))
    }
}

impl<T> fmt::Debug for Thread<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Thread").finish_non_exhaustive()
    }
}
