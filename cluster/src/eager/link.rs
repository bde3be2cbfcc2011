//! What the job's threads and the I/O thread share of one context on one worker.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use futures::task::AtomicWaker;
use parking_lot::{Condvar, Mutex, MutexGuard};
use prost::Message;
use tensorweir_runtime_core::{Error, ErrorKind, Result};
use tokio::sync::Notify;

use super::proto::{Empty, EnqueueRequest, Item};
use super::queue::Queue;
use super::step::{Answer, Entry, Kind, Step};
use crate::metrics::PeerMetrics;
use crate::rpc::MAX_MESSAGE_BYTES;
use crate::spec::Task;

/// Leaves room for the releases that ride along.
const MAX_STEP_BYTES: usize = MAX_MESSAGE_BYTES - (1 << 20);

#[derive(Debug)]
pub(super) struct Link {
    pub(super) task: Task,
    pub(super) context_id: u64,
    pub(super) max_reply_bytes: usize,
    /// The step that registers each function.
    pub(super) functions: Mutex<HashMap<String, Arc<Step>>>,
    /// Rung for the first release after a flush.
    pub(super) released: Notify,
    has_releases: AtomicBool,
    metrics: PeerMetrics,
    next_id: AtomicI64,
    queue: Mutex<Queue>,
    /// Rung when steps have been answered or have failed.
    changed: Condvar,
    /// Whoever takes requests from the queue.
    sender: AtomicWaker,
}

impl Link {
    pub(super) fn new(task: Task, context_id: u64, max_reply_bytes: usize, metrics: PeerMetrics) -> Self {
        Self {
            task,
            context_id,
            max_reply_bytes,
            functions: Mutex::default(),
            released: Notify::new(),
            has_releases: AtomicBool::new(false),
            metrics,
            next_id: AtomicI64::new(2),
            queue: Mutex::default(),
            changed: Condvar::new(),
            sender: AtomicWaker::new(),
        }
    }

    /// Queues the item that `item` makes from a new id, once there is room.
    pub(super) fn submit(
        &self,
        name: &str,
        kind: Kind,
        needs: Vec<Arc<Step>>,
        item: impl FnOnce(i64) -> Item,
    ) -> Result<Arc<Step>> {
        let id = self.next_id.fetch_add(2, Ordering::Relaxed);
        let sync = (kind == Kind::Run(0)).then_some(Item::Sync(Empty {}));
        let request = EnqueueRequest::new(self.context_id, [item(id)].into_iter().chain(sync));
        let bytes = request.encoded_len();
        if bytes > MAX_STEP_BYTES {
            let message =
                format!("{name} takes {bytes} bytes with its inputs, and a request holds under 2 GiB");
            return Err(Error::new(ErrorKind::OutOfRange, message));
        }
        let request = request.encode_to_vec().into();
        let step = Arc::new(Step { id, name: name.to_owned(), kind, outcome: Default::default() });

        let mut queue = self.wait_until(|queue| queue.has_room(bytes));
        if let Some(error) = queue.lost() {
            return Err(error.clone());
        }
        queue.push(Entry::Step { step: step.clone(), request, needs });
        self.hand_over(queue);
        Ok(step)
    }

    /// Never waits, and wakes no thread for each value: the release leaves with the next step or flush.
    pub(super) fn release(&self, step: Arc<Step>, output: u32) {
        self.queue.lock().push(Entry::Release { step, output });
        if !self.has_releases.swap(true, Ordering::AcqRel) {
            self.released.notify_one();
        }
    }

    pub(super) fn flush(&self) {
        self.has_releases.swap(false, Ordering::AcqRel);
        let mut queue = self.queue.lock();
        queue.flush();
        self.hand_over(queue);
    }

    pub(super) fn wait_for<'a>(&self, step: &'a Step) -> Result<&'a Answer> {
        loop {
            match step.outcome.get() {
                Some(outcome) => return outcome.as_ref().map_err(|failure| failure.see()),
                None => drop(self.wait_until(|_| step.outcome.get().is_some())),
            }
        }
    }

    /// Waits for the steps so far, however many other threads add, and reports an unseen failure.
    pub(super) fn wait_for_all(&self) -> Result<()> {
        let mut steps = self.inspect(Queue::unanswered);
        let mut queue = self.wait_until(|_| {
            while steps.pop_if(|step| step.outcome.get().is_some()).is_some() {}
            steps.is_empty()
        });
        queue.take_unseen().map_or(Ok(()), Err)
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Queue) -> T) -> T {
        look(&self.queue.lock())
    }

    /// Changes the queue, and wakes those whom that may concern.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut queue = self.queue.lock();
        let result = change(&mut queue);
        self.hand_over(queue);
        self.changed.notify_all();
        result
    }

    /// Ready when a request is due. Only one task at a time may take requests.
    pub(super) fn poll_due(&self, waker: &Waker) -> Poll<()> {
        self.sender.register(waker);
        if self.inspect(Queue::can_send) { Poll::Ready(()) } else { Poll::Pending }
    }

    /// The next request of a stream, which ends once `is_open` is false.
    pub(super) fn poll_request(&self, context: &Context<'_>, is_open: &AtomicBool) -> Poll<Option<Bytes>> {
        // Under the lock, so that a stream which has ended takes nothing from a queue that has recovered.
        let mut queue = self.queue.lock();
        if !is_open.load(Ordering::Relaxed) {
            return Poll::Ready(None);
        }
        self.sender.register(context.waker());
        let Some(parts) = queue.send().map(|batch| batch.request(self.context_id)) else {
            return Poll::Pending;
        };
        drop(queue);
        let request = match &parts[..] {
            [whole] => whole.clone(),
            parts => parts.concat().into(),
        };
        self.metrics.sent.increment_by(request.len() as u64);
        Poll::Ready(Some(request))
    }

    pub(super) fn end_stream(&self, is_open: &AtomicBool) {
        let queue = self.queue.lock();
        is_open.store(false, Ordering::Relaxed);
        drop(queue);
        self.sender.wake();
    }

    fn hand_over(&self, queue: MutexGuard<'_, Queue>) {
        let is_due = queue.can_send();
        drop(queue);
        if is_due {
            self.sender.wake();
        }
    }

    /// This has no deadline, since an op may take any time. The driver fails all steps of a silent worker.
    fn wait_until(&self, mut is_done: impl FnMut(&Queue) -> bool) -> MutexGuard<'_, Queue> {
        let mut queue = self.queue.lock();
        if !is_done(&queue) {
            let start = Instant::now();
            self.changed.wait_while(&mut queue, |queue| !is_done(queue));
            self.metrics.waited(start.elapsed());
        }
        queue
    }
}
