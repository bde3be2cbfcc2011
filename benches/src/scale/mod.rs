//! What `weir` itself spends on a piece of work, and on ten times as much.

mod client;
mod rig;
mod works;

use anyhow::{Context, Result};

use self::rig::{Cost, Rig};
use crate::report::{Table, grouped, mebibytes, target, times};

pub(crate) use self::rig::work;

pub(crate) const NAME: &str = "scale";

const GROWTH: u64 = 10;
/// One run on a machine varies by about this much.
const TOLERANCE: f64 = 1.25;

/// The usual size of a piece of work, and its unit.
type Size = (u64, &'static str);
type Work = fn(&mut Rig, u64) -> Result<Cost>;

const FILES: Size = (100_000, "files");
const FILES_ON_DISK: Size = (10_000, "files");
const GIBIBYTES: Size = (1, "GiB");
const CONNECTIONS: Size = (100, "connections");

const WORKS: &[(&str, Size, Work)] = &[
    ("`weir ls`", FILES, works::list),
    ("`weir ls -r`", FILES, works::list_tree),
    ("`weir ls` of a glob", FILES, works::glob),
    ("`weir lock`", FILES, works::lock),
    ("Opening that lock", FILES, works::open_lock),
    ("Listing a mount", FILES, works::list_mount),
    ("`weir ls` of a local folder", FILES, works::list_folder),
    ("Listing that folder through `weir serve`", FILES, works::page_through_folder),
    ("Reading each file through `weir serve`", FILES, works::read_each),
    ("`weir warm` into the disk tier", FILES_ON_DISK, works::warm),
    ("Reading each from there after a restart", FILES_ON_DISK, works::read_after_restart),
    ("`weir cat` of one object", GIBIBYTES, works::cat),
    ("One object through `weir serve`", GIBIBYTES, works::get),
    ("Warm reads, 200 a connection", CONNECTIONS, works::crowd),
];

pub(crate) fn run() -> Result<String> {
    let mut rig = Rig::start()?;
    let mut table = Table::new(["Work", "Sizes", "CPU time", "Growth", "Peak memory", "Growth"]);
    for &(name, (usual, unit), work) in WORKS {
        let mut measure = |size| work(&mut rig, size).with_context(|| format!("{name}, {size} {unit}"));
        let (small, large) = (measure(usual)?, measure(usual * GROWTH)?);
        let growth = |ratio| target(times(ratio), ratio <= GROWTH as f64 * TOLERANCE);
        let row = [
            name.to_owned(),
            format!("{}; {} {unit}", grouped(usual), grouped(usual * GROWTH)),
            format!("{:.2} s; {:.2} s", small.cpu_seconds, large.cpu_seconds),
            growth(large.cpu_seconds / small.cpu_seconds),
            format!("{}; {}", mebibytes(small.peak_bytes), mebibytes(large.peak_bytes)),
            growth(large.peak_bytes as f64 / small.peak_bytes as f64),
        ];
        eprintln!("{}", row.join(" | "));
        table.push(row);
    }
    Ok(table.to_string())
}
