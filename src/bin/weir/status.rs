//! `weir status`: the verdict and key figures of a running process.

mod client;
mod text;

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::{Context as _, bail};
use serde::Deserialize;
use serde_json::{Value, json};
use tensorweir::dashboard::diagnosis::{Diagnosis, JobSummary, join_ranks};
use tensorweir_node::{Sockets, Status};

use self::client::Client;
use crate::exit::{Failures, Usage};
use crate::variables::LISTEN_VARIABLE;
use crate::{node, state};

const UNREADABLE: &str = "this weir cannot read that one's diagnosis; try --json";

/// Say why a running job is slow, and what a fix would gain
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir status
  WEIR_TOKEN=... weir status trainer-3:7420 --json | jq -r .diagnosis.verdict
  WEIR_TOKEN=... weir status trainer-{0..7}:7420

Several addresses are taken for the nodes of one run, whose ranks are compared.
Without an address it shows each of your nodes. Any other process must have a dashboard: `weir demo`, or a
command with --listen.")]
pub(crate) struct Args {
    /// Dashboards, as HOST:PORT or URLs [default: WEIR_SOCKET, WEIR_LISTEN, your nodes, or 127.0.0.1:7420]
    #[arg(value_name = "ADDRESS")]
    addresses: Vec<String>,

    /// Print the diagnosis and all figures as one JSON object, on a line for each process
    #[arg(long)]
    json: bool,

    /// Show the jobs that have ended on your nodes, which need not be running
    #[arg(long, conflicts_with = "addresses")]
    history: bool,
}

pub(crate) fn run(Args { mut addresses, json, history }: Args) -> anyhow::Result<()> {
    if history {
        return of_history(json);
    }
    let sockets = Sockets::from_env();
    let exported = std::env::var(LISTEN_VARIABLE).ok().filter(|address| !address.is_empty());
    if addresses.is_empty() {
        addresses.extend(exported.filter(|_| sockets.named().is_none()));
    }
    node::block_on(async {
        match &addresses[..] {
            [] => of_nodes(&sockets, json).await,
            [address] => of_dashboard(address, json).await,
            several => of_run(several, json).await,
        }
    })
}

fn of_history(json: bool) -> anyhow::Result<()> {
    let archives = [true, false].into_iter().filter_map(state::archive);
    let mut jobs: Vec<_> = archives.flat_map(|archive| archive.load()).collect();
    jobs.sort_by_key(|job| std::cmp::Reverse(job.started_ms));
    let output = if json { harmless(&json!({"jobs": jobs})) } else { text::describe_history(&jobs) };
    Ok(writeln!(io::stdout(), "{output}")?)
}

/// Joins the ranks of all the nodes that answer.
async fn of_run(addresses: &[String], json: bool) -> anyhow::Result<()> {
    let mut clients = addresses.iter().map(|address| connect(address)).collect::<anyhow::Result<Vec<_>>>()?;
    clients.sort_by(|a, b| a.address().cmp(b.address()));
    clients.dedup_by(|a, b| a.address() == b.address());
    let replies = futures::future::join_all(clients.iter().map(ask)).await;

    let (failures, mut nodes, mut ranks) = (Failures::default(), Vec::new(), Vec::new());
    for (client, status) in clients.iter().zip(replies) {
        let Some(status) = failures.check(status) else { continue };
        for mut rank in jobs_of(&status)?.into_iter().flat_map(|job| job.ranks) {
            rank.node = Some(client.address().to_owned());
            ranks.push(rank);
        }
        nodes.push(json!({"address": client.address(), "diagnosis": status.diagnosis, "snapshots": status.snapshots}));
    }
    if let Some(first) = nodes.first() {
        let jobs = join_ranks(ranks);
        let diagnosis = jobs.first().map_or_else(|| first["diagnosis"].clone(), |job| json!(job.diagnosis));
        let output = match json {
            true => harmless(&json!({"diagnosis": diagnosis, "jobs": jobs, "nodes": nodes})),
            false => text::describe_run(
                nodes.len(),
                &Diagnosis::deserialize(&diagnosis).context(UNREADABLE)?,
                &jobs,
            ),
        };
        writeln!(io::stdout(), "{output}")?;
    }
    failures.finish()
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
    let client = connect(address)?;
    Ok(writeln!(io::stdout(), "{}", render(client.address(), &ask(&client).await?, json)?)?)
}

fn connect(address: &str) -> anyhow::Result<Client> {
    // Not parsed by clap, whose error would repeat a password in it.
    Client::new(client::parse_address(address.trim()).map_err(Usage)?)
}

async fn ask(client: &Client) -> anyhow::Result<Status> {
    let (snapshots, diagnosis) = (client.get("snapshots").await?, client.get("diagnosis").await?);
    text::Process::deserialize(&snapshots).map_err(|_| client.is_foreign())?;
    Ok(Status { snapshots, diagnosis, jobs: client.get("jobs").await?["jobs"].take(), plans: Vec::new() })
}

fn jobs_of(status: &Status) -> anyhow::Result<Vec<JobSummary>> {
    Ok(Option::deserialize(&status.jobs).context(UNREADABLE)?.unwrap_or_default())
}

fn render(address: &str, status: &Status, json: bool) -> anyhow::Result<String> {
    let Status { diagnosis, jobs, snapshots, plans } = status;
    if json {
        let all = json!({"address": address, "diagnosis": diagnosis, "jobs": jobs, "snapshots": snapshots, "plans": plans});
        return Ok(harmless(&all));
    }
    let verdict = Diagnosis::deserialize(diagnosis).context(UNREADABLE)?;
    Ok(text::describe(address, &text::Process::deserialize(snapshots)?, &verdict, &jobs_of(status)?))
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
