//! Which file goes where.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::path::{Component, Path};

use anyhow::{Context as _, bail, ensure};
use futures::StreamExt;
use tensorweir::filesystem::{
    Entry, ErrorKind, FileSystem, PARALLEL_LOOKUPS, Selected, decode_path, display_url,
};

use super::Args;
use super::place::Place;
use crate::exit::Failures;
use crate::urls::{last_name, local_path};

/// One file to copy.
pub(crate) struct Job {
    pub(crate) from: String,
    pub(crate) to: String,
    pub(crate) size: u64,
}

impl Job {
    /// A copy to `name` inside the folder `target`.
    pub(crate) fn into_folder(from: &str, target: &str, name: &str, size: u64) -> anyhow::Result<Self> {
        let (source, shown) = (display_url(from), display_url(target));
        ensure!(
            stays_inside(name, local_path(target).is_some()),
            "{source}: {name:?} cannot be the name of a file inside {shown}"
        );
        let to = format!("{}/{name}", target.strip_suffix('/').unwrap_or(target));
        let is_storable = local_path(&to).is_some() || decode_path(&to).to_str().is_some();
        ensure!(is_storable, "{source}: its name is not UTF-8, which {shown} cannot hold");
        Ok(Self { from: from.to_owned(), to, size })
    }

    pub(crate) fn print(&self) -> anyhow::Result<()> {
        writeln!(io::stdout(), "copy {} {}", display_url(&self.from), display_url(&self.to))
            .context("cannot write to stdout")
    }
}

/// Every copy that can be made. Those that cannot are reported to `failures`.
pub(super) async fn make(fs: &FileSystem, args: &Args, failures: &Failures) -> anyhow::Result<Vec<Job>> {
    let target = Target::look_up(fs, args).await?;
    let mut wanted = Vec::new();
    let sources = fs.select_each(&args.sources);
    let mut planned = sources.map(async |source| target.jobs(fs, source?).await).buffered(PARALLEL_LOOKUPS);
    while let Some(jobs) = planned.next().await {
        let jobs = failures.check(jobs).unwrap_or_default();
        wanted.extend(jobs.into_iter().filter_map(|job| failures.check(job)));
    }
    Ok(without_clashes(wanted, failures))
}

/// The jobs that overwrite neither a source nor an earlier job's copy.
fn without_clashes(wanted: Vec<Job>, failures: &Failures) -> Vec<Job> {
    let sources: HashSet<Place> = wanted.iter().map(|job| Place::of(&job.from)).collect();
    let (mut jobs, mut copied_from) = (Vec::new(), HashMap::<Place, String>::new());
    for job in wanted {
        let (place, from, to) = (Place::of(&job.to), display_url(&job.from), display_url(&job.to));
        let clash = match copied_from.get(&place) {
            Some(first) if Place::of(first) == Place::of(&job.from) => continue,
            Some(first) => Some(format!("{from}: {to} is the copy of {}", display_url(first))),
            None if !sources.contains(&place) => None,
            None if place == Place::of(&job.from) => Some(format!("{from} and {to} are the same file")),
            None => Some(format!("{from}: refusing to overwrite {to}, which is itself being copied")),
        };
        drop((from, to));
        if let Some(clash) = clash {
            failures.report(clash);
            continue;
        }
        copied_from.insert(place, job.from.clone());
        jobs.push(job);
    }
    jobs
}

struct Target<'a> {
    args: &'a Args,
    url: &'a str,
    is_folder: bool,
    is_file: bool,
}

impl<'a> Target<'a> {
    async fn look_up(fs: &FileSystem, args: &'a Args) -> anyhow::Result<Self> {
        let is_dir = match fs.stat(&args.target).await {
            Ok(metadata) => Some(metadata.is_dir),
            // Who may only write cannot look.
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => None,
            Err(error) => return Err(error.into()),
        };
        Ok(Self { args, url: &args.target, is_folder: is_dir == Some(true), is_file: is_dir == Some(false) })
    }

    async fn jobs(&self, fs: &FileSystem, source: Selected) -> anyhow::Result<Vec<anyhow::Result<Job>>> {
        let Selected { url, metadata, by_glob } = source;
        let name = last_name(&url);
        let keeps_name = self.is_folder || by_glob || self.args.sources.len() > 1;
        if !metadata.is_dir {
            let name = (keeps_name || self.url.ends_with('/')).then_some(name);
            return Ok(vec![self.job(&url, name, metadata.size)]);
        }
        ensure!(self.args.recursive, "{}: is a folder; pass -r to copy it", display_url(&url));
        ensure!(!self.is_file, "{}: is not a folder", display_url(self.url));
        let means_contents = !by_glob && (url.ends_with('/') || matches!(name, "" | "." | ".."));
        let parent = if keeps_name && !means_contents { format!("{name}/") } else { String::new() };
        let copy = format!("{}/{parent}", self.url.strip_suffix('/').unwrap_or(self.url));
        ensure!(
            !Place::of(&url).contains(&copy),
            "{}: cannot copy a folder into itself, {}",
            display_url(&url),
            display_url(&copy)
        );
        let start = url.strip_suffix('/').unwrap_or(&url).len() + 1;
        let files = fs.list_recursive(&url).await?;
        let job = |file: &Entry| {
            let name = [&parent, file.url.get(start..).unwrap_or_default()].concat();
            self.job(&file.url, Some(&name), file.metadata.size)
        };
        Ok(files.iter().map(job).collect())
    }

    /// A copy to `name` inside the target, or without one to the target itself.
    fn job(&self, from: &str, name: Option<&str>, size: u64) -> anyhow::Result<Job> {
        match name {
            None => Ok(Job { from: from.to_owned(), to: self.url.to_owned(), size }),
            Some(_) if self.is_file => {
                bail!("{}: {} is not a folder", display_url(from), display_url(self.url))
            }
            Some(name) => Job::into_folder(from, self.url, name, size),
        }
    }
}

/// Keys come from servers, and may hold what a path would take as a step elsewhere.
fn stays_inside(name: &str, is_local: bool) -> bool {
    let is_plain = |segment: &str| {
        let mut parts = Path::new(segment).components();
        matches!((parts.next(), parts.next()), (Some(Component::Normal(_)), None))
    };
    !name.is_empty()
        && name.split('/').all(|segment| if is_local { is_plain(segment) } else { segment != ".." })
}
