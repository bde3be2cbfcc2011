//! What `serve`, `mount` and `start` have in common: each runs a node, and differs only in what it offers.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::pin::pin;

use tensorweir::dashboard::DashboardBuilder;
use tensorweir::filesystem::FileSystemBuilder;
use tensorweir_node::{Lifetime, MountSettings, Node, NodeInfo, Settings, Sockets, digest, real_path};

use crate::exit::{note, one_line};
use crate::options::ReadOptions;
use crate::options::{TOKEN_VARIABLE, secret};
use crate::serve::Endpoint;
use crate::session::Session;
use crate::state;
use crate::urls::canonical;
use crate::{config, report, signals};

pub(crate) const DASHBOARD: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7420));

/// A node as the command line describes it.
pub(crate) struct Plan<'a> {
    pub(crate) options: &'a ReadOptions,
    pub(crate) endpoint: Option<Endpoint<'a>>,
    pub(crate) mounts: Vec<MountSettings>,
    pub(crate) lifetime: Lifetime,
    /// Nobody watches such a node, so it is lost without a socket, and does not insist on the default port.
    pub(crate) is_background: bool,
}

impl Plan<'_> {
    /// Runs the node to its end. `on_ready` is called before it serves, and stops it by failing.
    pub(crate) fn run(self, on_ready: impl FnOnce(&Node) -> anyhow::Result<()>) -> anyhow::Result<()> {
        // A node's blocks lie in memory that its clients can map.
        let builder = self
            .options
            .cache
            .apply(FileSystemBuilder::from_env()?)?
            .shareable_memory(true)
            .cache_writes(true);
        let session = Session::new(builder)?;
        let mut stop_requested = pin!(signals::stop_requested()?);
        let settings = self.settings(&session)?;
        session.fs.block_on(async {
            let start = async {
                config::check_sources(session.fs.inner()).await?;
                anyhow::Ok(Node::start(settings).await?)
            };
            let node = tokio::select! {
                node = start => node?,
                () = &mut stop_requested => return Ok(()),
            };
            let fs = session.fs.inner().clone();
            tokio::spawn(async move { fs.abort_orphaned_uploads().await });
            report::follow(node.dashboard().recording());
            announce(&node.info());
            on_ready(&node)?;

            let recording = node.dashboard().recording().clone();
            let stopped = node.run(stop_requested).await;
            recording.save_jobs();
            // Left for the kernel to close, so that `weir stop` returns only once the report is written too.
            std::mem::forget(stopped.waiters);
            Ok(stopped.outcome?)
        })
    }

    /// Whether `node`, which has the same cache, already offers all that this one would.
    pub(crate) fn is_covered_by(&self, node: &NodeInfo) -> bool {
        let mut digests = self.options.dashboard.digests();
        digests.extend(self.endpoint.as_ref().map(Endpoint::digest));
        digests.extend(self.mounts.iter().map(mount_digest));
        digests.iter().all(|digest| node.offers.contains(digest))
    }

    fn settings(&self, session: &Session) -> anyhow::Result<Settings> {
        let (fs, ReadOptions { cache, dashboard }) = (session.fs.inner(), self.options);
        let dashboard_address = dashboard.listen.unwrap_or(DASHBOARD);
        let archive = state::archive(!dashboard.no_auth && secret(TOKEN_VARIABLE).is_none());
        Ok(Settings {
            fs: fs.clone(),
            cache_dir: cache.cache_dir.clone(),
            identity: cache.identity()?,
            dashboard: archive
                .into_iter()
                .fold(dashboard.builder(dashboard_address)?, DashboardBuilder::archive),
            dashboard_digests: dashboard.digests(),
            dashboard_address,
            dashboard_may_move: self.is_background && !dashboard.insists_on_address(),
            endpoint: match &self.endpoint {
                Some(endpoint) => Some((endpoint.bind(fs)?, endpoint.digest())),
                None => None,
            },
            mounts: self.mounts.iter().map(|mount| (mount.clone(), mount_digest(mount))).collect(),
            sockets: Sockets::from_env(),
            needs_socket: self.is_background,
            lifetime: self.lifetime,
        })
    }
}

fn mount_digest(
    MountSettings { url, folder, allow_other, allow_writes, max_inodes }: &MountSettings,
) -> String {
    digest([format!(
        "mount {:?}",
        (canonical(url), real_path(folder), allow_other, allow_writes, max_inodes)
    )])
}

/// Tells the user what a node offers.
pub(crate) fn announce(node: &NodeInfo) {
    if let Some(url) = &node.endpoint {
        note(format_args!("S3 endpoint: {}", one_line(url)));
    }
    for mount in &node.mounts {
        note(format_args!("Mounted {} on {}", one_line(&mount.url), one_line(&mount.folder)));
    }
    note(format_args!("Dashboard: {}", one_line(&node.dashboard)));
}

/// Runs the work of a command that only talks to other processes.
pub(crate) fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
