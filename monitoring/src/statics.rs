//! Metrics that are declared as a `static`.

use std::fmt;
use std::ops::Deref;
use std::sync::OnceLock;

use crate::{
    BoolGauge, Buckets, CallbackGauge, Counter, DEFAULT_SERIES_LIMIT, Error, FloatGauge, IntGauge, Kind,
    Metric, PercentileSampler, Registry, Result, Sampler, StringGauge, Window,
};
use sealed::{Declaration, Declared};

/// A metric that joins the [global registry](Registry::global) on first use. Each kind's `declare` makes one.
///
/// ```
/// use tensorweir_monitoring::{Buckets, Counter, Registry, Sampler, Static};
///
/// static RUNS: Static<Counter<1>> = Counter::declare("/jobs/runs", "Runs by outcome.", ["outcome"]);
/// static SIZES: Static<Sampler<0>> = Sampler::declare("bytes", "Sizes.", [], || Buckets::explicit([1e3, 1e6]));
///
/// RUNS.cell(["ok"]).increment();
/// SIZES.add([], 512.0);
///
/// assert_eq!(RUNS.error(), None);
/// assert!(Registry::global().encode_text().contains("jobs_runs_total{outcome=\"ok\"} 1\n"));
/// ```
///
/// If it cannot be registered, it still works but is not exported, and [`error`](Self::error) says why.
pub struct Static<M: Declared> {
    declaration: M::Declaration,
    made: OnceLock<(M, Option<Error>)>,
}

mod sealed {
    use crate::{Kind, Metric, Result};

    /// Lets a static's type be spelt `Static<Counter<1>>`.
    pub trait Declared {
        type Declaration;
    }

    impl<K: Kind, const N: usize> Declared for Metric<K, N> {
        type Declaration = Declaration<K, N>;
    }

    #[derive(Debug)]
    pub struct Declaration<K: Kind, const N: usize> {
        pub(super) name: &'static str,
        pub(super) help: &'static str,
        pub(super) labels: [&'static str; N],
        pub(super) limit: usize,
        pub(super) config: fn() -> Result<K::Config>,
        /// Stands in for a `config` that fails.
        pub(super) fallback: fn() -> K::Config,
    }
}

impl<K: Kind, const N: usize> Static<Metric<K, N>> {
    const fn new(
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        config: fn() -> Result<K::Config>,
        fallback: fn() -> K::Config,
    ) -> Self {
        let declaration = Declaration { name, help, labels, limit: DEFAULT_SERIES_LIMIT, config, fallback };
        Self { declaration, made: OnceLock::new() }
    }

    /// Replaces [`DEFAULT_SERIES_LIMIT`] for this metric.
    #[must_use]
    pub const fn with_series_limit(mut self, limit: usize) -> Self {
        self.declaration.limit = limit;
        self
    }

    /// Why the metric is not exported, if it is not. This counts as a use.
    pub fn error(&self) -> Option<&Error> {
        self.made().1.as_ref()
    }

    #[inline]
    fn made(&self) -> &(Metric<K, N>, Option<Error>) {
        self.made.get_or_init(|| {
            let Declaration { name, help, labels, limit, config, fallback } = self.declaration;
            let register = |config| Metric::register(&Registry::global(), name, help, labels, config);
            let (metric, error) = match config().and_then(register) {
                Ok(metric) => (metric, None),
                Err(error) => {
                    (Metric::unexported(name, config().unwrap_or_else(|_| fallback())), Some(error))
                }
            };
            (metric.with_series_limit(limit), error)
        })
    }
}

impl<K: Kind, const N: usize> Deref for Static<Metric<K, N>> {
    type Target = Metric<K, N>;

    #[inline]
    fn deref(&self) -> &Metric<K, N> {
        &self.made().0
    }
}

impl<K: Kind, const N: usize> fmt::Debug for Static<Metric<K, N>> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Static").field("name", &self.declaration.name).finish_non_exhaustive()
    }
}

macro_rules! declare {
    ($config:expr => $($metric:ident),+) => {$(
        impl<const N: usize> $metric<N> {
            /// Declares the metric for a [`Static`].
            pub const fn declare(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Static<Self> {
                Static::new(name, help, labels, || Ok($config), || $config)
            }
        }
    )+};
}

declare!(1.0 => Counter);
declare!(() => IntGauge, FloatGauge, BoolGauge, StringGauge, CallbackGauge);

impl<const N: usize> Sampler<N> {
    /// Declares the metric for a [`Static`]. If `buckets` fails, the unexported sampler has one bucket.
    pub const fn declare(
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        buckets: fn() -> Result<Buckets>,
    ) -> Static<Self> {
        Static::new(name, help, labels, buckets, Buckets::single)
    }
}

impl<const N: usize> PercentileSampler<N> {
    /// Declares the metric for a [`Static`]. If `window` fails, the unexported sampler has the default one.
    pub const fn declare(
        name: &'static str,
        help: &'static str,
        labels: [&'static str; N],
        window: fn() -> Result<Window>,
    ) -> Static<Self> {
        Static::new(name, help, labels, window, Window::default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_works_but_leaves_the_export_to_the_first() {
        static FIRST: Static<IntGauge<0>> = IntGauge::declare("static/twin", "", []);
        static SECOND: Static<IntGauge<0>> = IntGauge::declare("static/twin", "", []);
        FIRST.cell([]).set(1);
        FIRST.cell([]).set(5);
        SECOND.cell([]).set(7);
        assert!(FIRST.error().is_none() && matches!(SECOND.error(), Some(Error::AlreadyExists { .. })));
        assert_eq!(SECOND.cell([]).value(), 7);
        assert!(Registry::global().encode_text().contains("\nstatic_twin 5\n"));
    }

    #[test]
    fn bad_names_and_buckets_are_kept_as_errors() {
        static NAME: Static<Counter<1>> = Counter::declare("", "", ["id"]).with_series_limit(1);
        static BUCKETS: Static<Sampler<0>> = Sampler::declare("static/bad", "", [], || Buckets::explicit([]));
        NAME.increment_by(["a"], 1);
        NAME.increment_by(["b"], 2);
        assert_eq!(NAME.cell([crate::OVERFLOW_LABEL]).value(), 2);
        assert!(matches!(NAME.error(), Some(Error::InvalidName { .. })));

        BUCKETS.add([], 2.0);
        assert_eq!(BUCKETS.cell([]).value().counts(), [1]);
        assert!(matches!(BUCKETS.error(), Some(Error::InvalidArgument(_))));
        assert!(!Registry::global().encode_text().contains("static_bad"));
    }
}
