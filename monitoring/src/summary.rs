//! What a percentile sampler keeps, and its value.

use std::sync::Arc;
use std::time::SystemTime;

use crate::cells::percentile::Latest;
use crate::{Error, Result};

/// How many of the latest samples a percentile sampler keeps, and which percentiles it reports.
#[derive(Debug, Clone, PartialEq)]
pub struct Window {
    percentiles: Arc<[f64]>,
    max_samples: usize,
}

impl Window {
    /// The most samples that a cell may keep.
    pub const MAX_SAMPLES: usize = 65_536;

    /// The most percentiles that a sampler may report.
    pub const MAX_PERCENTILES: usize = 128;

    /// Percentiles must lie from 0 to 100 and rise strictly.
    pub fn new(percentiles: impl IntoIterator<Item = f64>, max_samples: usize) -> Result<Self> {
        let invalid = |message: String| Err(Error::InvalidArgument(message));
        if !(1..=Self::MAX_SAMPLES).contains(&max_samples) {
            return invalid(format!(
                "a window holds from 1 to {} samples, not {max_samples}",
                Self::MAX_SAMPLES
            ));
        }
        let percentiles: Arc<[f64]> = percentiles.into_iter().take(Self::MAX_PERCENTILES + 1).collect();
        if percentiles.len() > Self::MAX_PERCENTILES {
            return invalid(format!("a window has at most {} percentiles", Self::MAX_PERCENTILES));
        }
        if let Some(percentile) = percentiles.iter().find(|percentile| !(0.0..=100.0).contains(*percentile)) {
            return invalid(format!("percentiles lie from 0 to 100, but one is {percentile}"));
        }
        if let Some(pair) = percentiles.windows(2).find(|pair| pair[0] >= pair[1]) {
            return invalid(format!("percentiles must rise, but {} follows {}", pair[1], pair[0]));
        }
        Ok(Self { percentiles, max_samples })
    }

    /// The percentiles to report.
    pub fn percentiles(&self) -> &[f64] {
        &self.percentiles
    }

    /// How many samples each cell keeps.
    pub fn max_samples(&self) -> usize {
        self.max_samples
    }
}

/// The median, 90th and 99th percentile of the latest 1,024 samples.
impl Default for Window {
    fn default() -> Self {
        Self { percentiles: [50.0, 90.0, 99.0].into(), max_samples: 1024 }
    }
}

/// A percentile sampler's cell at one moment. All but the totals describe the samples in its window.
#[derive(Debug, Clone, PartialEq)]
pub struct Summary {
    window: Window,
    sorted: Vec<f64>,
    first_time: Option<SystemTime>,
    last_time: Option<SystemTime>,
    total_count: u64,
    total_sum: f64,
}

impl Summary {
    pub(crate) fn new(window: &Window, latest: &Latest) -> Self {
        let mut sorted: Vec<_> = latest.samples.iter().map(|&(sample, _)| sample).collect();
        sorted.sort_unstable_by(f64::total_cmp);
        Self {
            window: window.clone(),
            sorted,
            first_time: latest.samples.front().map(|&(_, time)| time),
            last_time: latest.samples.back().map(|&(_, time)| time),
            total_count: latest.total_count,
            total_sum: latest.total_sum,
        }
    }

    /// Each percentile with its sample; none if the window is empty.
    ///
    /// Percentile `p` of `n` sorted samples is the one at index `min(floor(p * n / 100), n - 1)`.
    pub fn percentiles(&self) -> impl Iterator<Item = (f64, f64)> {
        self.window.percentiles.iter().filter_map(|&percentile| {
            let index = (percentile * self.count() as f64 / 100.0) as usize;
            Some((percentile, *self.sorted.get(index).or(self.sorted.last())?))
        })
    }

    /// The number of samples in the window.
    pub fn count(&self) -> usize {
        self.sorted.len()
    }

    /// The least sample.
    pub fn min(&self) -> Option<f64> {
        self.sorted.first().copied()
    }

    /// The greatest sample.
    pub fn max(&self) -> Option<f64> {
        self.sorted.last().copied()
    }

    /// The arithmetic mean.
    pub fn mean(&self) -> Option<f64> {
        self.average(|sample| sample)
    }

    /// The population standard deviation.
    pub fn standard_deviation(&self) -> Option<f64> {
        let mean = self.mean()?;
        self.average(|sample| (sample - mean).powi(2)).map(f64::sqrt)
    }

    /// When the oldest sample was added.
    pub fn first_time(&self) -> Option<SystemTime> {
        self.first_time
    }

    /// When the newest sample was added.
    pub fn last_time(&self) -> Option<SystemTime> {
        self.last_time
    }

    /// The number of samples ever added.
    pub fn total_count(&self) -> u64 {
        self.total_count
    }

    /// The sum of the finite samples ever added.
    pub fn total_sum(&self) -> f64 {
        self.total_sum
    }

    fn average(&self, term: impl Fn(f64) -> f64) -> Option<f64> {
        let sum: f64 = self.sorted.iter().copied().map(term).sum();
        (self.count() > 0).then(|| sum / self.count() as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bad_windows_are_errors() {
        for percentiles in [&[-1.0][..], &[100.5], &[f64::NAN], &[50.0, 50.0], &[90.0, 50.0]] {
            assert!(Window::new(percentiles.iter().copied(), 8).is_err(), "{percentiles:?}");
        }
        assert!(Window::new((0..).map(|step| f64::from(step) / 1e6), 8).is_err());
        assert!(Window::new([50.0], 0).is_err() && Window::new([50.0], Window::MAX_SAMPLES + 1).is_err());
    }
}
