//! What a write stores beside its bytes, and when it may happen.

use crate::{Attributes, Error, ErrorKind, Metadata, Result};

/// How to write an object.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct WriteOptions {
    /// Stored with the object. Local files keep none.
    pub attributes: Attributes,
    /// Checked when the object is published.
    pub condition: Condition,
    /// A canned ACL of S3 or GCS, such as `bucket-owner-full-control`. Other stores ignore it.
    pub acl: Option<String>,
    /// A storage class of S3 or GCS, such as `STANDARD`. Other stores ignore it.
    pub storage_class: Option<String>,
    /// Tags, encryption and checksums, as a client of the endpoint asked for them. Only S3 takes them.
    #[doc(hidden)]
    pub s3_headers: crate::backend::Headers,
}

impl WriteOptions {
    /// Stores these attributes.
    #[must_use]
    pub fn attributes(self, attributes: Attributes) -> Self {
        Self { attributes, ..self }
    }

    /// Writes only on this condition.
    #[must_use]
    pub fn condition(self, condition: Condition) -> Self {
        Self { condition, ..self }
    }
}

/// What a write expects to replace.
///
/// The server enforces it, except in two cases where it is only checked just beforehand: an upload in parts to GCS,
/// and a local `IfMatch` against other processes.
///
/// If a conditional write loses its reply and the retry is refused, the first attempt may be the cause. That is
/// reported as `Unavailable`, never as a conflict.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// Anything or nothing.
    #[default]
    Always,
    /// Nothing, or the write fails with [`AlreadyExists`](ErrorKind::AlreadyExists).
    IfAbsent,
    /// The version with this unquoted ETag, or the write fails with [`Changed`](ErrorKind::Changed).
    IfMatch(String),
}

impl Condition {
    pub(crate) fn check(&self, current: Option<&Metadata>) -> Result<()> {
        let holds = match self {
            Self::Always => true,
            Self::IfAbsent => current.is_none(),
            Self::IfMatch(etag) => current.and_then(Metadata::strong_etag) == Some(etag),
        };
        if holds { Ok(()) } else { Err(self.failure()) }
    }

    pub(crate) fn failure(&self) -> Error {
        match self {
            Self::IfAbsent => Error::new(ErrorKind::AlreadyExists, "already exists"),
            _ => Error::new(ErrorKind::Changed, "is not the version that the write was to replace"),
        }
    }
}
