//! The first half of a mount's rename: a copy under the new name, which takes the cached bytes along.

use super::s3::s3_server;
use crate::backend::S3Copy;
use crate::filesystem::named;
use crate::{ErrorKind, FileSystem, Metadata, Result};

impl FileSystem {
    /// Puts the current version of the file `from` at `to`, in the same bucket. Gives that version, and the one at
    /// `to`. The caller then deletes `from`, which on a disk is gone already.
    #[doc(hidden)]
    pub async fn begin_move(&self, from: &str, to: &str) -> Result<(Metadata, Metadata)> {
        let (source, target) = (self.keyed_target(from)?, self.keyed_target(to)?);
        source.object.refuse_if_locked()?;
        let old = named(from, source.object.head()).await?;
        if source.object.has_directories().await? {
            self.rename(from, to).await?;
            return Ok((old, named(to, target.object.head()).await?));
        }
        let is_near = s3_server(&source.object).is_some() && source.object.shares_credentials(&target.object);
        if is_near && old.size <= super::objects::MAX_PART_SIZE && old.strong_etag().is_some() {
            let path = source.object.url.trim_start_matches("s3://").to_owned();
            // With the condition, the ETag in the reply is known to be that of these very bytes.
            let copy = S3Copy { source: path, source_etag: old.etag.clone(), ..S3Copy::default() };
            let cached = source.copy_from_cache(&old).await;
            match named(to, target.change(|object| async move { object.copy_from_s3(&copy).await })).await {
                Ok(etag @ Some(_)) => {
                    target.cache(etag.as_deref(), cached);
                    return Ok((old.clone(), Metadata { etag, version_id: None, ..old }));
                }
                Ok(None) => return Ok((old, named(to, target.object.head()).await?)),
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                Err(error) => return Err(error),
            }
        }
        Ok((old.clone(), target.copy_from(to, from, &source, old, None).await?))
    }
}
