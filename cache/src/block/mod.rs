//! Blocks and the memory that they take. This lies below every tier, and knows none of them.

mod arena;
mod budget;
mod cached;
mod free_list;
mod passes;
mod segment;

pub use self::arena::SharedPlace;
#[cfg(test)]
pub(crate) use self::budget::BOOKKEEPING;
pub(crate) use self::budget::{Budget, Buffer, charge};
pub(crate) use self::cached::Block;
pub(crate) use self::passes::Passes;
