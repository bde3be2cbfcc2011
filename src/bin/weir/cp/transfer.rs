//! Copying one file.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use tensorweir::filesystem::{Attributes, FileSystem, Metadata, Result, WriteOptions};

use super::plan::Job;
use crate::urls::{local_path, split};

const CLEANUP_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Transfer<'a> {
    pub(crate) fs: &'a FileSystem,
    pub(crate) progress: &'a ProgressBar,
}

impl Transfer<'_> {
    /// A lock has none, so they come from the origin, if that still has the version.
    async fn locked_attributes(&self, url: &str, locked: &Metadata) -> Option<Arc<Attributes>> {
        let fs = self.fs.without_lock();
        let found = match &locked.version_id {
            Some(id) => fs.open_by_id(url, id).await.map(|file| file.metadata().clone()),
            None => fs.revalidate(url).await,
        };
        found.ok().filter(|found| found.etag == locked.etag)?.attributes
    }

    /// Gives the version that was written, and the one that was read if its bytes came through here.
    pub(crate) async fn copy(&self, Job { from, to, size }: &Job) -> Result<(Option<Metadata>, Metadata)> {
        let bucket =
            |url| split(url).filter(|_| local_path(url).is_none()).map(|(scheme, name, _)| (scheme, name));
        let (source, target) = (bucket(from), bucket(to));
        if source.is_some() && source == target && !self.fs.is_locked(from) {
            let written = self.fs.copy_object(from, to, None).await?;
            self.progress.inc(*size);
            return Ok((None, written));
        }
        let file = self.fs.open(from).await?;
        let mut options = WriteOptions::default();
        if source.is_some() && target.is_some() {
            let attributes = match file.metadata().attributes.clone() {
                None if self.fs.is_locked(from) => self.locked_attributes(from, file.metadata()).await,
                None => self.fs.revalidate(from).await?.attributes,
                known => known,
            };
            options.attributes = attributes.as_deref().cloned().unwrap_or_default();
        }
        // Or else the copy of a private file would be open to other users.
        #[cfg(unix)]
        if let Some(path) = local_path(from).filter(|_| target.is_none()) {
            options.attributes.mode = Some(std::os::unix::fs::MetadataExt::mode(&path.metadata()?));
        }
        let progress = self.progress.clone();
        let body = file.stream_once(0..file.size()).inspect_ok(move |chunk| progress.inc(chunk.len() as u64));
        let written = self.fs.put_object(to, file.size(), body.boxed(), options).await?;
        Ok((Some(file.metadata().clone()), written))
    }
}

/// Does `copies`, and meanwhile aborts the uploads of commands that were killed.
pub(crate) async fn with_cleanup(fs: &FileSystem, copies: impl Future<Output = ()>) {
    // One whose origin is down is left for the next command.
    _ = tokio::join!(copies, tokio::time::timeout(CLEANUP_TIME, fs.abort_orphaned_uploads()));
}
