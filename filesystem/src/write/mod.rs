//! Changing files. `files` and `directories` check their paths as a disk would; `objects` behaves like S3.
//!
//! The checks and their errors are those of TensorFlow's modular filesystem.

mod cached;
mod deletions;
mod directories;
mod files;
mod journal;
mod moves;
mod objects;
mod options;
mod s3;
mod scratch;
mod spool;
#[cfg(target_os = "linux")]
mod staged;
mod unfinished;
mod upload;
mod writer;

use std::sync::Arc;

use tokio::task::JoinError;

pub(crate) use self::cached::CachedWrites;
pub(crate) use self::journal::Journal;
pub use self::options::{Condition, WriteOptions};
pub(crate) use self::scratch::ScratchSpace;
pub(crate) use self::spool::WriteBudget;
#[cfg(target_os = "linux")]
pub use self::staged::StagedFile;
pub(crate) use self::unfinished::UnfinishedWrites;
pub use self::writer::Writer;
use crate::filesystem::{Shared, has_keys, is_a_directory, stat_with};
use crate::origin::Object;
use crate::{Error, ErrorKind, FileSystem, Metadata, Result, markers};

const MAX_PARTS: u32 = 10_000;

/// An object that is about to be changed.
#[derive(Clone)]
struct Target {
    shared: Arc<Shared>,
    object: Object,
}

impl FileSystem {
    fn target(&self, url: &str) -> Result<Target> {
        Ok(Target { object: self.locate(url)?, shared: Arc::clone(&self.shared) })
    }

    /// Anything but the root of a bucket.
    fn keyed_target(&self, url: &str) -> Result<Target> {
        Ok(Target { object: self.locate_file(url)?, shared: Arc::clone(&self.shared) })
    }
}

impl Target {
    fn at(&self, key: &str) -> Self {
        Self { shared: Arc::clone(&self.shared), object: self.object.origin.object(key) }
    }

    fn parent(&self) -> Option<Self> {
        let key = Some(self.object.key().trim_end_matches('/')).filter(|key| !key.is_empty())?;
        Some(self.at(key.rsplit_once('/').map_or("", |(parent, _)| parent)))
    }

    /// Every change goes through here. It runs to its end even if the caller goes away, and the object is
    /// forgotten afterwards even if it failed, since the origin may have acted all the same.
    async fn change<T, F>(&self, change: impl FnOnce(Object) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.object.refuse_if_locked()?;
        let (work, Self { shared, object }) = (change(self.object.clone()), self.clone());
        let guard = shared.write_budget.unfinished.begin();
        let task = tokio::spawn(async move {
            let _guard = guard;
            let outcome = work.await;
            shared.versions.evict(&object);
            outcome
        });
        task.await.map_err(cut_short)?
    }

    async fn delete(&self) -> Result<()> {
        self.change(|object| async move { object.delete().await }).await
    }

    /// What is there now, whatever the stat TTL.
    async fn look(&self) -> Result<Option<Metadata>> {
        let looked = match self.object.key() {
            "" => has_keys(&self.object).await.map(|_| Metadata::directory()),
            _ => stat_with(&self.object, self.object.head().await).await,
        };
        match markers::resolve(&self.object, looked).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn existing(&self) -> Result<Metadata> {
        match self.look().await? {
            Some(metadata) => Ok(metadata),
            None => Err(self.why_missing().await),
        }
    }

    async fn existing_file(&self) -> Result<Metadata> {
        Some(self.existing().await?).filter(|metadata| !metadata.is_dir).ok_or_else(is_a_directory)
    }

    async fn why_missing(&self) -> Error {
        match self.missing_parents().await {
            Err(error) if error.kind() == ErrorKind::FailedPrecondition => error,
            _ => Error::new(ErrorKind::NotFound, "not found"),
        }
    }

    /// Nearest first. Fails if a file stands where one of them belongs.
    async fn missing_parents(&self) -> Result<Vec<Self>> {
        let mut missing = Vec::new();
        for parent in std::iter::successors(self.parent(), Self::parent) {
            match parent.look().await? {
                Some(metadata) if metadata.is_dir => break,
                Some(_) => {
                    return Err(Error::new(ErrorKind::FailedPrecondition, "a parent is not a directory"));
                }
                None => missing.push(parent),
            }
        }
        Ok(missing)
    }

    async fn require_parent(&self) -> Result<()> {
        let missing = || Error::new(ErrorKind::NotFound, "the parent directory does not exist");
        self.missing_parents().await?.is_empty().then_some(()).ok_or_else(missing)
    }
}

fn cut_short(error: JoinError) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the write was cut short: {error}"))
}
