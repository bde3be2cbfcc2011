//! How many ops the async executors hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use tensorweir_inspect::{ExecutorInfo, RuntimeSnapshot};
use tensorweir_monitoring::IntGaugeCell;

use crate::metrics::Live;

pub(crate) struct ExecutorMetrics {
    total: IntGaugeCell,
    started: AtomicU64,
    live: Live<Depth>,
}

/// The ops in one executor. Apart from its queue, so that a snapshot never keeps or drops an op.
pub(super) struct Depth {
    number: u64,
    own: AtomicI64,
    total: IntGaugeCell,
}

impl Depth {
    pub(super) fn add(&self, change: i64) {
        self.own.fetch_add(change, Relaxed);
        self.total.add(change);
    }
}

impl ExecutorMetrics {
    pub(crate) fn new(total: IntGaugeCell) -> Self {
        Self { total, started: AtomicU64::new(0), live: Live::default() }
    }

    pub(super) fn add(&self) -> Arc<Depth> {
        let number = self.started.fetch_add(1, Relaxed) + 1;
        self.live.add(Depth { number, own: AtomicI64::new(0), total: self.total.clone() })
    }

    pub(crate) fn describe(&self, snapshot: &mut RuntimeSnapshot) {
        snapshot.queued_ops = self.total.value().try_into().unwrap_or(0);
        let mut sync = ExecutorInfo::default();
        sync.name = "sync".to_owned();
        snapshot.executors.push(sync);
        for depth in self.live.all() {
            let mut executor = ExecutorInfo::default();
            executor.name = format!("async-{}", depth.number);
            executor.is_async = true;
            executor.queued_ops = depth.own.load(Relaxed).try_into().unwrap_or(0);
            snapshot.executors.push(executor);
        }
    }
}
