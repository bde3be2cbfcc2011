//! Settings, start-up and the routes' layout.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use tensorweir_listener::{Access, Limits, Listener, Server, TlsConfig, TowerToHyperService};
use tensorweir_monitoring::Registry;
use tensorweir_monitoring::http::metrics_router;

use crate::{Archive, Recording, api, assets, guard};

const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

/// A running dashboard. Dropping it waits for requests in progress, then stops its threads.
#[derive(Debug)]
#[must_use = "the dashboard stops when this is dropped"]
pub struct Dashboard {
    server: Server,
    scheme: &'static str,
    ready: Arc<AtomicBool>,
    recording: Recording,
}

impl Dashboard {
    /// Settings that show the global registry.
    pub fn builder() -> DashboardBuilder {
        DashboardBuilder {
            registry: Registry::global(),
            access: Access::default(),
            limits: Limits::default(),
            max_json_size: 1 << 20,
            sample_interval: Duration::from_secs(1),
            ready: true,
            archive: None,
            tls: None,
        }
    }

    /// The bound address.
    pub fn address(&self) -> SocketAddr {
        self.server.address()
    }

    /// Where a browser on this machine finds the page.
    pub fn url(&self) -> String {
        let mut address = self.address();
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        format!("{}://{address}/", self.scheme)
    }

    /// The history that it shows, for a diagnosis or a report.
    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    /// Makes `/healthz` answer 200 or 503.
    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Release);
    }
}

/// The settings of a [`Dashboard`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DashboardBuilder {
    registry: Registry,
    access: Access,
    limits: Limits,
    max_json_size: usize,
    sample_interval: Duration,
    ready: bool,
    archive: Option<Archive>,
    tls: Option<Arc<TlsConfig>>,
}

impl DashboardBuilder {
    /// Shows `registry` instead of the global one.
    pub fn registry(self, registry: Registry) -> Self {
        Self { registry, ..self }
    }

    /// Asks for `token` everywhere but at `/healthz`, as a bearer token or the password of basic authentication.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { access: self.access.token(&token.into()), ..self }
    }

    /// Without a token, answers all who can reach the address, which may then be beyond loopback. By default
    /// other users than this process's and root get only `/metrics` and `/healthz`. A token that is set is
    /// still asked for.
    pub fn no_auth(self, no_auth: bool) -> Self {
        Self { access: self.access.no_auth(no_auth), ..self }
    }

    /// Also answers to the `Host` name `host`, such as a proxy's.
    pub fn allow_host(self, host: impl Into<String>) -> Self {
        Self { access: self.access.allow_host(host), ..self }
    }

    /// Sets the token, `no_auth` and the allowed hosts at once, for a program whose servers share them.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Speaks HTTPS, and no plain HTTP.
    pub fn tls(self, tls: Arc<TlsConfig>) -> Self {
        Self { tls: Some(tls), ..self }
    }

    /// Replaces the listener's default limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// The most bytes in the body of a request to the API: 1 MiB by default.
    pub fn max_json_size(self, bytes: usize) -> Self {
        Self { max_json_size: bytes, ..self }
    }

    /// How often the metrics are sampled for the charts: 1 s by default, and at most every 10 ms.
    /// New work is sampled every 100 ms at first, and at this interval after half a minute.
    pub fn sample_interval(self, interval: Duration) -> Self {
        Self { sample_interval: interval.max(MIN_SAMPLE_INTERVAL), ..self }
    }

    /// Whether `/healthz` answers 200 from the start, as it does by default. A program with more listeners
    /// passes `false`, and calls [`Dashboard::set_ready`] once they are up.
    pub fn ready(self, ready: bool) -> Self {
        Self { ready, ..self }
    }

    /// Saves the summary of each job that ends in `archive`, and shows those that are there.
    pub fn archive(self, archive: Archive) -> Self {
        Self { archive: Some(archive), ..self }
    }

    /// Keeps a history without serving it, for a diagnosis or a report.
    ///
    /// # Errors
    /// If a thread cannot be started.
    pub fn record(self) -> io::Result<Recording> {
        Recording::start(self.registry, self.sample_interval, self.archive)
    }

    /// Serves on `address`; port 0 picks a free one. Works with or without a tokio runtime.
    ///
    /// # Errors
    /// If the address cannot be bound, if the token is empty, or if the address is not loopback and there is
    /// neither a token nor [`no_auth`](Self::no_auth).
    pub fn start(self, address: SocketAddr) -> io::Result<Dashboard> {
        let guard = self.access.guard("dashboard", address)?;
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let listener = Listener::bind(address)?.limits(self.limits).tls(self.tls);
        let recording = Recording::start(self.registry.clone(), self.sample_interval, self.archive)?;
        let ready = Arc::new(AtomicBool::new(self.ready));

        let router = Router::new()
            .merge(assets::router())
            .merge(health_router(ready.clone()))
            .merge(metrics_router(self.registry))
            .nest(guard::API_PATH, api::router(recording.clone(), self.max_json_size))
            .layer(from_fn_with_state(Arc::new(guard), guard::enforce));
        Ok(Dashboard { server: listener.spawn(TowerToHyperService::new(router))?, scheme, ready, recording })
    }

    /// As [`start`](Self::start), but takes a free port if that of `address` is in use.
    #[doc(hidden)]
    pub fn start_near(self, address: SocketAddr) -> io::Result<Dashboard> {
        match self.clone().start(address) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                self.start(SocketAddr::new(address.ip(), 0))
            }
            started => started,
        }
    }
}

fn health_router(ready: Arc<AtomicBool>) -> Router {
    let answer = move || async move {
        if ready.load(Ordering::Acquire) {
            (StatusCode::OK, "ok\n")
        } else {
            (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
        }
    };
    Router::new().route(guard::HEALTH_PATH, get(answer))
}
