//! Runs the stages before it on a thread of their own.

use std::panic;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use super::{Dataset, Stage};
use crate::Result;
use crate::error::invalid;

/// A channel allocates its slots at once, so its size cannot be left to the caller alone.
const MAX_DEPTH: usize = 1 << 16;

impl<T: Send + 'static> Dataset<T> {
    /// Keeps up to `depth` elements ready, from 1 to 65,536, while the consumer works.
    ///
    /// A panic in an earlier stage resumes on the consumer's thread.
    pub fn prefetch(self, depth: usize) -> Self {
        self.then(move |_, input| Prefetch::start(input, depth))
    }
}

struct Prefetch<T>(Option<(Receiver<Result<T>>, JoinHandle<()>)>);

impl<T: Send + 'static> Prefetch<T> {
    fn start(input: Stage<T>, depth: usize) -> Result<Self> {
        if !(1..=MAX_DEPTH).contains(&depth) {
            return Err(invalid!("the depth of a prefetch must be from 1 to {MAX_DEPTH}, not {depth}"));
        }
        // The element that the producer is waiting to send is ready too.
        let (sender, receiver) = mpsc::sync_channel(depth - 1);
        let producer = thread::Builder::new().name("weir-prefetch".into()).spawn(move || {
            for item in input {
                let failed = item.is_err();
                if sender.send(item).is_err() || failed {
                    break;
                }
            }
        })?;
        Ok(Self(Some((receiver, producer))))
    }
}

impl<T> Prefetch<T> {
    fn stop(&mut self) -> thread::Result<()> {
        let Some((receiver, producer)) = self.0.take() else { return Ok(()) };
        drop(receiver); // Fails the producer's next send.
        producer.join()
    }
}

impl<T> Iterator for Prefetch<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        let item = self.0.as_ref()?.0.recv().ok();
        // A producer that died must not pass for the end of the data.
        if item.is_none()
            && let Err(payload) = self.stop()
        {
            panic::resume_unwind(payload);
        }
        item
    }
}

impl<T> Drop for Prefetch<T> {
    fn drop(&mut self) {
        // Nobody wants the element that the producer may have panicked on.
        let _ = self.stop();
    }
}
