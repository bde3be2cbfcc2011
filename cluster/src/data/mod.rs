//! A consumer of the tf.data service.
//!
//! Each pass joins an iteration at the dispatcher (`iteration`), which names a task on every worker.
//! Several `lane`s pull from each task into one bounded queue, and the `reader` empties it.

pub(crate) mod element;
mod iteration;
mod lane;
mod peers;
mod proto;
mod reader;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::{Dataset, Error, ErrorKind, Result, Tensor};

use self::peers::Peers;
use self::reader::Reader;
use crate::rpc::MAX_MESSAGE_BYTES;

/// How the workers divide a dataset.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sharding {
    /// Every worker yields the whole dataset.
    #[default]
    Off,
    /// The dispatcher hands out the source's files or rows, each to one worker.
    Dynamic,
}

/// A dataset that someone has registered with a dispatcher of the tf.data service.
///
/// ```no_run
/// use tensorweir_cluster::{DataService, Sharding};
/// use tensorweir_runtime_core::Context;
///
/// let service = DataService::new("grpc://localhost:5050", "images").sharding(Sharding::Dynamic);
/// for element in service.job_name("train").dataset().iter(&Context::new()?) {
///     println!("{} components", element?.len());
/// }
/// # Ok::<(), tensorweir_runtime_core::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct DataService {
    address: String,
    dataset_id: String,
    sharding: Sharding,
    job_name: Option<String>,
    requests_per_worker: usize,
    buffer: usize,
    max_element_bytes: usize,
    timeout: Duration,
    heartbeat: Duration,
    require_all_workers: Option<bool>,
    prefer_uncompressed: bool,
    registry: Option<Registry>,
}

impl DataService {
    /// `address` is the dispatcher's `host:port`, with or without `grpc://`. `dataset_id` is what
    /// `tf.data.experimental.service.register_dataset` returned.
    pub fn new(address: impl Into<String>, dataset_id: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            dataset_id: dataset_id.into(),
            sharding: Sharding::default(),
            job_name: None,
            requests_per_worker: 4,
            buffer: 16,
            max_element_bytes: 256 << 20,
            timeout: Duration::from_secs(30),
            heartbeat: Duration::from_secs(1),
            require_all_workers: None,
            prefer_uncompressed: false,
            registry: None,
        }
    }

    /// How the workers divide the dataset. The default is [`Sharding::Off`], as in TensorFlow.
    pub fn sharding(self, sharding: Sharding) -> Self {
        Self { sharding, ..self }
    }

    /// Shares the elements with other consumers of this dataset and name: each goes to one of them. Their
    /// first passes share one epoch, their second passes the next, and so on.
    pub fn job_name(self, name: impl Into<String>) -> Self {
        Self { job_name: Some(name.into()), ..self }
    }

    /// Requests in flight to each worker, from 1 to 64; 4 by default. Only 1 keeps a worker's order.
    pub fn requests_per_worker(self, requests_per_worker: usize) -> Self {
        Self { requests_per_worker, ..self }
    }

    /// Elements that may wait to be read, besides one for each request; 16 by default.
    pub fn buffer(self, elements: usize) -> Self {
        Self { buffer: elements, ..self }
    }

    /// The largest element to accept, as sent and as uncompressed; 256 MiB by default.
    pub fn max_element_bytes(self, max_element_bytes: usize) -> Self {
        Self { max_element_bytes, ..self }
    }

    /// How long the dispatcher or a worker may be out of reach; 30 s by default. A worker that is in reach
    /// may take any time over an element.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How often to ask the dispatcher for new workers; every second by default.
    pub fn heartbeat(self, interval: Duration) -> Self {
        Self { heartbeat: interval, ..self }
    }

    /// By default a pass fails if it loses a worker that has taken part, since elements go with it. With `false`
    /// it logs a warning and ends without those. With `true` it also fails if a worker that has never answered is
    /// out of reach for the [timeout](Self::timeout).
    pub fn require_all_workers(self, require_all_workers: bool) -> Self {
        Self { require_all_workers: Some(require_all_workers), ..self }
    }

    /// Asks the service to leave out compression that was registered as `"AUTO"`, which saves CPU on a fast
    /// network. The dispatcher decides once for a dataset, for all its consumers, when it is first read.
    pub fn prefer_uncompressed(self, prefer_uncompressed: bool) -> Self {
        Self { prefer_uncompressed, ..self }
    }

    /// Where the `weir_cluster_*` metrics go, in place of the registry of the first pass's context.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry: Some(registry), ..self }
    }

    /// The elements, each as its components in the order of `tf.nest.flatten`.
    ///
    /// Nothing is sent until a pass starts, and a bad setting is an error of the pass.
    pub fn dataset(self) -> Dataset<Vec<Tensor>> {
        // Python's consumers number their passes from 1, and may share the job.
        let (settings, connected, passes) = (Arc::new(self), Mutex::new(None), AtomicI64::new(1));
        Dataset::from_source("data_service", move |source| {
            settings.check()?;
            let registry = settings.registry.as_ref().unwrap_or_else(|| source.context().registry());
            let peers = match &mut *connected.lock() {
                Some(peers) => Arc::clone(peers),
                none => Arc::clone(none.insert(Arc::new(Peers::new(registry, &settings.address)?))),
            };
            Ok(Reader::start(source, &settings, peers, passes.fetch_add(1, Ordering::Relaxed)))
        })
    }

    fn check(&self) -> Result<()> {
        let invalid = |message: String| Err(Error::new(ErrorKind::Invalid, message));
        for (name, value, most) in [
            ("requests_per_worker", self.requests_per_worker, 64),
            ("buffer", self.buffer, 1 << 20),
            ("max_element_bytes", self.max_element_bytes, MAX_MESSAGE_BYTES),
        ] {
            if !(1..=most).contains(&value) {
                return invalid(format!("{name} must be from 1 to {most}, not {value}"));
            }
        }
        for (name, value) in [("timeout", self.timeout), ("heartbeat", self.heartbeat)] {
            if value.is_zero() {
                return invalid(format!("{name} must not be zero"));
            }
        }
        match self.job_name.as_deref() {
            Some("") => invalid("job_name must not be empty".into()),
            _ => Ok(()),
        }
    }
}
