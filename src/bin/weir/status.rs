//! `weir status`: the verdict and key figures of a running process.

mod client;
mod text;

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::Context as _;
use serde::Deserialize;
use serde_json::{Value, json};
use tensorweir::dashboard::diagnosis::Diagnosis;

use self::client::Client;
use crate::exit::Usage;
use crate::variables::LISTEN_VARIABLE;

/// Say why a running job is slow, and what a fix would gain
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir status
  WEIR_TOKEN=... weir status trainer-3:7420 --json | jq -r .diagnosis.verdict

The process must have a dashboard: `weir serve`, `weir demo`, or any command with --listen.")]
pub(crate) struct Args {
    /// The dashboard, as HOST:PORT or a URL [default: WEIR_LISTEN, or 127.0.0.1:7420]
    address: Option<String>,

    /// Print the diagnosis and all figures as one JSON object
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let exported = || std::env::var(LISTEN_VARIABLE).ok().filter(|address| !address.is_empty());
    let address = args.address.or_else(exported).unwrap_or_else(|| "127.0.0.1:7420".to_owned());
    // Not parsed by clap, whose error would repeat a password in it.
    let client = Client::new(client::parse_address(address.trim()).map_err(Usage)?)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (snapshots, diagnosis) = runtime
        .block_on(async { anyhow::Ok((client.get("snapshots").await?, client.get("diagnosis").await?)) })?;
    let process = text::Process::deserialize(&snapshots).map_err(|_| client.is_foreign())?;
    let verdict = Diagnosis::deserialize(&diagnosis);

    let output = if args.json {
        harmless(&json!({"address": client.address(), "diagnosis": diagnosis, "snapshots": snapshots}))
    } else {
        let verdict = verdict.context("this weir cannot read that one's diagnosis; try --json")?;
        text::describe(client.address(), &process, &verdict)
    };
    Ok(writeln!(io::stdout(), "{output}")?)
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
