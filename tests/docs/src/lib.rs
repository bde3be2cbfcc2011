//! Runs the Rust examples of the README and the manual.
//!
//! Each test supplies the names that an example takes for granted, and checks what it did. An example that no
//! test runs fails `every_example_is_run`, so one that needs a server belongs in `examples/` instead.
#![cfg(test)]
#![allow(unused_variables, clippy::let_and_return, reason = "examples name their results")]

/// The block that `build.rs` made of an example. It prints its name for `every_example_is_run`.
macro_rules! example {
    ($name:literal) => {{
        println!("running example {}.", $name);
        include!(concat!(env!("OUT_DIR"), "/examples/", $name, ".rs"))
    }};
}

mod crates_page;
mod runtime_page;

use std::env;
use std::process::Command;
use std::sync::Arc;

use tensorweir::filesystem::{FileSystem, MemoryBackend};
use tensorweir::monitoring::Registry;

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// A filesystem on which every `s3://` bucket is the one store that comes with it.
fn filesystem() -> (FileSystem, Arc<MemoryBackend>) {
    let store = Arc::new(MemoryBackend::new());
    let served = Arc::clone(&store);
    let builder = FileSystem::builder().registry(Registry::new()).scheme("s3", move |_| Ok(served.clone()));
    (builder.build().unwrap(), store)
}

/// Runs the other tests in a child process and reads which examples they reached. A search of the sources would
/// also count an example in an ignored test, or in a function that nothing calls.
#[test]
fn every_example_is_run() -> Outcome {
    let arguments = ["--skip", "every_example_is_run", "--show-output"];
    let output = String::from_utf8(Command::new(env::current_exe()?).args(arguments).output()?.stdout)?;

    let was_run = |name: &str| output.contains(&format!("running example {name}."));
    let missed = Vec::from_iter(env!("EXAMPLES").split(' ').filter(|name| !was_run(name)));
    assert!(missed.is_empty(), "no test in tests/docs/src runs these examples: {missed:?}");
    Ok(())
}
