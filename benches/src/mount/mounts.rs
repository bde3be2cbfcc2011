//! The two programs that mount the origin's bucket, each with an empty cache on disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::origin::{self, ACCESS_KEY, BUCKET, REGION, SECRET_KEY};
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
            Self::Rclone(flags) => (rclone(endpoint), flags),
        };
        command.arg(&root).arg("--cache-dir").arg(scratch.path().join("cache")).args(flags);
        let process = Process::start(command.env("HOME", scratch.path()).stdout(Stdio::null()))?;
        let device = fs::metadata(scratch.path())?.dev();
        let mount = Mount { root, process, _scratch: scratch };
        wait_until("a mount", || fs::metadata(&mount.root).is_ok_and(|root| root.dev() != device))?;
        Ok(mount)
    }
}

impl Mount {
    pub(super) fn peak_bytes(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()?))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("the mount died")?;
        Ok(peak.trim_end_matches("kB").trim().parse::<u64>()? << 10)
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

fn rclone(endpoint: &str) -> Command {
    let mut command = Command::new("rclone");
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.args(["mount", "--config=", "--log-level=ERROR", "--read-only", "--vfs-cache-mode=full"]);
    // Without these it sends a HEAD for each file, to look for a time in the file's metadata.
    command.args(["--use-server-modtime", "--vfs-fast-fingerprint"]);
    command.args(["--s3-provider=Other", "--s3-list-version=2", "--s3-endpoint", endpoint]);
    command.args(["--s3-access-key-id", ACCESS_KEY, "--s3-secret-access-key", SECRET_KEY]);
    command.args(["--s3-region", REGION, &format!(":s3:{BUCKET}")]);
    command
}
