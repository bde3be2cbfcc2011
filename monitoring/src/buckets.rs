//! The limits of a sampler's buckets.

use std::sync::Arc;

use crate::{Error, Result};

/// Upper limits of buckets. One more bucket, without a limit, takes everything above the last.
///
/// A sample equal to a limit is in that limit's bucket, as Prometheus's `le` demands. TensorFlow puts it in the
/// next: with limits 1 and 2, the samples 1 and 5 give `[1, 0, 1]` here and `[0, 1, 1]` there.
#[derive(Debug, Clone, PartialEq)]
pub struct Buckets {
    limits: Arc<[f64]>,
    pub(crate) has_native: bool,
}

impl Buckets {
    /// The most limits that a sampler may have.
    pub const MAX_LIMITS: usize = 4096;

    /// `count` limits: the first is `scale`, and each next one `growth` times the one before.
    pub fn exponential(scale: f64, growth: f64, count: usize) -> Result<Self> {
        Self::explicit(std::iter::successors(Some(scale), |limit| Some(limit * growth)).take(count))
    }

    /// These limits, which must be finite and rise strictly.
    ///
    /// A final `f64::MAX` or infinity stands for the bucket that every sampler ends with anyway.
    pub fn explicit(limits: impl IntoIterator<Item = f64>) -> Result<Self> {
        let invalid = |message: String| Err(Error::InvalidArgument(message));
        let mut limits: Vec<f64> = limits.into_iter().take(Self::MAX_LIMITS + 1).collect();
        if limits.is_empty() || limits.len() > Self::MAX_LIMITS {
            return invalid(format!("a sampler needs from 1 to {} bucket limits", Self::MAX_LIMITS));
        }
        limits.pop_if(|last| *last >= f64::MAX);
        if let Some(limit) = limits.iter().find(|limit| !limit.is_finite()) {
            return invalid(format!("bucket limits must be finite, but one is {limit}"));
        }
        if let Some(pair) = limits.windows(2).find(|pair| pair[0] >= pair[1]) {
            return invalid(format!("bucket limits must rise, but {} follows {}", pair[1], pair[0]));
        }
        Ok(Self::unchecked(limits))
    }

    /// Also counts each sample in the buckets of a native histogram, which are 9% wide at any magnitude. A
    /// scraper that asks for protobuf gets both kinds. It costs an atomic addition a sample and about 4 KiB a cell.
    #[must_use]
    pub fn with_native(self) -> Self {
        Self { has_native: true, ..self }
    }

    /// For limits that are known to rise.
    pub(crate) fn unchecked(limits: Vec<f64>) -> Self {
        Self { limits: limits.into(), has_native: false }
    }

    /// One bucket for everything.
    pub(crate) fn single() -> Self {
        Self::unchecked(Vec::new())
    }

    /// The finite limits.
    pub fn limits(&self) -> &[f64] {
        &self.limits
    }

    /// The number of buckets, the unlimited one included.
    pub(crate) fn len(&self) -> usize {
        self.limits.len() + 1
    }

    #[inline]
    pub(crate) fn index(&self, sample: f64) -> usize {
        match self.limits.len() {
            last if sample.is_nan() => last,
            // These comparisons run side by side, where each step of a search waits for the one before.
            ..=24 => self.limits.iter().filter(|&&limit| limit < sample).count(),
            _ => self.limits.partition_point(|&limit| limit < sample),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exponential_limits_come_from_repeated_multiplication() {
        assert_eq!(Buckets::exponential(0.1, 3.0, 3).unwrap().limits(), [0.1, 0.1 * 3.0, 0.1 * 3.0 * 3.0]);
    }

    #[test]
    fn a_final_maximum_is_the_unlimited_bucket() {
        assert_eq!(Buckets::explicit([1.0, f64::MAX]), Buckets::explicit([1.0]));
    }

    #[test]
    fn short_and_long_lists_place_samples_alike() {
        for count in [1, 24, 25, 100] {
            let buckets = Buckets::explicit((0..count).map(|limit| limit as f64)).unwrap();
            for (index, &limit) in buckets.limits().iter().enumerate() {
                assert_eq!((buckets.index(limit), buckets.index(limit.next_up())), (index, index + 1));
            }
            assert_eq!((buckets.index(f64::NEG_INFINITY), buckets.index(f64::NAN)), (0, count));
        }
    }

    #[test]
    fn bad_limits_are_errors() {
        for (scale, growth, count) in [
            (1.0, 2.0, 0),
            (1.0, 1.0, 2),
            (0.0, 2.0, 2),
            (f64::NAN, 2.0, 1),
            (1.0, 10.0, 400),
            (1.0, 1.001, usize::MAX),
        ] {
            assert!(Buckets::exponential(scale, growth, count).is_err(), "{scale} {growth} {count}");
        }
        assert!(Buckets::explicit([2.0, 1.0]).is_err());
    }
}
