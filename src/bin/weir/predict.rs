//! `weir predict`: serves models as TensorFlow Serving does.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use futures::executor::block_on;
use tensorweir::filesystem::parse_duration;
use tensorweir::predict::{Server, Settings};
use tensorweir::runtime::Context;
use tensorweir::runtime::session::MAX_BATCH_ROWS;

use crate::exit::note;
use crate::limits::parse_length;
use crate::model::{LoadFlags, RunFlags};
use crate::options::parse_address;
use crate::session::Session;
use crate::signals;
use crate::urls::split_name;

/// Serve TensorFlow models to the REST and gRPC clients of TensorFlow Serving
#[derive(Debug, clap::Args)]
#[command(after_help = r#"Examples:
  weir predict s3://models/mnist
  curl -d '{"instances": [[0.5, 1.5]]}' http://127.0.0.1:8501/v1/models/mnist:predict

The dashboard is at 127.0.0.1:7420, or a free port, unless --listen is given. With WEIR_TOKEN set, requests must
carry it as a bearer token. Without it, only your own user and root are answered."#)]
pub(crate) struct Args {
    /// What to serve: a folder of numbered versions, or one model. NAME is by default the last part of the URL
    #[arg(value_name = "[NAME=]URL", required = true)]
    models: Vec<String>,

    /// Where the REST API listens. Beyond loopback, set WEIR_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8501", value_parser = parse_address)]
    rest_listen: SocketAddr,

    /// Where the gRPC API listens. Beyond loopback, set WEIR_TOKEN
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8500", value_parser = parse_address)]
    grpc_listen: SocketAddr,

    /// How often to look for new versions
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = parse_interval)]
    poll_interval: Duration,

    /// Serve this many of each model's newest versions
    #[arg(long, value_name = "N", default_value = "1")]
    keep_versions: NonZeroUsize,

    /// Join requests into runs of up to this many rows; 1 turns that off
    #[arg(long, value_name = "N", default_value = "64", value_parser = clap::value_parser!(u16).range(1..=MAX_BATCH_ROWS as i64))]
    max_batch_size: u16,

    /// Requests that may wait for one signature
    #[arg(long, value_name = "N", default_value = "1024", help_heading = "Limits")]
    max_queue: NonZeroUsize,

    /// Refuse a request that is larger than this, as it is sent or as tensors
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = parse_length, help_heading = "Limits")]
    max_request_size: usize,

    /// Give up on a request that has no result after this long
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_interval, help_heading = "Limits")]
    request_timeout: Duration,

    #[command(flatten)]
    running: RunFlags,
    #[command(flatten)]
    loading: LoadFlags,
}

fn parse_interval(text: &str) -> anyhow::Result<Duration> {
    let interval = parse_duration(text)?;
    anyhow::ensure!(!interval.is_zero(), "it must be longer than zero");
    Ok(interval)
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let options = &args.loading.read.dashboard;
    options.check_reach("--rest-listen", args.rest_listen)?;
    options.check_reach("--grpc-listen", args.grpc_listen)?;
    let session = Session::with_dashboard(&args.loading.read)?;
    let context = args.loading.context(&session, args.running.apply(Context::builder()))?;

    let mut settings = Settings::default();
    settings.poll_interval = args.poll_interval;
    settings.versions = args.keep_versions.get();
    settings.max_batch_size = args.max_batch_size.into();
    settings.max_queue = args.max_queue.get();
    settings.max_request_size = args.max_request_size;
    settings.request_timeout = args.request_timeout;
    settings.load = args.loading.load_options();
    settings.session = args.running.config();
    let tls = options.tls.config()?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let mut builder = Server::builder(context)
        .rest_listen(args.rest_listen)
        .grpc_listen(args.grpc_listen)
        .settings(settings)
        .access(options.access())
        .limits(options.limits.listener())
        .tls(tls);
    for argument in &args.models {
        let (name, url) = split_name(argument);
        builder = builder.model(name.unwrap_or_else(|| default_name(url)), url);
    }
    // Until here a signal ends the process at once, which is right while models load.
    let server = builder.start()?;
    let stop_requested = signals::stop_requested()?;
    session.set_ready(true);
    note(format_args!("REST: {scheme}://{}/v1/models/", server.rest_address()));
    note(format_args!("gRPC: {}", server.grpc_address()));
    block_on(stop_requested);
    session.set_ready(false);
    Ok(())
}

/// The last part of the URL that is more than a file's ending or a SavedModel's fixed name.
fn default_name(url: &str) -> &str {
    let stem = url.strip_suffix(".pb").or_else(|| url.strip_suffix(".pbtxt"));
    let path = stem.map_or(url, |stem| stem.strip_suffix("/saved_model").unwrap_or(stem));
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or_default()
}
