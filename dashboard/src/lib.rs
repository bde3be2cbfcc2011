//! A live page, a JSON API and `/metrics` for everything that reports to a metrics registry.
//!
//! ```
//! use tensorweir_dashboard::Dashboard;
//!
//! let dashboard = Dashboard::builder().start("127.0.0.1:0".parse()?)?;
//! println!("watch at {}", dashboard.url());
//! // It serves, on threads of its own, until it is dropped.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The crate knows caches and runtimes only through the schemas of `tensorweir_inspect`.
//! It does not read the environment, and its pages load nothing from other servers.

mod api;
mod assets;
pub mod diagnosis;
mod guard;
mod jobs;
mod metrics;
mod recorder;
mod recording;
mod report;
mod server;
mod steps;

pub use jobs::Archive;
pub use recording::Recording;
pub use report::Report;
#[doc(hidden)]
pub use report::redact::text as redact;
pub use server::{Dashboard, DashboardBuilder};
#[doc(no_inline)]
pub use tensorweir_listener::Access;
