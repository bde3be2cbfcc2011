//! Reading 1 MiB at a time into the caller's buffer, from memory and from the disk tier.

use std::fs::File;
use std::hint::black_box;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tensorweir_filesystem::FileSystem;
use tokio::runtime::Runtime;

use super::clients;
use super::{MIB, NAME, Row, SMALL_BUDGET, Unit};
use crate::measure::{Contender, race};
use crate::origin::{LARGE, LARGE_SIZE, MEDIUM, MEDIUM_SIZE, Origin, check, pieces, url};
use crate::process::{Worker, serve};

const MEMORY_BUDGET: u64 = 320 * MIB;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(150);

pub(super) fn from_memory(origin: &Origin) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for threads in [1, thread::available_parallelism()?.get()] {
        let ours = Job::Memory { endpoint: origin.endpoint.clone(), threads };
        let [ours, rival] = race(ROUNDS, [ours.start()?, Job::Memcpy { threads }.start()?])?;
        rows.push(Row {
            work: format!("Warm read, memory, {threads} thread{}", if threads == 1 { "" } else { "s" }),
            unit: Unit::Bytes,
            ours,
            budget: MEMORY_BUDGET,
            rival: ("`memcpy`", rival),
            target: Some(0.8),
        });
    }
    Ok(rows)
}

pub(super) fn from_disk(origin: &Origin, scratch: &Path) -> Result<Vec<Row>> {
    let ours = Job::Disk { endpoint: origin.endpoint.clone(), folder: scratch.join("cache") };
    let [ours, rival] = race(ROUNDS, [ours.start()?, Job::Pread { path: scratch.join("plain") }.start()?])?;
    let (work, rival) = ("Warm read, disk tier".to_owned(), ("`pread`", rival));
    Ok(vec![Row { work, unit: Unit::Bytes, ours, budget: SMALL_BUDGET, rival, target: Some(0.8) }])
}

#[derive(Serialize, Deserialize)]
pub(super) enum Job {
    Memory { endpoint: String, threads: usize },
    Memcpy { threads: usize },
    Disk { endpoint: String, folder: PathBuf },
    Pread { path: PathBuf },
}

impl Job {
    fn start(self) -> Result<Box<dyn Contender>> {
        Worker::start(NAME, &super::Job::Warm(self))
    }

    pub(super) fn work(self) -> Result<()> {
        let runtime = Runtime::new()?;
        match self {
            Self::Memory { endpoint, threads } => {
                let fs = clients::ours(&endpoint, MEMORY_BUDGET).build()?;
                let file = runtime.block_on(fs.open(&url(MEDIUM)))?;
                let read = |offset, buffer: &mut [u8]| {
                    Ok(runtime.block_on(file.read_into(offset, buffer)).map(drop)?)
                };
                in_order(MEDIUM_SIZE, read)?;
                serve(|| without_origin(&fs, || at_random(threads, read)))
            }
            Self::Memcpy { threads } => {
                let data = pieces(0..MEDIUM_SIZE).collect::<Vec<_>>().concat();
                serve(|| {
                    at_random(threads, |offset, buffer| {
                        buffer.copy_from_slice(&data[offset as usize..][..buffer.len()]);
                        Ok(())
                    })
                })
            }
            Self::Disk { endpoint, folder } => {
                let builder = clients::ours(&endpoint, SMALL_BUDGET);
                let fs = builder.cache_dir(folder).cache_disk(2 * LARGE_SIZE).build()?;
                runtime.block_on(fs.warm(&url(LARGE), |_| {}))?;
                runtime.block_on(fs.flush_disk());
                // SAFETY: `sync` takes nothing and cannot fail. It keeps write-back out of the rounds.
                unsafe { libc::sync() };
                let file = runtime.block_on(fs.open(&url(LARGE)))?;
                let read = |offset, buffer: &mut [u8]| {
                    Ok(runtime.block_on(file.read_into(offset, buffer)).map(drop)?)
                };
                serve(|| without_origin(&fs, || in_order(LARGE_SIZE, read)))
            }
            Self::Pread { path } => {
                let mut file = File::create_new(path)?;
                let mut block = Vec::new();
                // Whole, aligned writes, so that the page cache holds the file in large folios.
                for offset in (0..LARGE_SIZE).step_by(MIB as usize) {
                    block.clear();
                    pieces(offset..offset + MIB).for_each(|piece| block.extend_from_slice(piece));
                    file.write_all(&block)?;
                }
                file.sync_all()?;
                serve(|| in_order(LARGE_SIZE, |offset, buffer| Ok(file.read_exact_at(buffer, offset)?)))
            }
        }
    }
}

/// Refuses a round that was not wholly warm.
fn without_origin(fs: &FileSystem, round: impl FnOnce() -> Result<f64>) -> Result<f64> {
    let before = fs.snapshot().read_bytes.origin;
    let rate = round()?;
    ensure!(fs.snapshot().read_bytes.origin == before, "a warm read went to the origin");
    Ok(rate)
}

fn in_order(size: u64, read: impl Fn(u64, &mut [u8]) -> Result<()>) -> Result<f64> {
    let (mut buffer, mut offset, started) = (vec![1; MIB as usize], 0, Instant::now());
    while offset < size {
        read(offset, &mut buffer)?;
        offset = check(offset, black_box(&buffer))?;
    }
    Ok(size as f64 / started.elapsed().as_secs_f64())
}

fn at_random(threads: usize, read: impl Fn(u64, &mut [u8]) -> Result<()> + Sync) -> Result<f64> {
    let reader = || {
        let (mut buffer, mut bytes, started) = (vec![1; MIB as usize], 0, Instant::now());
        while started.elapsed() < ROUND {
            let offset = fastrand::u64(..MEDIUM_SIZE / MIB) * MIB;
            read(offset, &mut buffer)?;
            bytes += check(offset, black_box(&buffer))? - offset;
        }
        Ok(bytes as f64 / started.elapsed().as_secs_f64())
    };
    thread::scope(|scope| {
        let readers: Vec<_> = (0..threads).map(|_| scope.spawn(reader)).collect();
        readers.into_iter().map(|reader| reader.join().map_err(|_| anyhow!("a reader panicked"))?).sum()
    })
}
