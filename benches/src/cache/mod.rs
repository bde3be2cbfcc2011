//! The cache engine: cold reads, warm reads from both tiers, and revalidation.

mod clients;
mod cold;
mod small;
mod warm;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::measure::Score;
use crate::origin::Origin;
use crate::report::{Table, file_rate, mebibytes, megabytes, target, times};

pub(crate) const NAME: &str = "cache";

const MIB: u64 = 1 << 20;
/// The default budget, on a machine with 4 GiB or more.
const DEFAULT_BUDGET: u64 = 1024 * MIB;
/// A budget far below the data.
const SMALL_BUDGET: u64 = 64 * MIB;

#[derive(Serialize, Deserialize)]
enum Job {
    Cold(cold::Job),
    Warm(warm::Job),
    Small(small::Job),
}

pub(crate) fn work(job: &str) -> Result<()> {
    match serde_json::from_str(job)? {
        Job::Cold(job) => job.work(),
        Job::Warm(job) => job.work(),
        Job::Small(job) => job.work(),
    }
}

pub(crate) fn run() -> Result<String> {
    let (origin, scratch) = (Origin::start()?, tempfile::tempdir()?);
    let mut table =
        Table::new(["Work", "Ours", "Rival", "Ratio", "Target", "Budget", "Peak memory", "Memory limit"]);
    let mut add = |rows: Vec<Row>| {
        for row in rows {
            eprintln!("{}: {:.2}x", row.work, row.ratio());
            table.push(row.cells());
        }
    };
    add(cold::from_slow_origin(&origin)?);
    add(cold::from_minio(scratch.path())?);
    add(warm::from_memory(&origin)?);
    add(warm::from_disk(&origin, scratch.path())?);
    add(small::second_pass(&origin)?);
    Ok(table.to_string())
}

struct Row {
    work: String,
    unit: Unit,
    ours: Score,
    budget: u64,
    rival: (&'static str, Score),
    /// The least ratio that we accept, where we have set one.
    target: Option<f64>,
}

enum Unit {
    Bytes,
    Files,
}

impl Row {
    fn ratio(&self) -> f64 {
        self.ours.rate / self.rival.1.rate
    }

    fn cells(self) -> [String; 8] {
        let rate = |score: Score| match self.unit {
            Unit::Bytes => megabytes(score.rate),
            Unit::Files => file_rate(score.rate),
        };
        let (ratio, limit) = (self.ratio(), self.budget + self.budget / 4 + 64 * MIB);
        [
            self.work.clone(),
            rate(self.ours),
            format!("{}: {}", self.rival.0, rate(self.rival.1)),
            times(ratio),
            self.target.map(|least| target(format!("{least}x"), ratio >= least)).unwrap_or_default(),
            mebibytes(self.budget),
            mebibytes(self.ours.peak_bytes),
            target(mebibytes(limit), self.ours.peak_bytes <= limit),
        ]
    }
}
