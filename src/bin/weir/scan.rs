//! `weir scan`: reads TFRecords into tensors, checks them and summarizes each feature.

mod features;
mod stats;
mod table;

use std::fmt;
use std::io::{self, Write};
use std::time::Instant;

use serde::Serialize;
use tensorweir::filesystem::{Entry, format_size};
use tensorweir::runtime::Context;
use tensorweir::runtime::tfrecord::OnDamage;

use crate::records::{InputOptions, batches};
use crate::session::{self, Session};
use features::Features;

/// Read TFRecords into tensors, check them and summarize each feature
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many times to read the files
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,

    /// Print one line of JSON for each epoch
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    input: InputOptions,
}

/// What one pass over the files found, and what it cost.
#[derive(Debug, Serialize)]
pub(crate) struct Epoch {
    pub(crate) epoch: u32,
    pub(crate) files: usize,
    pub(crate) records: u64,
    pub(crate) damaged: u64,
    /// Bytes of the files as they are stored.
    pub(crate) bytes: u64,
    pub(crate) origin_bytes: u64,
    pub(crate) seconds: f64,
    #[serde(flatten)]
    pub(crate) features: Features,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (session, context, files) = args.input.open()?;
    let mut out = io::stdout();
    for number in 1..=args.epochs {
        let epoch = epoch(&session, &context, &files, args.input.on_damage(), number)?;
        if args.json {
            writeln!(out, "{}", serde_json::to_string(&epoch)?)?;
        } else {
            writeln!(out, "{epoch}")?;
            if number == args.epochs {
                table::write(&epoch.features, &mut out)?;
            }
        }
    }
    Ok(())
}

/// Reads `files` once. `context` must read through the session's filesystem.
pub(crate) fn epoch(
    session: &Session,
    context: &Context,
    files: &[Entry],
    on_damage: OnDamage,
    number: u32,
) -> anyhow::Result<Epoch> {
    let (started, before) = (Instant::now(), session.fs.snapshot());
    let damaged_before = context.snapshot().damaged_records;
    let progress =
        session::progress(files.iter().map(|file| file.metadata.size).sum(), format!("epoch {number}"));
    let (mut features, mut records, mut steps) = (Features::default(), 0, 0);
    for batch in batches(files, on_damage).iter(context) {
        let batch = batch?;
        let _step = context.step();
        steps += 1;
        features.add(context, &batch)?;
        records += batch.locations.len() as u64;
        progress.set_position(session.fs.snapshot().read_bytes.total() - before.read_bytes.total());
    }
    context.job().epoch(steps);
    let after = session.fs.snapshot();
    Ok(Epoch {
        epoch: number,
        files: files.len(),
        records,
        damaged: context.snapshot().damaged_records - damaged_before,
        bytes: after.read_bytes.total() - before.read_bytes.total(),
        origin_bytes: after.origin_bytes - before.origin_bytes,
        seconds: started.elapsed().as_secs_f64(),
        features,
    })
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { epoch, records, seconds, .. } = self;
        let [read, rate, origin] =
            [self.bytes, (self.bytes as f64 / seconds) as u64, self.origin_bytes].map(format_size);
        write!(
            f,
            "epoch {epoch}: {records} records, {read} in {seconds:.3} s ({rate}/s), {origin} from the origin"
        )?;
        if self.damaged > 0 {
            write!(f, "; damaged records skipped: {}", self.damaged)?;
        }
        Ok(())
    }
}
