//! `weir stat`: what the origin says about files, without reading them.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use futures::StreamExt;
use serde_json::{Value, json};
use tensorweir::filesystem::{FileSystem, PARALLEL_LOOKUPS, Result, Selected, decode_path};

use crate::exit::{Failures, one_line};
use crate::options::ReadOptions;
use crate::session::Session;

/// Show the size, time, ETag and attributes of files
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  weir stat s3://data/labels.csv
  weir stat --json 's3://data/train-*' | jq .size")]
pub(crate) struct Args {
    /// Files, folders or globs; quote a glob so that the shell leaves it alone
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,

    /// Print one JSON object a line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    options: ReadOptions,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let session = Session::start(&args.options)?;
    let (fs, failures, mut out) = (session.fs.inner(), Failures::default(), io::stdout().lock());
    session.fs.block_on(async {
        let found = fs.select_each(&args.urls);
        let mut facts = found.map(async |found| describe(fs, found?).await).buffered(PARALLEL_LOOKUPS);
        while let Some(outcome) = facts.next().await {
            let Some(facts) = failures.check(outcome) else { continue };
            let written = if args.json { writeln!(out, "{facts}") } else { print(&mut out, &facts) };
            written.context("cannot write to stdout")?;
        }
        failures.finish()
    })
}

async fn describe(fs: &FileSystem, Selected { url, mut metadata, by_glob }: Selected) -> Result<Value> {
    // Listings carry no attributes.
    if (by_glob || metadata.attributes.is_none()) && !metadata.is_dir {
        metadata = fs.revalidate(&url).await?;
    }
    let attributes = metadata.attributes.clone().unwrap_or_default();
    Ok(json!({
        "url": decode_path(&url).to_string_lossy(),
        "type": if metadata.is_dir { "folder" } else { "file" },
        "size": (!metadata.is_dir).then_some(metadata.size),
        "modified": metadata.modified.and_then(timestamp),
        "etag": metadata.etag,
        "version_id": metadata.version_id,
        "content_type": attributes.content_type,
        "content_encoding": attributes.content_encoding,
        "metadata": attributes.user,
    }))
}

/// `None` outside the years 1970 to 9999, which cannot be formatted.
fn timestamp(time: SystemTime) -> Option<String> {
    const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
    let fits = time.duration_since(SystemTime::UNIX_EPOCH).is_ok_and(|age| age < YEAR_10000);
    fits.then(|| humantime::format_rfc3339_seconds(time).to_string())
}

fn print(out: &mut impl Write, facts: &Value) -> io::Result<()> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), one_line);
    writeln!(out, "{}", text(&facts["url"]))?;
    for name in ["type", "size", "modified", "etag", "version_id", "content_type", "content_encoding"] {
        if !facts[name].is_null() {
            writeln!(out, "  {:<18}{}", name.replace('_', " "), text(&facts[name]))?;
        }
    }
    for (name, value) in facts["metadata"].as_object().into_iter().flatten() {
        writeln!(out, "  {:<18}{}={}", "metadata", one_line(name), text(value))?;
    }
    Ok(())
}
