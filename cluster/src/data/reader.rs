//! The pipeline's end of a pass.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tensorweir_runtime_core::data::SourceContext;
use tensorweir_runtime_core::{Error, ErrorKind, Result, Tensor};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::DataService;
use super::iteration::{Iteration, RELEASE_GRACE};
use super::peers::Peers;

const CANCELLATION_CHECK: Duration = Duration::from_millis(50);

pub(super) enum Event {
    /// The permit is the element's place in the buffer, which is what bounds the queue.
    Element(Vec<Tensor>, OwnedSemaphorePermit),
    End(Result<()>),
}

pub(super) struct Reader {
    source: SourceContext,
    peers: Arc<Peers>,
    events: Receiver<Event>,
    /// Dropped to stop the iteration.
    stop: Option<oneshot::Sender<()>>,
    /// Disconnects once the iteration is released.
    released: Receiver<()>,
}

impl Reader {
    pub(super) fn start(
        source: &SourceContext,
        settings: &Arc<DataService>,
        peers: Arc<Peers>,
        repetition: i64,
    ) -> Self {
        keep_freed_buffers();
        let (sender, events) = mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        let (running, released) = mpsc::channel();
        let iteration = Iteration::new(Arc::clone(settings), Arc::clone(&peers), sender);
        peers.io.spawn(async move {
            iteration.run(repetition, stopped).await;
            drop(running);
        });
        Self { source: source.clone(), peers, events, stop: Some(stop), released }
    }

    fn wait(&self) -> Event {
        loop {
            let started = Instant::now();
            let event = self.events.recv_timeout(CANCELLATION_CHECK);
            // Any worker could end the wait, so it counts against the service as a whole.
            self.peers.dispatcher.metrics().waited(started.elapsed());
            match event {
                Ok(event) => return event,
                Err(RecvTimeoutError::Timeout) if self.source.is_cancelled() => return Event::End(Ok(())),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Event::End(Err(Error::new(
                        ErrorKind::Unavailable,
                        "the I/O threads have stopped",
                    )));
                }
            }
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Vec<Tensor>>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.events.try_recv().unwrap_or_else(|_| self.source.waiting(|| self.wait())) {
            Event::Element(components, _place) => Some(Ok(components)),
            Event::End(result) => result.err().map(|error| Err(error.context("tf.data service"))),
        }
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.stop = None;
        // The process may be about to exit, and the workers would go on holding the iteration's buffers.
        let _ = self.source.waiting(|| self.released.recv_timeout(RELEASE_GRACE));
    }
}

/// Has glibc reuse the buffers of large replies, which tonic allocates anew for each call.
///
/// glibc returns free memory to the system beyond twice the largest mapped block that it has freed, so a few
/// elements in flight would each pay for fresh pages. Freeing one larger block, never touched, raises that
/// bound. Unlike `mallopt`, this lowers nothing and yields to the user's own settings.
fn keep_freed_buffers() {
    if cfg!(all(target_os = "linux", target_env = "gnu")) {
        let mut block = Vec::<u8>::new();
        if block.try_reserve_exact(16 << 20).is_ok() {
            drop(std::hint::black_box(block));
        }
    }
}
