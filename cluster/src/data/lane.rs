//! Pulls elements from one task, a request at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tensorweir_runtime_core::{Error, ErrorKind, Result, Tensor};
use tokio::time::sleep;

use super::element::Decoder;
use super::iteration::Shared;
use super::peers::{MAX_CONTROL_BYTES, Worker, is_silence, may_pass};
use super::proto::{Empty, GetElementResponse, Id};
use super::reader::Event;
use crate::rpc::{self, Limits};

const GET_ELEMENT: &str = "/tensorflow.data.WorkerService/GetElement";
const GET_WORKER_TASKS: &str = "/tensorflow.data.WorkerService/GetWorkerTasks";
/// Room in a reply for types and shapes, beyond the element itself.
const ENVELOPE_BYTES: usize = 64 << 10;
/// Larger elements are decoded off the I/O threads, so that those keep receiving.
const INLINE_COMPRESSED_BYTES: usize = 256 << 10;
/// An uncompressed element is only copied, which is best done while this core's cache still holds it.
const INLINE_UNCOMPRESSED_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(super) enum State {
    Reading,
    /// The worker has been silent for the timeout. The lane keeps asking, but the pass may end without it.
    Lost(Error),
    Ended,
}

pub(super) struct Lane {
    shared: Arc<Shared>,
    pub(super) worker: Arc<Worker>,
    task: Id,
    state: Mutex<State>,
    /// Whether the worker has taken part in this pass, and so may hold elements of it.
    has_answered: AtomicBool,
}

impl Lane {
    pub(super) fn new(shared: Arc<Shared>, worker: Arc<Worker>, task_id: i64) -> Self {
        Self {
            shared,
            worker,
            task: Id { id: task_id },
            state: Mutex::new(State::Reading),
            has_answered: AtomicBool::new(false),
        }
    }

    pub(super) fn state(&self) -> State {
        self.state.lock().clone()
    }

    pub(super) async fn run(self: Arc<Self>) {
        match self.read().await {
            Ok(()) => self.stop(State::Ended),
            Err(error) => drop(self.shared.events.send(Event::End(Err(error)))),
        }
    }

    /// Each lane reads until it is told of the end itself, since another may hear of it first.
    async fn read(&self) -> Result<()> {
        let mut decoder = Decoder::new(self.shared.settings.max_element_bytes);
        while let Some(reply) = self.next_reply().await? {
            let element;
            (decoder, element) = decode(decoder, reply).await?;
            let element = element.map_err(|error| error.context(self.worker.peer.address()))?;
            let Ok(place) = Arc::clone(&self.shared.room).acquire_owned().await else { break };
            if self.shared.events.send(Event::Element(element, place)).is_err() {
                break;
            }
        }
        Ok(())
    }

    async fn next_reply(&self) -> Result<Option<GetElementResponse>> {
        let (settings, peer) = (&self.shared.settings, &self.worker.peer);
        // A request that is given up takes its element with it, so only the worker's silence ends one.
        let max_reply_bytes = settings.max_element_bytes + ENVELOPE_BYTES;
        let limits = Limits { timeout: Duration::MAX, retries: 0, max_reply_bytes };
        let (mut silent_since, mut refusing_since) = (None, None);
        let mut retries = 0_u32;
        loop {
            let reply = tokio::select! {
                biased;
                reply = peer.call::<GetElementResponse>(GET_ELEMENT, &self.task, limits) => reply,
                (asked, error) = self.freezes() => {
                    silent_since.get_or_insert(asked);
                    Err(error)
                }
            };
            if !reply.as_ref().is_err_and(is_silence) {
                silent_since = None;
                self.answered();
            }
            match reply {
                Ok(reply) if reply.end_of_sequence => return Ok(None),
                Ok(reply) if reply.skip_task => refusing_since = None,
                Ok(reply) => return Ok(Some(reply)),
                Err(error) if error.kind() == ErrorKind::OutOfRange && rpc::code(&error).is_none() => {
                    return Err(error.context("an element is over max_element_bytes"));
                }
                Err(error) if !may_pass(&error) => return Err(error),
                // A worker that has restarted since does not know a task that it finished.
                Err(_) if self.shared.finished.load(Ordering::Relaxed) => return Ok(None),
                Err(error) if is_silence(&error) => {
                    if settings.require_all_workers != Some(false)
                        && self.has_answered.load(Ordering::Relaxed)
                    {
                        let advice = "a worker is lost, with the elements that it held; \
                                      `require_all_workers(false)` goes on without them";
                        return Err(error.context(advice));
                    }
                    refusing_since = None;
                    let written_off = self.worker.written_off.load(Ordering::Relaxed);
                    if silent_since.is_none() && !written_off {
                        tracing::warn!(%error, "a worker does not answer, and an element in flight may be lost");
                    }
                    let overdue = silent_since.get_or_insert_with(Instant::now).elapsed() >= settings.timeout;
                    if overdue && settings.require_all_workers == Some(true) {
                        return Err(error.context("a worker is lost"));
                    } else if overdue || written_off {
                        self.stop(State::Lost(error));
                    }
                }
                // A live worker that keeps refusing has not lost its elements, so it is never left out.
                Err(error) => {
                    if refusing_since.get_or_insert_with(Instant::now).elapsed() >= settings.timeout {
                        return Err(error);
                    }
                }
            }
            sleep(rpc::backoff(retries)).await;
            peer.metrics().retries.increment();
            retries = retries.saturating_add(1);
        }
    }

    /// Tells a slow element from a worker that has vanished without closing its connection. Returns when a
    /// cheap question goes unanswered for the timeout, with the time that it was asked.
    async fn freezes(&self) -> (Instant, Error) {
        let settings = &self.shared.settings;
        let limits = Limits { timeout: settings.timeout, retries: 0, max_reply_bytes: MAX_CONTROL_BYTES };
        loop {
            sleep(settings.heartbeat).await;
            let asked = Instant::now();
            match self.worker.peer.call::<Empty>(GET_WORKER_TASKS, &Empty {}, limits).await {
                Err(error) if is_silence(&error) && asked.elapsed() >= settings.timeout => {
                    return (asked, error);
                }
                Err(error) if is_silence(&error) => {}
                _ => self.answered(),
            }
        }
    }

    fn answered(&self) {
        self.has_answered.store(true, Ordering::Relaxed);
        self.worker.written_off.store(false, Ordering::Relaxed);
        *self.state.lock() = State::Reading;
    }

    fn stop(&self, state: State) {
        *self.state.lock() = state;
        self.shared.lane_stopped.notify_one();
    }
}

async fn decode(mut decoder: Decoder, reply: GetElementResponse) -> Result<(Decoder, Result<Vec<Tensor>>)> {
    let inline = match &reply.compressed {
        Some(element) => element.data.len() <= INLINE_COMPRESSED_BYTES,
        None => {
            let components = reply.uncompressed.iter().flat_map(|element| &element.components);
            components.map(|component| component.len()).sum::<usize>() <= INLINE_UNCOMPRESSED_BYTES
        }
    };
    let work = move || {
        let element = decoder.decode(reply);
        (decoder, element)
    };
    if inline {
        return Ok(work());
    }
    let stopped = |error| Error::new(ErrorKind::Unavailable, format!("decoding stopped: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(stopped)
}
