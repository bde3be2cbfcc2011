//! `weir demo`: trains a classifier, by default on a generated dataset and an origin inside the process.

mod dataset;
mod model;
mod training;

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Context as _;
use clap::builder::NonEmptyStringValueParser;
use clap::value_parser;
use tensorweir::dashboard::Dashboard;
use tensorweir::filesystem::{
    Backend, FileSystem, FileSystemBuilder, MemoryBackend, format_size, parse_duration, parse_size,
};
use tensorweir::runtime::Context;

use self::dataset::Shard;
use self::training::Training;
use crate::exit::note;
use crate::options::{DashboardOptions, ReadOptions};
use crate::session::Session;
use crate::signals;

const GENERATED: &str = "demo://data/digits";
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7420);
/// A warm epoch takes well under the default second.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// Train a classifier through the cache and watch it on the dashboard, with no account or network
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir demo
  weir demo --cache-memory 16MiB --exit    # a cache too small for the data
  weir demo --data s3://data/fashion --exit --json

Without --listen, the dashboard is at 127.0.0.1:7420, or on a free port if that one is taken.")]
pub(crate) struct Args {
    /// Train on the train-* shards under this URL and test on the test-* shards, in place of generated data.
    /// Each Example has `image` (784 raw bytes) and `label` (0 to 9)
    #[arg(long, value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["images", "latency", "bandwidth", "save"])]
    data: Option<String>,

    /// How often to go through the dataset
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    epochs: u32,

    /// Training images to generate, of about 0.8 kB each
    #[arg(long, value_name = "N", default_value_t = 60_000, value_parser = value_parser!(u32).range(6..=2_000_000))]
    images: u32,

    /// The origin's delay before each reply
    #[arg(long, value_name = "DURATION", default_value = "40ms", value_parser = parse_duration)]
    latency: Duration,

    /// Bytes a second that the origin sends on each request
    #[arg(long, value_name = "SIZE", default_value = "20MiB", value_parser = parse_bandwidth)]
    bandwidth: u64,

    /// Also write the dataset into this folder, to try other commands on
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,

    /// Print a line of JSON for each epoch instead of a table
    #[arg(long)]
    json: bool,

    /// End after the last epoch instead of keeping the dashboard up
    #[arg(long)]
    exit: bool,

    #[command(flatten)]
    options: ReadOptions,
}

fn parse_bandwidth(text: &str) -> anyhow::Result<u64> {
    Some(parse_size(text)?).filter(|&bytes| bytes > 0).context("it must be above zero")
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let origin = Arc::new(MemoryBackend::new().with_delay(args.latency, args.bandwidth));
    let backend: Arc<dyn Backend> = origin.clone();
    let builder = match args.data {
        Some(_) => FileSystemBuilder::from_env()?,
        None => FileSystem::builder().scheme("demo", move |_: &str| Ok(backend.clone())),
    };
    let mut session = Session::new(args.options.cache.apply(builder))?;

    // The first outcome ends the demo: a signal, a failure, or with `--exit` the end of the work.
    let (end, ended) = mpsc::sync_channel(2);
    let stop_requested = session.fs.block_on(async { signals::stop_requested() })?;
    let interrupt = end.clone();
    session.fs.handle().spawn(async move {
        stop_requested.await;
        let _ = interrupt.try_send(Ok(()));
    });

    let dashboard = start_dashboard(&args.options.dashboard)?;
    let url = dashboard.url();
    session.show(dashboard);
    let session = Arc::new(session);
    let shared = session.clone();
    thread::Builder::new().name("weir-demo".into()).spawn(move || {
        let outcome = Context::builder().filesystem(shared.fs.clone()).build().map_err(Into::into);
        // The context lives on after the work, since the dashboard shows its ops.
        let outcome = outcome.and_then(|context| work(&args, &origin, &shared, &context).map(|()| context));
        drop(shared);
        match outcome {
            Ok(_context) if !args.exit => {
                note(format_args!("\nThe dashboard stays up at {url} until you press Ctrl-C."));
                loop {
                    thread::park();
                }
            }
            outcome => _ = end.send(outcome.map(drop)),
        }
    })?;
    ended.recv()?
}

fn start_dashboard(options: &DashboardOptions) -> anyhow::Result<Dashboard> {
    let address = options.listen.unwrap_or(DEFAULT_ADDRESS);
    let builder = options.builder(address)?.sample_interval(SAMPLE_INTERVAL);
    Ok(match builder.clone().start(address) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && options.listen.is_none() => {
            builder.start(SocketAddr::new(address.ip(), 0))?
        }
        started => started?,
    })
}

fn work(args: &Args, origin: &MemoryBackend, session: &Session, context: &Context) -> anyhow::Result<()> {
    if args.data.is_none() {
        fill(origin, args)?;
    }
    let training = Training::new(session, context, args.data.as_deref().unwrap_or(GENERATED))?;
    if args.json { training.run_as_json(args.epochs) } else { training.run_as_table(args.epochs) }
}

/// Puts generated data into the simulated origin.
fn fill(origin: &MemoryBackend, args: &Args) -> anyhow::Result<()> {
    let shards = dataset::generate(args.images)?;
    if let Some(folder) = &args.save {
        save(&shards, folder)?;
    }
    for Shard { name, bytes } in shards {
        origin.insert(format!("digits/{name}"), bytes);
    }
    if !args.json {
        let (latency, bandwidth) = (args.latency, format_size(args.bandwidth));
        writeln!(
            io::stdout(),
            "Origin:  simulated, {latency:?} to the first byte, then {bandwidth}/s a request"
        )?;
    }
    Ok(())
}

/// Never overwrites: real datasets have files of the same names.
fn save(shards: &[Shard], folder: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    shards.iter().try_for_each(|shard| {
        let path = folder.join(&shard.name);
        let written = File::create_new(&path).and_then(|mut file| file.write_all(&shard.bytes));
        written.with_context(|| format!("cannot write {}", path.display()))
    })
}
