//! The tier that machines share: self-checking entries, on servers that all can reach.
//!
//! It holds blocks and leases, never a signature. Nothing here can fail a read. `docs/compatibility.md` has
//! the format.

mod lease;
mod link;
mod metrics;
pub(crate) mod store;
mod tier;
#[cfg(feature = "shared")]
pub(crate) mod valkey;
mod writes;

pub(crate) use self::lease::{Lease, Progress, Turn};
pub(crate) use self::store::Servers;
pub(crate) use self::tier::{Found, SharedTier};
