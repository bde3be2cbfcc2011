//! The origin, the scratch folder, and running `weir` against them to learn its cost.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::process::{ChildStdout, Command};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::NAME;
use crate::origin::{self, Object, Origin};
use crate::process::{Process, Worker, cpu_seconds, peak_bytes, wait_until};

#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// In the process and in the kernel on its behalf.
    pub(super) cpu_seconds: f64,
    pub(super) peak_bytes: u64,
}

impl Cost {
    /// What a running process has spent so far.
    pub(super) fn of(id: u32) -> Result<Self> {
        Ok(Self { cpu_seconds: cpu_seconds(id)?, peak_bytes: peak_bytes(id)? })
    }
}

pub(super) struct Rig {
    /// In a process of its own, since a child's peak of memory starts at its parent's.
    origin: Worker,
    pub(super) endpoint: String,
    scratch: TempDir,
}

impl Rig {
    pub(super) fn start() -> Result<Self> {
        // Forgets the peak of the suites before this one.
        fs::write("/proc/self/clear_refs", "5")?;
        let (origin, endpoint) =
            Worker::spawn(Command::new(std::env::current_exe()?).args([NAME, "--job", "origin"]))?;
        Ok(Self { origin, endpoint, scratch: tempfile::tempdir()? })
    }

    /// Has the origin hold `files` files of `file_size` bytes, and returns the prefix of their keys.
    pub(super) fn provide(&mut self, files: u64, file_size: u64) -> Result<String> {
        self.origin.ask(&format!("{files} {file_size}"))?;
        Ok(prefix(files, file_size))
    }

    /// The bytes of files that the origin has sent since this or `provide` was last called.
    pub(super) fn take_downloaded(&mut self) -> Result<u64> {
        Ok(self.origin.ask("0 0")? as u64)
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Runs a command to its end. `check` must take all of its output.
    pub(super) fn run(
        &self,
        args: &[&str],
        check: impl FnOnce(&mut BufReader<ChildStdout>) -> Result<()>,
    ) -> Result<Cost> {
        let (process, output) = Process::piped(origin::weir(&self.endpoint)?.args(args))?;
        let mut output = BufReader::new(output);
        check(&mut output)?;
        ensure!(output.fill_buf()?.is_empty(), "there is more output than there should be");
        Ok(Cost { cpu_seconds: cpu_seconds(process.id()?)?, peak_bytes: process.finish()? })
    }

    /// Runs `weir serve` for as long as `load` takes, which is given the endpoint's address.
    pub(super) fn serve(&self, args: &[&str], load: impl FnOnce(&str) -> Result<()>) -> Result<Cost> {
        let log = self.path("serve.log");
        let mut command = origin::weir(&self.endpoint)?;
        command.args(["serve", "--listen=127.0.0.1:0", "--s3-listen=127.0.0.1:0"]).args(args);
        let process = Process::start(command.stderr(fs::File::create(&log)?))?;
        let address = || {
            let text = fs::read_to_string(&log).ok()?;
            Some(text.split_once("S3 endpoint: http://")?.1.split_once('\n')?.0.to_owned())
        };
        wait_until("weir serve", || address().is_some())?;
        load(&address().context("the log is gone")?)?;
        Cost::of(process.id()?)
    }
}

fn prefix(files: u64, file_size: u64) -> String {
    format!("{files}x{file_size}/")
}

/// The file at `index` of those that [`Rig::provide`] made: its name and its bytes.
pub(super) fn file(index: u64, size: u64) -> (String, Object) {
    (format!("{index:06}"), Object { size, shift: index })
}

/// The origin's process. It answers each order for files with the bytes that it has sent since the last.
pub(crate) fn work(_job: &str) -> Result<()> {
    let (origin, mut provided) = (Origin::start()?, Vec::new());
    println!("{}", origin.endpoint);
    for order in io::stdin().lines() {
        let order = order?;
        if !provided.contains(&order) {
            let (files, size) = order.split_once(' ').context("no order")?;
            let (files, size) = (files.parse()?, size.parse()?);
            for (name, object) in (0..files).map(|index| file(index, size)) {
                origin.put(&(prefix(files, size) + &name), object);
            }
            provided.push(order);
        }
        println!("{}", origin.take_traffic().bytes);
    }
    Ok(())
}
