//! Where bytes come from: the trait that a store implements, and the stores that are built in.

#[cfg(feature = "azure")]
pub(crate) mod azure;
#[cfg(any(feature = "aws", feature = "azure", feature = "gcp", feature = "http"))]
// Each scheme needs only a part of it.
#[cfg_attr(not(all(feature = "aws", feature = "azure", feature = "gcp", feature = "http")), allow(dead_code))]
mod client;
#[cfg(any(feature = "aws", feature = "azure", feature = "gcp"))]
mod cloud;
#[cfg(feature = "gcp")]
pub(crate) mod gcs;
#[cfg(feature = "http")]
pub(crate) mod http;
#[cfg(feature = "http")]
pub(crate) mod hub;
mod local;
mod memory;
mod pager;
#[cfg(feature = "aws")]
pub(crate) mod s3;
mod write;
#[cfg(any(feature = "aws", feature = "gcp"))]
mod xml_api;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;

pub use local::LocalBackend;
pub use memory::MemoryBackend;
pub(crate) use pager::Pager;
pub use write::{Headers, Part, Payload, S3Checksums, S3Copy, S3Reply, S3Request, WriteBackend};

use crate::route::Routes;
use crate::{ByteStream, Error, Metadata};

/// One bucket of a store, with raw keys.
///
/// Each call is one attempt: the caller retries what is [`Unavailable`](crate::ErrorKind::Unavailable), times
/// out what stalls, checks each reply and adds the URL to errors. A call is cancelled by dropping it.
#[async_trait]
pub trait Backend: fmt::Debug + Send + Sync + 'static {
    /// What tells this bucket from all others, such as its endpoint and name. By default, its URL.
    fn namespace(&self) -> Option<String> {
        None
    }

    /// Whether the namespace means the same bucket in every process, as it must for blocks that outlive this one.
    fn may_persist(&self) -> bool {
        true
    }

    /// Whether this is a disk of the machine, where neither racing a request nor listing for many saves time.
    fn is_local(&self) -> bool {
        false
    }

    /// Whether a page of a listing costs about as much as a few HEADs, and so may stand in for many.
    fn has_cheap_listings(&self) -> bool {
        !self.is_local()
    }

    /// Whether a page with a `start_after` costs no more than any other, and is a stretch of the whole listing with
    /// no key left out. Pages can then be fetched side by side.
    fn can_list_from_any_key(&self) -> bool {
        false
    }

    /// The routes of an endpoint that lead here, if its requests name them in `Via`.
    #[doc(hidden)]
    fn routes(&self) -> Option<&Routes> {
        None
    }

    /// The current version of `key`.
    async fn head(&self, key: &str) -> Result<Metadata, Failure>;

    /// Starts a download. A range that starts at or past the end may be
    /// [`OutOfRange`](crate::ErrorKind::OutOfRange), and a failed condition is [`Changed`](crate::ErrorKind::Changed).
    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure>;

    /// The id of a version that has been replaced, for a store whose listings tell no ids.
    async fn find_version(&self, _key: &str, _etag: &str) -> Result<Option<String>, Failure> {
        Ok(None)
    }

    /// One page of keys, in the order of their bytes; without a delimiter, `/` may sort first instead. A prefix
    /// that nothing has gives an empty page.
    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure>;

    /// The calls that change this bucket. By default it is read-only.
    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Err(Error::new(crate::ErrorKind::Unsupported, "the store is read-only").into())
    }
}

/// Why one attempt failed.
#[derive(Debug, Clone)]
pub struct Failure {
    pub(crate) error: Error,
    pub(crate) throttled: bool,
    /// The store itself turned the request away, so it has had no effect.
    pub(crate) is_turned_away: bool,
    /// How long the store asked to be left alone.
    pub(crate) retry_after: Option<Duration>,
    /// No reply came, as from an address at which there is no store.
    pub(crate) is_unreachable: bool,
    /// The store gave a refusal whose meaning depends on the request, such as a bare 400 or 409.
    pub(crate) is_unexplained: bool,
}

impl Failure {
    /// The store asked for fewer requests, so retries wait longer.
    pub fn throttled(error: Error) -> Self {
        Self { throttled: true, is_turned_away: true, ..error.into() }
    }

    /// The store could not be reached. If it never has been, its address is probably wrong, and retries end soon.
    pub fn unreachable(error: Error) -> Self {
        Self { is_unreachable: true, ..error.into() }
    }

    /// The same failure, with the pause that the store asked for.
    #[must_use]
    pub fn retry_after(self, pause: Duration) -> Self {
        Self { retry_after: Some(pause), ..self }
    }

    /// The cause.
    pub fn error(&self) -> &Error {
        &self.error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            throttled: false,
            is_turned_away: false,
            retry_after: None,
            is_unreachable: false,
            is_unexplained: false,
        }
    }
}

/// `ENFILE` or `EMFILE`, which have these numbers on every Unix and no `io::ErrorKind`.
fn is_out_of_descriptors(error: &std::io::Error) -> bool {
    cfg!(unix) && matches!(error.raw_os_error(), Some(23 | 24))
}

/// What [`Backend::get`] is asked for.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct GetRequest {
    /// Never empty, but it may run past the end.
    pub range: Range<u64>,
    /// The strong ETag, unquoted, that the object should have.
    pub if_match: Option<String>,
    /// The [version](Metadata::version_id) to read, in place of the current one.
    pub version_id: Option<String>,
}

impl GetRequest {
    pub(crate) fn new(range: Range<u64>) -> Self {
        Self { range, ..Self::default() }
    }
}

/// A download under way.
#[non_exhaustive]
pub struct GetReply {
    /// The version that is being sent, with the size of the whole object.
    pub metadata: Metadata,
    /// What `body` holds, which need not be what was asked for.
    pub range: Range<u64>,
    /// The bytes.
    pub body: ByteStream,
}

impl GetReply {
    /// A reply whose `body` holds `range` of the version `metadata`.
    pub fn new(metadata: Metadata, range: Range<u64>, body: ByteStream) -> Self {
        Self { metadata, range, body }
    }
}

impl fmt::Debug for GetReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GetReply").field("metadata", &self.metadata).field("range", &self.range).finish()
    }
}

/// Which page of keys is wanted.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ListRequest {
    /// Only keys that start with this. It need not end at a `/`.
    pub prefix: String,
    /// Keys that hold this after the prefix are rolled up into [`ListPage::prefixes`].
    pub delimiter: Option<String>,
    /// Only what sorts after this.
    pub start_after: Option<String>,
    /// The [`ListPage::next`] of the page before.
    pub token: Option<String>,
    /// The most objects and prefixes to return. The store may return fewer, and chooses if this is `None`.
    pub limit: Option<usize>,
    /// Whether the objects should have their [version ids](Metadata::version_id), even if that costs more.
    pub with_version_ids: bool,
}

impl ListRequest {
    /// The first page of all keys that start with `prefix`.
    pub fn new(prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..Self::default() }
    }

    /// Lists one level only.
    pub fn shallow(self) -> Self {
        Self { delimiter: Some("/".to_owned()), ..self }
    }
}

/// One page of a listing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ListPage {
    /// Whole keys, folder markers included, with their versions.
    pub objects: Vec<(String, Metadata)>,
    /// Whole prefixes, each ending in the delimiter.
    pub prefixes: Vec<String>,
    /// The token of the next page, if there is one.
    pub next: Option<String>,
    /// The keys that S3 lists in another storage class than `STANDARD`, with that class.
    pub storage_classes: HashMap<String, String>,
    /// The size of the reply that it came in, if a server sent one.
    pub reply_bytes: u64,
}

impl ListPage {
    pub(crate) fn len(&self) -> usize {
        self.objects.len() + self.prefixes.len()
    }
}
