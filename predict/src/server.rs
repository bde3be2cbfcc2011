//! Starts and stops the listeners and the watchers.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::{fmt, io, thread};

use hyper::service::service_fn;
use tensorweir_filesystem::blocking::IoRuntime;
use tensorweir_listener::{Access, Limits, Listener, TlsConfig};
use tensorweir_monitoring::inspect::Registration;
use tensorweir_runtime_core::{Context, Error, ErrorKind, Result};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

use crate::call::Shared;
use crate::catalog::{Catalog, Entry};
use crate::metrics::Metrics;
use crate::watch::Watcher;
use crate::{Settings, grpc, rest};

/// A running model server. Dropping it waits for the requests under way, and then stops it.
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    rest_address: SocketAddr,
    grpc_address: SocketAddr,
    stop: watch::Sender<()>,
    listeners: [JoinHandle<io::Result<()>>; 2],
    runtime: IoRuntime,
    _registration: Registration,
}

/// What a [`Server`] serves, where, and to whom.
#[derive(Debug)]
#[must_use]
pub struct ServerBuilder {
    context: Context,
    models: Vec<(String, String)>,
    rest_address: SocketAddr,
    grpc_address: SocketAddr,
    settings: Settings,
    access: Access,
    limits: Limits,
    tls: Option<Arc<TlsConfig>>,
}

impl Server {
    /// Models are read through the filesystem of `context`, and counted in that filesystem's registry.
    pub fn builder(context: Context) -> ServerBuilder {
        ServerBuilder {
            context,
            models: Vec::new(),
            rest_address: (Ipv4Addr::LOCALHOST, 8501).into(),
            grpc_address: (Ipv4Addr::LOCALHOST, 8500).into(),
            settings: Settings::default(),
            access: Access::default(),
            limits: Limits::default(),
            tls: None,
        }
    }

    /// The bound address of the REST API.
    pub fn rest_address(&self) -> SocketAddr {
        self.rest_address
    }

    /// The bound address of the gRPC API.
    pub fn grpc_address(&self) -> SocketAddr {
        self.grpc_address
    }
}

impl ServerBuilder {
    /// Serves the numbered folders at `url` as the versions of `name`. A URL of one model is served as version 1.
    pub fn model(mut self, name: impl Into<String>, url: impl Into<String>) -> Self {
        self.models.push((name.into(), url.into()));
        self
    }

    /// Where the REST API listens, in place of 127.0.0.1:8501. Port 0 picks a free one.
    pub fn rest_listen(self, rest_address: SocketAddr) -> Self {
        Self { rest_address, ..self }
    }

    /// Where the gRPC API listens, in place of 127.0.0.1:8500. Port 0 picks a free one.
    pub fn grpc_listen(self, grpc_address: SocketAddr) -> Self {
        Self { grpc_address, ..self }
    }

    /// Replaces the default settings.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Who is answered. By default that is this process's user and root.
    pub fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Replaces the listeners' default limits.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// With a configuration, both listeners speak TLS and nothing else.
    pub fn tls(self, tls: Option<Arc<TlsConfig>>) -> Self {
        Self { tls, ..self }
    }

    /// Loads the models and begins to serve.
    ///
    /// # Errors
    /// If a name is unfit or given twice, if an address cannot be bound or would need a token, or if a model has no
    /// version that loads.
    pub fn start(self) -> Result<Server> {
        let listen = |address| -> io::Result<_> {
            let guard = Arc::new(self.access.guard("model server", address)?);
            Ok((guard, Listener::bind(address)?.limits(self.limits.clone()).tls(self.tls.clone())))
        };
        let catalog = Arc::new(catalog_of(&self.models)?);
        // A port that is taken should not cost the wait for a large model.
        let ((rest_guard, rest), (grpc_guard, grpc)) =
            (listen(self.rest_address)?, listen(self.grpc_address)?);

        let registry = self.context.filesystem()?.registry();
        let metrics = Metrics::new(registry)
            .map_err(|error| Error::new(ErrorKind::AlreadyExists, error.to_string()))?;
        let (metrics, settings) = (Arc::new(metrics), Arc::new(self.settings));
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let runtime = IoRuntime::new("weir-predict", cores)?;
        let stop = watch::Sender::new(());
        for name in catalog.models.keys() {
            let mut watcher = Watcher {
                name: name.clone(),
                context: self.context.clone(),
                catalog: Arc::clone(&catalog),
                metrics: Arc::clone(&metrics),
                settings: Arc::clone(&settings),
                histories: BTreeMap::new(),
            };
            watcher.poll().map_err(|error| error.context(format_args!("model `{name}`")))?;
            runtime.handle().spawn(keep_polling(watcher));
        }
        let registration = registry.register_source("predict");
        registration.publish(Arc::<Catalog>::downgrade(&catalog));

        let shared = Arc::new(Shared {
            catalog,
            settings,
            unrouted: metrics.cells([""; 3]),
            held_bytes: 0.into(),
            inflaters: Semaphore::new(cores),
        });
        let stopped = || {
            let mut stop = stop.subscribe();
            async move { _ = stop.changed().await }
        };
        let rest_service = {
            let shared = Arc::clone(&shared);
            service_fn(move |request| rest::answer(Arc::clone(&shared), Arc::clone(&rest_guard), request))
        };
        let grpc_service =
            service_fn(move |request| grpc::answer(Arc::clone(&shared), Arc::clone(&grpc_guard), request));
        let (rest_address, grpc_address) = (rest.address(), grpc.address());
        let listeners = [
            runtime.handle().spawn(rest.serve(rest_service, stopped())),
            runtime.handle().spawn(grpc.serve_http2(grpc_service, stopped())),
        ];
        Ok(Server { rest_address, grpc_address, stop, listeners, runtime, _registration: registration })
    }
}

fn catalog_of(models: &[(String, String)]) -> Result<Catalog> {
    let mut catalog = Catalog::default();
    for (name, url) in models {
        let refuse = |reason| Err(Error::new(ErrorKind::Invalid, format!("the name {name:?} {reason}")));
        if name.is_empty() || name.contains(['/', ':']) {
            return refuse("cannot stand in a path; give the model one with NAME=URL");
        }
        if catalog
            .models
            .insert(name.clone(), Entry { url: url.clone(), state: Default::default() })
            .is_some()
        {
            return refuse("is that of two models; give one another with NAME=URL");
        }
    }
    Ok(catalog)
}

/// Ends with the runtime.
async fn keep_polling(mut watcher: Watcher) {
    loop {
        tokio::time::sleep(watcher.settings.poll_interval).await;
        // It fails only with nothing to serve, and the first look has found something.
        let _ = tokio::task::block_in_place(|| watcher.poll());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.send_replace(());
        for listener in &mut self.listeners {
            let _ = self.runtime.block_on(listener);
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("rest", &self.rest_address).field("grpc", &self.grpc_address).finish()
    }
}
