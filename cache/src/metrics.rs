//! What a cache counts.

use tensorweir_inspect::{ByCause, BySource};
use tensorweir_monitoring::jobs::Account;
pub(crate) use tensorweir_monitoring::jobs::Source;
use tensorweir_monitoring::{Component, Counter, CounterCell, IntGauge, IntGaugeCell, Registry, Result};

use crate::explain::Cause;

/// The labels of [`Source`], in its order.
const SOURCES: [&str; 4] = ["memory", "disk", "shared", "origin"];

/// The labels of [`Cause`], in its order.
const CAUSES: [&str; 6] = ["first_read", "capacity", "changed", "damaged", "not_cacheable", "evicted"];

/// The families that all caches of a registry share.
struct Families {
    read_bytes: Counter<2>,
    missed_bytes: Counter<2>,
    wasted_bytes: Counter<1>,
    uncacheable_bytes: Counter<1>,
    corrupt_blocks: Counter<1>,
    used_bytes: IntGauge<2>,
    capacity_bytes: IntGauge<2>,
}

impl Component for Families {
    fn register(registry: &Registry) -> Result<Self> {
        let tier_gauge = |name, help| IntGauge::new(registry, name, help, ["cache", "tier"]);
        Ok(Self {
            read_bytes: Counter::new(
                registry,
                "weir_read_bytes_total",
                "Bytes handed to readers. The first pass over a block counts under the tier that supplied it.",
                ["cache", "source"],
            )?,
            missed_bytes: Counter::new(
                registry,
                "weir_cache_missed_bytes_total",
                "Bytes handed to readers from the origin, by the reason that no tier had them.",
                ["cache", "cause"],
            )?,
            wasted_bytes: Counter::new(
                registry,
                "weir_read_ahead_wasted_bytes_total",
                "Bytes that were fetched ahead of a reader, and left memory unread.",
                ["cache"],
            )?,
            uncacheable_bytes: Counter::new(
                registry,
                "weir_uncacheable_bytes_total",
                "Bytes read past the cache because their origin gives no strong validator.",
                ["cache"],
            )?,
            corrupt_blocks: Counter::new(
                registry,
                "weir_cache_corrupt_blocks_total",
                "Stored blocks that failed their checks, and were fetched again.",
                ["cache"],
            )?,
            used_bytes: tier_gauge(
                "weir_cache_used_bytes",
                "Bytes that a tier holds, with its bookkeeping.",
            )?,
            capacity_bytes: tier_gauge("weir_cache_capacity_bytes", "A tier's budget.")?,
        })
    }
}

/// One cache's cells.
#[derive(Debug)]
pub(crate) struct Metrics {
    read_bytes: [CounterCell; 4],
    missed_bytes: [CounterCell; 6],
    pub(crate) wasted_bytes: CounterCell,
    pub(crate) uncacheable_bytes: CounterCell,
    pub(crate) corrupt_blocks: CounterCell,
    pub(crate) memory: TierGauges,
    pub(crate) disk: TierGauges,
}

/// How full one tier is.
#[derive(Debug, Clone)]
pub(crate) struct TierGauges {
    pub(crate) used: IntGaugeCell,
    pub(crate) capacity: IntGaugeCell,
}

impl TierGauges {
    pub(crate) fn new(registry: &Registry, cache: &str, tier: &str) -> Result<Self> {
        let families = registry.component::<Families>()?;
        let labels = [cache, tier];
        Ok(Self { used: families.used_bytes.cell(labels), capacity: families.capacity_bytes.cell(labels) })
    }
}

impl Metrics {
    pub(crate) fn new(registry: &Registry, cache: &str) -> Result<Self> {
        let families = registry.component::<Families>()?;
        Ok(Self {
            read_bytes: SOURCES.map(|source| from_zero(&families.read_bytes, [cache, source])),
            missed_bytes: CAUSES.map(|cause| from_zero(&families.missed_bytes, [cache, cause])),
            wasted_bytes: from_zero(&families.wasted_bytes, [cache]),
            uncacheable_bytes: from_zero(&families.uncacheable_bytes, [cache]),
            corrupt_blocks: from_zero(&families.corrupt_blocks, [cache]),
            memory: TierGauges::new(registry, cache, "memory")?,
            disk: TierGauges::new(registry, cache, "disk")?,
        })
    }

    fn read_bytes(&self, source: Source) -> &CounterCell {
        &self.read_bytes[source as usize]
    }

    /// Counts bytes that a reader of `job` got from a tier.
    pub(crate) fn hit(&self, job: &Account, source: Source, bytes: u64) {
        self.read_bytes(source).increment_by(bytes);
        job.count_read(source, bytes);
    }

    /// Counts bytes that it got from the origin.
    pub(crate) fn missed(&self, job: &Account, cause: Cause, bytes: u64) {
        self.read_bytes(Source::Origin).increment_by(bytes);
        self.missed_bytes[cause as usize].increment_by(bytes);
        job.count_miss(cause, bytes);
    }

    pub(crate) fn missed_by_cause(&self) -> ByCause {
        let mut bytes = ByCause::default();
        [
            bytes.first_read,
            bytes.capacity,
            bytes.changed,
            bytes.damaged,
            bytes.not_cacheable,
            bytes.evicted,
        ] = self.missed_bytes.each_ref().map(CounterCell::value);
        bytes
    }

    pub(crate) fn read_by_source(&self) -> BySource {
        let mut bytes = BySource::default();
        bytes.memory = self.read_bytes(Source::Memory).value();
        bytes.disk = self.read_bytes(Source::Disk).value();
        bytes.shared = self.read_bytes(Source::Shared).value();
        bytes.origin = self.read_bytes(Source::Origin).value();
        bytes
    }
}

/// A new cell: the cache's name may have been another's, whose totals are not this one's.
pub(crate) fn from_zero<const N: usize>(counter: &Counter<N>, labels: [&str; N]) -> CounterCell {
    counter.remove(labels);
    counter.cell(labels)
}

/// A number of bytes as a gauge's value.
pub(crate) fn gauge_value(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}
