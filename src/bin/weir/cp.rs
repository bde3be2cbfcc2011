//! `weir cp`: copies files between any two schemes.

mod plan;
mod transfer;

use std::num::NonZeroUsize;
use std::pin::pin;

use anyhow::bail;
use futures::{FutureExt, StreamExt, stream};

use self::transfer::Transfer;
use crate::exit::{Failures, note};
use crate::options::ReadOptions;
use crate::session::{self, Session};
use crate::signals::stop_requested;

/// Copy files, and with -r folders, between any two stores
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir cp model.bin s3://models/run-7/
  weir cp 's3://data/train-*' shards/
  weir cp -r gs://data/fashion s3://data/fashion")]
pub(crate) struct Args {
    /// Files, folders or globs; quote a glob so that the shell leaves it alone
    #[arg(required = true, value_name = "SOURCE")]
    sources: Vec<String>,

    /// The name of the copy, or the folder to copy into
    target: String,

    /// Copy folders with all the files in them
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,

    /// How many files to copy at once
    #[arg(short, long, value_name = "N", default_value = "8")]
    jobs: NonZeroUsize,

    #[command(flatten)]
    options: ReadOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::start(&args.options)?;
    let (fs, failures) = (session.fs.inner(), Failures::default());
    session.fs.block_on(async {
        let jobs = plan::make(fs, &args, &failures).await?;
        let progress = session::progress(jobs.iter().fold(0, |sum, job| job.size.saturating_add(sum)), "cp");
        let stop = stop_requested()?.boxed().shared();
        let transfer = Transfer { fs, progress: &progress, stop: stop.clone() };

        let copy = async |job| match transfer.copy(&job).await {
            Err(error) if stop.peek().is_none() => progress.suspend(|| failures.report(error)),
            _ => {}
        };
        let jobs = stream::iter(jobs).take_until(stop.clone());
        let mut copying = pin!(jobs.for_each_concurrent(args.jobs.get(), copy));
        tokio::select! {
            biased;
            () = stop.clone() => {}
            () = &mut copying => if stop.peek().is_none() {
                return failures.finish();
            }
        }
        // The copies are not dropped: each has yet to remove its upload or temporary file.
        let insisted = stop_requested()?;
        progress.suspend(|| note(format_args!("Cleaning up. Interrupt again to quit at once.")));
        tokio::select! {
            () = copying => bail!("interrupted"),
            () = insisted => bail!("interrupted; unfinished uploads or temporary files may remain"),
        }
    })
}
