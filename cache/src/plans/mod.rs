//! Plans: what jobs have said that they will read, and how far they have come. No I/O.
//!
//! A plan is only ever a hint. A wrong one costs requests and hits, and cannot change what a reader gets.

mod index;
mod plan;
mod registry;

pub use self::plan::{PlanProgress, Prefetch};
pub(crate) use self::registry::{NextUse, Plans};
