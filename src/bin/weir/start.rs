//! `weir start`: a node in the background, unless it is running already.

mod background;
pub(crate) mod log;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use tensorweir::filesystem::{parse_duration, parse_local_path};
use tensorweir_node::{Client, Identity, Lifetime, Sockets};

use crate::exit::note;
use crate::mount::MountOptions;
use crate::node::{self, Plan};
use crate::options::ReadOptions;
use crate::serve::EndpointOptions;
use crate::{config, export};

/// Run a node in the background: one cache for an S3 endpoint and any number of mounts
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir start s3://datasets --mount /mnt/images=s3://datasets/images --cache-memory 8GiB
  weir warm 's3://datasets/train-*' --cache-memory 8GiB
  weir stop

It returns when the node is ready, and prints its socket. If such a node is running, no other is started. The
dashboard is at 127.0.0.1:7420 or on a free port, unless --listen is given.")]
pub(crate) struct Args {
    /// What the S3 endpoint serves, as in `weir serve`. Without any, and without sources in --config, there is no
    /// endpoint
    #[arg(value_name = "[NAME=]URL")]
    sources: Vec<String>,

    /// Show URL in the empty folder DIR, as `weir mount` does; repeat it for more
    #[arg(long, value_name = "DIR=URL", value_parser = parse_mount)]
    mount: Vec<(PathBuf, String)>,

    /// Leave after this long with no mount, no connection to the endpoint and no client at work
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    idle_timeout: Option<Duration>,

    /// Be the node, and log to stderr, as a service manager or a container expects
    #[arg(long)]
    foreground: bool,

    /// Marks the copy of this command that becomes the node
    #[arg(long, hide = true)]
    background_child: bool,

    #[command(flatten)]
    endpoint: EndpointOptions,
    #[command(flatten)]
    mounts: MountOptions,
    #[command(flatten)]
    options: ReadOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let configured =
        config::sources().iter().filter_map(|source| Some((source.mount.as_ref()?, &source.url)));
    let mounts = args.mount.iter().map(|(folder, url)| (folder, url)).chain(configured);
    let plan = Plan {
        options: &args.options,
        endpoint: args.endpoint.serving(&args.sources, &args.options.dashboard),
        mounts: mounts
            .map(|(folder, url)| args.mounts.settings(url, folder, args.endpoint.allow_writes))
            .collect(),
        lifetime: args.idle_timeout.map_or(Lifetime::UntilStopped, Lifetime::UntilIdle),
        is_background: !args.foreground,
    };
    if args.foreground {
        export::start()?;
        return plan.run(|_| Ok(()));
    }
    if !args.background_child {
        return background::spawn();
    }

    // The child looks for a running node and holds the lock, so that killing the parent cannot lead to two.
    let (sockets, identity) = (Sockets::from_env(), args.options.cache.identity()?);
    let lock = node::block_on(async { Ok(sockets.lock_start(&identity).await?) })?;
    if let Some(running) = node::block_on(join(&sockets, &identity, &plan, args.idle_timeout))? {
        return background::report_ready(&running);
    }
    export::start()?;
    plan.run(|node| {
        drop(lock);
        background::detach(node.socket().context("the node has no socket")?)
    })
}

/// The socket of a running node that makes `plan` needless.
async fn join(
    sockets: &Sockets,
    identity: &Identity,
    plan: &Plan<'_>,
    idle_timeout: Option<Duration>,
) -> anyhow::Result<Option<PathBuf>> {
    let mut others = Vec::new();
    for found in sockets.find(Some(identity)).await? {
        let mut node: Client = found?;
        let fits = node.info().identity == *identity && plan.is_covered_by(node.info());
        if !fits && !node.info().is_stopping {
            others.push(node);
        } else if fits && node.join(idle_timeout).await? {
            note(format_args!("Already running, as process {}", node.info().pid));
            node::announce(node.info());
            return Ok(Some(node.socket().to_owned()));
        } else {
            // It is ending, and may still hold the ports and folders that we need. How it ends is not our failure.
            let _ = node.stop().await;
        }
    }
    if let Some(other) = others.first() {
        let pid = other.info().pid;
        ensure!(sockets.named().is_none(), "the node at WEIR_SOCKET, process {pid}, has other settings");
        note(format_args!(
            "Process {pid} has the same cache settings but offers something else; starting another"
        ));
    }
    Ok(None)
}

/// The folder ends at the first `=`, since URLs hold that sign more often, as in `s3://b/year=2026`.
fn parse_mount(text: &str) -> Result<(PathBuf, String), String> {
    let parts = text.split_once('=').filter(|(folder, url)| !folder.is_empty() && !url.is_empty());
    let mount = parts.and_then(|(folder, url)| Some((parse_local_path(folder.into()).ok()?, url.to_owned())));
    mount.ok_or_else(|| "expected a folder and then a URL, such as /mnt/data=s3://data".into())
}
