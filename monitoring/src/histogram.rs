//! A sampler's value.

use crate::Buckets;

/// The samples of one cell at one moment.
#[derive(Debug, Clone, PartialEq)]
pub struct Histogram {
    buckets: Buckets,
    pub(crate) counts: Vec<u64>,
    pub(crate) sum: f64,
    pub(crate) sum_squares: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Histogram {
    pub(crate) fn empty(buckets: Buckets) -> Self {
        Self {
            counts: vec![0; buckets.len()],
            buckets,
            sum: 0.0,
            sum_squares: 0.0,
            min: f64::MAX,
            max: f64::MIN,
        }
    }

    /// The upper limit of each bucket but the last, which has none.
    pub fn limits(&self) -> &[f64] {
        self.buckets.limits()
    }

    /// The number of samples in each bucket; not cumulative.
    pub fn counts(&self) -> &[u64] {
        &self.counts
    }

    /// The number of samples.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the finite samples.
    pub fn sum(&self) -> f64 {
        self.sum
    }

    /// The sum of the squares of the finite samples.
    pub fn sum_squares(&self) -> f64 {
        self.sum_squares
    }

    /// The least finite sample.
    pub fn min(&self) -> Option<f64> {
        (self.min <= self.max).then_some(self.min)
    }

    /// The greatest finite sample.
    pub fn max(&self) -> Option<f64> {
        (self.min <= self.max).then_some(self.max)
    }

    /// Estimates a percentile, from 0 to 100, by interpolating inside the bucket that holds its rank.
    /// It is 0 when there is no finite sample.
    pub fn percentile(&self, percentile: f64) -> f64 {
        let (Some(min), Some(max)) = (self.min(), self.max()) else { return 0.0 };
        let rank = self.count() as f64 * percentile.max(0.0) / 100.0;
        let (mut below, mut lower) = (0.0, min);
        for (&count, &limit) in self.counts.iter().zip(self.limits().iter().chain(&[max])) {
            let (count, upper) = (count as f64, limit.clamp(min, max));
            if count > 0.0 && below + count >= rank {
                return lower + (upper - lower) * (rank - below) / count;
            }
            (below, lower) = (below + count, upper);
        }
        max
    }

    /// Each finite limit with the number of samples up to it, as Prometheus counts them.
    pub(crate) fn cumulative(&self) -> impl Iterator<Item = (f64, u64)> {
        self.limits().iter().zip(&self.counts).scan(0, |total, (&limit, count)| {
            *total += count;
            Some((limit, *total))
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::{Buckets, Registry, Sampler};

    #[test]
    fn percentiles_interpolate_between_limits_clamped_to_the_samples() {
        let buckets = Buckets::explicit([10.0, 20.0, 100.0]).unwrap();
        let cell = Sampler::new(&Registry::new(), "s", "", [], buckets).unwrap().cell([]);
        assert_eq!(cell.value().percentile(50.0), 0.0);
        for sample in [4.0, 6.0, 30.0, 40.0] {
            cell.add(sample);
        }
        let percentiles = [0.0, 25.0, 50.0, 75.0, 100.0, 200.0].map(|p| cell.value().percentile(p));
        assert_eq!(percentiles, [4.0, 7.0, 10.0, 30.0, 40.0, 40.0]);
    }
}
