//! Where opens and stats get their versions from.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::origin::Object;
use crate::{FileSystem, Metadata, Result};

/// Decides which version of a file its readers get.
#[async_trait]
pub(crate) trait Resolver: Send + Sync {
    /// The answer, if it takes no waiting. This is the path of every warm request.
    fn resolve_now(&self, lookup: &Lookup<'_>) -> Option<Resolved>;

    /// The answer, or `NotFound`. Only a stat may be told of a folder.
    async fn resolve(&self, lookup: &Lookup<'_>) -> Result<Resolved>;

    /// Whether the object, which could not be resolved, may be taken for a folder while its origin is down.
    fn is_folder_in_outage(&self, lookup: &Lookup<'_>) -> bool;

    /// The answer with its attributes, whatever has been remembered.
    async fn revalidate(&self, lookup: &Lookup<'_>) -> Result<Arc<Metadata>>;
}

/// A question for a [`Resolver`].
pub(crate) struct Lookup<'a> {
    /// The handle that asks, which knows its caller.
    pub(crate) fs: &'a FileSystem,
    pub(crate) object: &'a Object,
    pub(crate) purpose: Purpose,
    /// What will probably be read first, so that a GET of it could learn the version on the way. It ends at
    /// `u64::MAX` for a reader that goes on from its start.
    pub(crate) first_read: Option<Range<u64>>,
    /// For how much longer the answer has to stay within the stat TTL.
    pub(crate) margin: Duration,
}

/// What a version is wanted for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Stat,
    Read,
    /// A read that also needs the attributes.
    Serve,
}

pub(crate) struct Resolved {
    pub(crate) version: Arc<Metadata>,
    /// How long before the lookup the origin had confirmed it.
    pub(crate) age: Duration,
}

impl From<Arc<Metadata>> for Resolved {
    fn from(version: Arc<Metadata>) -> Self {
        Self { version, age: Duration::ZERO }
    }
}

impl<'a> Lookup<'a> {
    pub(crate) fn new(
        fs: &'a FileSystem,
        object: &'a Object,
        purpose: Purpose,
        first_read: Option<Range<u64>>,
    ) -> Self {
        Self { fs, object, purpose, first_read, margin: Duration::ZERO }
    }

    /// How long ago the origin may have confirmed the answer.
    pub(crate) fn max_age(&self) -> Duration {
        self.fs.shared.versions.ttl_of(self.object).saturating_sub(self.margin)
    }

    pub(crate) async fn resolve(&self) -> Result<Resolved> {
        let resolver = &self.fs.shared.resolver;
        match resolver.resolve_now(self) {
            Some(resolved) => Ok(resolved),
            None => resolver.resolve(self).await,
        }
    }
}
