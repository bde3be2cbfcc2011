//! `weir demo`: trains a classifier, by default on a generated dataset and an origin inside the process.

mod dataset;
mod host;
mod model;
mod printer;
mod training;

use std::fs::{self, File};
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Context as _;
use clap::builder::{ArgPredicate, NonEmptyStringValueParser, PathBufValueParser, TypedValueParser};
use clap::value_parser;
use tensorweir::dashboard::Dashboard;
use tensorweir::dashboard::diagnosis::{Diagnosis, Setting};
use tensorweir::filesystem::{
    Backend, FileSystem, FileSystemBuilder, MemoryBackend, format_size, parse_duration, parse_local_path,
    parse_size,
};
use tensorweir::monitoring::Registry;
use tensorweir::monitoring::jobs::End;

use self::dataset::Shard;
use self::host::Host;
use self::printer::Printer;
use self::training::Training;
use crate::exit::note;
use crate::options::{DashboardOptions, ReadOptions};
use crate::{report, signals};

const GENERATED: &str = "demo://data/digits";
/// With any of these arguments the demo leaves the cache as it is.
const OWN_SETUP: [&str; 3] = ["cache_memory", "cache_dir", "data"];
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7420);
/// A warm epoch takes well under the default second.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
const USUAL_EPOCHS: u32 = 5;
const MOST_EPOCHS_UNASKED: u32 = 50;
/// The epochs that it takes to fill a new cache.
const WARM_AFTER: u32 = 1;

/// Train a classifier through a cache that is too small, and follow the dashboard's advice, with no account or
/// network
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir demo
  weir demo --cache-memory 16MiB --exit    # a size of your own is never changed
  weir demo --data s3://data/fashion --exit --json

Without --listen, the dashboard is at 127.0.0.1:7420, or on a free port if that one is taken.")]
pub(crate) struct Args {
    /// Train on the train-* shards under this URL and test on the test-* shards, in place of generated data.
    /// Each Example has `image` (784 raw bytes) and `label` (0 to 9)
    #[arg(long, value_name = "URL", value_parser = NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["images", "latency", "bandwidth", "save"])]
    data: Option<String>,

    /// How often to go through the dataset [default: 5, and after a cure until the verdict is on warm epochs alone]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    epochs: Option<u32>,

    /// Training images to generate, of about 0.8 kB each
    #[arg(long, value_name = "N", default_value_t = 60_000, value_parser = value_parser!(u32).range(6..=2_000_000))]
    images: u32,

    /// The origin's delay before each reply
    #[arg(long, value_name = "DURATION", default_value = "40ms", value_parser = parse_duration)]
    latency: Duration,

    /// Bytes a second that the origin sends on each request
    #[arg(long, value_name = "SIZE", default_value = "20MiB", value_parser = parse_bandwidth)]
    bandwidth: u64,

    /// The cache's memory until the diagnosis advises more. Not used with --cache-memory, --cache-dir or --data
    #[arg(long, value_name = "SIZE", default_value = "8MiB", value_parser = parse_size)]
    #[arg(conflicts_with_all = OWN_SETUP, default_value_ifs = OWN_SETUP.map(|id| (id, ArgPredicate::IsPresent, None)))]
    first_cache: Option<u64>,

    /// Also write the dataset into this folder, to try other commands on
    #[arg(long, value_name = "DIR", value_parser = PathBufValueParser::new().try_map(parse_local_path))]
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
    let builder = filesystem(&args, &origin, args.first_cache)?;

    // The first outcome ends the demo: a signal, a failure, or with `--exit` the end of the work.
    let (end, ended) = mpsc::sync_channel(2);
    // Not on the filesystem's threads, which stop when the cache is replaced.
    let signals = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let stop_requested = signals::stop_requested()?;
    let interrupt = end.clone();
    signals.spawn(async move {
        stop_requested.await;
        let _ = interrupt.try_send(Ok(()));
    });

    let dashboard = start_dashboard(&args.options.dashboard)?;
    let url = dashboard.url();
    let accounts = Registry::global().accounts();
    accounts.name_own("demo");
    let host = Host::new(dashboard, builder)?;
    let shared = host.clone();
    thread::Builder::new().name("weir-demo".into()).spawn(move || match work(&args, &origin, &shared) {
        // The model lives on after the work, since the dashboard shows its tensors and device.
        Ok(_training) if !args.exit => {
            // With both runs at their end, the Overview shows them side by side.
            accounts.own().end(End::Finished);
            note(format_args!("\nThe dashboard stays up at {url} until you press Ctrl-C."));
            loop {
                thread::park();
            }
        }
        outcome => _ = end.send(outcome.map(report::keep)),
    })?;
    let outcome = ended.recv()?;
    report::keep(host.take());
    outcome
}

fn filesystem(
    args: &Args,
    origin: &Arc<MemoryBackend>,
    memory: Option<u64>,
) -> anyhow::Result<FileSystemBuilder> {
    let backend: Arc<dyn Backend> = origin.clone();
    let builder = args.options.cache.apply(match args.data {
        Some(_) => FileSystemBuilder::from_env()?,
        None => FileSystem::builder().scheme("demo", move |_: &str| Ok(backend.clone())),
    })?;
    Ok(memory.into_iter().fold(builder, FileSystemBuilder::cache_memory))
}

fn start_dashboard(options: &DashboardOptions) -> anyhow::Result<Dashboard> {
    let address = options.listen.unwrap_or(DEFAULT_ADDRESS);
    let builder = options.builder(address)?.sample_interval(SAMPLE_INTERVAL);
    Ok(if options.insists_on_address() { builder.start(address)? } else { builder.start_near(address)? })
}

/// The advice that the demo followed.
struct Cure {
    after_epoch: u32,
    cache_memory: u64,
    /// The prediction.
    epoch_seconds: Option<f64>,
}

impl Cure {
    /// The best finding, if a larger cache is its remedy.
    fn advised(diagnosis: &Diagnosis, after_epoch: u32) -> Option<Self> {
        let finding = diagnosis.findings.first()?;
        let change = finding.change.as_ref().filter(|change| change.setting == Setting::CacheMemory)?;
        Some(Self { after_epoch, cache_memory: change.value as u64, epoch_seconds: finding.epoch_seconds })
    }
}

fn work(args: &Args, origin: &Arc<MemoryBackend>, host: &Host) -> anyhow::Result<Training> {
    let printer = Printer { json: args.json };
    if args.data.is_none() {
        fill(origin, args)?;
        let (latency, bandwidth) = (args.latency, format_size(args.bandwidth));
        printer.say(
            "Origin",
            &format!("simulated, {latency:?} to the first byte, then {bandwidth}/s a request"),
        )?;
    }
    let mut training = Training::new(&host.fs()?, args.data.as_deref().unwrap_or(GENERATED))?;
    printer
        .say("Dataset", &format!("{} TFRecord shards, {}", training.files, format_size(training.bytes)))?;
    let memory = host.fs()?.snapshot().memory.capacity_bytes;
    printer.say("Cache", &format!("{} of memory", format_size(memory)))?;
    printer.say("Model", "784-256-10 with ReLU, trained by Adam")?;
    if cfg!(debug_assertions) {
        note(format_args!("This build is not optimized, so training is very slow. Use --release."));
    }
    printer.heading()?;

    let planned = args.epochs.unwrap_or(USUAL_EPOCHS);
    let (mut epochs, mut cure, mut filled_ms) = (Vec::new(), None::<Cure>, 0);
    let mut caches = Vec::new();
    for number in 1..=args.epochs.unwrap_or(MOST_EPOCHS_UNASKED) {
        let epoch = training.epoch(&host.fs()?, number, planned)?;
        printer.epoch(&epoch)?;
        epochs.push(epoch);

        let diagnosis = host.diagnosis()?;
        if cure.as_ref().is_some_and(|cure| number == cure.after_epoch + WARM_AFTER) {
            filled_ms = diagnosis.to_ms;
        }
        // Warm epochs can be so short that the stretch judged still reaches into the one that filled the cache.
        if number >= planned && diagnosis.from_ms >= filled_ms {
            break;
        }
        // A first epoch is slow with any cache, and a cure needs a warm epoch after it to show its worth.
        let is_time = number > 1 && planned.saturating_sub(number) > WARM_AFTER;
        if is_time
            && args.first_cache.is_some()
            && cure.is_none()
            && let Some(advised) = Cure::advised(&diagnosis, number)
        {
            printer.verdict(&diagnosis)?;
            printer.cure(&advised)?;
            caches.push(host.fs()?.snapshot());
            Registry::global().accounts().restart_own("demo, as advised");
            // The first run is summed up at this look, while its cache is still there.
            host.diagnosis()?;
            host.replace_cache(filesystem(args, origin, Some(advised.cache_memory))?)?;
            cure = Some(advised);
        }
    }
    printer.verdict(&host.diagnosis()?)?;
    caches.push(host.fs()?.snapshot());
    printer.summary(&epochs, cure.as_ref(), &caches)?;
    Ok(training)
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
