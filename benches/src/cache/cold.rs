//! Reading a large file for the first time. Each round is a new process.

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, WriteMultipart};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

use super::clients;
use super::{DEFAULT_BUDGET, MIB, NAME, Row, SMALL_BUDGET, Unit};
use crate::measure::{Contender, Score, afresh, race};
use crate::minio::Minio;
use crate::origin::{LARGE, LARGE_SIZE, Origin, check, pieces, url, weir};
use crate::process::{Process, Worker, serve};

const MINIO_SIZE: u64 = 512 * MIB;
/// The size of the bare client's parallel requests.
const PART: u64 = 8 * MIB;

pub(super) fn from_slow_origin(origin: &Origin) -> Result<Vec<Row>> {
    origin.set_slow(true);
    let endpoint = &origin.endpoint;
    let contenders = [
        cat(endpoint, None, LARGE_SIZE),
        cat(endpoint, Some(SMALL_BUDGET), LARGE_SIZE / 2),
        Job::OneStream { endpoint: endpoint.clone(), length: 24 * MIB }.contender(),
        Job::Parallel { endpoint: endpoint.clone(), length: LARGE_SIZE, requests: 32 }.contender(),
    ];
    let [default, small, stream, parallel] = race(3, contenders)?;
    origin.set_slow(false);
    let row = |ours, budget, rival, target| {
        let work = "Cold `weir cat`, slow origin".to_owned();
        Row { work, unit: Unit::Bytes, ours, budget, rival, target }
    };
    Ok(vec![
        row(default, DEFAULT_BUDGET, ("one stream", stream), Some(8.0)),
        row(default, DEFAULT_BUDGET, ("32 bare streams", parallel), Some(0.9)),
        row(small, SMALL_BUDGET, ("one stream", stream), None),
    ])
}

pub(super) fn from_minio(scratch: &Path) -> Result<Vec<Row>> {
    let minio = Minio::start(&scratch.join("minio"))?;
    let (endpoint, length) = (|| minio.endpoint.clone(), MINIO_SIZE);
    Worker::start(NAME, &super::Job::Cold(Job::Upload { endpoint: endpoint() }))?.finish()?;
    let jobs = [
        Job::Ours { endpoint: endpoint(), budget: DEFAULT_BUDGET },
        Job::Ours { endpoint: endpoint(), budget: SMALL_BUDGET },
        Job::OneStream { endpoint: endpoint(), length },
        Job::Parallel { endpoint: endpoint(), length, requests: 4 },
    ];
    let [default, small, stream, parallel] = race(5, jobs.map(Job::contender))?;
    let rival = ("bare `object_store`", if stream.rate > parallel.rate { stream } else { parallel });
    let row = |(ours, budget)| {
        let work = "Cold read, MinIO".to_owned();
        Row { work, unit: Unit::Bytes, ours, budget, rival, target: Some(0.8) }
    };
    Ok([(default, DEFAULT_BUDGET), (small, SMALL_BUDGET)].map(row).into())
}

/// The real command, timed from its start to its exit, writing into a pipe.
fn cat(endpoint: &str, budget: Option<u64>, length: u64) -> Box<dyn Contender> {
    let endpoint = endpoint.to_owned();
    afresh(move || {
        let mut command = weir(&endpoint)?;
        command.args(["cat", &url(LARGE)]).args(budget.map(|bytes| format!("--cache-memory={bytes}")));
        command.args((length < LARGE_SIZE).then(|| format!("--length={length}")));
        let (mut buffer, mut offset, started) = (vec![0; 128 << 10], 0, Instant::now());
        let (process, mut output) = Process::piped(&mut command)?;
        while let count @ 1.. = output.read(&mut buffer)? {
            offset = check(offset, &buffer[..count])?;
        }
        let peak_bytes = process.finish()?;
        ensure!(offset == length, "`weir cat` wrote {offset} of {length} bytes");
        Ok(Score { rate: length as f64 / started.elapsed().as_secs_f64(), peak_bytes })
    })
}

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    Upload { endpoint: String },
    Ours { endpoint: String, budget: u64 },
    OneStream { endpoint: String, length: u64 },
    Parallel { endpoint: String, length: u64, requests: usize },
}

impl Job {
    fn contender(self) -> Box<dyn Contender> {
        Worker::afresh(NAME, super::Job::Cold(self))
    }

    pub(super) fn work(self) -> Result<()> {
        let runtime = Runtime::new()?;
        match self {
            Self::Upload { endpoint } => {
                runtime.block_on(upload(clients::bare(&endpoint)?))?;
                serve(|| Ok(0.0))
            }
            Self::Ours { endpoint, budget } => {
                let fs = clients::ours(&endpoint, budget).build()?;
                // Makes the HTTP client, which the rivals too have before their clock starts.
                runtime.block_on(fs.stat(&url("")))?;
                serve(|| {
                    runtime.block_on(async {
                        let started = Instant::now();
                        let file = fs.open(&url(LARGE)).await?;
                        drain(file.stream(0..MINIO_SIZE), 0..MINIO_SIZE).await?;
                        Ok(MINIO_SIZE as f64 / started.elapsed().as_secs_f64())
                    })
                })
            }
            Self::OneStream { endpoint, length } => {
                let store = clients::bare(&endpoint)?;
                serve(|| {
                    runtime.block_on(async {
                        let reply = store.get_opts(&LARGE.into(), ranged(0..length)).await?;
                        // After the latency, which would weigh too much on a short sample.
                        let started = Instant::now();
                        drain(reply.into_stream(), 0..length).await?;
                        Ok(length as f64 / started.elapsed().as_secs_f64())
                    })
                })
            }
            Self::Parallel { endpoint, length, requests } => {
                let store = clients::bare(&endpoint)?;
                serve(|| runtime.block_on(in_parallel(&store, length, requests)))
            }
        }
    }
}

/// The most that the link gives: pieces are dropped as they come, in any order.
async fn in_parallel(store: &AmazonS3, length: u64, requests: usize) -> Result<f64> {
    let started = Instant::now();
    let parts = stream::iter((0..length).step_by(PART as usize)).map(|start| {
        let (store, range) = (store.clone(), start..length.min(start + PART));
        tokio::spawn(async move {
            drain(store.get_opts(&LARGE.into(), ranged(range.clone())).await?.into_stream(), range).await
        })
    });
    let mut parts = parts.buffer_unordered(requests);
    while let Some(outcome) = parts.try_next().await? {
        outcome?;
    }
    Ok(length as f64 / started.elapsed().as_secs_f64())
}

async fn drain<B, E>(
    mut body: impl futures::Stream<Item = Result<B, E>> + Unpin,
    range: Range<u64>,
) -> Result<()>
where
    B: AsRef<[u8]>,
    anyhow::Error: From<E>,
{
    let mut offset = range.start;
    while let Some(piece) = body.try_next().await? {
        offset = check(offset, piece.as_ref())?;
    }
    ensure!(offset == range.end, "a read of {range:?} ended at {offset}");
    Ok(())
}

fn ranged(range: Range<u64>) -> GetOptions {
    GetOptions { range: Some(range.into()), ..GetOptions::default() }
}

async fn upload(store: AmazonS3) -> Result<()> {
    let upload = store.put_multipart(&LARGE.into()).await?;
    let mut writer = WriteMultipart::new_with_chunk_size(upload, 64 * MIB as usize);
    for piece in pieces(0..MINIO_SIZE) {
        writer.wait_for_capacity(2).await?;
        writer.put(piece.into());
    }
    writer.finish().await?;
    Ok(())
}
