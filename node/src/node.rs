//! Starting a node, running it, and the order in which it ends.

use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tensorweir_dashboard::{Dashboard, DashboardBuilder};
use tensorweir_filesystem::{Error, ErrorKind, FileSystem, Result};
use tensorweir_gateway::S3Endpoint;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::mounts::{self, MountSettings, MountedUrl, Serving};
use crate::socket::{Claim, Locks, Server, Shared, Waiters};
use crate::usage::Usage;
use crate::{Identity, NodeInfo, Sockets};

/// What a node offers, and how it is found.
#[derive(Debug)]
pub struct Settings {
    /// The cache.
    pub fs: FileSystem,
    /// The folder of its disk tier.
    pub cache_dir: Option<PathBuf>,
    /// Its identity, which names the socket.
    pub identity: Identity,
    /// The S3 endpoint on `fs`, with its [digest](NodeInfo::offers).
    pub endpoint: Option<(S3Endpoint, String)>,
    /// The folders to mount, each with its digest.
    pub mounts: Vec<(MountSettings, String)>,
    /// The dashboard's settings.
    pub dashboard: DashboardBuilder,
    /// Their digests.
    pub dashboard_digests: Vec<String>,
    /// Where the dashboard listens.
    pub dashboard_address: SocketAddr,
    /// Whether it takes a free port if that one is in use.
    pub dashboard_may_move: bool,
    /// Where the socket goes.
    pub sockets: Sockets,
    /// Whether a socket that cannot be made is an error. Otherwise the node warns, and serves without one.
    pub needs_socket: bool,
    /// When it ends by itself.
    pub lifetime: Lifetime,
}

/// When a node ends without being told to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// Never.
    UntilStopped,
    /// When someone unmounts one of its folders.
    UntilUnmounted,
    /// When it has had no mount, no connection to its endpoint and no client at work for this long.
    UntilIdle(Duration),
}

/// A node that is ready. Dropping it unmounts and closes everything at once.
pub struct Node {
    shared: Arc<Shared>,
    lifetime: Lifetime,
    endpoint: Option<S3Endpoint>,
    /// In the order of the [`NodeInfo`]'s mounts, each with its digest.
    mounts: Vec<(Serving, String)>,
    dashboard: Dashboard,
    claim: Option<Claim>,
}

/// A node that has ended. Those who asked for that are waiting until this is dropped, or the process exits.
#[derive(Debug)]
#[must_use]
pub struct Stopped {
    /// Whether it ended cleanly.
    pub outcome: Result<()>,
    /// Their connections.
    pub waiters: Waiters,
}

impl Node {
    /// Mounts the folders, and makes the socket and the dashboard. It asks the origin of each mount, which may
    /// take the whole origin timeout, and can be cancelled by dropping it.
    pub async fn start(settings: Settings) -> Result<Self> {
        let Settings { fs, identity, lifetime, .. } = settings;
        let stop = watch::Sender::new(false);
        let mut info = NodeInfo {
            pid: std::process::id(),
            instance: fastrand::u64(..),
            identity,
            offers: settings.dashboard_digests,
            ..NodeInfo::default()
        };
        let endpoint = settings.endpoint.map(|(endpoint, digest)| {
            info.endpoint = Some(endpoint.url());
            info.offers.push(digest);
            endpoint
        });
        let (mut mounts, mut mounted_urls) = (Vec::new(), Vec::new());
        for (mount, digest) in settings.mounts {
            let (mounted, serving) = mounts::mount(&fs, &mount, stop_requested(&stop)).await?;
            mounted_urls.push(MountedUrl { info: mounted.clone(), url: mount.url });
            info.mounts.push(mounted);
            info.offers.push(digest.clone());
            mounts.push((serving, digest));
        }

        let claim = match settings.sockets.claim(&info.identity).await {
            Ok(claim) => Some(claim),
            Err(error) if settings.needs_socket => return Err(error),
            Err(error) => {
                tracing::warn!("`weir stop` and `weir warm` will not find this node: {error}");
                None
            }
        };
        // A node reads nothing for itself, so its own account has only what no job is known for.
        fs.registry().accounts().name_own("other");
        // Last, so that `/healthz` answers only once everything else does.
        let dashboard = match settings.dashboard_may_move {
            true => settings.dashboard.start_near(settings.dashboard_address)?,
            false => settings.dashboard.start(settings.dashboard_address)?,
        };
        info.dashboard = dashboard.url();

        let idle_timeout = if let Lifetime::UntilIdle(timeout) = lifetime { timeout } else { Duration::MAX };
        let shared = Arc::new(Shared {
            fs,
            cache_dir: settings.cache_dir,
            mounted: mounted_urls,
            locks: Locks::default(),
            recording: dashboard.recording().clone(),
            info: watch::Sender::new(info),
            usage: Usage::new(idle_timeout),
            stop,
        });
        Ok(Self { shared, lifetime, endpoint, mounts, dashboard, claim })
    }

    /// What it tells its clients about itself.
    pub fn info(&self) -> NodeInfo {
        self.shared.info.borrow().clone()
    }

    /// Its dashboard.
    pub fn dashboard(&self) -> &Dashboard {
        &self.dashboard
    }

    /// Its socket, unless none could be made.
    pub fn socket(&self) -> Option<&Path> {
        self.claim.as_ref().map(Claim::path)
    }

    /// Serves until `shutdown` completes, a client says stop, or its [`Lifetime`] ends. It then lets requests
    /// finish, unmounts and flushes the cache.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Stopped {
        let Self { shared, lifetime, endpoint, mounts, dashboard, claim } = self;
        let server = claim.map(|claim| Server::spawn(claim, Arc::clone(&shared)));

        let mut serving = JoinSet::new();
        if let Some(endpoint) = endpoint {
            tokio::spawn(shared.usage.clone().follow(endpoint.connections()));
            serving.spawn(endpoint.serve(stop_requested(&shared.stop)));
        }
        let folders = shared.info.borrow().mounts.clone();
        for ((mount, digest), folder) in mounts.into_iter().zip(folders) {
            // The kernel serves open files from its own cache, so a quiet mount may well be in use.
            let (shared, in_use) = (Arc::clone(&shared), shared.usage.begin());
            serving.spawn(mount.inspect(move |_| {
                shared.info.send_modify(|info| {
                    info.mounts.retain(|other| *other != folder);
                    info.offers.retain(|other| *other != digest);
                });
                drop(in_use);
            }));
        }

        let mut outcome = tokio::select! {
            () = shutdown => Ok(()),
            () = stop_requested(&shared.stop) => Ok(()),
            () = shared.usage.idle() => Ok(()),
            outcome = fatal_end(&mut serving, lifetime) => outcome,
        };
        shared.stop.send_replace(true);
        while let Some(ended) = serving.join_next().await {
            outcome = outcome.and(ended.unwrap_or_else(crashed));
        }
        shared.fs.wait_for_writes().await;
        shared.fs.flush_disk().await;
        // Dropping it waits for its requests.
        let _ = tokio::task::spawn_blocking(|| drop(dashboard)).await;

        // The socket goes last, so that a node is found for as long as it holds a port or a folder.
        let waiters = match server {
            Some(server) => server.finish(&outcome).await,
            None => Waiters::default(),
        };
        Stopped { outcome, waiters }
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.info()).finish()
    }
}

pub(crate) fn stop_requested(stop: &watch::Sender<bool>) -> impl Future<Output = ()> + use<> {
    let mut stop = stop.subscribe();
    async move { _ = stop.wait_for(|&is_requested| is_requested).await }
}

/// Waits for an end of the endpoint or of a mount that is also the node's.
async fn fatal_end(serving: &mut JoinSet<Result<()>>, lifetime: Lifetime) -> Result<()> {
    while let Some(ended) = serving.join_next().await {
        ended.unwrap_or_else(crashed)?;
        if lifetime == Lifetime::UntilUnmounted {
            return Ok(());
        }
    }
    std::future::pending().await
}

fn crashed(error: tokio::task::JoinError) -> Result<()> {
    Err(Error::new(ErrorKind::Unavailable, error.to_string()))
}
