//! The connections of one dataset, which outlive its passes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::available_parallelism;

use parking_lot::Mutex;
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::{Error, ErrorKind, Result};
use tonic::Code;

use crate::metrics::{PeerMetrics, Service};
use crate::rpc::{self, Io, Peer};

pub(super) const MAX_WORKERS: usize = 4096;
/// The limit on replies that hold no element.
pub(super) const MAX_CONTROL_BYTES: usize = 4 << 20;

pub(super) struct Peers {
    pub(super) io: Io,
    pub(super) dispatcher: Peer,
    registry: Registry,
    workers: Mutex<HashMap<String, Arc<Worker>>>,
}

pub(super) struct Worker {
    pub(super) peer: Peer,
    /// A pass ended without it, and it has not answered since. The dispatcher goes on listing a dead worker,
    /// so every later pass would otherwise wait out the timeout too.
    pub(super) written_off: AtomicBool,
}

impl Peers {
    pub(super) fn new(registry: &Registry, address: &str) -> Result<Self> {
        let io = Io::start(available_parallelism().map_or(1, |cores| (cores.get() / 2).min(4)))?;
        let dispatcher = connect(&io, registry, Service::Dispatcher, address)?;
        Ok(Self { io, dispatcher, registry: registry.clone(), workers: Mutex::default() })
    }

    pub(super) fn worker(&self, address: &str) -> Result<Arc<Worker>> {
        let mut workers = self.workers.lock();
        if let Some(worker) = workers.get(address) {
            return Ok(Arc::clone(worker));
        }
        if workers.len() >= MAX_WORKERS {
            workers.retain(|_, worker| Arc::strong_count(worker) > 1);
        }
        let peer = connect(&self.io, &self.registry, Service::Worker, address)?;
        let worker = Arc::new(Worker { peer, written_off: AtomicBool::new(false) });
        workers.insert(address.to_owned(), Arc::clone(&worker));
        Ok(worker)
    }
}

fn connect(io: &Io, registry: &Registry, service: Service, address: &str) -> Result<Peer> {
    let address = rpc::host_and_port(address)?;
    Peer::new(io.handle(), address, PeerMetrics::new(registry, service, address)?)
}

/// Whether the server did not answer at all.
pub(super) fn is_silence(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable && rpc::code(error).is_none()
}

/// Whether the server is away, starting or stopping. Other errors of a worker are those of the dataset.
pub(super) fn may_pass(error: &Error) -> bool {
    is_silence(error) || matches!(rpc::code(error), Some(Code::Unavailable | Code::Cancelled | Code::Aborted))
}
