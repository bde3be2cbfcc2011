//! An [`Account`] for each rank of each job: what it has read, what it waited for, and how its steps went.
//!
//! The doors find a client's account in [`Accounts`], and pass it down with the read. The cache enters its figures,
//! the loop its steps, and the dashboard judges the resulting [`Record`]s.

mod account;
mod accounts;
mod identity;
mod loaders;
mod process;
mod record;
mod timeline;
mod timesheet;
mod totals;
mod working_set;

pub use account::{Account, Hold, Miss, Probe, Source};
pub use accounts::{Accounts, Client};
pub use identity::{Declaration, Identity};
pub use loaders::{Loader, Marks};
pub use record::{End, Record};
pub use timeline::{Point, Timeline, now_ms};
pub use timesheet::{Activity, Check, Times, Timesheet};
pub use totals::{Figures, Missed, Origin, Reads, Service, Shared, Stage, Steps, Totals};
pub use working_set::{Footprint, Place, WorkingSet};
