//! Gauges that are computed when they are read.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::sealed::State;
use crate::export::{Type, Value};
use crate::{Cell, Metric, Registry, Result};

/// A gauge whose cells call a function at each scrape. A cell without one is not exported.
pub type CallbackGauge<const N: usize> = Metric<Callback, N>;

/// One series of a [`CallbackGauge`].
pub type CallbackGaugeCell = Cell<Callback>;

type Function = Arc<dyn Fn() -> f64 + Send + Sync>;

/// The kind of a [`CallbackGauge`].
pub struct Callback(Mutex<Option<Function>>);

impl<const N: usize> CallbackGauge<N> {
    /// Registers a gauge. Fails if a name is invalid or taken.
    pub fn new(registry: &Registry, name: &str, help: &str, labels: [&str; N]) -> Result<Self> {
        Self::register(registry, name, help, labels, ())
    }
}

impl CallbackGaugeCell {
    /// Replaces the function. It runs on the scraping thread with no lock held, so it may use metrics.
    pub fn set(&self, function: impl Fn() -> f64 + Send + Sync + 'static) {
        let previous = self.state().0.lock().replace(Arc::new(function));
        drop(previous); // Outside the lock: its captures may run any code.
    }

    /// Calls the function, if one is set.
    pub fn value(&self) -> Option<f64> {
        self.state().call()
    }
}

impl Callback {
    fn call(&self) -> Option<f64> {
        let function = self.0.lock().clone()?;
        Some(function())
    }
}

impl State for Callback {
    type Config = ();
    const TYPE: Type = Type::Gauge;

    fn new((): &()) -> Self {
        Self(Mutex::new(None))
    }

    fn read(&self, (): &()) -> Option<Value> {
        self.call().map(Value::Number)
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callback").finish_non_exhaustive()
    }
}
