//! S3's CopyObject, with the headers that a client of the endpoint gave.
//!
//! Only a copy that the server makes can keep an object's tags, which no read returns.

use crate::filesystem::named;
use crate::origin::Object;
use crate::{FileSystem, Metadata, Result};

type Headers = Vec<(String, String)>;

tokio::task_local! {
    /// A back end's `copy` takes no options, so these travel with the task.
    static HEADERS: Headers;
}

/// What to add to the copy request that the current task is making.
#[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
pub(crate) fn headers() -> Headers {
    HEADERS.try_with(Clone::clone).unwrap_or_default()
}

impl FileSystem {
    /// Whether both URLs are on one S3 server.
    #[doc(hidden)]
    pub fn share_s3_server(&self, a: &str, b: &str) -> bool {
        let (Ok(a), Ok(b)) = (self.shared.resolve(a), self.shared.resolve(b)) else { return false };
        s3_server(&a).is_some() && s3_server(&a) == s3_server(&b)
    }

    /// Has the S3 server of `to` copy there the `size` bytes that `x-amz-copy-source` in `headers` names.
    #[doc(hidden)]
    pub async fn copy_on_s3(&self, to: &str, size: u64, headers: Headers) -> Result<Metadata> {
        named(to, async {
            let target = self.keyed_target(to)?;
            // The source that is named here gives way to the one in the headers.
            let copy =
                |object: Object| HEADERS.scope(headers, async move { object.copy_to(&object, size).await });
            target.change(copy).await?;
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
