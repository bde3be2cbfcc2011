//! Copying one file.

use futures::future::{BoxFuture, Shared};
use futures::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use tensorweir::filesystem::{Error, ErrorKind, FileSystem, Result, WriteOptions};

use super::plan::Job;
use crate::select::{local_path, split};

pub(super) struct Transfer<'a> {
    pub(super) fs: &'a FileSystem,
    pub(super) progress: &'a ProgressBar,
    /// Completes when the user interrupts.
    pub(super) stop: Shared<BoxFuture<'static, ()>>,
}

impl Transfer<'_> {
    pub(super) async fn copy(&self, Job { from, to, size }: &Job) -> Result<()> {
        let bucket =
            |url| split(url).filter(|_| local_path(url).is_none()).map(|(scheme, name, _)| (scheme, name));
        let (source, target) = (bucket(from), bucket(to));
        if source.is_some() && source == target {
            self.fs.copy_object(from, to, None).await?;
            self.progress.inc(*size);
            return Ok(());
        }
        let file = tokio::select! {
            file = self.fs.open(from) => file?,
            () = self.stop.clone() => return Err(Error::new(ErrorKind::Unavailable, "interrupted")),
        };
        let mut options = WriteOptions::default();
        if source.is_some() && target.is_some() {
            let attributes = match file.metadata().attributes.clone() {
                None => self.fs.revalidate(from).await?.attributes,
                known => known,
            };
            options.attributes = attributes.as_deref().cloned().unwrap_or_default();
        }
        let progress = self.progress.clone();
        let body = file.stream(0..file.size()).inspect_ok(move |chunk| progress.inc(chunk.len() as u64));
        // A body that ends early fails the write, which then removes what it had begun.
        self.fs.put_object(to, file.size(), body.take_until(self.stop.clone()).boxed(), options).await?;
        Ok(())
    }
}
