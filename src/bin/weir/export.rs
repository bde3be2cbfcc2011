//! Metrics and spans that leave the process without a scrape, and so outlive it.
//!
//! As with the report, the state is the process's, so that no command can forget the last export.

mod otlp;
mod push;
mod textfile;

use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use tensorweir::monitoring::Periodic;
use tensorweir_node::{digest, real_path};

use crate::logging::LogOptions;
use crate::{metrics, signals};

/// As often as Prometheus is usually set to scrape.
const INTERVAL: Duration = Duration::from_secs(15);

/// These have nothing to measure, and must not replace the metrics of the node that they are typed beside.
const IDLE_COMMANDS: [&str; 4] = ["cache", "completions", "status", "stop"];

/// The command's name and its options.
static WANTED: OnceLock<(String, ExportOptions)> = OnceLock::new();
static RUNNING: Mutex<Running> = Mutex::new(Running { asked_for: Vec::new(), otlp: None });

struct Running {
    asked_for: Vec<Periodic>,
    otlp: Option<otlp::Exports>,
}

#[derive(Debug, Args)]
struct ExportOptions {
    /// Keep the metrics in this file for node_exporter's textfile collector: every 15 s, and at exit
    #[arg(long, value_name = "FILE", help_heading = "Metrics")]
    #[arg(value_parser = PathBufValueParser::new().try_map(textfile::parse))]
    metrics_file: Option<PathBuf>,

    /// Push the metrics to this Pushgateway: every 15 s, and at exit
    #[arg(long, value_name = "URL", help_heading = "Metrics")]
    metrics_push: Option<String>,
}

/// Gives the flags to each command that does work.
pub(crate) fn add_flags(parser: Command) -> Command {
    parser.mut_subcommands(|command| {
        if IDLE_COMMANDS.contains(&command.get_name()) {
            return command;
        }
        let flags = ExportOptions::augment_args(Command::new(""));
        command.args(flags.get_arguments())
    })
}

/// Notes what is wanted, and sets up the log, which spans share their subscriber with.
pub(crate) fn init(matches: &ArgMatches, log: &LogOptions) {
    let working = matches.subcommand().filter(|(name, _)| !IDLE_COMMANDS.contains(name));
    let Some((name, flags)) = working else { return log.init(None) };
    running().otlp = Some(otlp::Exports::init(log));
    if let Ok(options) = ExportOptions::from_arg_matches(flags) {
        WANTED.get_or_init(|| (name.to_owned(), options));
    }
}

/// Starts the exports of metrics.
pub(crate) fn start() -> anyhow::Result<()> {
    let Some((command, options)) = WANTED.get() else { return Ok(()) };
    let mut running = running();
    if let Some(path) = &options.metrics_file {
        running.asked_for.push(Periodic::start(INTERVAL, || textfile::write(path))?);
    }
    if let Some(url) = &options.metrics_push {
        running.asked_for.push(Periodic::start(INTERVAL, push::pusher(url, command)?)?);
    }
    let sends_otlp = running.otlp.as_mut().is_some_and(otlp::Exports::start);
    if sends_otlp || !running.asked_for.is_empty() {
        metrics::register()?;
        signals::exit_when_stopped()?;
    }
    Ok(())
}

/// Exports a last time. A command that was told to keep its metrics has failed if it could not.
pub(crate) fn finish() -> io::Result<()> {
    // Held to the end, so that no other thread ends the process in the middle.
    let mut running = running();
    let outcome = running.asked_for.drain(..).map(Periodic::finish).fold(Ok(()), Result::and);
    if let Some(otlp) = running.otlp.take() {
        otlp.finish();
    }
    outcome
}

/// A digest of each export that the flags ask for. A running node without it cannot stand in for this one.
pub(crate) fn digests() -> Vec<String> {
    let Some((_, options)) = WANTED.get() else { return Vec::new() };
    let file = options.metrics_file.as_ref().map(|path| format!("metrics-file {:?}", real_path(path)));
    let push = options.metrics_push.as_ref().map(|url| format!("metrics-push {url}"));
    file.into_iter().chain(push).map(|wish| digest([wish])).collect()
}

fn running() -> MutexGuard<'static, Running> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}
