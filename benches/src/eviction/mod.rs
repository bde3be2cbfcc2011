//! Hit ratios of the eviction policies, and how well a cache predicts those of other sizes.
//!
//! The workloads are the cache's own tests', replayed here at more and larger sizes. Time is simulated, so the
//! speed of the machine does not change the figures.

#[expect(clippy::unwrap_used, reason = "the file belongs to the cache's tests")]
#[path = "../../../cache/src/tests/simulator.rs"]
mod simulator;
#[expect(clippy::unwrap_used, reason = "the file belongs to the cache's tests")]
#[path = "../../../cache/src/tests/traces.rs"]
mod traces;

use std::panic::resume_unwind;
use std::thread;

use anyhow::Result;
// The simulator takes these from its parent module.
use tensorweir_cache::{BlockCache, ByteStream, Eviction, Fetcher, FileKey, Signature};

use self::simulator::{Yardstick, workloads};
use crate::report::{Table, target};

pub(crate) const NAME: &str = "eviction";

/// The cache's size in blocks and the seed of the run whose hit ratios are shown.
const SHOWN_RUN: (u64, u64) = (1000, 1);
/// Further runs, which count only for the worst case.
const OTHER_RUNS: [(u64, u64); 4] = [(300, 2), (500, 3), (2000, 4), (5000, 5)];
/// Every workload then reads more than the 2,048 blocks that a prediction models, so it comes from a sample.
const PREDICTING_RUN: (u64, u64) = (2000, 3);

pub(crate) fn run() -> Result<String> {
    let predicting = thread::spawn(|| on_paused_clock(worst_prediction()));
    let table = on_paused_clock(hit_ratios())?;
    let prediction = predicting.join().unwrap_or_else(|panic| resume_unwind(panic))?;
    Ok(format!("{table}\n{prediction}\n"))
}

fn on_paused_clock<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build()?;
    Ok(runtime.block_on(work))
}

async fn hit_ratios() -> Table<6> {
    let (size, seed) = SHOWN_RUN;
    let others = OTHER_RUNS.map(|(size, seed)| (size, workloads(size, seed)));
    let mut table = Table::new(["Workload", "`lru`", "`adaptive`", "Optimum", "Target", "Reached, at worst"]);
    for (index, workload) in workloads(size, seed).iter().enumerate() {
        // Read-ahead that is evicted unread can make the origin send more than was read.
        let lru = workload.replay(Eviction::Lru, size).await.0.max(0.0);
        let adaptive = workload.replay(Eviction::Adaptive, size).await.0;
        let mut worst = adaptive / workload.reference(size);
        for (size, workloads) in &others {
            let other = &workloads[index];
            worst = worst.min(other.replay(Eviction::Adaptive, *size).await.0 / other.reference(*size));
        }
        let yardstick = match workload.yardstick {
            Yardstick::Optimum => "the optimum",
            Yardstick::Lru => "LRU",
            Yardstick::Share(_) => "the share that fits",
        };
        table.push([
            workload.name.to_owned(),
            percent(lru),
            percent(adaptive),
            percent(workload.optimum(size)),
            target(format!("{:.0}% of {yardstick}", 100.0 * workload.target), worst >= workload.target),
            percent(worst),
        ]);
    }
    table
}

async fn worst_prediction() -> String {
    let (size, seed) = PREDICTING_RUN;
    let (mut worst, mut case) = (0.0, String::new());
    for workload in workloads(size, seed) {
        for eviction in [Eviction::Adaptive, Eviction::Lru] {
            let gap = workload.prediction_error(eviction, size).await;
            if gap >= worst {
                (worst, case) = (gap, format!("\"{}\" with `{eviction}`", workload.name));
            }
        }
    }
    format!(
        "The hit ratio predicted for half or twice the size is off by at most {worst:.1} points, for {case}."
    )
}

fn percent(ratio: f64) -> String {
    format!("{:.1}%", 100.0 * ratio)
}
