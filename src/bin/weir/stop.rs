//! `weir stop`: ends this user's nodes, by asking each through its socket.

use futures::future::join_all;
use tensorweir::filesystem::Result;
use tensorweir_node::{Client, Sockets};

use crate::exit::{Failures, note};
use crate::node;

/// End your nodes, and wait until they have flushed and unmounted
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir stop

This ends every `weir start`, `weir serve` and `weir mount` of yours, or only the one at WEIR_SOCKET. It is no
error if none is running.")]
pub(crate) struct Args {}

pub(crate) fn run(_: Args) -> anyhow::Result<()> {
    let failures = Failures::default();
    let stop = async |found: Result<Client>| {
        let Some(node) = failures.check(found) else { return };
        let pid = node.info().pid;
        if failures.check(node.stop().await).is_some() {
            note(format_args!("Stopped process {pid}"));
        }
    };
    node::block_on(async {
        let nodes = Sockets::from_env().find(None).await?;
        if nodes.is_empty() {
            note(format_args!("No node is running"));
        }
        join_all(nodes.into_iter().map(stop)).await;
        failures.finish()
    })
}
