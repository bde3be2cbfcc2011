//! Directories. In an object store one is a prefix of keys, or an empty marker object.

use super::Target;
use super::deletions::delete_all;
use crate::backend::{ListRequest, Payload};
use crate::filesystem::named;
use crate::location::as_directory;
use crate::{Error, ErrorKind, FileSystem, Result, WriteOptions, markers};

impl FileSystem {
    /// Whether `url` is a file or a directory. Not being able to tell is an error.
    pub async fn exists(&self, url: &str) -> Result<bool> {
        match self.stat(url).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    /// Whether `url`, which must exist, is a directory.
    pub async fn is_dir(&self, url: &str) -> Result<bool> {
        Ok(self.stat(url).await?.is_dir)
    }

    /// The sorted names in the directory `url`. Those of directories end in `/`.
    ///
    /// The error is `NotFound` if it is missing, and `FailedPrecondition` if it or a parent is a file.
    pub async fn children(&self, url: &str) -> Result<Vec<String>> {
        named(url, async { self.target(url)?.require_directory().await }).await?;
        let directory = as_directory(url);
        let entries = self.list(&directory).await?;
        Ok(entries.iter().filter_map(|entry| entry.url.strip_prefix(&directory)).map(str::to_owned).collect())
    }

    /// Makes a directory in one that exists.
    ///
    /// In a bucket this stores an empty marker whose key ends in `/`. The error is `AlreadyExists` if the name is
    /// taken, `NotFound` if the parent is missing, and `FailedPrecondition` if a parent is a file.
    pub async fn create_dir(&self, url: &str) -> Result<()> {
        named(url, async {
            let target = self.directory_target(url)?;
            if target.look().await?.is_some() {
                return Err(Error::new(ErrorKind::AlreadyExists, "already exists"));
            }
            target.require_parent().await?;
            target.mark().await
        })
        .await
    }

    /// Makes a directory and its missing parents. One that exists is fine.
    ///
    /// The error is `FailedPrecondition` if `url` or a parent is a file.
    pub async fn create_dir_all(&self, url: &str) -> Result<()> {
        named(url, async {
            let target = self.directory_target(url)?;
            if let Some(found) = target.look().await? {
                return found.is_dir.then_some(()).ok_or_else(not_a_directory);
            }
            for parent in target.missing_parents().await?.iter().rev() {
                parent.mark().await?;
            }
            target.mark().await
        })
        .await
    }

    /// Deletes an empty directory.
    ///
    /// The error is `NotFound` if it is missing, and `FailedPrecondition` if it is not empty, or it or a parent is
    /// a file.
    pub async fn delete_dir(&self, url: &str) -> Result<()> {
        named(url, async {
            let target = self.directory_target(url)?;
            target.require_directory().await?;
            let marker = target.marker();
            if marker.object.key().is_empty() {
                return Err(Error::new(ErrorKind::FailedPrecondition, "the root cannot be deleted"));
            }
            let request = ListRequest { limit: Some(2), ..ListRequest::new(marker.object.key()).shallow() };
            let page = marker.object.origin.list(&request).await?;
            let mut keys = page.objects.iter().map(|(key, _)| key).chain(&page.prefixes);
            if keys.all(|key| *key == request.prefix) {
                marker.delete().await?;
                target.delete_bare_marker().await?;
                // It stays if it holds something that listings leave out.
                if target.look().await?.is_none() {
                    return Ok(());
                }
            }
            Err(Error::new(ErrorKind::FailedPrecondition, "the directory is not empty"))
        })
        .await
    }

    /// Deletes a file, or a directory with all that is in it. Symbolic links are deleted, never followed.
    ///
    /// A file that cannot be deleted does not spare the others; the error names the first and counts them.
    pub async fn delete_recursively(&self, url: &str) -> Result<()> {
        named(url, async {
            let target = self.target(url)?;
            let is_dir = target.existing().await?.is_dir;
            if !is_dir {
                return target.delete().await;
            }
            if !target.object.has_directories().await? {
                target.delete_listed().await?;
                return target.delete_bare_marker().await;
            }
            let shared = target.shared.clone();
            let deleted = target.change(|object| async move {
                let outcome = object.delete_tree().await;
                shared.versions.forget_all();
                outcome
            });
            match deleted.await {
                Err(error) if error.kind() == ErrorKind::Unsupported => target.delete_listed().await,
                outcome => outcome,
            }
        })
        .await
    }

    /// Without the final `/`, so that a file of that name is found too.
    fn directory_target(&self, url: &str) -> Result<Target> {
        let target = self.target(url)?;
        let key = target.object.key();
        Ok(target.at(key.strip_suffix('/').unwrap_or(key)))
    }
}

impl Target {
    fn marker(&self) -> Self {
        self.at(&as_directory(self.object.key()))
    }

    async fn mark(&self) -> Result<()> {
        let put = |marker: crate::origin::Object| async move {
            marker.put(Payload::new(), &WriteOptions::default()).await.map(drop)
        };
        self.marker().change(put).await
    }

    /// A marker without a final `/` is not among the directory's keys, and would stay behind as an empty file.
    async fn delete_bare_marker(&self) -> Result<()> {
        match markers::of_directory(&self.object).await? {
            Some(marker) => self.at(marker.key()).delete().await,
            None => Ok(()),
        }
    }

    async fn require_directory(&self) -> Result<()> {
        self.existing().await?.is_dir.then_some(()).ok_or_else(not_a_directory)
    }

    async fn delete_listed(&self) -> Result<()> {
        let mut request = ListRequest::new(as_directory(self.object.key()));
        let (mut first, mut left) = (None, 0);
        loop {
            let page = self.object.origin.list(&request).await?;
            let refusals =
                delete_all(&Vec::from_iter(page.objects.iter().map(|(key, _)| self.at(key)))).await?;
            left += refusals.len();
            first = first.or(refusals.into_iter().next());
            request.token = page.next;
            if request.token.is_none() {
                return first.map_or(Ok(()), |error| Err(error.context(format_args!("{left} not deleted"))));
            }
        }
    }
}

fn not_a_directory() -> Error {
    Error::new(ErrorKind::FailedPrecondition, "is not a directory")
}
