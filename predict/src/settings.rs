//! What can be tuned.

use std::time::Duration;

use tensorweir_runtime_core::model::LoadOptions;
use tensorweir_runtime_core::session::Config;

/// The settings of a [`Server`](crate::Server). Change the fields of `Settings::default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How often each model's URL is listed for new versions. 2 s by default.
    pub poll_interval: Duration,
    /// How many of a model's newest versions are served. 1 by default.
    pub versions: usize,
    /// The most rows that requests are joined into. 64 by default, and 1 turns batching off.
    pub max_batch_size: usize,
    /// The most requests that wait for one signature; one more is told to try again. 1,024 by default.
    pub max_queue: usize,
    /// The most bytes in a request, both as it is sent and as tensors. 64 MiB by default. All requests under way
    /// may hold 16 times as much.
    pub max_request_size: usize,
    /// The time from a request's head to its result, after which its run is cancelled. 30 s by default.
    pub request_timeout: Duration,
    /// How versions are loaded.
    pub load: LoadOptions,
    /// How versions are run.
    pub session: Config,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            poll_interval: Duration::from_secs(2),
            versions: 1,
            max_batch_size: 64,
            max_queue: 1024,
            max_request_size: 64 << 20,
            request_timeout: Duration::from_secs(30),
            load: LoadOptions::default(),
            session: Config::default(),
        }
    }
}
