//! `weir lock`: records a dataset's files and versions, and says what has changed since.

use std::io::{self, BufWriter, Write};

use anyhow::{Context, ensure};
use tensorweir::filesystem::{Change, Lock, format_size};

use crate::exit::{note, print_url};
use crate::options::ReadOptions;
use crate::session::Session;

/// Record which files a dataset has and their versions, so that `--lock` reads exactly those
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir lock s3://data/train/ -o data.lock
  weir lock --check data.lock
  weir lock --diff old.lock new.lock
  weir mount s3://data/train /mnt/train --lock data.lock

--check and --diff print the files that were added, changed or removed, and exit with 1 if there are any.")]
#[command(group = clap::ArgGroup::new("task").required(true).args(["urls", "check", "diff"]))]
pub(crate) struct Args {
    /// Files, folders or globs; quote a glob so that the shell leaves it alone
    #[arg(value_name = "URL", requires = "output")]
    urls: Vec<String>,

    /// Where the lock goes: a path or a URL, compressed if it ends in .gz or .zst
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["check", "diff"])]
    output: Option<String>,

    /// Compare this lock with what its sources hold now
    #[arg(long, value_name = "FILE")]
    check: Option<String>,

    /// Compare two locks
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"])]
    diff: Vec<String>,

    #[command(flatten)]
    options: ReadOptions,
}

pub(crate) fn run(mut args: Args) -> anyhow::Result<()> {
    // WEIR_LOCK may well name the very file that is to be made.
    (args.options.cache.lock, args.options.cache.ignores_sources_locks) = (None, true);
    let session = Session::start(&args.options)?;
    let fs = session.fs.inner();
    session.fs.block_on(async {
        if let [old, new] = &args.diff[..] {
            return print_changes(&fs.read_lock(old).await?, &fs.read_lock(new).await?);
        }
        if let Some(url) = &args.check {
            let lock = fs.read_lock(url).await?;
            return print_changes(&lock, &fs.leave_out(fs.remake_lock(&lock).await?, url)?);
        }
        let output = args.output.as_deref().context("--output is missing")?;
        let lock = fs.leave_out(fs.make_lock(&args.urls).await?, output)?;
        fs.write_lock(&lock, output).await?;
        let (size, with_ids) = lock.files().fold((0_u64, 0), |(size, with_ids), file| {
            (
                size.saturating_add(file.metadata.size),
                with_ids + usize::from(file.metadata.version_id.is_some()),
            )
        });
        let (files, size) = (lock.file_count(), format_size(size));
        note(format_args!("Files: {files}, {size}; with a version id: {with_ids}; sha256 {}", lock.digest()));
        Ok(())
    })
}

fn print_changes(old: &Lock, new: &Lock) -> anyhow::Result<()> {
    let (mut out, mut count) = (BufWriter::new(io::stdout().lock()), 0);
    // Any line means failure already, so a closed pipe must not turn that into success.
    let _ = old.changes(new).try_for_each(|(change, url)| {
        count += 1;
        let word = match change {
            Change::Added => "added",
            Change::Changed => "changed",
            Change::Removed => "removed",
        };
        write!(out, "{word:<8}")?;
        print_url(&mut out, &url)
    });
    drop(out);
    ensure!(count == 0, "the files differ");
    Ok(())
}
