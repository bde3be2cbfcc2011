//! The memory tier: which blocks are here or on their way, and making room for more.
//!
//! A hit locks one shard of the map, and never waits for the eviction order. Blocks enter and leave the map only
//! under the order's lock, so the two agree.

mod map;
mod planned;
mod residency;
mod tier;

pub(crate) use self::map::{Claim, Pending, Slot};
pub(crate) use self::residency::{AfterRead, Need};
pub(crate) use self::tier::Memory;
