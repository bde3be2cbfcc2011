//! The two programs that mount the origin's bucket, each with an empty cache on disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use tempfile::TempDir;

use crate::origin;
use crate::process::{Process, wait_until};

/// A program, and the flags that it gets beyond those of every run.
#[derive(Clone, Copy)]
pub(crate) enum Program {
    Weir(&'static [&'static str]),
    Rclone(&'static [&'static str]),
}

pub(crate) struct Mount {
    pub(crate) root: PathBuf,
    pub(crate) process: Process,
    _scratch: TempDir,
}

impl Program {
    pub(crate) fn mount(self, endpoint: &str) -> Result<Mount> {
        let scratch = tempfile::tempdir()?;
        let root = scratch.path().join("mount");
        fs::create_dir(&root)?;
        let (mut command, flags) = match self {
            Self::Weir(flags) => (weir(endpoint)?, flags),
            Self::Rclone(flags) => (origin::rclone(endpoint, &["mount"]), flags),
        };
        command.arg(&root).arg("--cache-dir").arg(scratch.path().join("cache")).args(flags);
        let process = Process::start(command.env("HOME", scratch.path()).stdout(Stdio::null()))?;
        let device = fs::metadata(scratch.path())?.dev();
        let mount = Mount { root, process, _scratch: scratch };
        wait_until("a mount", || fs::metadata(&mount.root).is_ok_and(|root| root.dev() != device))?;
        Ok(mount)
    }
}

impl Drop for Mount {
    /// Unmounts before the process is killed and its folder is removed.
    fn drop(&mut self) {
        let _ = Command::new("fusermount3").arg("-uz").arg(&self.root).status();
    }
}

fn weir(endpoint: &str) -> Result<Command> {
    let mut command = origin::weir(endpoint)?;
    command.args(["mount", "--listen=127.0.0.1:0", &origin::url("")]).stderr(Stdio::null());
    Ok(command)
}
