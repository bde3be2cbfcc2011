//! A sampler's value.

use crate::Buckets;
use crate::cells::exemplar::Exemplar;
use crate::cells::native::NativeBuckets;

/// The samples of one cell at one moment.
#[derive(Debug, Clone, PartialEq)]
pub struct Histogram {
    buckets: Buckets,
    pub(crate) counts: Vec<u64>,
    pub(crate) sum: f64,
    pub(crate) sum_squares: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
    pub(crate) native: Option<Box<NativeBuckets>>,
    /// One entry for each bucket, or none at all.
    pub(crate) exemplars: Vec<Option<Exemplar>>,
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
            native: None,
            exemplars: Vec::new(),
        }
    }

    pub(crate) fn exemplar(&self, bucket: usize) -> Option<&Exemplar> {
        self.exemplars.get(bucket)?.as_ref()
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

    /// A serialized `tensorflow.HistogramProto`, with every bucket, the last under the limit `f64::MAX`.
    ///
    /// The counts are those of [`counts`](Self::counts): a sample equal to a limit is in that limit's
    /// bucket, where TensorFlow would put it in the next. With no finite sample, `min` is `f64::MAX` and
    /// `max` is `f64::MIN`, as in TensorFlow.
    pub fn to_proto(&self) -> Vec<u8> {
        const DOUBLE: u8 = 1;
        const PACKED: u8 = 2;
        let mut proto = Vec::new();
        let scalars = [self.min, self.max, self.count() as f64, self.sum, self.sum_squares];
        for (field, value) in (1u8..).zip(scalars).filter(|(_, value)| value.to_bits() != 0) {
            proto.push((field << 3) | DOUBLE);
            proto.extend(value.to_le_bytes());
        }
        let limits = [self.limits(), &[f64::MAX]].concat();
        let counts = self.counts.iter().map(|&count| count as f64).collect();
        for (field, values) in [(6, limits), (7, counts)] {
            proto.push((field << 3) | PACKED);
            let mut length = values.len() * size_of::<f64>();
            while length >= 0x80 {
                proto.push(length as u8 | 0x80);
                length >>= 7;
            }
            proto.push(length as u8);
            proto.extend(values.into_iter().flat_map(f64::to_le_bytes));
        }
        proto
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

    fn doubles(head: &[u8], values: &[f64]) -> Vec<u8> {
        head.iter().copied().chain(values.iter().flat_map(|value| value.to_le_bytes())).collect()
    }

    #[test]
    fn the_proto_has_every_field_and_counts_as_prometheus_does() {
        let buckets = Buckets::exponential(1.0, 2.0, 2).unwrap();
        let cell = Sampler::new(&Registry::new(), "s", "", [], buckets).unwrap().cell([]);
        cell.add(1.0);
        cell.add(5.0);
        let expected = [
            doubles(&[0x09], &[1.0]),
            doubles(&[0x11], &[5.0]),
            doubles(&[0x19], &[2.0]),
            doubles(&[0x21], &[6.0]),
            doubles(&[0x29], &[26.0]),
            doubles(&[0x32, 24], &[1.0, 2.0, f64::MAX]),
            doubles(&[0x3a, 24], &[1.0, 0.0, 1.0]),
        ];
        assert_eq!(cell.value().to_proto(), expected.concat());
    }

    #[test]
    fn an_empty_proto_keeps_its_buckets() {
        let limits: Vec<_> = (1..20).map(f64::from).chain([f64::MAX]).collect();
        let expected = [
            doubles(&[0x09], &[f64::MAX]),
            doubles(&[0x11], &[f64::MIN]),
            doubles(&[0x32, 0xa0, 1], &limits),
            doubles(&[0x3a, 0xa0, 1], &[0.0; 20]),
        ];
        assert_eq!(super::Histogram::empty(Buckets::explicit(limits).unwrap()).to_proto(), expected.concat());
    }

    #[test]
    fn the_greatest_finite_sample_has_a_bucket() {
        let cell =
            Sampler::new(&Registry::new(), "s", "", [], Buckets::explicit([1.0]).unwrap()).unwrap().cell([]);
        cell.add(f64::MAX);
        assert_eq!((cell.value().counts(), cell.value().max()), (&[0, 1][..], Some(f64::MAX)));
    }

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
