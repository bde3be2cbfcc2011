//! Why each job is slow, and what a fix would gain: a pure function of the jobs' records and the caches' snapshots.
//!
//! `rank` judges one record: `stretch` picks the part to judge, `pace` divides its time, `data` says how much room
//! the job needs, and `advice` what would help. `job` then joins the ranks of each job.
//!
//! 1. The stretch is the latest epoch. That is as many steps as the last epoch had, or the loader's length, or, without
//!    marked steps, one pass over the distinct bytes read. Until one of those is known it is the latest minute. Idle
//!    time is left out.
//! 2. Readers' waits are measured by tier. The origin's part is divided between retries and downloads by the time of
//!    the requests, and among downloads by the bytes that missed for each reason. A pipeline stage costs its busy time
//!    for each thread. The steps' waiting is then divided in the proportions of these costs.
//! 3. The predicted pace is the present one with one cause's cost removed, or spread over more threads. A plan is
//!    assumed to share the present bandwidth, and more threads the present cores.
//!
//! Two divisions are approximate. Waits for the shared tier are divided between it and other nodes' downloads by the
//! number of blocks, not by time. Damage is counted for the disk and the shared tier together, and is divided as the
//! bytes read from them are.
//!
//! `scripts/stage-jobs` checks the verdicts and predictions against real jobs.

mod advice;
mod data;
mod job;
mod pace;
mod rank;
mod schema;
mod stretch;
mod summary;
#[cfg(test)]
mod tests;
mod usage;
mod words;

use tensorweir_inspect::{CacheSnapshot, FailingOrigin, RuntimeSnapshot, Snapshot};
use tensorweir_monitoring::jobs::Record;

pub use job::join_ranks;
pub use schema::*;
pub use summary::*;

/// A job is taken to be under way beside another if it has done anything this recently.
const RECENT_MS: u64 = 30_000;

/// What all ranks of a node are judged against.
struct Node<'a> {
    records: &'a [Record],
    /// The one that has read most.
    cache: CacheSnapshot,
    runtime: RuntimeSnapshot,
    failing: Vec<FailingOrigin>,
    cores: u32,
    time_ms: u64,
}

/// A verdict for each job in `records`, the one that most needs attention first. `snapshots` are the sources' states
/// at `time_ms`, on a machine with this many `cores`.
pub fn diagnose(records: &[Record], snapshots: &[Snapshot], cores: u32, time_ms: u64) -> Vec<JobSummary> {
    join_ranks(judge_ranks(records, |_| true, snapshots, cores, time_ms))
}

/// Judges the `wanted` records, in the light of all.
pub(crate) fn judge_ranks(
    records: &[Record],
    wanted: impl Fn(&Record) -> bool,
    snapshots: &[Snapshot],
    cores: u32,
    time_ms: u64,
) -> Vec<RankSummary> {
    let (cache, runtime) = Default::default();
    let mut node = Node { records, cache, runtime, failing: failing(snapshots), cores, time_ms };
    for snapshot in snapshots {
        match snapshot {
            Snapshot::Cache(other) if other.read_bytes.total() >= node.cache.read_bytes.total() => {
                node.cache = other.clone();
            }
            Snapshot::Runtime(other) => node.runtime = other.clone(),
            _ => {}
        }
    }
    let mut sizes = data::Sizes::new(&node);
    records
        .iter()
        .filter(|record| wanted(record))
        .map(|record| rank::judge(record, &sizes.of(record), &node))
        .collect()
}

/// What is said of a node as a whole: that an origin is failing, or else what is said of its first job.
pub(crate) fn of_node(jobs: &[JobSummary], snapshots: &[Snapshot]) -> Diagnosis {
    let nothing = || {
        let verdict = "Nothing has been read yet, and no step has been marked.".into();
        Diagnosis { verdict, ..Diagnosis::default() }
    };
    with_failures(jobs.first().map_or_else(nothing, |job| job.diagnosis.clone()), &failing(snapshots))
}

fn failing(snapshots: &[Snapshot]) -> Vec<FailingOrigin> {
    let origins = snapshots.iter().flat_map(|snapshot| match snapshot {
        Snapshot::Cache(cache) => &cache.failing[..],
        _ => &[],
    });
    origins.cloned().collect()
}

/// Reads that fail at once wait for nothing, so by their speed they would pass for healthy.
fn with_failures(speed: Diagnosis, failing: &[FailingOrigin]) -> Diagnosis {
    let Some((first, others)) = failing.split_first() else { return speed };
    let words = words::quoted(&format!("{} are failing: {}", first.url, first.reason.trim_end_matches('.')));
    let verdict = match others.len() {
        0 => format!("Reads from {words}."),
        1 => format!("Reads from {words}. So are those from one more origin."),
        others => format!("Reads from {words}. So are those from {others} more origins."),
    };
    Diagnosis { state: State::Failing, verdict, findings: Vec::new(), ..speed }
}
