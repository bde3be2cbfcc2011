//! Counts that only rise.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::sealed::State;
use super::stripes::Stripes;
use crate::export::{Type, Value};
use crate::{Cell, Error, Metric, Registry, Result};

/// A count that only rises, such as requests or bytes. Its exported name ends in `_total`.
pub type Counter<const N: usize> = Metric<Count, N>;

/// One series of a [`Counter`].
pub type CounterCell = Cell<Count>;

/// The kind of a [`Counter`].
#[derive(Debug)]
pub struct Count {
    shared: AtomicU64,
    stripes: Stripes<AtomicU64>,
}

impl<const N: usize> Counter<N> {
    /// Registers a counter. Fails if a name is invalid or taken.
    pub fn new(registry: &Registry, name: &str, help: &str, labels: [&str; N]) -> Result<Self> {
        Self::register(registry, name, help, labels, 1.0)
    }

    /// Registers a counter that is exported multiplied by `scale`: with `1e-9`, it counts whole
    /// nanoseconds and exports seconds.
    pub fn scaled(
        registry: &Registry,
        name: &str,
        help: &str,
        labels: [&str; N],
        scale: f64,
    ) -> Result<Self> {
        if !(scale.is_finite() && scale > 0.0) {
            return Err(Error::InvalidArgument(format!(
                "the scale of {name:?} must be above 0, not {scale}"
            )));
        }
        Self::register(registry, name, help, labels, scale)
    }

    /// Adds to the cell for these label values. Quicker than [`cell`](Self::cell) for a cell that is not kept.
    #[inline]
    pub fn increment_by(&self, labels: [&str; N], amount: u64) {
        self.family.with_quickly(&labels, |series| series.state.add(amount));
    }
}

impl CounterCell {
    /// Adds 1.
    #[inline]
    pub fn increment(&self) {
        self.state().add(1);
    }

    /// Adds `amount`. The count wraps at 2⁶⁴, which Prometheus takes as a restart.
    #[inline]
    pub fn increment_by(&self, amount: u64) {
        self.state().add(amount);
    }

    /// Adds a signed `amount`, as TensorFlow's API has it. A negative one is an error and changes nothing.
    #[inline]
    pub fn try_increment_by(&self, amount: i64) -> Result<()> {
        let negative = |_| Error::InvalidArgument(format!("a counter only rises, so it cannot add {amount}"));
        self.increment_by(amount.try_into().map_err(negative)?);
        Ok(())
    }

    /// The count so far, before any scale.
    pub fn value(&self) -> u64 {
        self.state().total()
    }
}

impl Count {
    #[inline]
    fn add(&self, amount: u64) {
        if let Some(stripe) = self.stripes.mine() {
            return stripe.store(stripe.load(Relaxed).wrapping_add(amount), Relaxed);
        }
        let expected = self.shared.load(Relaxed);
        if self.shared.fetch_add(amount, Relaxed) != expected {
            self.stripes.grow(0, AtomicU64::default);
        }
    }

    fn total(&self) -> u64 {
        self.stripes
            .iter()
            .fold(self.shared.load(Relaxed), |sum, stripe| sum.wrapping_add(stripe.load(Relaxed)))
    }
}

impl State for Count {
    type Config = f64;
    const TYPE: Type = Type::Counter;

    fn new(_: &f64) -> Self {
        Self { shared: AtomicU64::new(0), stripes: Stripes::new() }
    }

    fn read(&self, scale: &f64) -> Option<Value> {
        Some(Value::Number(self.total() as f64 * scale))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn increments_add_up() {
        let counter = Counter::new(&Registry::new(), "test/counter", "", []).unwrap();
        counter.cell([]).increment();
        assert_eq!(counter.cell([]).value(), 1);
        counter.increment_by([], 5);
        assert_eq!(counter.cell([]).value(), 6);
    }

    #[test]
    fn a_negative_increment_is_an_error_and_changes_nothing() {
        let cell = Counter::new(&Registry::new(), "c", "", []).unwrap().cell([]);
        cell.try_increment_by(3).unwrap();
        assert!(matches!(cell.try_increment_by(-1), Err(Error::InvalidArgument(_))));
        assert_eq!(cell.value(), 3);
    }

    #[test]
    fn no_count_is_lost_when_threads_end_or_outnumber_the_slots() {
        let cell = Counter::new(&Registry::new(), "c", "", []).unwrap().cell([]);
        cell.state().stripes.grow(0, AtomicU64::default);
        let (waves, threads, each) = (4, 100, 1000);
        for _ in 0..waves {
            let all_alive = std::sync::Barrier::new(threads);
            std::thread::scope(|scope| {
                for _ in 0..threads {
                    scope.spawn(|| {
                        (0..each).for_each(|_| cell.increment());
                        all_alive.wait();
                    });
                }
            });
        }
        assert_eq!(cell.value(), waves * threads as u64 * each);
        assert!(cell.state().stripes.iter().any(|stripe| stripe.load(Relaxed) > 0));
    }

    #[test]
    fn a_scale_applies_to_the_export_alone() {
        let registry = Registry::new();
        let counter = Counter::scaled(&registry, "wait_seconds", "", [], 0.25).unwrap();
        counter.increment_by([], 6);
        assert_eq!(counter.cell([]).value(), 6);
        assert!(registry.encode_text().contains("wait_seconds_total 1.5\n"));
        assert!(Counter::scaled(&registry, "other", "", [], f64::NAN).is_err());
    }
}
