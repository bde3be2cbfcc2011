//! Timing what readers wait for, and how busy the origins are, for a cache and for each of its jobs.

mod export;
mod meter;
mod stage;

pub use tensorweir_monitoring::jobs::Activity;

pub(crate) use self::export::Exporter;
pub use self::meter::{Check, Meter, Span};
pub(crate) use self::stage::{Stage, Waiter};
