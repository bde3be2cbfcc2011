//! One pass as the dispatcher sees it: joining, heartbeats, deciding that it is over, and leaving.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use prost::Message;
use tensorweir_runtime_core::{Error, ErrorKind, Result};
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::lane::{Lane, State};
use super::peers::{MAX_CONTROL_BYTES, MAX_WORKERS, Peers, may_pass};
use super::proto::{
    ClientHeartbeatResponse, DisableCompressionRequest, Empty, GetOrCreateIterationRequest,
    GetOrCreateJobRequest, Id, ProcessingMode, TARGET_WORKERS_AUTO, TaskInfo,
};
use super::reader::Event;
use super::{DataService, Sharding};
use crate::rpc::{self, Limits};

const DISABLE_COMPRESSION: &str = "/tensorflow.data.DispatcherService/DisableCompressionAtRuntime";
const GET_OR_CREATE_JOB: &str = "/tensorflow.data.DispatcherService/GetOrCreateJob";
const GET_OR_CREATE_ITERATION: &str = "/tensorflow.data.DispatcherService/GetOrCreateIteration";
const CLIENT_HEARTBEAT: &str = "/tensorflow.data.DispatcherService/ClientHeartbeat";
const RELEASE: &str = "/tensorflow.data.DispatcherService/ReleaseIterationClient";

/// How long dropping a pass waits for the dispatcher.
pub(super) const RELEASE_GRACE: Duration = Duration::from_secs(1);

/// What the lanes of a pass have in common.
pub(super) struct Shared {
    pub(super) settings: Arc<DataService>,
    pub(super) events: mpsc::Sender<Event>,
    pub(super) room: Arc<Semaphore>,
    /// The dispatcher has heard from every worker that its task is done.
    pub(super) finished: AtomicBool,
    /// Told when a lane stops reading.
    pub(super) lane_stopped: Notify,
}

pub(super) struct Iteration {
    shared: Arc<Shared>,
    peers: Arc<Peers>,
    /// By the id of the task.
    lanes: BTreeMap<i64, Vec<Arc<Lane>>>,
    running: JoinSet<()>,
}

impl Iteration {
    pub(super) fn new(settings: Arc<DataService>, peers: Arc<Peers>, events: mpsc::Sender<Event>) -> Self {
        let (room, finished) = (Arc::new(Semaphore::new(settings.buffer)), AtomicBool::new(false));
        let shared = Arc::new(Shared { settings, events, room, finished, lane_stopped: Notify::new() });
        Self { shared, peers, lanes: BTreeMap::new(), running: JoinSet::new() }
    }

    pub(super) async fn run(mut self, repetition: i64, mut stopped: oneshot::Receiver<()>) {
        let client = {
            let mut joining = pin!(self.join(repetition));
            tokio::select! {
                joined = &mut joining => match joined {
                    Ok(client) => client,
                    Err(error) => return self.end(Err(error)),
                },
                _ = &mut stopped => {
                    // The dispatcher may have counted this consumer already.
                    if let Ok(Ok(client)) = timeout(RELEASE_GRACE, joining).await {
                        self.release(&client).await;
                    }
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            _ = stopped => {}
            result = self.follow(&client) => self.end(result),
        }
        self.running.abort_all();
        self.release(&client).await;
    }

    fn end(&self, result: Result<()>) {
        // The reader may have gone.
        let _ = self.shared.events.send(Event::End(result));
    }

    /// Gives the id by which the dispatcher knows this consumer.
    async fn join(&self, repetition: i64) -> Result<Id> {
        let settings = &self.shared.settings;
        let about = |error: Error| error.context(format_args!("dataset {:?}", settings.dataset_id));
        if settings.prefer_uncompressed {
            let request =
                DisableCompressionRequest { dataset_id: settings.dataset_id.clone(), disable: true };
            self.ask::<Empty>(DISABLE_COMPRESSION, &request).await.map_err(about)?;
        }
        let sharding_policy = match settings.sharding {
            Sharding::Off => 0,
            Sharding::Dynamic => 1,
        };
        let request = GetOrCreateJobRequest {
            dataset_id: settings.dataset_id.clone(),
            processing_mode: ProcessingMode { sharding_policy },
            // The name that Python's `from_dataset_id` sends, so that its consumers meet ours.
            job_name: settings
                .job_name
                .as_ref()
                .map(|name| format!("dataset_id=/{}/{name}", settings.dataset_id)),
            target_workers: TARGET_WORKERS_AUTO,
        };
        let job: Id = self.ask(GET_OR_CREATE_JOB, &request).await.map_err(about)?;
        let request = GetOrCreateIterationRequest { job_id: job.id, repetition };
        self.ask(GET_OR_CREATE_ITERATION, &request).await.map_err(about)
    }

    /// Returns when every element has been queued.
    async fn follow(&mut self, client: &Id) -> Result<()> {
        let (started, patience) = (Instant::now(), self.shared.settings.timeout);
        loop {
            // Only a later heartbeat makes this the end: workers also end their tasks when a dispatcher
            // has restarted and forgotten them.
            let was_idle = self.is_idle();
            let reply: ClientHeartbeatResponse =
                self.ask(CLIENT_HEARTBEAT, client).await.map_err(forgotten)?;
            self.shared.finished.store(reply.iteration_finished, Ordering::Relaxed);
            reply.tasks.iter().try_for_each(|task| self.adopt(task))?;
            if self.lanes.is_empty() && !reply.iteration_finished {
                if started.elapsed() >= patience {
                    let address = self.peers.dispatcher.address();
                    let message = format!("the dispatcher at {address} has had no worker for {patience:?}");
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
            } else if was_idle && self.is_idle() {
                return self.conclude();
            }
            let idle = async {
                self.shared.lane_stopped.notified().await;
                while !self.is_idle() {
                    self.shared.lane_stopped.notified().await;
                }
            };
            let _ = timeout(self.shared.settings.heartbeat, idle).await;
        }
    }

    fn adopt(&mut self, task: &TaskInfo) -> Result<()> {
        if self.lanes.contains_key(&task.task_id) {
            return Ok(());
        }
        if self.lanes.len() == MAX_WORKERS {
            return Err(rpc::malformed(format_args!("the dispatcher lists over {MAX_WORKERS} workers")));
        }
        let worker = self.peers.worker(&task.worker_address);
        let worker = worker.map_err(|error| error.context("the dispatcher lists a worker"))?;
        for _ in 0..self.shared.settings.requests_per_worker {
            let lane = Arc::new(Lane::new(Arc::clone(&self.shared), Arc::clone(&worker), task.task_id));
            self.running.spawn(Arc::clone(&lane).run());
            self.lanes.entry(task.task_id).or_default().push(lane);
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.lanes.values().flatten().all(|lane| !matches!(lane.state(), State::Reading))
    }

    /// Lost workers are left out only if another reached the end, which shows that the source is used up.
    fn conclude(&self) -> Result<()> {
        let complete = self.lanes.values().flatten().any(|lane| matches!(lane.state(), State::Ended));
        for lanes in self.lanes.values() {
            for lane in lanes {
                let State::Lost(error) = lane.state() else { continue };
                if !complete {
                    return Err(error.context("no worker is left"));
                }
                tracing::warn!(%error, "the pass ends without a lost worker, and any elements that it held");
                lane.worker.written_off.store(true, Ordering::Relaxed);
                break;
            }
        }
        Ok(())
    }

    async fn release(&self, client: &Id) {
        let limits = Limits { timeout: RELEASE_GRACE, retries: 0, max_reply_bytes: MAX_CONTROL_BYTES };
        if let Err(error) = self.peers.dispatcher.call::<Empty>(RELEASE, client, limits).await {
            tracing::debug!(%error, "the dispatcher is left to time this consumer out");
        }
    }

    /// Calls the dispatcher, and keeps trying for as long as it may be out of reach.
    async fn ask<R: Message + Default>(&self, path: &'static str, request: &impl Message) -> Result<R> {
        let (dispatcher, patience, started) =
            (&self.peers.dispatcher, self.shared.settings.timeout, Instant::now());
        let mut retries = 0_u32;
        loop {
            let timeout = patience.saturating_sub(started.elapsed());
            let limits = Limits { timeout, retries: 0, max_reply_bytes: MAX_CONTROL_BYTES };
            let pause = rpc::backoff(retries);
            match dispatcher.call(path, request, limits).await {
                Err(error) if may_pass(&error) && started.elapsed() + pause < patience => sleep(pause).await,
                result => return result,
            }
            dispatcher.metrics().retries.increment();
            retries = retries.saturating_add(1);
        }
    }
}

fn forgotten(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => error.context("the dispatcher has forgotten this pass, as after a restart"),
        _ => error,
    }
}
