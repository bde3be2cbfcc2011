//! The `weir` command. Each subcommand is a module with clap `Args` and a `run` function.

mod cache;
mod cat;
mod completions;
mod config;
mod cp;
mod demo;
mod exit;
mod export;
mod inspect;
mod limits;
mod lock;
mod logging;
mod ls;
mod metrics;
mod model;
mod mount;
mod node;
mod options;
mod predict;
mod records;
mod report;
mod rm;
mod run;
mod scan;
mod serve;
mod session;
mod signals;
mod sizes;
mod start;
mod stat;
mod state;
mod status;
mod stop;
mod sync;
mod tls;
mod urls;
mod variables;
mod warm;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use tensorweir::monitoring::Registry;
use tensorweir::monitoring::jobs::End;

/// A warm read is mostly small allocations, on which glibc's allocator spends a fifth of the time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Read ML data from object storage through a cache, and see what that gains.
#[derive(Debug, Parser)]
#[command(name = "weir", version, max_term_width = 110, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Take flags and sources from this TOML file. A flag beats a variable, which beats the file
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    log: logging::LogOptions,
}

const AFTER_HELP: &str = "Examples:
  weir demo
  weir scan 's3://data/train-*' --epochs 3 --listen 127.0.0.1:7420

Every flag is also an environment variable: --cache-memory is WEIR_CACHE_MEMORY.";

#[derive(Debug, clap::Subcommand)]
enum Command {
    Demo(demo::Args),
    Serve(serve::Args),
    Mount(mount::Args),
    Start(start::Args),
    Stop(stop::Args),
    Status(status::Args),
    #[command(after_help = "Examples:
  weir scan 's3://data/fashion/train-*'
  weir scan 's3://data/fashion/train-*' --epochs 3 --json --listen 127.0.0.1:7420
  weir scan 's3://data/fashion/train-*' --epochs 2 --report scan.html")]
    Scan(scan::Args),
    #[command(after_help = "Examples:
  weir records s3://data/train-0.tfrecord | head -n 1
  weir records 's3://data/train-*' --count")]
    Records(records::Args),
    Run(run::Args),
    Predict(predict::Args),
    Inspect(inspect::Args),
    Cat(cat::Args),
    Ls(ls::Args),
    Stat(stat::Args),
    Cp(cp::Args),
    Sync(sync::Args),
    Rm(rm::Args),
    Lock(lock::Args),
    Warm(warm::Args),
    Cache(cache::Args),
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let mut parser = variables::attach(parser());
    let arguments = match config::arguments(&parser) {
        Ok(arguments) => arguments,
        Err(error) => return exit::report(Err(error.into())),
    };
    let matches = parser.try_get_matches_from_mut(arguments).unwrap_or_else(|error| exit::usage(&error));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| exit::usage(&error.format(&mut parser)));
    export::init(&matches, &cli.log);

    let code = exit::report(prepare(&matches).and_then(|()| run(cli.command)));
    let end = if code == ExitCode::SUCCESS { End::Finished } else { End::Failed };
    if exit::write_records(end) { code } else { ExitCode::FAILURE }
}

fn parser() -> clap::Command {
    export::add_flags(Cli::command())
}

fn prepare(matches: &ArgMatches) -> anyhow::Result<()> {
    Registry::global()
        .accounts()
        .name_own(&format!("weir {}", matches.subcommand_name().unwrap_or_default()));
    sizes::check(matches)?;
    // The kernel drops a signal that the first process of a container does not handle.
    if std::process::id() == 1 {
        signals::exit_when_stopped()?;
    }
    // `weir start` may only start another process, or find one running. It exports once it is the node.
    if matches.subcommand_name() != Some("start") {
        export::start()?;
    }
    report::prepare(matches)
}

fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(args) => demo::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Mount(args) => mount::run(args),
        Command::Start(args) => start::run(args),
        Command::Stop(args) => stop::run(args),
        Command::Status(args) => status::run(args),
        Command::Scan(args) => scan::run(args),
        Command::Records(args) => records::run(args),
        Command::Run(args) => run::run(args),
        Command::Predict(args) => predict::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Cat(args) => cat::run(args),
        Command::Ls(args) => ls::run(args),
        Command::Stat(args) => stat::run(args),
        Command::Cp(args) => cp::run(args),
        Command::Sync(args) => sync::run(args),
        Command::Rm(args) => rm::run(args),
        Command::Lock(args) => lock::run(args),
        Command::Warm(args) => warm::run(args),
        Command::Cache(args) => cache::run(args),
        Command::Completions(args) => completions::run(args, parser()),
    }
}
