//! `weir sync`: makes one folder hold what another does, by copying only what differs.

mod compare;
mod matches;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;

use anyhow::{Context as _, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use tensorweir::filesystem::{ErrorKind, FileSystem, Metadata, PathFilter, display_url, format_size};

use self::matches::Matches;
use crate::cp::place::Place;
use crate::cp::plan::Job;
use crate::cp::transfer::{Transfer, with_cleanup};
use crate::exit::{Failures, Usage, note};
use crate::options::ReadOptions;
use crate::session::{self, Session};
use crate::signals::interruptible;
use crate::urls::local_path;

/// Copy the files that differ from one folder to another, between any two stores
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir sync checkpoints s3://runs/7/checkpoints
  weir sync gs://data/fashion s3://data/fashion --delete --exclude '*.tmp' --dry-run

If it is stopped, the next run goes on with the files that are left.")]
pub(crate) struct Args {
    /// The folder whose files are copied
    source: String,

    /// The folder that gets them
    target: String,

    /// Also delete the target's files that the source does not have
    #[arg(long)]
    delete: bool,

    /// Print what would be copied and deleted, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Only the files that match, on both sides; repeat it for more. Without a `/` it matches at any depth
    #[arg(long, value_name = "GLOB")]
    include: Vec<String>,

    /// Leave the files that match alone, on both sides. It wins over --include
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,

    /// How many files to copy at once
    #[arg(short, long, value_name = "N", default_value = "32")]
    jobs: NonZeroUsize,

    #[command(flatten)]
    options: ReadOptions,
}

/// By their paths below the folder.
type Files = BTreeMap<String, Metadata>;

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::start(&args.options)?;
    let (fs, failures) = (session.fs.inner(), Failures::default());
    let [source, target] =
        [&args.source, &args.target].map(|url| format!("{}/", url.strip_suffix('/').unwrap_or(url)));
    // An unset variable in a script must not come to mean the root.
    ensure!(
        !args.source.is_empty() && !args.target.is_empty(),
        Usage("SOURCE and TARGET must not be empty".into())
    );
    let (shown_source, shown_target) = (display_url(&source), display_url(&target));
    ensure!(
        !Place::of(&source).contains(&target) && !Place::of(&target).contains(&source),
        "{shown_source} and {shown_target} are the same folder, or one lies in the other"
    );
    let (include, exclude) = (PathFilter::new(&args.include)?, PathFilter::new(&args.exclude)?);
    let is_chosen = |path: &str| (args.include.is_empty() || include.matches(path)) && !exclude.matches(path);

    session.fs.block_on(async {
        // Nothing is changed before both listings are whole.
        let (wanted, present) =
            tokio::try_join!(list(fs, &source, &is_chosen), list(fs, &target, &is_chosen))?;
        let wanted = wanted.with_context(|| format!("{shown_source}: not found, or not a folder"))?;
        let matches = Matches::open(fs, &source, &target, !args.dry_run)?;
        let sync = Sync { fs, args: &args, source: &source, target: &target, matches, failures: &failures };
        interruptible(sync.run(&wanted, &present.unwrap_or_default())).await??;
        failures.finish()
    })
}

/// The chosen files below `folder`, or `None` if there is no such folder.
async fn list(
    fs: &FileSystem,
    folder: &str,
    is_chosen: &impl Fn(&str) -> bool,
) -> anyhow::Result<Option<Files>> {
    let (mut files, mut entries, mut has_begun) = (Files::new(), fs.walk(folder), false);
    loop {
        match entries.try_next().await {
            Ok(Some(entry)) => {
                let path = entry
                    .url
                    .strip_prefix(folder)
                    .with_context(|| format!("{}: is a file", display_url(&entry.url)))?;
                files.extend(is_chosen(path).then(|| (path.to_owned(), entry.metadata)));
                has_begun = true;
            }
            Ok(None) => return Ok(Some(files)),
            Err(error) if error.kind() == ErrorKind::NotFound && !has_begun => return Ok(None),
            Err(error) => return Err(error.into()),
        }
    }
}

struct Sync<'a> {
    fs: &'a FileSystem,
    args: &'a Args,
    /// Both end in `/`.
    source: &'a str,
    target: &'a str,
    matches: Matches,
    failures: &'a Failures,
}

impl Sync<'_> {
    async fn run<'a>(&self, wanted: &'a Files, present: &Files) -> anyhow::Result<()> {
        let compare = |(path, file): (&'a String, &'a Metadata)| async move {
            (!self.is_same(path, file, present.get(path)).await).then_some((path, file))
        };
        let compared = stream::iter(wanted).map(compare).buffered(self.args.jobs.get());
        let differing: Vec<(&String, &Metadata)> = compared.filter_map(async |file| file).collect().await;
        let plan = |&(path, file): &(&String, &Metadata)| {
            self.failures.check(Job::into_folder(&[self.source, path].concat(), self.target, path, file.size))
        };
        let copies: Vec<_> = differing.iter().filter_map(|file| Some((*file, plan(file)?))).collect();
        let extra = present.keys().filter(|path| self.args.delete && !wanted.contains_key(*path));
        let (in_the_way, extra): (Vec<_>, Vec<_>) =
            extra.filter(|path| self.may_delete(path)).partition(|path| blocks(path, wanted));

        if self.args.dry_run {
            copies.iter().try_for_each(|(_, job)| job.print())?;
            for path in in_the_way.iter().chain(&extra) {
                writeln!(io::stdout(), "delete {}", display_url(&[self.target, path].concat()))
                    .context("cannot write to stdout")?;
            }
            return Ok(());
        }
        let mut deleted = self.delete(&in_the_way).await?;
        let progress =
            session::progress(copies.iter().fold(0, |sum, (_, job)| job.size.saturating_add(sum)), "sync");
        let (mut files, mut bytes) = (0, 0);
        let copy = async |((path, file), job): &((&String, &Metadata), Job)| {
            self.copy(path, file, job, &progress).await
        };
        let copied =
            stream::iter(&copies).map(copy).buffer_unordered(self.args.jobs.get()).for_each(|size| {
                (files, bytes) = (files + usize::from(size.is_some()), bytes + size.unwrap_or(0));
                async {}
            });
        with_cleanup(self.fs, copied).await;
        progress.finish_and_clear();
        deleted += self.delete(&extra).await?;
        self.matches.finish(self.args.include.is_empty() && self.args.exclude.is_empty());
        let same = wanted.len() - differing.len();
        note(format_args!(
            "Copied {files} ({}), deleted {deleted}, already the same {same}",
            format_size(bytes)
        ));
        Ok(())
    }

    async fn is_same(&self, path: &str, wanted: &Metadata, present: Option<&Metadata>) -> bool {
        let Some(present) = present.filter(|present| present.size == wanted.size) else { return false };
        if self.matches.has(path, wanted, present) {
            return true;
        }
        let urls = [self.source, self.target].map(|folder| [folder, path].concat());
        let is_same = compare::is_same([(&urls[0], wanted), (&urls[1], present)]).await;
        if is_same {
            self.matches.add(path, wanted, present);
        }
        is_same
    }

    /// Gives the size of the copy, unless it failed.
    async fn copy(&self, path: &str, listed: &Metadata, job: &Job, progress: &ProgressBar) -> Option<u64> {
        let copied = Transfer { fs: self.fs, progress }.copy(job).await;
        let (read, written) =
            copied.map_err(|error| progress.suspend(|| self.failures.report(error))).ok()?;
        self.matches.add(path, read.as_ref().unwrap_or(listed), &written);
        Some(written.size)
    }

    /// A local listing follows links, and what one leads to outside the target is not the target's to lose.
    fn may_delete(&self, path: &str) -> bool {
        let folder = &path[..path.rfind('/').map_or(0, |slash| slash + 1)];
        local_path(self.target).is_none() || Place::of(self.target).contains(&[self.target, folder].concat())
    }

    /// Gives how many went. Local folders go with their last file, as a bucket's do.
    async fn delete(&self, paths: &[&String]) -> anyhow::Result<usize> {
        let urls: Vec<_> = paths.iter().map(|path| [self.target, path].concat()).collect();
        let refusals = self.fs.delete_objects(&urls).await?;
        refusals.iter().for_each(|error| self.failures.report(error));
        for path in paths {
            let mut folders =
                path.rmatch_indices('/').map(|(slash, _)| [self.target, &path[..slash]].concat());
            _ = folders.try_for_each(|folder| std::fs::remove_dir(local_path(&folder)?).ok());
        }
        Ok(urls.len() - refusals.len())
    }
}

/// Whether a file at `path` stands where one of the `wanted` needs a folder, or in a folder that is to be a file.
fn blocks(path: &str, wanted: &Files) -> bool {
    let folder = format!("{path}/");
    wanted.range(folder.clone()..).next().is_some_and(|(below, _)| below.starts_with(&folder))
        || path.match_indices('/').any(|(slash, _)| wanted.contains_key(&path[..slash]))
}
