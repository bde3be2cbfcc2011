//! `weir cache`: looks after the folder of a disk cache.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use serde_json::json;
use tensorweir::cache::{CacheDir, CacheDirStats};
use tensorweir::filesystem::format_size;

use crate::session::progress;

/// Show, check or empty a disk cache, even while it is in use
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir cache stats --cache-dir /mnt/nvme/weir
  WEIR_CACHE_DIR=/mnt/nvme/weir weir cache verify")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Count the blocks and the space that they take
    Stats {
        #[command(flatten)]
        folder: Folder,

        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Check every block and remove the damaged ones; exits with 1 if there were any
    Verify(Folder),
    /// Remove every block, and no other file
    Clear(Folder),
}

#[derive(Debug, clap::Args)]
struct Folder {
    /// The cache's folder
    #[arg(long, value_name = "DIR")]
    cache_dir: PathBuf,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let (Action::Stats { folder, .. } | Action::Verify(folder) | Action::Clear(folder)) = &args.action;
    let dir = CacheDir::open(&folder.cache_dir)?;
    let report = match args.action {
        Action::Stats { json, .. } => describe(&dir.stats()?, json),
        Action::Verify(_) => verify(&dir)?,
        Action::Clear(_) => format!("Blocks removed: {}", dir.clear()?),
    };
    writeln!(io::stdout(), "{report}").context("cannot write to stdout")
}

fn describe(stats: &CacheDirStats, as_json: bool) -> String {
    let show = |time: SystemTime| humantime::format_rfc3339_seconds(time).to_string();
    let (oldest, newest) = (stats.oldest_read.map(show), stats.newest_read.map(show));
    if as_json {
        let CacheDirStats { blocks, used_bytes, .. } = stats;
        return json!({"blocks": blocks, "used_bytes": used_bytes, "oldest_read": oldest, "newest_read": newest})
            .to_string();
    }
    let reads = oldest.zip(newest).map(|(oldest, newest)| format!("\nLast read: {oldest} to {newest}"));
    let space = format_size(stats.used_bytes);
    format!("Blocks:    {}\nSpace:     {space}{}", stats.blocks, reads.unwrap_or_default())
}

fn verify(dir: &CacheDir) -> anyhow::Result<String> {
    let (bar, mut checked) = (progress(dir.stats()?.used_bytes, "verify"), 0_u64);
    let damaged = dir.verify(|bytes| {
        checked += 1;
        bar.inc(bytes);
    })?;
    ensure!(damaged == 0, "{damaged} of {checked} blocks were damaged, and are removed");
    Ok(format!("Blocks checked: {checked}, none damaged"))
}
