//! `weir records`: prints the records of TFRecord files.

mod input;
mod json;

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::anyhow;
use indicatif::ProgressBar;
use tensorweir::runtime::Bytes;
use tensorweir::runtime::data::RecordBatch;

pub(crate) use input::{InputOptions, batches};
pub(crate) use json::{Item, List};

/// Print TFRecord files as JSON lines, count their records, or unframe them
#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print only the number of records
    #[arg(long, conflicts_with = "raw")]
    count: bool,

    /// Print the payloads end to end, whatever they hold
    #[arg(long)]
    raw: bool,

    #[command(flatten)]
    input: InputOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (session, context, files) = args.input.open()?;
    // A bar would be drawn over the records.
    let progress = if args.count || !io::stdout().is_terminal() {
        crate::session::progress(files.iter().map(|file| file.metadata.size).sum(), "reading")
    } else {
        ProgressBar::hidden()
    };
    let mut out = BufWriter::with_capacity(256 << 10, io::stdout().lock());
    let mut count = 0;
    let result = batches(&files, args.input.on_damage()).iter(&context).try_for_each(|batch| {
        let batch = batch?;
        count += batch.locations.len();
        progress.set_position(session.fs.snapshot().read_bytes.total());
        if args.count { Ok(()) } else { print(&batch, args.raw, &mut out) }
    });
    drop(progress);
    if args.count && result.is_ok() {
        writeln!(out, "{count}")?;
    }
    // The good records go out before any error is reported.
    let flushed = out.flush();
    let damaged = context.snapshot().damaged_records;
    if damaged > 0 {
        crate::logging::print(tracing::Level::WARN, &format!("damaged records skipped: {damaged}"));
    }
    result.and(flushed.map_err(Into::into))
}

fn print(batch: &RecordBatch, raw: bool, out: &mut impl Write) -> anyhow::Result<()> {
    let mut line = Vec::new();
    for (payload, location) in batch.payloads.as_slice::<Bytes>()?.iter().zip(&batch.locations) {
        if raw {
            out.write_all(payload)?;
        } else {
            json::encode(payload, &mut line)
                .map_err(|error| anyhow!("{location}: {error} (--raw and --count take any payload)"))?;
            out.write_all(&line)?;
        }
    }
    Ok(())
}
