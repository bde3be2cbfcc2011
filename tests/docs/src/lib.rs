//! Runs the Rust examples of the README and the manual.
//!
//! Each test supplies the names that an example takes for granted, and checks what it did. An example that
//! needs a server or a fixed port is compiled in a function that nothing calls.
#![cfg(test)]
#![allow(unused_variables, clippy::let_and_return, reason = "examples name their results")]

/// The block that `build.rs` made of an example.
macro_rules! example {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/examples/", $name, ".rs"))
    };
}

mod graphs;
mod storage;
mod training;
mod watching;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use tensorweir::filesystem::{FileSystem, MemoryBackend, blocking};
use tensorweir::monitoring::Registry;
use tensorweir::runtime::{Context, Handle, Shape, Tensor};

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// A filesystem on which every `s3://` bucket is the one store that comes with it.
fn filesystem() -> (FileSystem, Arc<MemoryBackend>) {
    // Examples write relative paths. All tests choose the same folder, so they may run at once.
    std::env::set_current_dir(env!("OUT_DIR")).unwrap();
    let store = Arc::new(MemoryBackend::new());
    let served = Arc::clone(&store);
    let builder = FileSystem::builder().registry(Registry::new()).scheme("s3", move |_| Ok(served.clone()));
    (builder.build().unwrap(), store)
}

fn context() -> (Context, Arc<MemoryBackend>) {
    let (fs, store) = filesystem();
    let builder = Context::builder().registry(Registry::new());
    (builder.filesystem(blocking::FileSystem::new(fs).unwrap()).build().unwrap(), store)
}

fn filled(shape: impl Into<Shape>, value: f32) -> Handle {
    let shape = shape.into();
    let values = vec![value; shape.elements().unwrap()];
    Tensor::new(shape, values).unwrap().into()
}

#[test]
fn every_example_has_a_test() -> Outcome {
    let mut tests = String::new();
    for source in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src"))? {
        tests += &fs::read_to_string(source?.path())?;
    }
    for example in fs::read_dir(Path::new(env!("OUT_DIR")).join("examples"))? {
        let call = format!("example!({:?})", example?.path().file_stem().unwrap());
        assert!(tests.contains(&call), "tests/docs/src lacks {call}");
    }
    Ok(())
}
