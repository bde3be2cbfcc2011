//! `weir warm`: fills the disk cache before a job starts.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream};
use tensorweir::filesystem::{File, FileSystem, display_url, format_size};

use crate::exit::{Failures, Usage};
use crate::options::ReadOptions;
use crate::select::select;
use crate::session::{self, Session};

/// Download files into the disk cache, so that a job finds them there
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir warm 's3://data/train-*' --cache-dir /mnt/nvme/weir --cache-disk 500GiB

Exits with 1 unless all the data is in the cache at the end. The job must use the same --block-size.")]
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
    if args.options.cache.cache_dir.is_none() {
        bail!(Usage("warm needs --cache-dir: what is cached in memory ends with the command".into()));
    }
    let session = Session::start(&args.options)?;
    let (fs, failures) = (session.fs.inner(), Failures::default());
    session.fs.block_on(async {
        let sizes = sizes(fs, &args.urls, &failures).await;
        let progress = session::progress(sizes.values().copied().fold(0, u64::saturating_add), "warm");
        let warm = async |url: &String| {
            let outcome = fs.warm(url, |bytes| progress.inc(bytes)).await;
            outcome.map_err(|error| progress.suspend(|| failures.report(error))).ok()
        };
        let warmed = stream::iter(sizes.keys()).map(warm).buffer_unordered(args.jobs.get());
        let files: Vec<File> = warmed.filter_map(async |file| file).collect().await;
        fs.flush_disk().await;
        progress.finish_and_clear();

        let total = check(fs, &files, args.jobs.get()).await?;
        failures.finish()?;
        writeln!(io::stdout(), "Files in the cache: {}, {}", files.len(), format_size(total))
            .context("cannot write to stdout")
    })
}

/// The size of each file that the arguments stand for.
async fn sizes(fs: &FileSystem, arguments: &[String], failures: &Failures) -> BTreeMap<String, u64> {
    let mut sizes = BTreeMap::new();
    for argument in arguments {
        for selected in failures.check(select(fs, argument).await).unwrap_or_default() {
            if selected.metadata.is_dir {
                let entries = failures.check(fs.list_recursive(&selected.url).await).unwrap_or_default();
                let files = entries.into_iter().filter(|entry| !entry.metadata.is_dir);
                sizes.extend(files.map(|file| (file.url, file.metadata.size)));
            } else {
                sizes.insert(selected.url, selected.metadata.size);
            }
        }
    }
    sizes
}

/// The size of all `files`, if the disk holds them. It is asked, since later files may have evicted earlier.
async fn check(fs: &FileSystem, files: &[File], jobs: usize) -> anyhow::Result<u64> {
    let total = files.iter().map(File::size).fold(0, u64::saturating_add);
    let stored = stream::iter(files).map(File::bytes_on_disk).buffer_unordered(jobs);
    let stored = stored.fold(0, async |sum, bytes| sum + bytes).await;
    let snapshot = fs.snapshot();
    let disk = snapshot.disk.unwrap_or_default();
    let is_full = disk.used_bytes.saturating_add(total - stored) >= disk.capacity_bytes / 10 * 9;
    let cause = match files.iter().find(|file| file.metadata().strong_etag().is_none() && file.size() > 0) {
        Some(file) => format!("{} has no strong ETag", display_url(file.url())),
        None if is_full && disk.used_bytes > 0 => {
            format!("the data does not fit in {}; raise --cache-disk", format_size(disk.capacity_bytes))
        }
        None => "the rest could not be stored".into(),
    };
    ensure!(
        stored == total,
        "only {} of {} is in the cache: {cause}",
        format_size(stored),
        format_size(total)
    );
    Ok(total)
}
