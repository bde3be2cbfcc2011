//! `weir ls`: sorted URLs, one a line.

use std::io::{self, BufWriter, Write};

use anyhow::Context;
use tensorweir::filesystem::{Entry, Result, blocking, may_be_glob};

use crate::exit::print_url;
use crate::options::ReadOptions;
use crate::session::Session;

/// List files, folders' contents and globs' matches as sorted URLs
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir ls s3://data/fashion/
  weir ls --long 's3://data/fashion/train-*'")]
pub(crate) struct Args {
    /// Files, folders or globs; quote a glob so that the shell leaves it alone
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,

    /// List every file below a folder
    #[arg(short, long)]
    recursive: bool,

    /// Put each file's size in bytes before its URL
    #[arg(short, long)]
    long: bool,

    #[command(flatten)]
    options: ReadOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::start(&args.options)?;
    let mut entries = Vec::new();
    for url in &args.urls {
        entries.extend(find(&session.fs, url, args.recursive)?);
    }
    entries.sort_by(|a, b| a.url.cmp(&b.url));
    entries.dedup_by(|a, b| a.url == b.url);
    print(&entries, args.long).context("cannot write to stdout")
}

/// An exact name beats a glob, so a folder called `run[1]` is listed as such.
fn find(fs: &blocking::FileSystem, url: &str, recursive: bool) -> Result<Vec<Entry>> {
    let contents = |folder: &str| if recursive { fs.list_recursive(folder) } else { fs.list(folder) };
    match fs.stat(url) {
        Ok(metadata) if metadata.is_dir => return contents(url),
        Ok(_) => return fs.expand(url),
        Err(error) if may_be_glob(url, &error) => {}
        Err(error) => return Err(error),
    }
    let mut found = Vec::new();
    for entry in fs.glob(url)? {
        if recursive && entry.metadata.is_dir {
            found.extend(contents(&entry.url)?);
        } else {
            found.push(entry);
        }
    }
    // `expand` has the error for a glob without a match.
    if found.is_empty() { fs.expand(url) } else { Ok(found) }
}

fn print(entries: &[Entry], long: bool) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    for Entry { url, metadata, .. } in entries {
        match (long, metadata.is_dir) {
            (true, true) => write!(out, "{:>14}  ", "-")?,
            (true, false) => write!(out, "{:>14}  ", metadata.size)?,
            (false, _) => {}
        }
        print_url(&mut out, url)?;
    }
    out.flush()
}
