//! A second pass over many small files, all cached, whose signatures have expired.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use object_store::ObjectStoreExt;
use serde::{Deserialize, Serialize};
use tensorweir_filesystem::FileSystem;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use super::clients;
use super::{MIB, NAME, Row, Unit};
use crate::measure::race;
use crate::origin::{Origin, SMALL_FILES, SMALL_SIZE, check, small_key, url};
use crate::process::{Worker, serve};

const BUDGET: u64 = 192 * MIB;
const READERS: usize = 16;
/// The default.
const STAT_TTL: Duration = Duration::from_secs(5);
/// Asking about all the files one by one would take over three minutes.
const SAMPLE: usize = 1600;
/// Ends the suite in good time if renewing in bulk breaks.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn second_pass(origin: &Origin) -> Result<Vec<Row>> {
    let start = |job| Worker::start(NAME, &super::Job::Small(job));
    let endpoint = || origin.endpoint.clone();
    let [ours, rival] =
        [Job::Ours { endpoint: endpoint() }, Job::OneByOne { endpoint: endpoint() }].map(start);
    origin.set_slow(true);
    let [rival, ours] = race(3, [rival?, ours?])?;
    origin.set_slow(false);
    let work = "Second pass, 100,000 small files".to_owned();
    let rival = ("one request a file", rival);
    Ok(vec![Row { work, unit: Unit::Files, ours, budget: BUDGET, rival, target: Some(20.0) }])
}

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    Ours { endpoint: String },
    OneByOne { endpoint: String },
}

impl Job {
    pub(super) fn work(self) -> Result<()> {
        let runtime = Runtime::new()?;
        match self {
            Self::Ours { endpoint } => {
                let fs = clients::ours(&endpoint, BUDGET).stat_ttl(STAT_TTL).build()?;
                let epoch = || {
                    let fs = fs.clone();
                    runtime.block_on(pass(SMALL_FILES, move |key| read(fs.clone(), key)))
                };
                epoch()?;
                let mut ended = Instant::now();
                serve(|| {
                    std::thread::sleep(STAT_TTL.saturating_sub(ended.elapsed()));
                    let rate = epoch();
                    ended = Instant::now();
                    rate
                })
            }
            Self::OneByOne { endpoint } => {
                let store = Arc::new(clients::bare(&endpoint)?);
                let ask = move |key: String| {
                    let store = Arc::clone(&store);
                    async move { Ok(store.head(&key.into()).await.map(drop)?) }
                };
                serve(|| runtime.block_on(pass(SAMPLE, ask.clone())))
            }
        }
    }
}

async fn read(fs: FileSystem, key: String) -> Result<()> {
    let bytes = fs.open(&url(&key)).await?.read(0..u64::MAX).await?;
    ensure!(check(0, &bytes)? == SMALL_SIZE, "{key} has the wrong size");
    Ok(())
}

/// Visits `count` of the files in a new random order, and returns the files a second.
async fn pass<F>(count: usize, visit: impl Fn(String) -> F + Clone + Send + 'static) -> Result<f64>
where
    F: Future<Output = Result<()>> + Send,
{
    let mut order: Vec<_> = (0..SMALL_FILES).collect();
    fastrand::shuffle(&mut order);
    let (mut readers, started) = (JoinSet::new(), Instant::now());
    for share in order[..count].chunks(count.div_ceil(READERS)) {
        let (share, visit) = (share.to_vec(), visit.clone());
        readers.spawn(async move {
            for index in share {
                ensure!(started.elapsed() < PATIENCE, "a pass took over {PATIENCE:?}");
                visit(small_key(index)).await?;
            }
            Ok(())
        });
    }
    readers.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(count as f64 / started.elapsed().as_secs_f64())
}
