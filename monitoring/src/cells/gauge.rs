//! Values that are set.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::float::AtomicF64;
use super::sealed::State;
use crate::export::{Type, Value};
use crate::{Cell, Metric, Registry, Result};

macro_rules! gauge {
    ($doc:literal, $metric:ident, $cell:ident, $kind:ident($storage:ty), $export:expr, $read:expr) => {
        #[doc = $doc]
        pub type $metric<const N: usize> = Metric<$kind, N>;

        #[doc = concat!("One series of a [`", stringify!($metric), "`].")]
        pub type $cell = Cell<$kind>;

        #[doc = concat!("The kind of a [`", stringify!($metric), "`].")]
        #[derive(Debug)]
        pub struct $kind($storage);

        impl<const N: usize> $metric<N> {
            /// Registers a gauge. Fails if a name is invalid or taken.
            pub fn new(registry: &Registry, name: &str, help: &str, labels: [&str; N]) -> Result<Self> {
                Self::register(registry, name, help, labels, ())
            }
        }

        impl State for $kind {
            type Config = ();
            const TYPE: Type = $export;

            fn new((): &()) -> Self {
                Self(Default::default())
            }

            fn read(&self, (): &()) -> Option<Value> {
                let read: fn(&$storage) -> Value = $read;
                Some(read(&self.0))
            }
        }
    };
}

gauge!("A whole number that starts at 0.", IntGauge, IntGaugeCell, Int(AtomicI64), Type::Gauge, |value| {
    Value::Number(value.load(Relaxed) as f64)
});
gauge!(
    "A real number that starts at 0.",
    FloatGauge,
    FloatGaugeCell,
    Float(AtomicF64),
    Type::Gauge,
    |value| { Value::Number(value.get()) }
);
gauge!(
    "A flag that starts as false, exported as 0 or 1.",
    BoolGauge,
    BoolGaugeCell,
    Bool(AtomicBool),
    Type::Gauge,
    |value| Value::Number(value.load(Relaxed).into())
);
gauge!(
    "A text that starts empty, exported as the constant 1 with the text in the label `value`.",
    StringGauge,
    StringGaugeCell,
    Text(Mutex<String>),
    Type::Text,
    |value| Value::Text(value.lock().clone())
);

impl IntGaugeCell {
    /// Replaces the value.
    #[inline]
    pub fn set(&self, value: i64) {
        self.state().0.store(value, Relaxed);
    }

    /// Adds `change`, which may be negative. The value wraps on overflow.
    #[inline]
    pub fn add(&self, change: i64) {
        self.state().0.fetch_add(change, Relaxed);
    }

    /// The current value.
    pub fn value(&self) -> i64 {
        self.state().0.load(Relaxed)
    }
}

impl FloatGaugeCell {
    /// Replaces the value. NaN and infinities are exported as such.
    #[inline]
    pub fn set(&self, value: f64) {
        self.state().0.set(value);
    }

    /// Adds `change`, which may be negative.
    #[inline]
    pub fn add(&self, change: f64) {
        self.state().0.update(|value| value + change);
    }

    /// The current value.
    pub fn value(&self) -> f64 {
        self.state().0.get()
    }
}

impl BoolGaugeCell {
    /// Replaces the value.
    #[inline]
    pub fn set(&self, value: bool) {
        self.state().0.store(value, Relaxed);
    }

    /// The current value.
    pub fn value(&self) -> bool {
        self.state().0.load(Relaxed)
    }
}

impl StringGaugeCell {
    /// Replaces the value.
    pub fn set(&self, value: impl Into<String>) {
        *self.state().0.lock() = value.into();
    }

    /// The current value.
    pub fn value(&self) -> String {
        self.state().0.lock().clone()
    }
}
