//! `weir status`: the verdict and key figures of a running process.

mod client;
mod text;

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::{Context as _, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use tensorweir::dashboard::diagnosis::Diagnosis;
use tensorweir_node::{Sockets, Status};

use self::client::Client;
use crate::exit::{Failures, Usage};
use crate::node;
use crate::variables::LISTEN_VARIABLE;

/// Say why a running job is slow, and what a fix would gain
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir status
  WEIR_TOKEN=... weir status trainer-3:7420 --json | jq -r .diagnosis.verdict

Without an address it shows each of your nodes. Any other process must have a dashboard: `weir demo`, or a
command with --listen.")]
pub(crate) struct Args {
    /// The dashboard, as HOST:PORT or a URL [default: WEIR_SOCKET, WEIR_LISTEN, your nodes, or 127.0.0.1:7420]
    address: Option<String>,

    /// Print the diagnosis and all figures as one JSON object, on a line for each process
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let sockets = Sockets::from_env();
    let exported = std::env::var(LISTEN_VARIABLE).ok().filter(|address| !address.is_empty());
    let address = args.address.or(exported.filter(|_| sockets.named().is_none()));
    node::block_on(async {
        match address {
            Some(address) => of_dashboard(&address, args.json).await,
            None => of_nodes(&sockets, args.json).await,
        }
    })
}

async fn of_nodes(sockets: &Sockets, json: bool) -> anyhow::Result<()> {
    let nodes = sockets.find(None).await.unwrap_or_else(|error| {
        tracing::warn!("{error}");
        Vec::new()
    });
    if nodes.is_empty() {
        if let Some(socket) = sockets.named() {
            bail!("no node listens at WEIR_SOCKET, {}", socket.display());
        }
        // A job's dashboard may be there, or that of a node without a socket.
        return of_dashboard("127.0.0.1:7420", json).await;
    }
    let (failures, mut gap) = (Failures::default(), "");
    for found in nodes {
        let Some(mut node) = failures.check(found) else { continue };
        let Some(status) = failures.check(node.status().await) else { continue };
        let output = render(&node.info().dashboard, &status, json)?;
        if json {
            writeln!(io::stdout(), "{output}")?;
        } else {
            writeln!(io::stdout(), "{gap}{output}\n{}", text::describe_node(node.info(), node.socket()))?;
            gap = "\n";
        }
    }
    failures.finish()
}

async fn of_dashboard(address: &str, json: bool) -> anyhow::Result<()> {
    // Not parsed by clap, whose error would repeat a password in it.
    let client = Client::new(client::parse_address(address.trim()).map_err(Usage)?)?;
    let (snapshots, diagnosis) = (client.get("snapshots").await?, client.get("diagnosis").await?);
    let status = Status { snapshots, diagnosis, plans: Vec::new() };
    text::Process::deserialize(&status.snapshots).map_err(|_| client.is_foreign())?;
    Ok(writeln!(io::stdout(), "{}", render(client.address(), &status, json)?)?)
}

fn render(
    address: &str,
    Status { diagnosis, snapshots, plans }: &Status,
    json: bool,
) -> anyhow::Result<String> {
    if json {
        return Ok(harmless(
            &json!({"address": address, "diagnosis": diagnosis, "snapshots": snapshots, "plans": plans}),
        ));
    }
    let verdict = Diagnosis::deserialize(diagnosis)
        .context("this weir cannot read that one's diagnosis; try --json")?;
    Ok(text::describe(address, &text::Process::deserialize(snapshots)?, &verdict))
}

/// JSON lets DEL and the C1 controls stand as they are, and terminals act on them.
fn harmless(json: &Value) -> String {
    json.to_string().chars().fold(String::new(), |mut text, character| {
        if character.is_control() {
            let _ = write!(text, "\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
        text
    })
}
