//! Leaving the terminal. The command runs a copy of itself, which writes its socket's path to a pipe when ready.
//!
//! Until then the copy shares the command's stderr and process group. So its errors need no relaying, and Ctrl-C
//! stops both.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::{self, Command, Stdio};

use anyhow::{Context as _, bail};

use super::log;
use crate::exit::{note, one_line};

/// Runs the copy, and returns when that is ready. If it fails, this process ends with its exit code.
pub(super) fn spawn() -> anyhow::Result<()> {
    close_inherited_files_on_exec();
    let mut child = Command::new(env::current_exe()?)
        .args(env::args_os().skip(1))
        .env("WEIR_BACKGROUND_CHILD", "1")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start the node's process")?;
    let mut socket = Vec::new();
    if let Some(pipe) = &mut child.stdout {
        io::copy(pipe, &mut socket)?;
    }
    if !socket.is_empty() {
        return io::stdout().write_all(&socket).context("cannot write to stdout");
    }
    let status = child.wait()?;
    match status.code() {
        // It has said why.
        Some(code @ (1 | 2)) => process::exit(code),
        _ => bail!("the node ended before it was ready ({status})"),
    }
}

/// A script's lock file or pipe would otherwise stay open for as long as the node runs.
fn close_inherited_files_on_exec() {
    let entries = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<libc::c_int>().ok());
    for descriptor in descriptors.filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: this only sets a flag that Rust's own descriptors have anyway, and fails on a closed one.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}

/// In the copy: moves stderr to the log and leaves the terminal's session, and then lets the command return.
pub(super) fn detach(socket: &Path) -> anyhow::Result<()> {
    let path = socket.with_added_extension("log");
    let shown = one_line(&path.to_string_lossy());
    let log = log::open(path).with_context(|| format!("cannot write the log {shown}"))?;
    note(format_args!("Log: {shown}"));
    log.take_over_stderr()?;
    rustix::process::setsid()?;
    // This fails if the command has been killed, and the node then goes too.
    report_ready(socket)?;
    Ok(rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)?)
}

pub(super) fn report_ready(socket: &Path) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(&[socket.as_os_str().as_encoded_bytes(), b"\n"].concat())?)
}
