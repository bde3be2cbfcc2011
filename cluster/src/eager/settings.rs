//! How a [`Cluster`] is set up.

use std::time::Duration;

use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::{Context, Error, ErrorKind, Result};

use super::Cluster;
use crate::ServerDef;
use crate::rpc::{Limits, MAX_MESSAGE_BYTES};

/// For every reply but those that may hold a tensor.
const CONTROL_REPLY_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub(super) struct Settings {
    pub(super) timeout: Duration,
    pub(super) retries: u32,
    pub(super) keep_alive: Duration,
    pub(super) max_reply_bytes: usize,
}

impl Settings {
    /// The limits of a call that is not repeated, and has a short reply.
    pub(super) fn once(timeout: Duration) -> Limits {
        Limits { timeout, retries: 0, max_reply_bytes: CONTROL_REPLY_BYTES }
    }
}

/// The settings of a [`Cluster`].
#[derive(Debug, Clone)]
#[must_use]
pub struct ClusterBuilder {
    settings: Settings,
    registry: Option<Registry>,
}

impl Default for ClusterBuilder {
    fn default() -> Self {
        let (timeout, keep_alive) = (Duration::from_secs(30), Duration::from_secs(600));
        Self {
            settings: Settings { timeout, retries: 60, keep_alive, max_reply_bytes: MAX_MESSAGE_BYTES },
            registry: None,
        }
    }
}

impl ClusterBuilder {
    /// How long a worker may stay silent: in each attempt to connect, and while the job waits for it. It does
    /// not limit an op on a worker that is alive. The default is 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How often connecting to a worker is tried again, after pauses that grow from 50 ms to about 1 s. Ops
    /// are never repeated. The default is 60.
    pub fn retries(mut self, retries: u32) -> Self {
        self.settings.retries = retries;
        self
    }

    /// How long a worker keeps the values of a client that has vanished. At least 1 s; the default is 10 min.
    pub fn keep_alive(mut self, time: Duration) -> Self {
        self.settings.keep_alive = time;
        self
    }

    /// The largest reply, and so the largest value that can be read. At least 64 KiB; the default is the
    /// protocol's own limit of 2 GiB.
    pub fn max_reply_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_reply_bytes = bytes.min(MAX_MESSAGE_BYTES);
        self
    }

    /// Where metrics go, in place of the context's registry.
    pub fn registry(mut self, registry: Registry) -> Self {
        self.registry = Some(registry);
        self
    }

    /// Connects to all workers at once, and makes their devices the remote devices of `context`.
    ///
    /// If a worker cannot be reached, the error is [`ErrorKind::Unavailable`] and `context` is unchanged.
    pub fn connect(self, context: &Context, def: &ServerDef) -> Result<Cluster> {
        let Settings { timeout, keep_alive, max_reply_bytes, .. } = self.settings;
        for (is_too_low, message) in [
            (timeout.is_zero(), "timeout must be above 0"),
            (keep_alive < Duration::from_secs(1), "keep_alive must be at least 1 s"),
            (max_reply_bytes < 64 << 10, "max_reply_bytes must be at least 64 KiB"),
        ] {
            if is_too_low {
                return Err(Error::new(ErrorKind::Invalid, message));
            }
        }
        let registry = self.registry.unwrap_or_else(|| context.registry().clone());
        let cluster = Cluster::new(context.clone(), self.settings, registry);
        cluster.update(def)?;
        Ok(cluster)
    }
}
