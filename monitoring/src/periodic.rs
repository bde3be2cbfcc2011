//! Exporting at intervals, and once more at the end.

use std::convert::Infallible;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// A thread that runs an export at intervals. A failure is logged, and the next export is tried as usual.
#[derive(Debug)]
#[must_use = "dropping this ends the exports without waiting for the last"]
pub struct Periodic {
    /// Dropping it wakes the thread.
    running: mpsc::Sender<Infallible>,
    thread: JoinHandle<io::Result<()>>,
}

impl Periodic {
    /// Runs `export` after each `interval`.
    pub fn start(
        interval: Duration,
        mut export: impl FnMut() -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        let (running, ended) = mpsc::channel();
        let work = move || {
            let mut was_failing = false;
            while ended.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let outcome = export();
                // Once for each outage, or a receiver that is away would fill the log.
                if let (Err(error), false) = (&outcome, was_failing) {
                    tracing::warn!("{error}");
                }
                was_failing = outcome.is_err();
            }
            export()
        };
        Ok(Self { running, thread: thread::Builder::new().name("weir-export".into()).spawn(work)? })
    }

    /// Exports a last time, and says how that went.
    pub fn finish(self) -> io::Result<()> {
        drop(self.running);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the export of metrics panicked")))
    }
}
