//! `weir warm`: fills a running node, the disk cache or the shared one before a job starts.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Context, bail};
use indicatif::ProgressBar;
use tensorweir::filesystem::warm::{self, EVENT_QUEUE, Event, Warmed};
use tensorweir::filesystem::{Result, decode_path, format_size, parse_local_path};
use tensorweir_node::{Client, Identity, Sockets};
use tokio::sync::mpsc;

use crate::exit::{Failures, Usage};
use crate::node;
use crate::options::ReadOptions;
use crate::session::{self, Session};
use crate::urls::split;

/// Download files into a running node, the disk cache or the shared cache, so that a job finds them there
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir warm 's3://data/train-*' --cache-dir /mnt/nvme/weir --cache-disk 500GiB
  weir warm 's3://data/train-*' --shared-cache redis://cache.internal
  weir start s3://data && weir warm 's3://data/train-*'

A running node with the same cache flags and credentials does the work, and fills its memory too. Exits with 1
unless all the data is in the cache at the end, and at once if it cannot fit. A job that uses the shared
cache must use the same --block-size.")]
pub(crate) struct Args {
    /// Files, folders or globs; quote a glob so that the shell leaves it alone
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,

    /// How many files to read at once
    #[arg(short, long, value_name = "N", default_value = "16")]
    jobs: NonZeroUsize,

    #[command(flatten)]
    options: ReadOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let ReadOptions { cache, dashboard } = &args.options;
    // A dashboard or a report shows this process's own work.
    let is_watched = dashboard.listen.is_some() || dashboard.report.is_some();
    if !(is_watched && cache.outlives_process())
        && node::block_on(in_node(&args, cache.identity()?, is_watched))?
    {
        return Ok(());
    }
    let session = Session::start(&args.options)?;
    let (fs, folder) = (session.fs.inner(), cache.cache_dir.as_deref());
    session.fs.block_on(show(|events| warm::run(fs, folder, &args.urls, args.jobs, events)))
}

/// Has a node do the work. Returns false if there is none and this process can do it.
async fn in_node(args: &Args, identity: Identity, is_watched: bool) -> anyhow::Result<bool> {
    let can_work_alone = args.options.cache.outlives_process();
    match find_node(args, identity).await {
        Ok(Some(_)) if is_watched => {
            bail!(Usage("the node does this work, so see its dashboard in place of --listen or --report".into()))
        }
        Ok(Some(node)) => {
            let urls = args.urls.iter().map(|url| absolute(url)).collect::<anyhow::Result<_>>()?;
            show(|events| node.warm(urls, args.jobs, events)).await?;
            return Ok(true);
        }
        Ok(None) if can_work_alone => {}
        Ok(None) => bail!(Usage(
            "warm needs --cache-dir or --shared-cache, or a running node with the same cache flags and credentials"
                .into()
        )),
        Err(error) if can_work_alone => tracing::warn!("warming without a node: {error}"),
        Err(error) => return Err(error.into()),
    }
    Ok(false)
}

async fn find_node(args: &Args, identity: Identity) -> Result<Option<Client>> {
    let (cache, sockets) = (&args.options.cache, Sockets::from_env());
    // Naming a socket chooses its node, unless the flags name another place to fill or other versions.
    let takes_any = sockets.named().is_some() && !cache.outlives_process() && cache.lock.is_none();
    let fits = |node: &Client| !node.info().is_stopping && (takes_any || node.info().identity == identity);
    let found = sockets.find(Some(&identity)).await?;
    found.into_iter().filter(|node| node.as_ref().map_or(true, fits)).min_by_key(Result::is_err).transpose()
}

/// `argument` as the node must be given it, since that has another working directory.
fn absolute(argument: &str) -> anyhow::Result<String> {
    // An empty path or a mistyped URL is left for the node to refuse.
    let is_path =
        split(argument).is_none() && !argument.is_empty() && parse_local_path(argument.into()).is_ok();
    if !is_path || Path::new(argument).is_absolute() {
        return Ok(argument.to_owned());
    }
    let directory = std::env::current_dir()?;
    let directory = directory.to_str().context("the working directory's name is not UTF-8")?;
    let mut url = String::new();
    // If the argument is to be a glob, the directory's own name must not become part of the pattern.
    let is_glob = decode_path(argument).symlink_metadata().is_err();
    for character in directory.trim_end_matches('/').chars() {
        if is_glob && "*?[]{}\\".contains(character) {
            url.push('\\');
        }
        url.push(character);
    }
    Ok(format!("{url}/{argument}"))
}

/// Runs `work`, and shows its progress, its failures and its outcome.
async fn show<F>(work: impl FnOnce(mpsc::Sender<Event>) -> F) -> anyhow::Result<()>
where
    F: Future<Output = Result<Warmed>>,
{
    let (failures, (events, mut queue)) = (Failures::default(), mpsc::channel(EVENT_QUEUE));
    let follow = async {
        let mut bar: Option<ProgressBar> = None;
        while let Some(event) = queue.recv().await {
            match (event, &bar) {
                (Event::Progress { done, total }, _) => {
                    bar.get_or_insert_with(|| session::progress(total, "warm")).set_position(done);
                }
                (Event::Failed(reason), Some(bar)) => bar.suspend(|| failures.report(reason)),
                (Event::Failed(reason), None) => failures.report(reason),
            }
        }
    };
    let Warmed { files, bytes } = tokio::join!(work(events), follow).0?;
    failures.finish()?;
    writeln!(io::stdout(), "Files in the cache: {files}, {}", format_size(bytes))
        .context("cannot write to stdout")
}
