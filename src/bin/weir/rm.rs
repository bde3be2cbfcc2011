//! `weir rm`: deletes files and folders.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream};
use tensorweir::filesystem::{ErrorKind, FileSystem, Result, Selected, display_url};

use crate::exit::{Failures, complain, print_url};
use crate::options::ReadOptions;
use crate::session::Session;
use crate::urls::{last_name, local_path};

const PARALLEL: usize = 16;

/// Delete files, and with -r folders
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir rm s3://data/old.csv
  weir rm -r --dry-run 's3://data/runs/2024-*'")]
pub(crate) struct Args {
    /// Files, folders or globs. Only a name with `*` is a glob; quote it so that the shell leaves it alone
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,

    /// Delete folders with all that is in them
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,

    /// Print what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    options: ReadOptions,
}

/// Something to delete. A key may end in `/` and still be a file.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Doomed {
    url: String,
    is_folder: bool,
}

impl Doomed {
    fn file(url: String) -> Self {
        Self { url, is_folder: false }
    }

    /// Whether deleting this takes `url` with it. A local path can leave a folder by `..` or a symlink.
    fn holds(&self, url: &str) -> bool {
        let real = |path: Option<&Path>| path?.canonicalize().ok();
        let really = |path: &Path| {
            real(path.parent())
                .zip(real(local_path(&self.url).as_deref()))
                .is_some_and(|(at, folder)| at.starts_with(folder))
        };
        self.is_folder && url.starts_with(&self.url) && local_path(url).as_deref().is_none_or(really)
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::start(&args.options)?;
    let (fs, failures) = (session.fs.inner(), Failures::default());
    session.fs.block_on(async {
        let doomed = choose(fs, &args, &failures).await;
        if args.dry_run {
            for doomed in doomed {
                for url in failures.check(contents(fs, doomed).await).unwrap_or_default() {
                    print_url(&mut io::stdout(), &url).context("cannot write to stdout")?;
                }
            }
        } else {
            let (folders, files): (Vec<_>, Vec<_>) = doomed.into_iter().partition(|doomed| doomed.is_folder);
            let refusals = fs.delete_objects(&Vec::from_iter(files.into_iter().map(|file| file.url))).await;
            failures.check(refusals).into_iter().flatten().for_each(|error| failures.report(error));
            let delete = |folder: Doomed| async move { fs.delete_recursively(&folder.url).await };
            let mut outcomes = stream::iter(folders).map(delete).buffer_unordered(PARALLEL);
            while let Some(outcome) = outcomes.next().await {
                failures.check(outcome);
            }
        }
        failures.finish()
    })
}

async fn choose(fs: &FileSystem, args: &Args, failures: &Failures) -> Vec<Doomed> {
    let mut doomed = BTreeSet::new();
    for argument in &args.urls {
        if let Some(link) = as_link(argument) {
            doomed.insert(link);
            continue;
        }
        for found in failures.check(find(fs, argument).await).unwrap_or_default() {
            doomed.extend(match as_link(&found.url) {
                Some(link) => Some(link),
                None if found.metadata.is_dir => failures.check(as_folder(&found.url, args.recursive)),
                None => Some(Doomed::file(found.url)),
            });
        }
    }
    // What lies in a chosen folder goes with it, and sorts right after it.
    let mut outermost = Vec::<Doomed>::new();
    for next in doomed {
        if !outermost.last().is_some_and(|last| last.holds(&next.url)) {
            outermost.push(next);
        }
    }
    outermost
}

/// What `argument` stands for. Without a `*` it is no glob, or `img[1].jpg` would take `img1.jpg` once it is gone.
async fn find(fs: &FileSystem, argument: &str) -> anyhow::Result<Vec<Selected>> {
    let first_wildcard = argument.find(['*', '?', '[', '{', '\\']);
    if !argument.contains('*') {
        return match fs.stat(argument).await {
            Ok(metadata) => Ok(vec![Selected { url: argument.to_owned(), metadata, by_glob: false }]),
            Err(error) if error.kind() == ErrorKind::NotFound && first_wildcard.is_some() => {
                bail!("{error}; rm takes a name without `*` literally")
            }
            Err(error) => Err(error.into()),
        };
    }
    let (mut found, mut links) = (fs.select(argument).await?, BTreeSet::new());
    found.retain(|found| {
        let link = first_wildcard
            .filter(|_| found.by_glob)
            .and_then(|at| link_on_the_way(&found.url, &argument[..at]));
        links.extend(link.map(str::to_owned));
        link.is_none()
    });
    for link in links {
        complain(format_args!("{}: not following this symbolic link", display_url(&link)));
    }
    ensure!(!found.is_empty(), "{}: no file matches", display_url(argument));
    Ok(found)
}

/// The first local symlink among the folders of `url`, apart from those that the user spelt out in `typed`.
fn link_on_the_way<'a>(url: &'a str, typed: &str) -> Option<&'a str> {
    let folders = url.trim_end_matches('/').match_indices('/').map(|(end, _)| &url[..end]);
    folders.skip(typed.matches('/').count()).find(|folder| as_link(folder).is_some())
}

/// A local symlink is deleted itself, whatever it leads to.
fn as_link(url: &str) -> Option<Doomed> {
    let name = url.trim_end_matches('/');
    local_path(name).is_some_and(|path| path.is_symlink()).then(|| Doomed::file(name.to_owned()))
}

fn as_folder(url: &str, recursive: bool) -> anyhow::Result<Doomed> {
    let shown = display_url(url);
    ensure!(recursive, "{shown}: is a folder; pass -r to delete it");
    let is_vague = matches!(last_name(url.trim_end_matches('/')), "" | "." | "..");
    ensure!(local_path(url).is_none() || !is_vague, "{shown}: refusing to delete '/', '.' or '..'");
    Ok(Doomed { url: format!("{}/", url.strip_suffix('/').unwrap_or(url)), is_folder: true })
}

/// The URLs of all that would go.
async fn contents(fs: &FileSystem, doomed: Doomed) -> Result<BTreeSet<String>> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![doomed]);
    while let Some(Doomed { url, is_folder }) = pending.pop() {
        if is_folder && local_path(&url).is_some() {
            // Level by level, because a recursive listing follows symlinks.
            for child in fs.list(&url).await? {
                let link = as_link(&child.url);
                pending.push(link.unwrap_or(Doomed { url: child.url, is_folder: child.metadata.is_dir }));
            }
        } else if is_folder {
            found.extend(fs.list_recursive(&url).await?.into_iter().map(|file| file.url));
        }
        found.insert(url);
    }
    Ok(found)
}
