//! The locks that clients read by. Each is held once, however many workers and jobs use it.

use std::collections::VecDeque;

use tensorweir_filesystem::{Error, ErrorKind, FileSystem, Result, display_url};
use tokio::sync::Mutex;

use super::protocol::{LockName, Version};

/// How many stay in memory when no connection uses them, as between two epochs.
const KEPT: usize = 8;

/// Handles that read by a lock, the latest first. Locked while one is read, so that ranks do not all read it.
#[derive(Debug, Default)]
pub(crate) struct Locks(Mutex<VecDeque<Kept>>);

#[derive(Debug)]
struct Kept {
    url: String,
    version: Version,
    fs: FileSystem,
}

impl Locks {
    /// A handle that reads by the lock that is now at `url`.
    pub(super) async fn open(&self, fs: &FileSystem, url: &str) -> Result<FileSystem> {
        let file = fs.without_lock().revalidate(url).await?;
        let (version, mut kept) = (Version::of(&file), self.0.lock().await);
        let is_same =
            |other: &Kept| other.url == url && other.version == version && file.strong_etag().is_some();
        let fs = match kept.iter().position(is_same).and_then(|index| kept.remove(index)) {
            Some(same) => same.fs,
            None => fs.with_lock(&fs.read_lock(url).await?),
        };
        kept.truncate(KEPT - 1);
        kept.push_front(Kept { url: url.to_owned(), version, fs: fs.clone() });
        Ok(fs)
    }

    /// A handle that reads by the lock that a client has opened before, perhaps on a node that has gone.
    pub(super) async fn find(&self, fs: &FileSystem, name: &LockName) -> Result<FileSystem> {
        if let Some(kept) = self.0.lock().await.iter().find(|kept| name.is_of(&kept.fs)) {
            return Ok(kept.fs.clone());
        }
        let replaced = || {
            let error = Error::new(
                ErrorKind::FailedPrecondition,
                "the lock has been replaced since the job first read it",
            );
            error.context(display_url(&name.url))
        };
        Some(self.open(fs, &name.url).await?).filter(|fs| name.is_of(fs)).ok_or_else(replaced)
    }
}

impl LockName {
    pub(super) fn is_of(&self, fs: &FileSystem) -> bool {
        fs.lock().is_some_and(|lock| lock.digest() == self.digest)
    }
}
