//! What the shared tier counts.

use tensorweir_monitoring::{Component, Counter, CounterCell, IntGauge, IntGaugeCell, Registry, Result};

use crate::metrics::from_zero;

#[derive(Debug, Clone, Copy)]
pub(super) enum Operation {
    Get,
    Put,
    Lease,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Outcome {
    Hit,
    Miss,
    Ok,
    Refused,
    Error,
    Timeout,
}

/// The labels of [`Operation`] and of [`Outcome`], in their order.
const OPERATIONS: [&str; 3] = ["get", "put", "lease"];
const OUTCOMES: [&str; 6] = ["hit", "miss", "ok", "refused", "error", "timeout"];

struct Families {
    up: IntGauge<1>,
    requests: Counter<3>,
    written_bytes: Counter<1>,
    skipped_writes: Counter<1>,
    lease_waits: Counter<2>,
}

impl Component for Families {
    fn register(registry: &Registry) -> Result<Self> {
        let total = |name, help| Counter::new(registry, name, help, ["cache"]);
        Ok(Self {
            up: IntGauge::new(
                registry,
                "weir_cache_shared_up",
                "1 while reads use the shared tier, else 0.",
                ["cache"],
            )?,
            requests: Counter::new(
                registry,
                "weir_cache_shared_requests_total",
                "Requests for the shared tier's blocks and leases.",
                ["cache", "operation", "outcome"],
            )?,
            written_bytes: total(
                "weir_cache_shared_written_bytes_total",
                "Bytes of blocks that were stored in the shared tier.",
            )?,
            skipped_writes: total(
                "weir_cache_shared_skipped_writes_total",
                "Blocks that were not stored because the shared tier was slower than the origin, or failing.",
            )?,
            lease_waits: Counter::new(
                registry,
                "weir_cache_shared_lease_waits_total",
                "Waits for another node's download, by whether it brought the block.",
                ["cache", "outcome"],
            )?,
        })
    }
}

pub(super) struct Cells {
    pub(super) up: IntGaugeCell,
    requests: [[Option<CounterCell>; 6]; 3],
    pub(super) written_bytes: CounterCell,
    pub(super) skipped_writes: CounterCell,
    pub(super) waits_filled: CounterCell,
    pub(super) waits_expired: CounterCell,
}

impl Cells {
    pub(super) fn new(registry: &Registry, cache: &str) -> Result<Self> {
        let families = registry.component::<Families>()?;
        let requests = OPERATIONS.map(|operation| {
            OUTCOMES.map(|outcome| {
                let can_occur = match outcome {
                    "hit" | "miss" => operation == "get",
                    "ok" => operation != "get",
                    _ => true,
                };
                can_occur.then(|| from_zero(&families.requests, [cache, operation, outcome]))
            })
        });
        let up = families.up.cell([cache]);
        up.set(0);
        Ok(Self {
            up,
            requests,
            written_bytes: from_zero(&families.written_bytes, [cache]),
            skipped_writes: from_zero(&families.skipped_writes, [cache]),
            waits_filled: from_zero(&families.lease_waits, [cache, "filled"]),
            waits_expired: from_zero(&families.lease_waits, [cache, "expired"]),
        })
    }

    pub(super) fn count(&self, operation: Operation, outcome: Outcome) {
        if let Some(cell) = &self.requests[operation as usize][outcome as usize] {
            cell.increment();
        }
    }
}
