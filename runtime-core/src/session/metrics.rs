//! The count and time of runs, and their time by node.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use parking_lot::Mutex;
use tensorweir_inspect::{NodeTime, RuntimeSnapshot};
use tensorweir_monitoring::{Buckets, Counter, CounterCell, Registry, Sampler};

use crate::Result;

/// Nodes are named by whoever made the model, so their series need a bound.
const MAX_NODES: usize = 2048;
const SLOWEST_NODES: usize = 50;

pub(crate) struct SessionMetrics {
    runs: Counter<1>,
    seconds: Sampler<0>,
    pub(super) plans: Counter<0>,
    node_nanos: Counter<2>,
    /// By name and op, those that have a series of their own.
    nodes: Mutex<BTreeMap<(String, &'static str), CounterCell>>,
}

impl SessionMetrics {
    pub(crate) fn new(registry: &Registry) -> tensorweir_monitoring::Result<Self> {
        let runs = Counter::new(registry, "weir_session_runs_total", "Runs of graphs.", ["outcome"])?;
        let (help, buckets) =
            ("Time of one run of a graph.", Buckets::exponential(1e-5, 4.0, 12)?.with_native());
        let seconds = Sampler::new(registry, "weir_session_run_duration_seconds", help, [], buckets)?;
        let help = "Plans made, for runs and for functions.";
        let plans = Counter::new(registry, "weir_session_plans_total", help, [])?;
        let help = "Time in the kernel of each node.";
        let node_nanos = Counter::scaled(registry, "weir_node_seconds_total", help, ["node", "op"], 1e-9)?;
        Ok(Self {
            runs,
            seconds,
            plans,
            node_nanos: node_nanos.with_series_limit(MAX_NODES),
            nodes: Mutex::default(),
        })
    }

    pub(crate) fn limit_nodes(&self, count: usize) {
        // Clones of a metric share their limit.
        drop(self.node_nanos.clone().with_series_limit(count));
    }

    pub(super) fn measure<T>(&self, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let started = Instant::now();
        let result = run();
        self.seconds.cell([]).add(started.elapsed().as_secs_f64());
        self.runs.cell([if result.is_ok() { "ok" } else { "error" }]).increment();
        result
    }

    pub(super) fn node_nanos(&self, node: &str, op: &'static str) -> CounterCell {
        let cell = self.node_nanos.cell([node, op]);
        if self.node_nanos.get([node, op]).is_some() {
            self.nodes.lock().insert((node.to_owned(), op), cell.clone());
        }
        cell
    }

    pub(crate) fn describe(&self, snapshot: &mut RuntimeSnapshot) {
        let nodes = self.nodes.lock();
        let mut times: Vec<_> =
            nodes.iter().map(|(node, cell)| (cell.value(), node)).filter(|&(nanos, _)| nanos > 0).collect();
        times.sort_by_key(|&(nanos, _)| Reverse(nanos));
        for (nanos, (name, op)) in times.into_iter().take(SLOWEST_NODES) {
            let mut node = NodeTime::default();
            node.name.clone_from(name);
            node.op = (*op).to_owned();
            node.seconds = nanos as f64 / 1e9;
            snapshot.nodes.push(node);
        }
    }
}
