//! `weir warm`: fills the disk cache or the shared one before a job starts.

mod room;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream};
use tensorweir::filesystem::{File, FileSystem, display_url, format_size};
use tensorweir::monitoring::inspect::CacheSnapshot;

use crate::exit::{Failures, Usage};
use crate::options::ReadOptions;
use crate::select::{local_path, select};
use crate::session::{self, Session};

/// Download files into the disk cache or the shared cache, so that a job finds them there
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir warm 's3://data/train-*' --cache-dir /mnt/nvme/weir --cache-disk 500GiB
  weir warm 's3://data/train-*' --shared-cache redis://cache.internal

Exits with 1 unless all the data is in the cache at the end, and at once if it cannot fit. A job that uses the
shared cache must use the same --block-size.")]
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
    if args.options.cache.cache_dir.is_none() && args.options.cache.shared_cache.is_none() {
        bail!(Usage(
            "warm needs --cache-dir or --shared-cache: what is cached in memory ends with the command".into()
        ));
    }
    let session = Session::start(&args.options)?;
    let (fs, failures) = (session.fs.inner(), Failures::default());
    session.fs.block_on(async {
        let sizes = sizes(fs, &args.urls, &failures).await;
        let lengths: Vec<u64> = sizes.values().copied().collect();
        room::check(fs, args.options.cache.cache_dir.as_deref(), &lengths).await?;
        let progress = session::progress(lengths.into_iter().fold(0, u64::saturating_add), "warm");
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

/// The size of all `files`, if the disk holds them, or without one the shared tier. It is asked, since later
/// files may have evicted earlier.
async fn check(fs: &FileSystem, files: &[File], jobs: usize) -> anyhow::Result<u64> {
    let has_disk = fs.snapshot().disk.is_some();
    let lacking = async |file: &File| {
        file.size() - if has_disk { file.bytes_on_disk().await } else { file.bytes_in_shared_tier().await }
    };
    let lacking: Vec<u64> = stream::iter(files).map(lacking).buffered(jobs).collect().await;
    let total = files.iter().map(File::size).fold(0, u64::saturating_add);
    let incomplete: Vec<_> =
        files.iter().zip(&lacking).filter(|(_, bytes)| **bytes > 0).map(|(file, _)| file).collect();
    let lacking = lacking.into_iter().fold(0, u64::saturating_add);
    ensure!(
        lacking == 0,
        "only {} of {} is in the cache, and {} of {} files: {}",
        format_size(total.saturating_sub(lacking)),
        format_size(total),
        files.len() - incomplete.len(),
        files.len(),
        cause(&fs.snapshot(), &incomplete, lacking)
    );
    Ok(total)
}

/// Why `lacking` bytes of the `incomplete` files were not kept.
fn cause(cache: &CacheSnapshot, incomplete: &[&File], lacking: u64) -> String {
    let find = |test: fn(&File) -> bool| {
        incomplete.iter().find(|file| test(file)).map(|file| display_url(file.url()))
    };
    let is_full = |used: u64, capacity: u64| used > 0 && used.saturating_add(lacking) >= capacity / 10 * 9;
    if let Some(url) = find(|file| file.metadata().strong_etag().is_none()) {
        return format!("{url} has no strong ETag");
    }
    match (&cache.disk, &cache.shared) {
        (Some(disk), _) if is_full(disk.used_bytes, disk.capacity_bytes) => {
            return format!(
                "the data does not fit in {}, since on disk it takes about {}; raise --cache-disk",
                format_size(disk.capacity_bytes),
                format_size(cache.working_set_disk_bytes)
            );
        }
        (None, Some(shared)) => {
            if let Some(url) = find(|file| local_path(file.url()).is_some()) {
                return format!("{url} is a local file, and those are not shared");
            } else if let Some(error) = &shared.error {
                return format!("cannot use the shared cache: {error}");
            } else if shared.capacity_bytes > 0 && is_full(shared.used_bytes, shared.capacity_bytes) {
                let capacity = format_size(shared.capacity_bytes);
                return format!(
                    "the data does not fit in the shared cache of {capacity}; raise its maxmemory"
                );
            }
        }
        _ => {}
    }
    "the rest could not be stored".into()
}
