//! A job with one slow stage in its input pipeline, and a dashboard that finds it.
//!
//! ```sh
//! cargo run --example slow_stage -- 1 3        # THREADS EPOCHS: the stage waits for a service
//! cargo run --example slow_stage -- 4 3        # the same with four calls at once
//! cargo run --example slow_stage -- 1 3 cpu    # the stage computes instead
//! ```
//!
//! It prints a line of JSON for each epoch, and then one with the diagnosis.

use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::hint::black_box;
use std::io::BufWriter;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde_json::json;
use tensorweir::dashboard::Dashboard;
use tensorweir::filesystem::{FileSystem, blocking};
use tensorweir::runtime::tfrecord::{Record, RecordWriter};
use tensorweir::runtime::{Context, Dataset, Result, Tensor};

const RECORDS: usize = 400;
const BATCH: usize = 4;
const SERVICE_CALL: Duration = Duration::from_millis(10);
const HASH_ROUNDS: u32 = 50_000;
const ACCELERATOR_STEP: Duration = Duration::from_millis(8);

fn main() -> anyhow::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (threads, epochs, tokenize): (usize, u32, Tokenizer) = match &arguments[..] {
        [threads, epochs] => (threads.parse()?, epochs.parse()?, ask_service),
        [threads, epochs, mode] if mode == "cpu" => (threads.parse()?, epochs.parse()?, compute),
        _ => bail!("usage: slow_stage THREADS EPOCHS [cpu]"),
    };

    let dashboard = Dashboard::builder().sample_interval(Duration::from_millis(100));
    let dashboard = dashboard.start("127.0.0.1:0".parse()?)?;
    eprintln!("Dashboard: {}", dashboard.url());

    let folder = tempfile::tempdir()?;
    let shard = folder.path().join("sentences.tfrecord");
    write_sentences(&shard)?;
    let fs = blocking::FileSystem::new(FileSystem::builder().build()?)?;
    let cx = Context::builder().filesystem(fs).build()?;

    let records = Dataset::files([shard.to_string_lossy()]).records();
    let tokens = if threads == 1 { records.map(tokenize) } else { records.parallel_map(threads, tokenize) };
    let batches = tokens.batch(BATCH).prefetch(2).named("train");

    for epoch in 1..=epochs {
        let (started, mut steps) = (Instant::now(), 0);
        for batch in batches.iter(&cx) {
            let _step = cx.step();
            black_box(batch?);
            thread::sleep(ACCELERATOR_STEP); // Where a real job would wait for its GPU.
            steps += 1;
        }
        cx.job().epoch(steps);
        println!("{}", json!({ "epoch": epoch, "seconds": started.elapsed().as_secs_f64() }));
    }
    println!("{}", serde_json::to_string(&dashboard.recording().diagnosis())?);
    Ok(())
}

type Tokenizer = fn(&Context, Record) -> Result<Tensor>;

/// Stands for a blocking call to a tokenizer service: more threads help even on one core.
fn ask_service(_: &Context, record: Record) -> Result<Tensor> {
    thread::sleep(SERVICE_CALL);
    Ok(Tensor::scalar(record.payload.len() as i64))
}

/// Keeps a core busy: more threads help only while there are cores for them.
fn compute(_: &Context, record: Record) -> Result<Tensor> {
    let mut hasher = DefaultHasher::new();
    for _ in 0..HASH_ROUNDS {
        black_box(&record.payload).hash(&mut hasher);
    }
    Ok(Tensor::scalar(hasher.finish().cast_signed()))
}

fn write_sentences(path: &Path) -> anyhow::Result<()> {
    let mut writer = RecordWriter::new(BufWriter::new(File::create(path)?));
    for number in 0..RECORDS {
        writer.write(format!("This is sentence number {number}.").as_bytes())?;
    }
    writer.finish()?.into_inner()?;
    Ok(())
}
