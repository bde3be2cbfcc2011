//! The queue of one signature, whose requests are joined into runs.
//!
//! No request waits for company. A run takes whatever has queued up while the one before it ran, so batches grow
//! with the load, and a request to an idle server runs at once.

use std::collections::VecDeque;
use std::iter;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tensorweir_runtime_core::model::Predictor;
use tensorweir_runtime_core::session::{CancelToken, RunOptions};
use tensorweir_runtime_core::{Context, Handle, Tensor};
use tokio::sync::oneshot;
use tonic::Code;

use crate::error::{Failure, Result};
use crate::metrics::Cells;

/// What one request asks of a signature. Ports are given by their positions, in rising order.
pub(crate) struct Work {
    pub(crate) inputs: Vec<(usize, Tensor)>,
    pub(crate) outputs: Vec<usize>,
}

pub(crate) struct Batcher {
    pub(crate) context: Context,
    pub(crate) predictor: Predictor,
    pub(crate) cells: Cells,
    /// 1 if requests may not share a run.
    pub(crate) max_rows: usize,
    pub(crate) max_queue: usize,
    pub(crate) max_runners: usize,
    pub(crate) queue: Mutex<Queue>,
}

#[derive(Default)]
pub(crate) struct Queue {
    jobs: VecDeque<Job>,
    /// The sum of the jobs' rows.
    rows: usize,
    /// Threads that are taking jobs.
    runners: usize,
}

struct Job {
    work: Work,
    /// For a job that must run alone, a whole batch.
    rows: usize,
    reply: oneshot::Sender<Result<Vec<Tensor>>>,
    /// Where the request keeps its share in the run.
    share: Weak<OnceLock<Arc<CancelOnDrop>>>,
}

/// Every request of a run holds this, so the run is cancelled when the last of them has given up.
struct CancelOnDrop(CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Takes a request's job out of the queue when the request ends. Its tensors no longer count towards the memory of
/// all requests then, and its place would turn live ones away for as long as the runners are busy.
struct Ticket<'a> {
    batcher: &'a Batcher,
    share: Arc<OnceLock<Arc<CancelOnDrop>>>,
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        // With a share in a run it has left the queue, so the usual request takes no lock here.
        if self.share.get().is_some() {
            return;
        }
        let mut queue = self.batcher.queue.lock();
        let place = queue.jobs.iter().position(|job| job.share.as_ptr() == Arc::as_ptr(&self.share));
        if let Some(job) = place.and_then(|place| queue.jobs.remove(place)) {
            queue.rows -= job.rows;
            self.batcher.cells.queued.add(-1);
            // Others need not wait while the tensors are freed.
            drop(queue);
        }
    }
}

impl Batcher {
    /// Dropping the future withdraws the request.
    pub(crate) async fn run(self: &Arc<Self>, work: Work) -> Result<Vec<Tensor>> {
        let ((reply, result), share) = (oneshot::channel(), Arc::new(OnceLock::new()));
        let rows = self.rows_of(&work).map_or(self.max_rows, |rows| rows.min(self.max_rows));
        self.enqueue(Job { work, rows, reply, share: Arc::downgrade(&share) })?;
        let _ticket = Ticket { batcher: self, share };
        result.await.unwrap_or_else(|_| Err(Failure::new(Code::Internal, "the run of the model crashed")))
    }

    /// The length of the first axis, if every input is given and has the same.
    fn rows_of(&self, work: &Work) -> Option<usize> {
        let mut lengths = work.inputs.iter().map(|(_, value)| value.shape().dims().first().copied());
        let rows = lengths.next()?.filter(|&rows| rows > 0)?;
        let is_whole = work.inputs.len() == self.predictor.signature().inputs.len();
        (is_whole && lengths.all(|length| length == Some(rows))).then_some(rows)
    }

    fn enqueue(self: &Arc<Self>, job: Job) -> Result<()> {
        let mut queue = self.queue.lock();
        if queue.jobs.len() >= self.max_queue {
            let message =
                format!("{} requests are waiting already; try again (--max-queue raises it)", self.max_queue);
            return Err(Failure::new(Code::Unavailable, message));
        }
        queue.rows += job.rows;
        queue.jobs.push_back(job);
        self.cells.queued.add(1);
        // A second runner pays only if it would find a full batch. Until then it would just halve the batches.
        if queue.runners == 0 || (queue.runners < self.max_runners && queue.rows >= self.max_rows) {
            queue.runners += 1;
            let batcher = Arc::clone(self);
            tokio::task::spawn_blocking(move || batcher.drain());
        }
        Ok(())
    }

    fn drain(&self) {
        while let Some(jobs) = self.next_batch() {
            // A panic drops the senders, which fails just these requests.
            let _ = catch_unwind(AssertUnwindSafe(|| self.answer(jobs)));
        }
    }

    /// The oldest job, with the later ones that fit it. `None` ends the runner.
    fn next_batch(&self) -> Option<Vec<Job>> {
        let mut queue = self.queue.lock();
        let Some(first) = queue.jobs.pop_front() else {
            queue.runners -= 1;
            return None;
        };
        let (mut rows, mut batch, mut index) = (first.rows, vec![first], 0);
        while rows < self.max_rows
            && let Some(job) = queue.jobs.get(index)
        {
            if rows + job.rows <= self.max_rows && batch[0].work.joins(&job.work) {
                rows += job.rows;
                batch.extend(queue.jobs.remove(index));
            } else {
                index += 1;
            }
        }
        queue.rows -= rows;
        self.cells.queued.add(-(batch.len() as i64));
        Some(batch)
    }

    fn answer(&self, mut jobs: Vec<Job>) {
        let token = CancelToken::new();
        let cancel = Arc::new(CancelOnDrop(token.clone()));
        // A request that has ended since its job was taken is left out.
        jobs.retain(|job| job.share.upgrade().is_some_and(|share| share.set(Arc::clone(&cancel)).is_ok()));
        drop(cancel);
        let options = RunOptions::default().cancellation(token);
        let joined = if jobs.len() > 1 { self.run_joined(&jobs, &options).ok() } else { None };
        match joined {
            Some(results) => {
                for (job, outputs) in iter::zip(jobs, results) {
                    let _ = job.reply.send(Ok(outputs));
                }
            }
            // One bad value fails a whole run. Alone, each request gets its own result or its own error.
            None => {
                for job in jobs {
                    self.cells.batch_size.add(1.0);
                    let _ = job.reply.send(self.compute(&job.work, &options));
                }
            }
        }
    }

    /// The outputs of each job.
    fn run_joined(&self, jobs: &[Job], options: &RunOptions) -> Result<Vec<Vec<Tensor>>> {
        let first = &jobs[0].work;
        let join = |(index, (port, _)): (usize, &(usize, Tensor))| {
            let parts: Vec<Handle> = jobs.iter().map(|job| job.work.inputs[index].1.clone().into()).collect();
            Ok((*port, self.context.concat(&Vec::from_iter(&parts), 0)?.tensor()?.clone()))
        };
        let inputs = first.inputs.iter().enumerate().map(join).collect::<Result<_>>()?;
        let outputs = self.compute(&Work { inputs, outputs: first.outputs.clone() }, options)?;
        self.cells.batch_size.add(jobs.len() as f64);
        let mut end = 0;
        let split = |job: &Job| {
            end += job.rows;
            outputs.iter().map(|output| Ok(output.slice(end - job.rows..end)?)).collect()
        };
        jobs.iter().map(split).collect()
    }

    fn compute(&self, work: &Work, options: &RunOptions) -> Result<Vec<Tensor>> {
        let signature = self.predictor.signature();
        let inputs =
            work.inputs.iter().map(|(port, value)| (signature.inputs[*port].name.as_str(), value.clone()));
        let inputs: Vec<_> = inputs.collect();
        let outputs: Vec<_> =
            work.outputs.iter().map(|&port| signature.outputs[port].name.as_str()).collect();
        self.predictor.run_with(&inputs, &outputs, options).map_err(|error| {
            let names: Vec<_> = inputs.iter().map(|(name, _)| format!("`{name}`")).collect();
            Failure::from(error).context(format_args!("the model failed on input {}", names.join(", ")))
        })
    }
}

impl Work {
    /// Both have all inputs, of the signature's types and with a first axis.
    fn joins(&self, other: &Self) -> bool {
        self.outputs == other.outputs
            && iter::zip(&self.inputs, &other.inputs)
                .all(|((_, a), (_, b))| a.shape().dims()[1..] == b.shape().dims()[1..])
    }
}
