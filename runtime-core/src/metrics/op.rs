//! The count and time of one op.
//!
//! Two clock reads would be much of the cost of a scalar op. So once an op has proved brief on small
//! inputs, only a random sample of such runs is timed, each standing for those passed over.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tensorweir_monitoring::{CounterCell, SamplerCell};

use crate::Tensor;

/// The most elements of an input that is small.
const SMALL: usize = 64;
const BRIEF: Duration = Duration::from_micros(2);
/// How many brief runs in a row prove an op brief.
const STREAK: u32 = 64;
/// One in so many of them is then timed.
const PERIOD: u32 = 64;

pub(crate) struct OpMetrics {
    pub(super) runs: CounterCell,
    pub(super) errors: CounterCell,
    pub(super) nanos: CounterCell,
    pub(super) durations: SamplerCell,
    pub(super) streak: AtomicU32,
}

impl OpMetrics {
    /// Counts a run, and perhaps times it until the result is dropped.
    #[inline]
    pub(crate) fn start(&self, inputs: &[&Tensor]) -> Option<Timing<'_>> {
        self.runs.increment();
        let small = inputs.iter().all(|input| input.len() <= SMALL);
        let sampled = small && self.streak.load(Relaxed) >= STREAK;
        if sampled && !draw() {
            return None;
        }
        Some(Timing {
            metrics: self,
            small,
            weight: if sampled { PERIOD } else { 1 },
            started: Instant::now(),
        })
    }

    /// Counts the failure of a run that was started.
    pub(crate) fn fail(&self) {
        self.errors.increment();
    }

    /// Counts a run that failed before it reached the kernel.
    pub(crate) fn refuse(&self) {
        self.runs.increment();
        self.errors.increment();
    }
}

/// True once in [`PERIOD`] calls, at random: a fixed stride could fall in step with a loop of ops.
#[inline]
fn draw() -> bool {
    thread_local! {
        static STATE: Cell<u32> = const { Cell::new(1) };
    }
    let state = STATE.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
    STATE.set(state);
    state <= u32::MAX / PERIOD
}

pub(crate) struct Timing<'a> {
    metrics: &'a OpMetrics,
    small: bool,
    weight: u32,
    started: Instant,
}

impl Drop for Timing<'_> {
    fn drop(&mut self) {
        let (metrics, elapsed) = (self.metrics, self.started.elapsed());
        metrics.durations.add(elapsed.as_secs_f64());
        metrics.nanos.increment_by(elapsed.as_nanos() as u64 * u64::from(self.weight));
        if self.small {
            // A race loses one step of the streak, which changes no figure.
            let streak = if elapsed < BRIEF { STREAK.min(metrics.streak.load(Relaxed) + 1) } else { 0 };
            metrics.streak.store(streak, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use tensorweir_monitoring::Registry;

    use super::*;
    use crate::DType;
    use crate::metrics::Metrics;

    #[test]
    fn the_weights_of_a_sample_add_up_to_the_runs_and_large_inputs_are_always_timed() {
        let op = Metrics::new(&Registry::new()).unwrap().op("Brief");
        let weight = |input: &Tensor| {
            op.streak.store(STREAK, Relaxed);
            op.start(&[input]).map_or(0, |timing| timing.weight)
        };
        let (small, large) = (Tensor::scalar(1), Tensor::zeros(DType::F32, [SMALL + 1]).unwrap());
        let weights: Vec<u32> = (0..100_000).map(|_| weight(&small)).collect();
        assert!(weights.contains(&0) && weights.iter().sum::<u32>().abs_diff(100_000) < 10_000);
        assert!((0..100).all(|_| weight(&large) == 1));
        assert_eq!(op.runs.value(), 100_100);
    }
}
