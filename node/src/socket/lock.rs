//! A lock among processes, which leaves no file behind and which the kernel releases after a crash.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use rustix::fs::OFlags;
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_millis(10);

/// Held until it is dropped.
#[derive(Debug)]
pub struct Lock {
    file: File,
    path: PathBuf,
}

impl Lock {
    pub(super) async fn acquire(path: PathBuf, timeout: Duration) -> io::Result<Self> {
        let start = Instant::now();
        let mut options = File::options();
        options.write(true).create(true).mode(0o600).custom_flags(OFlags::NOFOLLOW.bits().cast_signed());
        while start.elapsed() < timeout {
            let file = options.open(&path)?;
            match file.try_lock() {
                // A file that its last holder has removed since we opened it keeps nobody out.
                Ok(()) if file.metadata()?.nlink() > 0 => return Ok(Self { file, path }),
                Ok(()) | Err(TryLockError::WouldBlock) => sleep(POLL).await,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        let message = format!("another process has held {} for {} s", path.display(), timeout.as_secs());
        Err(io::Error::new(io::ErrorKind::TimedOut, message))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
        // Closing alone would not release it if a forked child has the file open too.
        let _ = self.file.unlock();
    }
}
