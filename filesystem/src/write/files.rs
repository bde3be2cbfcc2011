//! Writing, copying, moving and deleting files.

use bytes::Bytes;
use futures::TryStreamExt;

use super::writer::Draft;
use super::{Target, cut_short};
use crate::filesystem::{has_keys, is_a_directory, named};
use crate::location::{LOCAL, Location};
use crate::{Condition, Error, ErrorKind, FileSystem, Metadata, Result, WriteOptions, Writer, decode_path};

impl FileSystem {
    /// Creates or replaces the file `url`.
    ///
    /// It fails as `create` does.
    pub async fn write(&self, url: &str, bytes: impl Into<Bytes>) -> Result<Metadata> {
        let bytes = bytes.into();
        let mut writer = self.create(url).await?;
        writer.write(bytes).await?;
        writer.finish().await
    }

    /// Starts a file that will replace whatever file `url` is. On a disk its directory must exist.
    ///
    /// The error is `NotFound` if that directory is missing, and `FailedPrecondition` if `url` is a directory or,
    /// on a disk, if a file stands where one of its parents belongs. In a bucket a key implies its parents.
    pub async fn create(&self, url: &str) -> Result<Writer> {
        self.create_with(url, WriteOptions::default()).await
    }

    /// Like [`create`](Self::create), with attributes or a condition.
    pub async fn create_with(&self, url: &str, options: WriteOptions) -> Result<Writer> {
        Ok(Writer::new(url, Draft::new(self.place_for_file(url).await?, options)))
    }

    /// Starts a file that begins with the present bytes of `url`, if there are any. They are copied, and
    /// [`Writer::finish`] fails if someone else has written the file meanwhile.
    pub async fn append(&self, url: &str) -> Result<Writer> {
        let target = self.place_for_file(url).await?;
        let draft = named(url, async {
            let Some(old) = target.look().await? else {
                return Ok(Draft::new(target, WriteOptions::default().condition(Condition::IfAbsent)));
            };
            let unsafe_append = || Error::new(ErrorKind::Unsupported, "cannot append without a strong ETag");
            let options = WriteOptions {
                condition: Condition::IfMatch(old.strong_etag().ok_or_else(unsafe_append)?.to_owned()),
                attributes: old.attributes.as_deref().cloned().unwrap_or_default(),
                ..WriteOptions::default()
            };
            let body = target.object.read(old.clone().into(), 0..old.size);
            Draft::new(target, options).extend(body).await
        });
        Ok(Writer::new(url, draft.await?))
    }

    /// Copies a file between any two schemes; within a bucket, on the server if it can.
    ///
    /// The copy holds one version of the source. The error is `NotFound` if the source is missing, and
    /// `FailedPrecondition` if either side is a directory or a parent of the source is a file. The target's parents
    /// are checked as in `create`.
    pub async fn copy(&self, from: &str, to: &str) -> Result<Metadata> {
        if self.is_locked(from) {
            // Through the cache, which may have the last copy of that version.
            let (file, mut writer) = (self.open(from).await?, self.create(to).await?);
            let mut pieces = file.stream_once(0..file.size());
            while let Some(piece) = pieces.try_next().await? {
                writer.write(piece).await?;
            }
            return writer.finish().await;
        }
        let (source, version) = self.source_file(from).await?;
        self.place_for_file(to).await?.copy_from(to, from, &source, version, None).await
    }

    /// Moves a file, replacing any at `to`. Only within one disk is this a single step; elsewhere it is a
    /// copy and then a deletion, and if the deletion fails both files remain. A symbolic link at `to` is never
    /// followed: a move within one disk replaces it, and any other is refused.
    ///
    /// Its paths are checked as in `copy`.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let (source, version) = self.source_file(from).await?;
        source.object.refuse_if_locked().map_err(|error| error.context(crate::display_url(from)))?;
        let target = self.place_for_file(to).await?;
        if source.object.is(&target.object) {
            return Ok(());
        }
        if source.object.shares_bucket(&target.object) {
            let place = target.clone();
            let moved = source.change(|from| async move {
                place.change(|to| async move { from.rename_to(&to).await }).await
            });
            match named(from, moved).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                outcome => return outcome,
            }
        }
        // A source that cannot be deleted must be refused before the target is replaced.
        named(from, source.object.has_directories()).await?;
        named(to, refuse_link(to)).await?;
        let is_across_schemes = source.object.namespace() != target.object.namespace();
        let copy = target.clone().copy_from(to, from, &source, version, None).await?;
        // Two schemes can lead to one file, which the deletion would then destroy.
        if is_across_schemes
            && named(from, source.object.has_directories()).await?
            && named(from, source.look())
                .await?
                .is_some_and(|now| now.etag.is_some() && now.etag == copy.etag)
        {
            return Ok(());
        }
        named(from, source.delete()).await
    }

    /// Deletes a file, which must exist.
    ///
    /// The error is `NotFound` if it is missing, and `FailedPrecondition` if it is a directory or a parent is a
    /// file.
    pub async fn delete(&self, url: &str) -> Result<()> {
        named(url, self.source_file(url).await?.0.delete()).await
    }

    /// Forgets all versions and blocks, so that whatever is opened next comes from its origin.
    pub fn clear_caches(&self) {
        self.shared.versions.forget_all();
        self.shared.cache.clear();
    }

    async fn source_file(&self, url: &str) -> Result<(Target, Metadata)> {
        named(url, async {
            let source = self.keyed_target(url)?;
            let version = source.existing_file().await?;
            Ok((source, version))
        })
        .await
    }

    async fn place_for_file(&self, url: &str) -> Result<Target> {
        named(url, async {
            let target = self.keyed_target(url)?;
            target.object.refuse_if_locked()?;
            let is_dir = if target.object.has_directories().await? {
                target.require_parent().await?;
                target.look().await?.is_some_and(|metadata| metadata.is_dir)
            } else {
                match has_keys(&target.object).await {
                    // Who may write but not list cannot know.
                    Err(error) if error.kind() == ErrorKind::Denied => false,
                    outcome => outcome?,
                }
            };
            if is_dir || target.object.key().ends_with('/') { Err(is_a_directory()) } else { Ok(target) }
        })
        .await
    }
}

/// A copy would go through a link at `url`, and destroy a file that the caller did not name.
async fn refuse_link(url: &str) -> Result<()> {
    let location = Location::parse(url)?;
    if location.scheme != LOCAL {
        return Ok(());
    }
    let path = decode_path(&format!("/{}", location.key)).into_owned();
    if tokio::task::spawn_blocking(move || path.is_symlink()).await.map_err(cut_short)? {
        let message = "is a symbolic link, which only a move within its disk can replace";
        return Err(Error::new(ErrorKind::FailedPrecondition, message));
    }
    Ok(())
}
