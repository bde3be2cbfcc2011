//! Fetching neighbouring blocks from the tiers below memory.
//!
//! A fetch is a task of its own, so it ends whatever its readers do. It holds memory for one block at a time and
//! publishes each as it arrives, so fetches cannot deadlock over the budget.

mod batch;
mod disk;
mod origin;
mod run;
mod shared;
mod tier;

pub(crate) use self::batch::Batch;
pub(crate) use self::origin::wrong_length;
pub(crate) use self::run::{adopt, start};
