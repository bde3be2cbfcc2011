//! Drives the `weir` binary and its servers from outside, as users do.
//!
//! The tests that use it stand beside it. `cli/` needs no server, and is compiled as a test of the root
//! package, because only then does cargo build the binary first. `services/` runs against real servers,
//! under `scripts/check`.
#![allow(clippy::expect_used, clippy::panic, reason = "a harness fails the test that called it")]

mod http;
mod process;

pub use http::{Reply, get, request};
pub use process::{Finished, Running, Weir};
