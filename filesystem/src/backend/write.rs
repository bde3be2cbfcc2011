//! The half of a back end that changes things.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::Failure;
use crate::{Attributes, Condition, Error, ErrorKind, Metadata, WriteOptions};

/// The bytes of one request, in pieces. Clones share them.
pub type Payload = object_store::PutPayload;

/// What [`Backend::writable`](super::Backend::writable) gives. As there, each call is one attempt.
///
/// An object appears whole or not at all. Missing parents are made, and an empty object whose key ends in `/`
/// stands for a directory. An upload that does not exist is [`NotFound`](ErrorKind::NotFound).
#[async_trait]
pub trait WriteBackend: Send + Sync {
    /// Whether directories exist by themselves, as on a disk, and not only as prefixes of keys.
    fn has_directories(&self) -> bool {
        false
    }

    /// Stores a whole object.
    async fn put(&self, key: &str, payload: Payload, options: &WriteOptions) -> Result<Metadata, Failure>;

    /// Deletes an object, if it is there.
    async fn delete(&self, key: &str) -> Result<(), Failure>;

    /// Deletes up to 1,000 objects, and gives those that were refused. If this is unsupported, the caller deletes
    /// one by one.
    async fn delete_many(&self, _keys: &[&str]) -> Result<Vec<(String, Error)>, Failure> {
        Err(unsupported())
    }

    /// Starts an upload in parts, and gives its id.
    async fn begin_upload(&self, key: &str, attributes: &Attributes) -> Result<String, Failure>;

    /// The same, for a store that also takes the ACL or the storage class of `options`.
    async fn begin_upload_with(&self, key: &str, options: &WriteOptions) -> Result<String, Failure> {
        self.begin_upload(key, &options.attributes).await
    }

    /// Stores a part, and gives its unquoted ETag.
    async fn put_part(&self, key: &str, id: &str, part: &Part) -> Result<String, Failure>;

    /// Joins the parts with these numbers and ETags, and gives the object's ETag.
    async fn complete_upload(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
    ) -> Result<Option<String>, Failure>;

    /// The same, with the checksums that a client of the endpoint gave.
    #[doc(hidden)]
    async fn complete_upload_with(
        &self,
        key: &str,
        id: &str,
        parts: &[(u32, String)],
        condition: &Condition,
        _checksums: &S3Checksums,
    ) -> Result<Option<String>, Failure> {
        self.complete_upload(key, id, parts, condition).await
    }

    /// Discards an upload and its parts.
    async fn abort_upload(&self, key: &str, id: &str) -> Result<(), Failure>;

    /// Copies an object of `size` bytes with its attributes. If this is unsupported, the caller streams it.
    async fn copy(&self, _from: &str, _to: &str, _size: u64) -> Result<(), Failure> {
        Err(unsupported())
    }

    /// A copy from any bucket of the same S3 server. Gives the copy's ETag.
    #[doc(hidden)]
    async fn copy_with(&self, _copy: &S3Copy, _to: &str) -> Result<Option<String>, Failure> {
        Err(unsupported())
    }

    /// Sends a request to an S3 server as it is. An empty `key` means the bucket.
    #[doc(hidden)]
    async fn relay(&self, _key: &str, _request: &S3Request) -> Result<S3Reply, Failure> {
        Err(unsupported())
    }

    /// Moves an object in one step. If this is unsupported, the caller copies and deletes.
    async fn rename(&self, _from: &str, _to: &str) -> Result<(), Failure> {
        Err(unsupported())
    }

    /// Deletes a file or a whole directory. If this is unsupported, the caller lists and deletes.
    async fn delete_tree(&self, _key: &str) -> Result<(), Failure> {
        Err(unsupported())
    }
}

/// S3's CopyObject, with what a client of the endpoint may ask of it.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct S3Copy {
    /// `bucket/key`, on the target's server.
    pub source: String,
    /// The unquoted ETag that the source must have.
    pub source_etag: Option<String>,
    /// Whether the copy has the attributes of `options`, and not the source's.
    pub replaces_attributes: bool,
    /// `COPY` or `REPLACE`.
    pub tagging_directive: Option<String>,
    /// Their condition is not sent, since some servers would ignore it.
    pub options: WriteOptions,
}

/// Headers by their names in lower case.
#[doc(hidden)]
pub type Headers = BTreeMap<String, String>;

/// A request of a client of the endpoint that only S3 itself can answer, and that changes no object's bytes.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct S3Request {
    /// Such as `GET`.
    pub method: &'static str,
    /// Names and values, not escaped.
    pub query: Vec<(&'static str, String)>,
    /// Its headers.
    pub headers: Headers,
    /// Its body.
    pub body: Payload,
}

/// The success that answers an [`S3Request`].
#[doc(hidden)]
#[derive(Debug)]
pub struct S3Reply {
    /// Its headers.
    pub headers: Headers,
    /// Its body.
    pub xml: String,
}

/// What the completion of an upload says of checksums.
#[doc(hidden)]
#[derive(Debug, Clone, Default)]
pub struct S3Checksums {
    /// By the number of a part, elements such as `ChecksumCRC32` with their texts.
    pub of_parts: BTreeMap<u32, Vec<(String, String)>>,
    /// The headers about the whole object.
    pub of_object: Headers,
}

/// One part of an upload.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Part {
    /// From 1 to 10,000.
    pub number: u32,
    /// Where it will lie in the object. Known for all parts of an upload or for none.
    pub offset: Option<u64>,
    /// The bytes.
    pub payload: Payload,
    /// Its checksums, for S3.
    #[doc(hidden)]
    pub s3_headers: Headers,
}

pub(super) fn unsupported() -> Failure {
    Error::new(ErrorKind::Unsupported, "the store does not support this change").into()
}

pub(super) fn no_such_upload() -> Error {
    Error::new(ErrorKind::NotFound, "no such upload")
}

pub(super) fn no_such_part(number: u32) -> Error {
    Error::new(ErrorKind::Invalid, format!("part {number} was not uploaded with that ETag"))
}

/// For upload ids and ETags.
pub(super) fn random_name() -> String {
    format!("{:032x}", fastrand::u128(..))
}
