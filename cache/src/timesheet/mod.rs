//! Where time goes: what readers wait for, and how busy the origins are.
//!
//! The sheet knows how many of each activity are under way, and brings its totals up to date whenever that
//! changes or someone looks. So a wait shows while it lasts. A hit in memory never comes here.

mod export;
mod sheet;
mod stage;

pub(crate) use self::export::Exporter;
pub use self::sheet::{Activity, Check, Span, Timesheet};
pub(crate) use self::stage::{Stage, Waiter};
