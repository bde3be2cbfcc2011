//! Uses the Rust API as the manuals of past releases show it. Nothing here runs: it only has to build.
//!
//! An error here means that a user's program would break too. `docs/compatibility.md` says what to do then.

#![allow(dead_code, unused_imports, unused_variables, reason = "the code is only compiled")]

mod examples;
pub mod names;
