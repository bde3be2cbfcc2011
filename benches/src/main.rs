//! Measures Tensorweir beside its rivals, and prints the tables of `docs/performance.md`.
//!
//! A suite is a module with a `run` that returns its tables, and perhaps a `work` for what it measures in
//! copies of this program. One line in [`SUITES`] adds it.

mod cache;
mod dashboard;
mod epochs;
mod eviction;
mod fleet;
mod loader;
mod measure;
mod minio;
mod mount;
mod origin;
mod process;
mod report;
mod scale;
mod serve;
mod server;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use clap::builder::PossibleValuesParser;

type Work = fn(&str) -> Result<()>;

struct Suite {
    name: &'static str,
    run: fn() -> Result<String>,
    /// Does the job of a [`process::Worker`], given as JSON.
    work: Option<Work>,
}

const SUITES: &[Suite] = &[
    Suite { name: loader::NAME, run: loader::run, work: None },
    Suite { name: cache::NAME, run: cache::run, work: Some(cache::work) },
    Suite { name: eviction::NAME, run: eviction::run, work: None },
    Suite { name: serve::NAME, run: serve::run, work: None },
    Suite { name: epochs::NAME, run: epochs::run, work: None },
    Suite { name: mount::NAME, run: mount::run, work: None },
    Suite { name: fleet::NAME, run: fleet::run, work: None },
    Suite { name: scale::NAME, run: scale::run, work: Some(scale::work) },
    Suite { name: dashboard::NAME, run: dashboard::run, work: None },
];

/// Measure Tensorweir beside its rivals
#[derive(Parser)]
struct Args {
    /// What to measure
    #[arg(value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suite: String,

    /// Also replace the suite's tables in docs/performance.md
    #[arg(long)]
    write: bool,

    #[arg(long, hide = true)]
    job: Option<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let suite = SUITES.iter().find(|suite| suite.name == args.suite).context("no such suite")?;
    if let Some(job) = &args.job {
        return suite.work.context("this suite has no jobs")?(job);
    }
    let started = Instant::now();
    let tables = (suite.run)().with_context(|| format!("the suite `{}` failed", suite.name))?;
    let section = format!("{tables}\nMeasured on {}.\n", report::machine()?);
    println!("{section}");
    eprintln!("The suite `{}` took {} s.", suite.name, started.elapsed().as_secs());
    if args.write {
        let page = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../docs/performance.md");
        report::replace_section(&page, suite.name, &section)?;
    }
    Ok(())
}
