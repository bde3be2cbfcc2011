//! The resolver that asks a handle's lock, and the origin only about what that leaves out.

use std::sync::Arc;

use async_trait::async_trait;

use super::Answer;
use crate::versions::{LiveOrigin, Lookup, Purpose, Resolved, Resolver};
use crate::{Error, ErrorKind, Metadata, Result};

pub(crate) struct LockFirst(pub(crate) LiveOrigin);

#[async_trait]
impl Resolver for LockFirst {
    fn resolve_now(&self, lookup: &Lookup<'_>) -> Option<Resolved> {
        match answer(lookup) {
            Some(version) => version.ok().map(Resolved::from),
            None => self.0.resolve_now(lookup),
        }
    }

    async fn resolve(&self, lookup: &Lookup<'_>) -> Result<Resolved> {
        match answer(lookup) {
            Some(version) => version.map(Resolved::from),
            None => self.0.resolve(lookup).await,
        }
    }

    fn is_folder_in_outage(&self, lookup: &Lookup<'_>) -> bool {
        !lookup.object.is_locked() && self.0.is_folder_in_outage(lookup)
    }

    async fn revalidate(&self, lookup: &Lookup<'_>) -> Result<Arc<Metadata>> {
        match answer(lookup) {
            Some(version) => version,
            None => self.0.revalidate(lookup).await,
        }
    }
}

fn answer(Lookup { object, purpose, .. }: &Lookup<'_>) -> Option<Result<Arc<Metadata>>> {
    match object.ask_lock()? {
        Answer::Folder if *purpose == Purpose::Stat => Some(Ok(Metadata::directory().into())),
        answer => answer.into_file(object.is_locked()).map(|version| version.map(Arc::new)),
    }
}

impl Answer {
    /// What a HEAD would say. A folder above the lock's sources may share its name with a file that is not locked.
    pub(crate) fn into_file(self, is_locked: bool) -> Option<Result<Metadata>> {
        match self {
            Self::File(version) => Some(Ok(version)),
            _ => is_locked.then(|| Err(Error::new(ErrorKind::NotFound, "not in the lock"))),
        }
    }
}
