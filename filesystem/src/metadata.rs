//! What is known about a file without reading it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use tensorweir_cache::Signature;

use crate::store::Description;

/// One version of a file, or a directory.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Metadata {
    /// The size in bytes; 0 for a directory.
    pub size: u64,
    /// When it was last written. This alone never identifies a version.
    pub modified: Option<SystemTime>,
    /// A strong ETag without its quotes, or a weak one as it was sent (`W/"..."`).
    pub etag: Option<String>,
    /// The id by which a store that keeps versions finds this one again: on GCS, its generation.
    pub version_id: Option<String>,
    /// Whether this is a directory or a key prefix.
    pub is_dir: bool,
    /// `None` if they are not known, as in a listing; [`revalidate`](crate::FileSystem::revalidate) gets them.
    pub attributes: Option<Arc<Attributes>>,
    /// What a wrapped `ObjectStore` said, to be handed back unchanged.
    pub(crate) description: Option<Arc<Description>>,
}

impl Metadata {
    /// A file of `size` bytes. Its ETag may be quoted or not, as headers and listings differ in that.
    pub fn file(size: u64, etag: Option<&str>) -> Self {
        let etag = etag.map(|tag| if is_weak(tag) { tag } else { tag.trim_matches('"') });
        Self { size, etag: etag.filter(|tag| !tag.is_empty()).map(str::to_owned), ..Self::default() }
    }

    /// A directory.
    pub fn directory() -> Self {
        Self { is_dir: true, ..Self::default() }
    }

    /// The ETag, if it identifies the bytes. A file without one is never cached.
    pub fn strong_etag(&self) -> Option<&str> {
        self.etag.as_deref().filter(|tag| !is_weak(tag))
    }

    pub(crate) fn signature(&self) -> Option<Signature> {
        self.strong_etag().map(|tag| Signature::new(tag, self.size))
    }

    /// Whether `other` shows another version. Without a strong ETag, `false` proves nothing.
    pub(crate) fn contradicts(&self, other: &Self) -> bool {
        self.size != other.size
            || self.etag != other.etag
            || (self.strong_etag().is_none() && self.modified != other.modified)
    }
}

fn is_weak(etag: &str) -> bool {
    etag.starts_with("W/") || etag.starts_with("w/")
}

/// What was stored with an object beside its bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// The media type.
    pub content_type: Option<String>,
    /// How the stored bytes are encoded. Reads never decode them.
    pub content_encoding: Option<String>,
    /// How a browser is to present the object, and under which name.
    pub content_disposition: Option<String>,
    /// The language of its audience.
    pub content_language: Option<String>,
    /// The `Cache-Control` for HTTP caches. It has no effect on this one.
    pub cache_control: Option<String>,
    /// The `Expires` for HTTP caches, as it was written. Of the clouds, only S3 keeps it.
    pub expires: Option<String>,
    /// User metadata, without the store's header prefix.
    pub user: BTreeMap<String, String>,
    /// The headers in which S3 told the encryption and the storage class. A write does not send them.
    #[doc(hidden)]
    pub s3_headers: BTreeMap<String, String>,
    /// The permissions of a new local file, before the umask. Its owner may always read and write it.
    #[doc(hidden)]
    pub mode: Option<u32>,
}

impl Attributes {
    /// The standard headers. The signature table on disk knows them by their places here.
    pub(crate) fn headers(&self) -> [&Option<String>; 6] {
        [
            &self.content_type,
            &self.content_encoding,
            &self.content_disposition,
            &self.content_language,
            &self.cache_control,
            &self.expires,
        ]
    }
}

/// A file or directory that a listing found.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its URL, starting as the one that was asked for. A directory's ends in `/`.
    pub url: String,
    /// What the listing said about it.
    pub metadata: Metadata,
}
