//! The ops of an async executor, and the loop that runs them.

use std::collections::VecDeque;
use std::iter;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

use super::metrics::Depth;
use super::work::Work;
use super::{Promise, Task};
use crate::device::remote::Request;
use crate::error::invalid;
use crate::op::Outputs;
use crate::{Error, ErrorKind, Handle, Result};

pub(super) struct Queue {
    state: Mutex<State>,
    /// Wakes the executor's thread.
    work: Condvar,
    /// Wakes those who wait for room or for results.
    progress: Condvar,
    limit: usize,
    depth: Arc<Depth>,
}

#[derive(Default)]
struct State {
    queued: VecDeque<(Work, Outputs<Arc<Promise>>)>,
    submitted: u64,
    /// Ops that ran or were discarded. They finish in the order of their submission.
    finished: u64,
    error: Option<Error>,
    closed: bool,
}

impl State {
    fn in_flight(&self) -> usize {
        (self.submitted - self.finished) as usize
    }

    fn status(&self) -> Result<()> {
        self.error.clone().map_or(Ok(()), Err)
    }
}

impl Queue {
    pub(super) fn new(limit: usize, depth: Arc<Depth>) -> Self {
        Self { state: Mutex::default(), work: Condvar::new(), progress: Condvar::new(), limit, depth }
    }

    pub(super) fn submit(&self, task: Task) -> Result<Outputs<Handle>> {
        let promises = task.promises()?;
        let outputs = promises.iter().map(|promise| Handle::pending(Arc::clone(promise), task.cpu)).collect();
        self.push(Work::Kernel(task), promises).map(|()| outputs)
    }

    pub(super) fn send(&self, request: Request) -> Result<()> {
        self.push(Work::Remote(Box::new(request)), Outputs::new())
    }

    fn push(&self, work: Work, promises: Outputs<Arc<Promise>>) -> Result<()> {
        let mut state = self.state.lock();
        self.progress.wait_while(&mut state, |state| state.in_flight() >= self.limit && !state.closed);
        if state.closed {
            let message = format!("{}: the executor is shut down", work.name());
            return Err(Error::new(ErrorKind::FailedPrecondition, message));
        }
        state.status()?;
        state.queued.push_back((work, promises));
        state.submitted += 1;
        self.depth.add(1);
        self.work.notify_one();
        Ok(())
    }

    pub(super) fn in_flight(&self) -> usize {
        self.state.lock().in_flight()
    }

    pub(super) fn wait(&self) -> Result<()> {
        let mut state = self.state.lock();
        let target = state.submitted;
        self.progress.wait_while(&mut state, |state| state.finished < target);
        state.status()
    }

    pub(super) fn clear_error(&self) {
        self.state.lock().error = None;
    }

    pub(super) fn close(&self) {
        self.state.lock().closed = true;
        self.work.notify_one();
        self.progress.notify_all();
    }

    /// Runs ops until the queue is closed and empty.
    pub(super) fn serve(&self) {
        while let Some((work, promises)) = self.next() {
            let result = work.run().and_then(|outputs| match (outputs.len(), promises.len()) {
                (given, due) if given == due => Ok(outputs),
                (given, due) => Err(invalid!("{}: the kernel gave {given} outputs, not {due}", work.name())),
            });
            let failed = result.is_err().then_some(work);
            // Under the lock, whoever sees an output's error finds it in the executor too, and may clear it.
            let mut state = self.state.lock();
            let mut discarded = VecDeque::new();
            match result {
                Ok(outputs) => {
                    iter::zip(&promises, outputs).for_each(|(promise, value)| promise.settle(Ok(value)))
                }
                Err(error) => {
                    discarded = std::mem::take(&mut state.queued);
                    for promise in promises.iter().chain(discarded.iter().flat_map(|(_, promises)| promises))
                    {
                        promise.settle(Err(error.clone()));
                    }
                    failed
                        .iter()
                        .chain(discarded.iter().map(|(work, _)| work))
                        .for_each(|work| work.fail(&error));
                    state.error = Some(error);
                }
            }
            let finished = 1 + discarded.len();
            state.finished += finished as u64;
            self.depth.add(-(finished as i64));
            self.progress.notify_all();
            drop(state); // Before the discarded inputs, whose destructors may run any code.
        }
    }

    fn next(&self) -> Option<(Work, Outputs<Arc<Promise>>)> {
        let mut state = self.state.lock();
        self.work.wait_while(&mut state, |state| state.queued.is_empty() && !state.closed);
        state.queued.pop_front()
    }
}
