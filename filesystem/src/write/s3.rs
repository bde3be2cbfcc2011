//! What a client of the endpoint may ask of an S3 origin beyond an object's bytes: tags, checksums, and copies
//! that keep them.

use super::objects::MAX_PART_SIZE;
use crate::backend::{Payload, S3Copy, S3Reply, S3Request};
use crate::filesystem::named;
use crate::origin::Object;
use crate::{ByteStream, Error, ErrorKind, FileSystem, Metadata, Result, WriteOptions};

impl FileSystem {
    /// Whether `url` is on an S3 server.
    #[doc(hidden)]
    pub fn is_on_s3(&self, url: &str) -> bool {
        self.locate(url).is_ok_and(|object| s3_server(&object).is_some())
    }

    /// Whether both URLs are on one S3 server and have the same credentials there, and the server's current version
    /// of `a` is the one that this handle reads.
    #[doc(hidden)]
    pub fn share_s3_server(&self, a: &str, b: &str) -> bool {
        let (Ok(a), Ok(b)) = (self.locate(a), self.locate(b)) else { return false };
        !a.is_locked()
            && s3_server(&a).is_some()
            && s3_server(&a) == s3_server(&b)
            && a.shares_credentials(&b)
    }

    /// Has the S3 server of `to` make this copy there.
    #[doc(hidden)]
    pub async fn copy_on_s3(&self, copy: S3Copy, to: &str) -> Result<Metadata> {
        named(to, async {
            let target = self.keyed_target(to)?;
            target.change(|object| async move { object.copy_from_s3(&copy).await }).await?;
            target.object.head().await
        })
        .await
    }

    /// Sends `request` to the S3 server of `url`.
    #[doc(hidden)]
    pub async fn relay_to_s3(&self, url: &str, request: &S3Request) -> Result<S3Reply> {
        named(url, async {
            let object = self.locate(url)?;
            if !matches!(request.method, "GET" | "HEAD") {
                object.refuse_if_locked()?;
            }
            object.relay(object.key(), request).await
        })
        .await
    }

    /// The same, for a question about the bucket that `url` is in.
    #[doc(hidden)]
    pub async fn relay_to_s3_bucket(&self, url: &str, request: &S3Request) -> Result<S3Reply> {
        named(url, async { self.locate(url)?.relay("", request).await }).await
    }

    /// Holds a body of `length` bytes for one request, so that the checksums in its trailer can go ahead of it.
    #[doc(hidden)]
    pub async fn spool(&self, length: u64, body: ByteStream) -> Result<Payload> {
        if length > MAX_PART_SIZE {
            return Err(Error::new(ErrorKind::Invalid, "one request holds at most 5 GiB"));
        }
        self.shared.write_budget.spool().hold(super::objects::exactly(length, body)).await
    }

    /// Stores an object with one request, so that it gets the ETag which its client would have been given.
    #[doc(hidden)]
    pub async fn put_whole(&self, url: &str, payload: Payload, options: WriteOptions) -> Result<Metadata> {
        named(url, async {
            let target = self.keyed_target(url)?;
            let copy = target.add_to_copy(target.empty_copy(), &payload).await;
            let written = target.change(|object| async move { object.put(payload, &options).await }).await?;
            target.cache(written.etag.as_deref(), copy);
            Ok(written)
        })
        .await
    }
}

/// The namespace of an S3 bucket is its endpoint and its name.
pub(super) fn s3_server(object: &Object) -> Option<&str> {
    let (endpoint, _) = object.namespace().rsplit_once('/')?;
    (object.url.starts_with("s3://") && endpoint.starts_with("http")).then_some(endpoint)
}
