//! The buckets of a native histogram, whose limits are powers of a fixed base and need no choosing.
//!
//! At Prometheus's *schema* `s`, bucket `i` holds the samples above `2^((i - 1) / 2^s)` up to `2^(i / 2^s)`.
//! Negative samples have buckets of their own, by their magnitude.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Each limit is 9% above the last.
const SCHEMA: i32 = 3;
const PER_DOUBLING: i32 = 1 << SCHEMA;
/// The coarsest schema that Prometheus knows.
const LEAST_SCHEMA: i32 = -4;
/// With more buckets in use than this, neighbours are merged for export. Counts only rise, so the schema never
/// has to become finer again.
const MAX_EXPORTED: usize = 160;

/// 2⁻¹²⁸. Samples no larger in magnitude count as zero, as in Prometheus's own client.
pub(crate) const ZERO_THRESHOLD: f64 = f64::from_bits((1023 - 128) << 52);
const FIRST_BUCKET: i32 = -128 * PER_DOUBLING + 1;
/// Follows the bucket that holds `f64::MAX`.
const INFINITE_BUCKET: i32 = 1024 * PER_DOUBLING + 1;

/// The limits within one doubling, `2^(k / 8)`.
const LIMITS: [f64; PER_DOUBLING as usize] = [
    1.0,
    1.090_507_732_665_257_7,
    1.189_207_115_002_721,
    1.296_839_554_651_009_6,
    std::f64::consts::SQRT_2,
    1.542_210_825_407_940_7,
    1.681_792_830_507_428_8,
    1.834_008_086_409_342_4,
];

/// Counts are allocated a page at a time, on first use. Latencies from a microsecond to a minute take two pages.
const PAGE: usize = 128;
const PAGES: usize = (INFINITE_BUCKET - FIRST_BUCKET) as usize / PAGE + 1;

type Pages = [OnceLock<Box<[AtomicU64; PAGE]>>; PAGES];

#[derive(Debug)]
pub(super) struct NativeCounts {
    zero: AtomicU64,
    positive: Pages,
    negative: Pages,
}

/// The native buckets of one cell at one moment.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NativeBuckets {
    pub(crate) schema: i32,
    pub(crate) zero: u64,
    /// The index and count of each bucket that is not empty, in rising order.
    pub(crate) positive: Vec<(i32, u64)>,
    pub(crate) negative: Vec<(i32, u64)>,
}

impl NativeCounts {
    pub(super) fn new() -> Self {
        let pages = || [const { OnceLock::new() }; PAGES];
        Self { zero: AtomicU64::new(0), positive: pages(), negative: pages() }
    }

    pub(super) fn add(&self, sample: f64) {
        let count = if sample.abs() <= ZERO_THRESHOLD {
            &self.zero
        } else {
            let pages = if sample < 0.0 { &self.negative } else { &self.positive };
            let place = (bucket_of(sample.abs()) - FIRST_BUCKET) as usize;
            &pages[place / PAGE].get_or_init(|| Box::new([const { AtomicU64::new(0) }; PAGE]))[place % PAGE]
        };
        count.fetch_add(1, Relaxed);
    }

    pub(super) fn read(&self) -> NativeBuckets {
        let mut buckets = NativeBuckets {
            schema: SCHEMA,
            zero: self.zero.load(Relaxed),
            positive: used_buckets(&self.positive),
            negative: used_buckets(&self.negative),
        };
        while buckets.positive.len() + buckets.negative.len() > MAX_EXPORTED && buckets.schema > LEAST_SCHEMA
        {
            buckets.schema -= 1;
            merge_neighbours(&mut buckets.positive);
            merge_neighbours(&mut buckets.negative);
        }
        buckets
    }
}

/// NaN is counted with infinity, as it is in the classic buckets.
fn bucket_of(magnitude: f64) -> i32 {
    if !magnitude.is_finite() {
        return INFINITE_BUCKET;
    }
    // Taken from the bits, since a logarithm may round a sample on a limit into the next bucket.
    let bits = magnitude.to_bits();
    let exponent = (bits >> 52) as i32 - 1023;
    let mantissa = f64::from_bits(bits & ((1 << 52) - 1) | 1f64.to_bits());
    exponent * PER_DOUBLING + LIMITS.iter().filter(|&&limit| limit < mantissa).count() as i32
}

fn used_buckets(pages: &Pages) -> Vec<(i32, u64)> {
    let mut used = Vec::new();
    for (first, page) in (FIRST_BUCKET..).step_by(PAGE).zip(pages) {
        let counts = page.get().into_iter().flat_map(|page| page.iter()).map(|count| count.load(Relaxed));
        used.extend((first..).zip(counts).filter(|&(_, count)| count > 0));
    }
    used
}

/// Moves to the next coarser schema, in which buckets `2i - 1` and `2i` are bucket `i`.
fn merge_neighbours(buckets: &mut Vec<(i32, u64)>) {
    for (index, _) in buckets.iter_mut() {
        *index = (*index + 1) >> 1;
    }
    buckets.dedup_by(|(index, count), (kept_index, kept_count)| {
        let is_same = index == kept_index;
        if is_same {
            *kept_count += *count;
        }
        is_same
    });
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn buckets_of(samples: impl IntoIterator<Item = f64>) -> NativeBuckets {
        let counts = NativeCounts::new();
        samples.into_iter().for_each(|sample| counts.add(sample));
        counts.read()
    }

    #[test]
    fn the_edges_of_the_range_have_their_buckets() {
        let (least, most) = (ZERO_THRESHOLD, f64::MAX);
        let samples =
            [0.0, -least, least.next_up(), 1.0, 1f64.next_up(), 2.0, -2.0, most, f64::INFINITY, f64::NAN];
        let positive = vec![(-1023, 1), (0, 1), (1, 1), (8, 1), (8192, 1), (8193, 2)];
        assert_eq!(
            buckets_of(samples),
            NativeBuckets { schema: 3, zero: 2, positive, negative: vec![(8, 1)] }
        );
    }

    #[test]
    fn every_schema_agrees_with_the_logarithm() {
        for (growth, schema) in [(1.0123_f64, 3), (1.0234, 2), (1.3456, -2)] {
            let samples: Vec<f64> = (-100..900).map(|power| 0.77 * growth.powi(power)).collect();
            let mut expected = BTreeMap::new();
            for sample in &samples {
                *expected.entry((sample.log2() * 2f64.powi(schema)).ceil() as i32).or_default() += 1;
            }
            let buckets = buckets_of(samples);
            assert_eq!((buckets.schema, buckets.positive), (schema, Vec::from_iter(expected)));
        }
    }
}
