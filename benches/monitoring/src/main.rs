//! The suite `monitoring`: our metrics beside `prometheus`, `prometheus-client` and `metrics`.

mod allocations;
mod libraries;
#[path = "../../src/measure.rs"]
mod measure;
#[expect(dead_code, reason = "this suite starts no servers")]
#[path = "../../src/process.rs"]
mod process;
#[expect(dead_code, reason = "this suite needs only some of the units")]
#[path = "../../src/report.rs"]
mod report;
mod work;

use std::path::Path;

use anyhow::{Result, bail};

use libraries::{Metrics, Ours, Prometheus, PrometheusClient};
use measure::{Score, race};
use process::Worker;
use report::{Table, grouped, target};

const NAME: &str = "monitoring";
const LIBRARIES: [&str; 4] = ["Ours", "`prometheus`", "`prometheus-client`", "`metrics`"];

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let write = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [NAME, "--job", job] => return do_job(job),
        [] => false,
        ["--write"] => true,
        _ => bail!("usage: scripts/bench monitoring [--write]"),
    };
    let started = std::time::Instant::now();
    let section = format!("{}\nMeasured on {}.\n", table()?, report::machine()?);
    println!("{section}");
    eprintln!("The suite `{NAME}` took {} s.", started.elapsed().as_secs());
    if write {
        let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/performance.md");
        report::replace_section(&page, NAME, &section)?;
    }
    Ok(())
}

fn do_job(job: &str) -> Result<()> {
    let (library, work): (usize, String) = serde_json::from_str(job)?;
    let serve: [fn(&str) -> Result<()>; 4] = [
        work::serve::<Ours>,
        work::serve::<Prometheus>,
        work::serve::<PrometheusClient>,
        work::serve::<Metrics>,
    ];
    serve[library](&work)
}

/// The scores in the order of [`LIBRARIES`], from processes that last for all the rounds.
fn scores(work: &str, rounds: usize) -> Result<[Score; 4]> {
    let start = |library: usize| Worker::start(NAME, &(library, work));
    race(rounds, [start(0)?, start(1)?, start(2)?, start(3)?])
}

fn figures(work: &str, rounds: usize) -> Result<[f64; 4]> {
    Ok(scores(work, rounds)?.map(|score| score.rate))
}

fn table() -> Result<Table<7>> {
    let [ours, first, second, third] = LIBRARIES;
    let mut table = Table::new(["Work", ours, first, second, third, "Ratio to the best", "Target"]);
    let mut row = |work: &str, [a, b, c, d]: [String; 4], ratio: Option<f64>, goal: &str, is_met| {
        let ratio = ratio.map(|ratio| format!("{ratio:.1}x")).unwrap_or_default();
        table.push([work.to_owned(), a, b, c, d, ratio, target(goal.to_owned(), is_met)]);
    };
    let lead = |[ours, rivals @ ..]: [f64; 4]| ours / rivals.into_iter().fold(0.0, f64::max);

    for (title, work, goal) in [
        ("Increment one cell, 2 threads", work::INCREMENT, 5.0),
        ("Observe on one cell, 2 threads", work::OBSERVE, 3.0),
        ("Look up and increment, 1 thread", work::LOOK_UP, 1.2),
        ("Look up and increment, 2 threads", work::LOOK_UP_TOGETHER, 1.2),
    ] {
        let rates = figures(work, 7)?;
        let cells = rates.map(|rate| format!("{} M/s", grouped((rate / 1e6).round() as u64)));
        row(title, cells, Some(lead(rates)), &format!("{goal}x"), lead(rates) >= goal);
    }

    let counts = figures(work::ALLOCATE, 1)?;
    row("Allocations in a lookup", counts.map(|count| format!("{count}")), None, "0", counts[0] == 0.0);

    let rates = figures(work::SCRAPE, 5)?;
    let cells = rates.map(|rate| format!("{:.0} ms", 1e3 / rate));
    row("Scrape 100,000 series", cells, Some(lead(rates)), "as fast as `prometheus`", rates[0] >= rates[1]);

    let waits = figures(work::WAIT, 3)?;
    let cells = waits.map(|seconds| format!("{:.0} ms", seconds * 1e3));
    row("A writer's longest wait in that scrape", cells, None, "none", waits[0] == 0.0);

    for (title, work) in [
        ("Memory, 100,000 series, 1 thread", work::FILL),
        ("Memory, 100,000 series, 64 threads", work::FILL_TOGETHER),
    ] {
        let fresh = [0, 1, 2, 3].map(|library| Worker::afresh(NAME, (library, work)));
        let peaks = race(1, fresh)?.map(|score| score.peak_bytes >> 20);
        row(title, peaks.map(|mib| format!("{mib} MiB")), None, "under 64 MiB", peaks[0] < 64);
    }
    Ok(table)
}
