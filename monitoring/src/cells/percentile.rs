//! Exact percentiles of the latest samples.

use std::collections::VecDeque;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::sealed::State;
use super::timer::{Record, Timer};
use crate::export::{Type, Value};
use crate::{Cell, Metric, Registry, Result, Summary, Window};

/// Percentiles of a [`Window`] of the latest samples, exported as a summary.
///
/// Each sample takes a lock, and percentiles of several processes cannot be combined. A
/// [`Sampler`](crate::Sampler) has neither drawback.
pub type PercentileSampler<const N: usize> = Metric<Percentiles, N>;

/// One series of a [`PercentileSampler`].
pub type PercentileSamplerCell = Cell<Percentiles>;

/// The kind of a [`PercentileSampler`].
#[derive(Debug)]
pub struct Percentiles {
    window: Window,
    latest: Mutex<Latest>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Latest {
    /// Finite, and oldest first.
    pub(crate) samples: VecDeque<(f64, SystemTime)>,
    pub(crate) total_count: u64,
    pub(crate) total_sum: f64,
}

impl<const N: usize> PercentileSampler<N> {
    /// Registers a percentile sampler. Fails if a name is invalid or taken.
    pub fn new(
        registry: &Registry,
        name: &str,
        help: &str,
        labels: [&str; N],
        window: Window,
    ) -> Result<Self> {
        Self::register(registry, name, help, labels, window)
    }

    /// Adds to the cell for these label values. Quicker than [`cell`](Self::cell) for a cell that is not kept.
    pub fn add(&self, labels: [&str; N], sample: f64) {
        self.family.with(&labels, |series| series.state.record(sample));
    }
}

impl PercentileSamplerCell {
    /// Adds `sample`, which displaces the oldest one from a full window.
    ///
    /// NaN and infinities raise the lifetime count and change nothing else.
    pub fn add(&self, sample: f64) {
        self.state().record(sample);
    }

    /// Starts a timer that adds its seconds here when dropped.
    pub fn timer(&self) -> Timer<'_> {
        Timer::start(self.state())
    }

    /// The statistics of the window, and the lifetime totals.
    pub fn value(&self) -> Summary {
        self.state().summary()
    }
}

impl Record for Percentiles {
    fn record(&self, sample: f64) {
        let mut latest = self.latest.lock();
        latest.total_count += 1;
        if sample.is_finite() {
            latest.total_sum += sample;
            if latest.samples.len() == self.window.max_samples() {
                latest.samples.pop_front();
            }
            latest.samples.push_back((sample, SystemTime::now()));
        }
    }
}

impl Percentiles {
    fn summary(&self) -> Summary {
        // Copied, so that no writer waits for the sort.
        let latest = self.latest.lock().clone();
        Summary::new(&self.window, &latest)
    }
}

impl State for Percentiles {
    type Config = Window;
    const TYPE: Type = Type::Summary;

    fn new(window: &Window) -> Self {
        Self { window: window.clone(), latest: Mutex::default() }
    }

    fn read(&self, _: &Window) -> Option<Value> {
        let summary = self.summary();
        let quantiles = summary.percentiles().map(|(percentile, value)| (quantile(percentile), value));
        Some(Value::Summary {
            quantiles: quantiles.collect(),
            count: summary.total_count(),
            sum: summary.total_sum(),
        })
    }
}

/// Moves the decimal point, since dividing would label 99.9 as `0.9990000000000001`.
fn quantile(percentile: f64) -> f64 {
    format!("{}e-2", percentile.abs()).parse().unwrap_or(percentile / 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampler(registry: &Registry) -> PercentileSampler<0> {
        let window = Window::new([0.0, 25.0, 50.0, 99.9, 100.0], 8).unwrap();
        PercentileSampler::new(registry, "p", "", [], window).unwrap()
    }

    #[test]
    fn statistics_cover_the_window_and_totals_the_lifetime() {
        let cell = sampler(&Registry::new()).cell([]);
        cell.add(1000.0);
        let before = SystemTime::now();
        for sample in [9.0, 4.0, 2.0, 5.0, f64::NAN, 4.0, 7.0, f64::INFINITY, 4.0, 5.0, f64::NEG_INFINITY] {
            cell.add(sample);
        }
        let value = cell.value();
        assert_eq!(
            value.percentiles().map(|(_, value)| value).collect::<Vec<_>>(),
            [2.0, 4.0, 5.0, 9.0, 9.0]
        );
        assert_eq!((value.count(), value.min(), value.max()), (8, Some(2.0), Some(9.0)));
        assert_eq!((value.mean(), value.standard_deviation()), (Some(5.0), Some(2.0)));
        assert_eq!((value.total_count(), value.total_sum()), (12, 1040.0));
        assert!(Some(before) <= value.first_time() && value.first_time() <= value.last_time());
    }

    #[test]
    fn an_empty_cell_has_no_percentiles() {
        let value = sampler(&Registry::new()).cell([]).value();
        assert_eq!((value.percentiles().count(), value.mean(), value.last_time()), (0, None, None));
    }

    #[test]
    fn percentiles_are_exported_as_quantiles() {
        let registry = Registry::new();
        let sampler = sampler(&registry);
        sampler.add([], 3.0);
        let text = registry.encode_text();
        for line in ["# TYPE p summary\n", "p{quantile=\"0.999\"} 3\n", "p_sum 3\n", "p_count 1\n"] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}
