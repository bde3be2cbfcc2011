//! The `weir` binary from outside, on local files and the demo's origin.
#![cfg(test)]

mod demo;
mod files;
mod flags;
mod limits;
mod ls;
mod metrics;
mod mistakes;
mod models;
mod node;
mod records;
mod report;
mod serve;
mod status;
mod tools;

use tempfile::TempDir;
use tensorweir_tests::Weir;

fn weir(args: &[&str]) -> Weir {
    Weir::new(env!("CARGO_BIN_EXE_weir"), args)
}

/// A temporary folder of files.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.0.path().display())
    }

    fn write(&self, name: &str, bytes: &[u8]) -> String {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
        self.path(name)
    }
}
