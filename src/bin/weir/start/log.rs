//! The log of a node in the background. It is the process's stderr, so that a panic is in it too.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// A log of this size becomes `NAME.old`, in place of the last. The folder is often in memory.
const MAX_BYTES: u64 = 1 << 20;

/// `None` while stderr is the one that the process was given.
static CURRENT: Mutex<Option<Log>> = Mutex::new(None);

pub(super) struct Log {
    file: File,
    path: PathBuf,
}

pub(super) fn open(path: PathBuf) -> io::Result<Log> {
    let file =
        File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(&path)?;
    Ok(Log { file, path })
}

impl Log {
    pub(super) fn take_over_stderr(self) -> io::Result<()> {
        rustix::stdio::dup2_stderr(&self.file)?;
        *CURRENT.lock().unwrap_or_else(PoisonError::into_inner) = Some(self);
        Ok(())
    }

    fn rotate(&mut self) -> io::Result<()> {
        fs::rename(&self.path, self.path.with_extension("old"))?;
        let next = open(self.path.clone())?;
        rustix::stdio::dup2_stderr(&next.file)?;
        *self = next;
        Ok(())
    }
}

/// Where the next message goes: stderr, which has been given a new file if it was a full log.
pub(crate) fn stderr() -> io::Stderr {
    if let Some(log) = &mut *CURRENT.lock().unwrap_or_else(PoisonError::into_inner)
        && log.file.metadata().is_ok_and(|file| file.len() >= MAX_BYTES)
        && log.rotate().is_err()
    {
        // Its folder may be gone, but the bound still holds.
        let _ = log.file.set_len(0);
    }
    io::stderr()
}
