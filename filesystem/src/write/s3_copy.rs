//! S3's CopyObject, as a client of the endpoint asked for it.
//!
//! Only a copy that the server makes can keep an object's tags, which no read returns.

use crate::backend::S3Copy;
use crate::filesystem::named;
use crate::origin::Object;
use crate::{FileSystem, Metadata, Result};

impl FileSystem {
    /// Whether both URLs are on one S3 server, whose current version of `a` is the one that this handle reads.
    #[doc(hidden)]
    pub fn share_s3_server(&self, a: &str, b: &str) -> bool {
        let (Ok(a), Ok(b)) = (self.resolve(a), self.resolve(b)) else { return false };
        !a.is_locked() && s3_server(&a).is_some() && s3_server(&a) == s3_server(&b)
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
}

/// The namespace of an S3 bucket is its endpoint and its name.
fn s3_server(object: &Object) -> Option<&str> {
    let (endpoint, _) = object.namespace().rsplit_once('/')?;
    (object.url.starts_with("s3://") && endpoint.starts_with("http")).then_some(endpoint)
}
