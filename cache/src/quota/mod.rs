//! How the memory budget is shared, so that no origin or reader can take all of it.

mod in_use;
mod origins;
mod read_ahead;

pub(crate) use self::in_use::{Hold, InUse};
pub(crate) use self::origins::Origins;
pub(crate) use self::read_ahead::{Allowance, ReaderQuota, Ticket};
