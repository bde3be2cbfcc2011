//! The crate against files and results that TensorFlow wrote, and against simple references.

#![cfg(test)]

mod array;
mod autodiff;
mod checkpoint;
mod dataset;
mod devices;
mod executors;
mod graph_files;
mod graph_import;
#[cfg(feature = "image")]
mod images;
mod lists;
mod nesting;
mod npy;
mod op_list;
mod ops;
mod parse;
mod properties;
mod records;
mod references;
mod remote;
mod session;
mod snapshot;
mod stages;
mod tensorflow;
mod trace;
mod variables;
mod weights;

use std::path::{Path, PathBuf};

use tensorweir_monitoring::Registry;
use tensorweir_runtime_core::{Context, Result};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn read_json(name: &str) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(fixture(name)).unwrap()).unwrap()
}

fn context() -> Context {
    Context::builder().registry(Registry::new()).build().unwrap()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
