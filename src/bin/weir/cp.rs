//! `weir cp`: copies files between any two schemes.

pub(crate) mod place;
pub(crate) mod plan;
pub(crate) mod transfer;

use std::num::NonZeroUsize;

use futures::{StreamExt, stream};

use self::transfer::Transfer;
use crate::exit::Failures;
use crate::options::ReadOptions;
use crate::session::{self, Session};
use crate::signals::interruptible;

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

    /// Print what would be copied, and copy nothing
    #[arg(long)]
    dry_run: bool,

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
        if args.dry_run {
            jobs.iter().try_for_each(plan::Job::print)?;
            return failures.finish();
        }
        let progress = session::progress(jobs.iter().fold(0, |sum, job| job.size.saturating_add(sum)), "cp");
        let transfer = Transfer { fs, progress: &progress };
        let copy = async |job| {
            if let Err(error) = transfer.copy(&job).await {
                progress.suspend(|| failures.report(error));
            }
        };
        let copies = stream::iter(jobs).for_each_concurrent(args.jobs.get(), copy);
        interruptible(transfer::with_cleanup(fs, copies)).await?;
        failures.finish()
    })
}
