//! The calls of an object store, on every back end. Nothing is checked beforehand, missing parents are made,
//! and an empty object whose key ends in `/` is a folder marker.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::writer::Draft;
use super::{MAX_PARTS, Target};
use crate::backend::{Headers, Part, Payload, S3Checksums};
use crate::filesystem::named;
use crate::location::Shown;
use crate::{
    Attributes, ByteStream, Condition, Error, ErrorKind, FileSystem, Metadata, Result, WriteOptions,
};

pub(super) const MAX_PART_SIZE: u64 = 5 << 30;

impl FileSystem {
    /// Stores `body` as the object `url`, in bounded memory. If `body` fails, even after its last byte, or
    /// does not hold `length` bytes, nothing is written.
    pub async fn put_object(
        &self,
        url: &str,
        length: u64,
        body: ByteStream,
        options: WriteOptions,
    ) -> Result<Metadata> {
        named(url, async {
            Draft::new(self.keyed_target(url)?, options).extend(exactly(length, body)).await?.finish().await
        })
        .await
    }

    /// Copies an object between any two schemes, with its own attributes unless they are to be replaced.
    pub async fn copy_object(&self, from: &str, to: &str, replace: Option<Attributes>) -> Result<Metadata> {
        let source = named(from, async { self.keyed_target(from) }).await?;
        let version = named(from, source.object.head()).await?;
        if version.is_dir && !source.object.key().ends_with('/') {
            return Err(Error::new(ErrorKind::NotFound, "not found").context(Shown(from)));
        }
        named(to, async { self.keyed_target(to) }).await?.copy_from(to, from, &source, version, replace).await
    }

    /// Deletes an object, if it is there.
    pub async fn delete_object(&self, url: &str) -> Result<()> {
        named(url, async { self.keyed_target(url)?.delete().await }).await
    }

    /// Starts an upload in parts and gives its id. The caller must complete or abort it.
    pub async fn begin_upload(&self, url: &str, attributes: Attributes) -> Result<String> {
        self.begin_upload_with(url, WriteOptions::default().attributes(attributes)).await
    }

    /// The same, with the ACL and the storage class of `options` too. A condition goes to
    /// [`complete_upload`](Self::complete_upload), and is an error here.
    pub async fn begin_upload_with(&self, url: &str, options: WriteOptions) -> Result<String> {
        named(url, async {
            if options.condition != Condition::Always {
                return Err(invalid("an upload takes its condition when it is completed"));
            }
            let object = self.locate_file(url)?;
            object.refuse_if_locked()?;
            object.begin_upload(&options).await
        })
        .await
    }

    /// Stores part `number` (1 to 10,000) of up to 5 GiB, and gives its unquoted ETag. Parts may come in any
    /// order and be sent again. `body` is checked as in [`put_object`](Self::put_object).
    pub async fn upload_part(
        &self,
        url: &str,
        id: &str,
        number: u32,
        length: u64,
        body: ByteStream,
    ) -> Result<String> {
        let payload = named(url, self.spool(length, body)).await?;
        self.upload_part_with(url, id, number, payload, Headers::new()).await
    }

    /// The same, for a body that has been [held](Self::spool), with its checksums.
    #[doc(hidden)]
    pub async fn upload_part_with(
        &self,
        url: &str,
        id: &str,
        number: u32,
        payload: Payload,
        s3_headers: Headers,
    ) -> Result<String> {
        named(url, async {
            if !(1..=MAX_PARTS).contains(&number) {
                return Err(invalid("parts are numbered from 1 to 10,000"));
            }
            let (target, part) =
                (self.keyed_target(url)?, Part { number, offset: None, payload, s3_headers });
            let etag = target.object.put_part(id, &part).await?;
            target.copy_part(id, number, &etag, part.payload).await;
            Ok(etag)
        })
        .await
    }

    /// Publishes the parts with these numbers, which must ascend, and ETags. If it fails, the upload remains.
    pub async fn complete_upload(
        &self,
        url: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: Condition,
    ) -> Result<Metadata> {
        self.complete_upload_with(url, id, parts, condition, S3Checksums::default()).await
    }

    /// The same, with the checksums that a client of the endpoint gave.
    #[doc(hidden)]
    pub async fn complete_upload_with(
        &self,
        url: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: Condition,
        checksums: S3Checksums,
    ) -> Result<Metadata> {
        named(url, async {
            let in_range = parts.iter().all(|(number, _)| (1..=MAX_PARTS).contains(number));
            if parts.is_empty() || !in_range || !parts.is_sorted_by(|a, b| a.0 < b.0) {
                return Err(invalid("an upload needs parts with ascending numbers from 1 to 10,000"));
            }
            let (target, id, parts) = (self.keyed_target(url)?, id.to_owned(), parts.to_vec());
            let copy = target.copy_of_parts(&id, &parts);
            let complete = target.change(|object| async move {
                object.complete_upload(&id, &parts, &condition, &checksums).await
            });
            let written = Metadata::file(0, complete.await?.as_deref());
            target.cache(written.etag.as_deref(), copy);
            // Only the origin knows the size, and its silence must not make a finished write look failed.
            Ok(target.object.head().await.ok().filter(|now| now.etag == written.etag).unwrap_or(written))
        })
        .await
    }

    /// Discards an upload and its parts.
    ///
    /// Azure has no abort, and expires unused blocks by itself. Its upload ids last only as long as this process.
    pub async fn abort_upload(&self, url: &str, id: &str) -> Result<()> {
        self.shared.cached_writes.forget_upload(id);
        named(url, async { self.locate_file(url)?.abort_upload(id).await }).await
    }
}

impl Target {
    /// Bytes that are streamed go past the cache, which a copy would only flush.
    pub(super) async fn copy_from(
        self,
        url: &str,
        source_url: &str,
        source: &Self,
        version: Metadata,
        replace: Option<Attributes>,
    ) -> Result<Metadata> {
        if replace.is_none() && self.object.is(&source.object) {
            return Ok(version);
        }
        // The store would copy the current version, which need not be the locked one.
        let is_near =
            self.object.shares_bucket(&source.object) && self.object.shares_credentials(&source.object);
        if replace.is_none() && is_near && !source.object.is_locked() {
            let (from, size) = (source.object.clone(), version.size);
            match named(url, self.change(|to| async move { from.copy_to(&to, size).await })).await {
                Ok(()) => return named(url, self.object.head()).await,
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
                Err(error) => return Err(error),
            }
        }
        let attributes = replace.or_else(|| version.attributes.as_deref().cloned()).unwrap_or_default();
        let (size, reading) = (version.size, format!("reading {}", Shown(source_url)));
        let body =
            source.object.read(Arc::new(version), 0..size).map_err(move |error| error.context(&reading));
        let draft = Draft::new(self, WriteOptions::default().attributes(attributes));
        named(url, async { draft.extend(body.boxed()).await?.finish().await }).await
    }
}

/// `body`, which fails as soon as it turns out to have another length.
pub(super) fn exactly(length: u64, body: ByteStream) -> ByteStream {
    let chunks = stream::try_unfold((body, length), move |(mut body, left)| async move {
        match body.try_next().await? {
            Some(chunk) => match left.checked_sub(chunk.len() as u64) {
                Some(left) => Ok(Some((chunk, (body, left)))),
                None => Err(invalid(format!("the body is longer than the {length} bytes announced"))),
            },
            None if left == 0 => Ok(None),
            None => Err(invalid(format!("the body ended {left} bytes early"))),
        }
    });
    chunks.boxed()
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}
