//! The connection, behind a circuit breaker.
//!
//! The first request that fails or is late cuts the link, which ends all others at once. Only the supervisor
//! tries the servers again, so no read ever waits to find that they are still down.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tensorweir_inspect as inspect;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::metrics::{Cells, Operation, Outcome};
use super::store::{Connector, Fault, Status, Store};
use crate::metrics::{TierGauges, gauge_value};

/// How long a request may take, beside a second for each [`SLOWEST`] bytes of a block.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const SLOWEST: u64 = 16 << 20;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long the first reads wait for the first connection.
const GRACE: Duration = Duration::from_millis(1500);

const HEARTBEAT: Duration = Duration::from_secs(1);

/// A server that needs longer for [`SLOW_BEATS`] heartbeats in a row is no faster than an origin.
const SLOW: Duration = Duration::from_millis(250);
const SLOW_BEATS: u32 = 3;

/// The pause before a new connection, which doubles until one has lasted for [`STEADY`].
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const STEADY: Duration = Duration::from_secs(30);

/// Writing this part of the servers' memory brings the next heartbeat forward.
const WRITTEN_PART: u64 = 128;

#[derive(Clone)]
enum State {
    Starting,
    Up(Arc<dyn Store>),
    Down(String),
}

impl State {
    fn uses(&self, store: &Arc<dyn Store>) -> bool {
        matches!(self, Self::Up(current) if Arc::ptr_eq(current, store))
    }
}

pub(super) struct Link {
    address: String,
    state: watch::Sender<State>,
    status: Mutex<Status>,
    /// Bytes written since the last heartbeat.
    written: AtomicU64,
    outdated: Notify,
    /// What was last warned of, so that a server that comes and goes does not flood the log.
    warned: Mutex<Option<String>>,
    grace: Instant,
    limit: Duration,
    gauges: TierGauges,
    pub(super) cells: Cells,
}

impl Link {
    pub(super) fn new(address: String, block_size: u64, cells: Cells, gauges: TierGauges) -> Self {
        Self {
            address,
            state: watch::Sender::new(State::Starting),
            status: Mutex::default(),
            written: AtomicU64::new(0),
            outdated: Notify::new(),
            warned: Mutex::new(None),
            grace: Instant::now() + GRACE,
            limit: REQUEST_TIMEOUT + Duration::from_secs(block_size / SLOWEST),
            gauges,
            cells,
        }
    }

    pub(super) async fn is_up(&self) -> bool {
        self.store().await.is_some()
    }

    async fn store(&self) -> Option<Arc<dyn Store>> {
        if matches!(*self.state.borrow(), State::Starting) && Instant::now() < self.grace {
            let mut states = self.state.subscribe();
            let _ = timeout_at(self.grace, states.wait_for(|state| !matches!(state, State::Starting))).await;
        }
        if let State::Up(store) = &*self.state.borrow() { Some(store.clone()) } else { None }
    }

    /// Makes a request once it has `weight` of `turns`. `None` if it fails or is refused, which is counted.
    pub(super) async fn request<T, F: Future<Output = Result<T, Fault>>>(
        &self,
        operation: Operation,
        (turns, weight): (&Semaphore, u32),
        request: impl FnOnce(Arc<dyn Store>) -> F,
    ) -> Option<T> {
        let store = self.store().await?;
        let work = async {
            let _turn = turns.acquire_many(weight).await;
            timeout(self.limit, request(store.clone())).await
        };
        let reply = tokio::select! {
            biased;
            reply = work => reply,
            () = self.until_cut(&store) => return None,
        };
        let (outcome, failure) = match reply {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(Fault::Refused)) => (Outcome::Refused, None),
            Ok(Err(Fault::Failed(reason))) => (Outcome::Error, Some(reason)),
            Err(_) => (Outcome::Timeout, Some(late(self.limit))),
        };
        self.cells.count(operation, outcome);
        if let Some(reason) = failure {
            self.cut(Some(&store), reason);
        }
        None
    }

    pub(super) fn fullness(&self) -> f64 {
        self.status.lock().fullness
    }

    pub(super) fn note_written(&self, bytes: u64) {
        self.cells.written_bytes.increment_by(bytes);
        let capacity = self.status.lock().capacity;
        if capacity > 0 && self.written.fetch_add(bytes, Relaxed) + bytes > capacity / WRITTEN_PART {
            self.outdated.notify_one();
        }
    }

    pub(super) fn snapshot(&self) -> inspect::SharedTier {
        let (mut tier, status) = (inspect::SharedTier::default(), *self.status.lock());
        (tier.address, tier.cluster) = (self.address.clone(), status.is_cluster);
        (tier.used_bytes, tier.capacity_bytes) = (status.used, status.capacity);
        match &*self.state.borrow() {
            State::Starting => {}
            State::Up(_) => tier.up = true,
            State::Down(reason) => tier.error = Some(reason.clone()),
        }
        tier
    }

    /// Connects, watches the connection, and makes a new one whenever it is cut. This never ends.
    pub(super) async fn supervise(&self, connector: &dyn Connector) {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.connect(connector).await {
                Ok(store) => {
                    let since = Instant::now();
                    tokio::select! {
                        reason = self.monitor(&*store) => self.cut(Some(&store), reason),
                        reason = store.superseded() => self.cut(Some(&store), reason),
                        () = self.until_cut(&store) => {}
                    }
                    if since.elapsed() >= STEADY {
                        pause = FIRST_PAUSE;
                    }
                }
                Err(reason) => self.cut(None, reason),
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn connect(&self, connector: &dyn Connector) -> Result<Arc<dyn Store>, String> {
        let store = within(CONNECT_TIMEOUT, connector.connect()).await?;
        let is_return = matches!(*self.state.borrow(), State::Down(_));
        if !self.heartbeat(&*store).await? && is_return {
            return Err(late(SLOW));
        }
        self.state.send_modify(|state| {
            *state = State::Up(store.clone());
            self.cells.up.set(1);
        });
        tracing::info!("using the shared cache {}", self.address);
        Ok(store)
    }

    /// Returns what is wrong, once something is.
    async fn monitor(&self, store: &dyn Store) -> String {
        let (since, mut slow_beats) = (Instant::now(), 0);
        while slow_beats < SLOW_BEATS {
            let _ = timeout(HEARTBEAT, self.outdated.notified()).await;
            match self.heartbeat(store).await {
                Ok(is_prompt) => slow_beats = if is_prompt { 0 } else { slow_beats + 1 },
                Err(reason) => return reason,
            }
            if since.elapsed() >= STEADY {
                *self.warned.lock() = None;
            }
        }
        late(SLOW)
    }

    /// Learns how full the servers are, and says whether they answered promptly.
    async fn heartbeat(&self, store: &dyn Store) -> Result<bool, String> {
        let began = Instant::now();
        self.written.store(0, Relaxed);
        let status = within(self.limit, store.status()).await?;
        self.gauges.used.set(gauge_value(status.used));
        self.gauges.capacity.set(gauge_value(status.capacity));
        *self.status.lock() = status;
        Ok(began.elapsed() <= SLOW)
    }

    async fn until_cut(&self, store: &Arc<dyn Store>) {
        let _ = self.state.subscribe().wait_for(|state| !state.uses(store)).await;
    }

    /// Takes the tier out of use, unless the failure is that of a `store` which is out of use already.
    fn cut(&self, store: Option<&Arc<dyn Store>>, reason: String) {
        self.state.send_if_modified(|state| {
            if store.is_some_and(|store| !state.uses(store)) {
                return false;
            }
            // Before reads go on, or a short command might end without it.
            if self.warned.lock().replace(reason.clone()).as_ref() != Some(&reason) {
                tracing::warn!(
                    "cannot use the shared cache {}: {reason}; reads go on, and it will be tried again",
                    self.address
                );
            }
            self.cells.up.set(0);
            *state = State::Down(reason);
            true
        });
    }
}

async fn within<T>(limit: Duration, reply: impl Future<Output = Result<T, Fault>>) -> Result<T, String> {
    timeout(limit, reply).await.map_err(|_| late(limit))?.map_err(|fault| match fault {
        Fault::Refused => "the server refuses requests".into(),
        Fault::Failed(reason) => reason,
    })
}

fn late(limit: Duration) -> String {
    format!("no answer within {limit:?}")
}
