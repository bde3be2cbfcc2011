//! `weir ls`: sorted URLs, one a line.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, BufWriter, Write};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use tensorweir::filesystem::{Entry, FileSystem, PARALLEL_LOOKUPS, Result, may_be_glob};
use tokio::sync::mpsc;

use crate::exit::print_url;
use crate::options::ReadOptions;
use crate::session::Session;

/// How many folders are being listed before their turn.
const OPENED_AHEAD: usize = 16;
/// How far each listing may run ahead of the output: about a page.
const QUEUED_ENTRIES: usize = 1024;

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

/// Sorted entries that an argument stands for.
enum Source {
    Listed(Vec<Entry>),
    /// All the files below this folder, which may be too many to hold.
    Tree(String),
}

impl Source {
    /// No URL of the source sorts before this.
    fn start(&self) -> &str {
        match self {
            Self::Listed(entries) => entries.first().map_or("", |entry| &entry.url),
            Self::Tree(url) => url,
        }
    }

    /// Starts to list. A task does that, so that no request runs into its timeout while it waits for its turn.
    fn open(self, fs: &FileSystem) -> mpsc::Receiver<Result<Entry>> {
        let (fs, (sender, entries)) = (fs.clone(), mpsc::channel(QUEUED_ENTRIES));
        tokio::spawn(async move {
            let mut entries = match &self {
                Self::Listed(entries) => stream::iter(entries.iter().cloned().map(Ok)).boxed(),
                Self::Tree(url) => fs.walk(url),
            };
            while let Some(entry) = entries.next().await {
                if sender.send(entry).await.is_err() {
                    break;
                }
            }
        });
        entries
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::start(&args.options)?;
    let (fs, mut out) = (session.fs.inner(), BufWriter::new(io::stdout().lock()));
    session.fs.block_on(async {
        // Every argument first, so that a mistyped one fails before anything is printed.
        let lookups = stream::iter(&args.urls).map(|url| find(fs, url, args.recursive));
        let sources = lookups.buffered(PARALLEL_LOOKUPS).try_concat().await?;
        merge(fs, sources, |entry| print(&mut out, entry, args.long).context("cannot write to stdout")).await
    })?;
    out.flush().context("cannot write to stdout")
}

/// An exact name beats a glob, so a folder called `run[1]` is listed as such.
async fn find(fs: &FileSystem, url: &str, recursive: bool) -> Result<Vec<Source>> {
    let entries = match fs.stat(url).await {
        Ok(metadata) if metadata.is_dir && recursive => return Ok(vec![Source::Tree(url.to_owned())]),
        Ok(metadata) if metadata.is_dir => fs.list(url).await?,
        Ok(_) => fs.expand(url).await?,
        Err(error) if may_be_glob(url, &error) => match fs.glob(url).await? {
            // `expand` has the error for a glob without a match.
            matches if matches.is_empty() => fs.expand(url).await?,
            matches => matches,
        },
        Err(error) => return Err(error),
    };
    let (folders, rest): (Vec<_>, _) =
        entries.into_iter().partition(|entry| recursive && entry.metadata.is_dir);
    Ok(folders.into_iter().map(|folder| Source::Tree(folder.url)).chain([Source::Listed(rest)]).collect())
}

/// Emits the entries of all `sources` in order, each URL once. A source is opened only shortly before its turn,
/// so a thousand folders cost no more memory than a few.
async fn merge(
    fs: &FileSystem,
    mut sources: Vec<Source>,
    mut emit: impl FnMut(&Entry) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    sources.sort_by(|a, b| a.start().cmp(b.start()));
    let mut unopened = sources.into_iter().enumerate();
    let mut upcoming = VecDeque::new();
    // The next entry of each source whose turn has come, with the rest of it, by URL and the source's number.
    let mut heads = BTreeMap::<(String, usize), _>::new();
    let mut last = None;
    loop {
        for (number, source) in unopened.by_ref().take(OPENED_AHEAD - upcoming.len()) {
            upcoming.push_back((source.start().to_owned(), number, source.open(fs)));
        }
        let is_due = |start: &String| heads.first_key_value().is_none_or(|((url, _), _)| start <= url);
        let (number, mut rest) =
            if let Some((_, number, all)) = upcoming.pop_front_if(|(start, ..)| is_due(start)) {
                (number, all)
            } else if let Some(((url, number), (entry, rest))) = heads.pop_first() {
                if last.as_ref() != Some(&url) {
                    emit(&entry)?;
                }
                last = Some(url);
                (number, rest)
            } else {
                return Ok(());
            };
        if let Some(entry) = rest.recv().await.transpose()? {
            heads.insert((entry.url.clone(), number), (entry, rest));
        }
    }
}

fn print(out: &mut impl Write, Entry { url, metadata, .. }: &Entry, long: bool) -> io::Result<()> {
    match (long, metadata.is_dir) {
        (true, true) => write!(out, "{:>14}  ", "-")?,
        (true, false) => write!(out, "{:>14}  ", metadata.size)?,
        (false, _) => {}
    }
    print_url(out, url)
}
