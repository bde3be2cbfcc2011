//! `weir cat`: an object's bytes on stdout.

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, ensure};
use futures::TryStreamExt;
use indicatif::ProgressBar;
use tensorweir::filesystem::{display_url, parse_size};

use crate::options::ReadOptions;
use crate::session::{self, Session};

/// Write a file, or a part of it, to stdout
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir cat s3://data/labels.csv
  weir cat s3://data/train-0.tfrecord --offset 1MiB --length 64 | xxd")]
pub(crate) struct Args {
    /// The file: a URL or a local path, taken as typed
    url: String,

    /// Start at this byte; past the end there is nothing to write
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "0")]
    offset: u64,

    /// Write at most this many bytes [default: all that follow]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    length: Option<u64>,

    #[command(flatten)]
    options: ReadOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::start(&args.options)?;
    let wanted = args.offset..args.offset.saturating_add(args.length.unwrap_or(u64::MAX));
    let file = session.fs.block_on(session.fs.inner().open_for(&args.url, Some(wanted.clone())))?;
    // An empty object may be a folder's marker.
    ensure!(file.size() > 0 || !session.fs.is_dir(&args.url)?, "{}: is a directory", display_url(&args.url));
    let end = wanted.end.min(file.size());
    let start = args.offset.min(end);

    let mut out = binary_stdout().context("cannot write to stdout")?;
    // On one terminal, a bar would be drawn into the file's text.
    let progress =
        if out.is_terminal() { ProgressBar::hidden() } else { session::progress(end - start, "cat") };
    let mut chunks = session.fs.block_on(async { file.stream_once(start..end) });
    while let Some(chunk) = session.fs.block_on(chunks.try_next())? {
        out.write_all(&chunk).context("cannot write to stdout")?;
        progress.inc(chunk.len() as u64);
    }
    out.flush().context("cannot write to stdout")
}

/// Stdout without its line buffer, which would search each block for a newline and write it in two parts.
#[cfg(target_os = "linux")]
fn binary_stdout() -> io::Result<std::fs::File> {
    use std::os::fd::{AsFd, AsRawFd};

    /// The most that Linux allows by default. In its usual 64 KiB, both ends keep waking each other.
    const PIPE_SIZE: libc::c_int = 1 << 20;

    let out = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: the descriptor is open, and the command takes an integer. It fails harmlessly on all but pipes.
    unsafe { libc::fcntl(out.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_SIZE) };
    Ok(out.into())
}

#[cfg(not(target_os = "linux"))]
fn binary_stdout() -> io::Result<io::StdoutLock<'static>> {
    Ok(io::stdout().lock())
}
