//! How long a cache of a million files takes to answer the dashboard.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use tensorweir_filesystem::{FileSystem, MemoryBackend};
use tensorweir_inspect::{Page, Query};
use tensorweir_monitoring::Registry;
use tokio::runtime::Runtime;

use crate::measure::median;
use crate::report::{Table, mebibytes};

pub(crate) const NAME: &str = "dashboard";

const FILES: u64 = 1_000_000;
const ROUNDS: usize = 5;

/// What is asked: its title, the text to search for, the URL to start after, and the rows of the answer.
const QUERIES: [(&str, &str, &str, usize); 4] = [
    ("The first page of files", "", "", 100),
    ("A page near the end", "", "bench://data/train/900", 100),
    ("A search that a tenth of the files match", "7.jpg", "", 100),
    ("A search that only the last file matches", "0999999", "", 1),
];

pub(crate) fn run() -> Result<String> {
    let runtime = Runtime::new()?;
    // On a worker, so that a read does not wait for another thread to wake.
    let fs = runtime.block_on(runtime.spawn(filled_cache()))??;
    let (_, cache) = fs.registry().sources().into_iter().next().context("the cache is not registered")?;

    let mut table = Table::new(["Among a million cached files", "Time"]);
    let snapshot = timed(|| {
        let files = fs.snapshot().files;
        ensure!(files == FILES, "the cache knows {files} files; it needs a machine with more memory");
        Ok(())
    })?;
    table.push(["A snapshot of the cache".to_owned(), snapshot]);
    for (title, search, after, rows) in QUERIES {
        let mut query = Query::default();
        (query.search, query.after) = (search.into(), after.into());
        let time = timed(|| {
            let Page { files, .. } = cache.query(&query).map_err(|refusal| anyhow!("{refusal:?}"))?;
            ensure!(files.len() == rows, "{title}: {} rows in place of {rows}", files.len());
            Ok(())
        })?;
        table.push([title.to_owned(), time]);
    }

    let snapshot = fs.snapshot();
    let [estimated, used] = [snapshot.working_set_bytes, snapshot.memory.used_bytes].map(mebibytes);
    Ok(format!("{table}\nThe working set is estimated at {estimated}, and really takes {used}.\n"))
}

/// A cache that has read [`FILES`] files of one byte, in a thousand folders, and has room for all.
async fn filled_cache() -> Result<FileSystem> {
    let origin = Arc::new(MemoryBackend::new());
    let backend = Arc::clone(&origin);
    let fs = FileSystem::builder()
        .registry(Registry::new())
        .cache_memory(4 << 30)
        .block_size(4096)
        .stat_ttl(Duration::MAX)
        .scheme("bench", move |_bucket| Ok(backend.clone()))
        .build()?;
    for file in 0..FILES {
        let key = format!("train/{:03}/{file:07}.jpg", file % 1000);
        origin.insert(&key, "x");
        fs.open(&format!("bench://data/{key}")).await?.read(0..u64::MAX).await?;
    }
    Ok(fs)
}

/// The median time of `work`, as a cell.
fn timed(work: impl Fn() -> Result<()>) -> Result<String> {
    let mut seconds = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        work()?;
        seconds.push(started.elapsed().as_secs_f64());
    }
    Ok(format!("{:.2} ms", 1000.0 * median(seconds)))
}
