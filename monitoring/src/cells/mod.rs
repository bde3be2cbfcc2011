//! What each kind of cell stores, and how it is written and read.

pub(crate) mod callback;
pub(crate) mod counter;
pub(crate) mod exemplar;
mod float;
pub(crate) mod gauge;
pub(crate) mod native;
pub(crate) mod percentile;
pub(crate) mod sampler;
mod stripes;
pub(crate) mod timer;

/// The kinds of metric, as they appear in [`Metric`](crate::Metric) and [`Cell`](crate::Cell).
pub mod kind {
    pub use super::callback::Callback;
    pub use super::counter::Count;
    pub use super::gauge::{Bool, Float, Int, Text};
    pub use super::percentile::Percentiles;
    pub use super::sampler::Samples;
}

/// One of the types in [`kind`]. It cannot be implemented elsewhere.
pub trait Kind: sealed::State {}

impl<K: sealed::State> Kind for K {}

pub(crate) mod sealed {
    use crate::export::{Type, Value};

    pub trait State: Send + Sync + 'static {
        /// What all cells of one metric have in common.
        type Config: Send + Sync + 'static;
        const TYPE: Type;

        fn new(config: &Self::Config) -> Self;

        /// The value to export, if there is one yet.
        fn read(&self, config: &Self::Config) -> Option<Value>;
    }
}
