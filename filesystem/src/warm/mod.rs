//! Filling the cache before a job starts, and checking that everything has stayed in it.

mod room;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tensorweir_cache::BlockCache;
use tensorweir_inspect::CacheSnapshot;
use tokio::sync::mpsc;

use crate::{
    Caller, Error, ErrorKind, File, FileSystem, PARALLEL_LOOKUPS, Result, Selected, display_url, format_size,
};

/// A good length for the queue of [`Event`]s.
pub const EVENT_QUEUE: usize = 64;

/// What happens along the way.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// How far it has come. These are skipped while the queue is full.
    Progress {
        /// The bytes that have been brought in.
        done: u64,
        /// The size of all the files.
        total: u64,
    },
    /// A URL or a file has failed, for this reason. The others go on.
    Failed(String),
}

/// What is in the cache at the end.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Warmed {
    /// The number of files.
    pub files: usize,
    /// Their size.
    pub bytes: u64,
}

/// Brings the files, folders and globs of `urls` into the cache, `jobs` files at once. Dropping it stops the work.
///
/// # Errors
/// Unless the files that could be read are all on the disk in `cache_dir`, or without one in the shared tier, or
/// without either in memory. Nothing is downloaded if they cannot fit there.
pub async fn run(
    fs: &FileSystem,
    cache_dir: Option<&Path>,
    urls: &[String],
    jobs: NonZeroUsize,
    events: mpsc::Sender<Event>,
) -> Result<Warmed> {
    // Or the node's diagnosis would take these waits for a job's.
    let fs = &fs.with_caller(Caller::background());
    let sizes = sizes(fs, urls, &events).await;
    // An endpoint or a mount reads a local folder under a name of its own, and would not find another's copy.
    let sizes =
        sizes.into_iter().map(|(url, size)| (fs.shared.as_served(&url).unwrap_or(url), size)).collect();
    fill(fs, cache_dir, sizes, jobs, events).await
}

/// As [`run`], for files whose sizes are known.
pub(crate) async fn fill(
    fs: &FileSystem,
    cache_dir: Option<&Path>,
    sizes: BTreeMap<String, u64>,
    jobs: NonZeroUsize,
    events: mpsc::Sender<Event>,
) -> Result<Warmed> {
    let total = sizes.values().copied().fold(0, u64::saturating_add);
    room::check(fs, cache_dir, &sizes.values().copied().collect::<Vec<_>>()).await?;

    let (done, events) = (&AtomicU64::new(0), &events);
    let progress = move |bytes: u64| {
        let done = done.fetch_add(bytes, Ordering::Relaxed).saturating_add(bytes);
        let _ = events.try_send(Event::Progress { done, total });
    };
    progress(0);
    let warm = |url: String| async move { or_report(fs.warm(&url, progress).await, events).await };
    let warmed = stream::iter(sizes.into_keys()).map(warm).buffer_unordered(jobs.get());
    let files: Vec<File> = warmed.filter_map(std::future::ready).collect().boxed().await;
    fs.flush_disk().await;
    check(fs, files, jobs.get()).await
}

async fn or_report<T>(outcome: Result<T>, events: &mpsc::Sender<Event>) -> Option<T> {
    if let Err(error) = &outcome {
        let _ = events.send(Event::Failed(error.to_string())).await;
    }
    outcome.ok()
}

/// The size of each file that the arguments stand for.
pub(crate) async fn sizes(
    fs: &FileSystem,
    arguments: &[String],
    events: &mpsc::Sender<Event>,
) -> BTreeMap<String, u64> {
    let files_of = |selected: Result<Selected>| async move {
        let selected = selected?;
        if !selected.metadata.is_dir {
            return Ok(vec![(selected.url, selected.metadata.size)]);
        }
        let files = fs.list_recursive(&selected.url).await?;
        Ok(files.into_iter().map(|file| (file.url, file.metadata.size)).collect())
    };
    let mut listed = fs.select_each(arguments).map(files_of).buffered(PARALLEL_LOOKUPS).boxed();
    let mut sizes = BTreeMap::new();
    while let Some(files) = listed.next().await {
        sizes.extend(or_report(files, events).await.unwrap_or_default());
    }
    sizes
}

/// Asks the outermost tier whether it holds all `files`, since later ones may have evicted earlier.
async fn check(fs: &FileSystem, files: Vec<File>, jobs: usize) -> Result<Warmed> {
    let all = Warmed { files: files.len(), bytes: files.iter().map(File::size).fold(0, u64::saturating_add) };
    let on_disk =
        BlockCache::disk_budget_for(files.iter().map(File::disk_footprint).fold(0, u64::saturating_add));
    let cache = fs.snapshot();
    let (has_disk, has_shared) = (cache.disk.is_some(), cache.shared.is_some());
    let lacking_of = |file: File| async move {
        let held = match (has_disk, has_shared) {
            (true, _) => file.bytes_on_disk().await,
            (false, true) => file.bytes_in_shared_tier().await,
            (false, false) => file.bytes_in_memory(),
        };
        (file.size().saturating_sub(held), file)
    };
    let mut checked = stream::iter(files).map(lacking_of).buffered(jobs).boxed();
    let (mut lacking, mut incomplete) = (0_u64, Vec::new());
    while let Some((bytes, file)) = checked.next().await {
        if bytes > 0 {
            lacking = lacking.saturating_add(bytes);
            incomplete.push(file);
        }
    }
    if lacking == 0 {
        return Ok(all);
    }
    Err(not_kept(format!(
        "only {} of {} is in the cache, and {} of {} files: {}",
        format_size(all.bytes.saturating_sub(lacking)),
        format_size(all.bytes),
        all.files - incomplete.len(),
        all.files,
        cause(&fs.snapshot(), &incomplete, all.bytes, on_disk, lacking)
    )))
}

fn not_kept(reason: String) -> Error {
    Error::new(ErrorKind::FailedPrecondition, reason)
}

/// Why `lacking` of the `total` bytes, those of the `incomplete` files, were not kept. A disk needs `on_disk` for all.
fn cause(cache: &CacheSnapshot, incomplete: &[File], total: u64, on_disk: u64, lacking: u64) -> String {
    let find = |test: fn(&File) -> bool| {
        incomplete.iter().find(|file| test(file)).map(|file| display_url(file.url()))
    };
    let is_full = |used: u64, capacity: u64| used > 0 && used.saturating_add(lacking) >= capacity / 10 * 9;
    if let Some(url) = find(|file| file.metadata().strong_etag().is_none()) {
        return format!("{url} has no strong ETag");
    }
    match (&cache.disk, &cache.shared) {
        // The disk makes room in large steps, so one that is too small may not look full.
        (Some(disk), _)
            if is_full(disk.used_bytes, disk.capacity_bytes)
                || (disk.used_bytes > 0 && on_disk > disk.capacity_bytes) =>
        {
            return format!(
                "the data does not fit in {}, since on disk it takes about {}; raise --cache-disk",
                format_size(disk.capacity_bytes),
                format_size(on_disk)
            );
        }
        (None, Some(shared)) => {
            // The server's own figure may be from before the files were stored.
            let used = shared.used_bytes.max(total.saturating_sub(lacking));
            if let Some(url) = find(|file| is_local(file.url())) {
                return format!("{url} is a local file, and those are not shared");
            } else if let Some(error) = &shared.error {
                return format!("cannot use the shared cache: {error}");
            } else if shared.capacity_bytes > 0 && is_full(used, shared.capacity_bytes) {
                let capacity = format_size(shared.capacity_bytes);
                return format!(
                    "the data does not fit in the shared cache of {capacity}; raise its maxmemory"
                );
            }
        }
        (None, None) if is_full(cache.memory.used_bytes, cache.memory.capacity_bytes) => {
            let capacity = format_size(cache.memory.capacity_bytes);
            return format!("the data does not fit in {capacity} of memory; raise --cache-memory");
        }
        _ => {}
    }
    "the rest could not be stored".into()
}

fn is_local(url: &str) -> bool {
    url.split_once("://").is_none_or(|(scheme, _)| {
        scheme.eq_ignore_ascii_case("file") || scheme == "folder" || scheme.contains('/')
    })
}
