//! Which blocks a full tier keeps.
//!
//! Blocks stand in LRU order. A missed block replaces the oldest only if it has been read K times, this
//! read included, since the oldest was last read. Under [`Eviction::Adaptive`], simulations of three values
//! of K run beside the tier, and it follows the one that hits most.
//!
//! K = 1 is LRU. The pieces of one pass over a block count as one read. In memory, a block that is not admitted
//! stays until its reader has passed it or has stalled. After that it only fills room that nothing else needs, and
//! is the first to leave.

mod admission;
mod choice;
mod history;
mod order;
mod policy;
mod shadows;

pub(crate) use self::admission::Admission;
pub use self::choice::Eviction;
pub(crate) use self::order::{Order, Victim};
pub(crate) use self::policy::Policy;
