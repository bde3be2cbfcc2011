//! A bucket that speaks S3's API, as Google Cloud Storage also does under the name "XML API".

mod listing;
mod write;

use std::sync::OnceLock;

use async_trait::async_trait;

use super::client::Client;
use super::cloud::{Cloud, Reader};
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest, WriteBackend};
use crate::route::Routes;
use crate::{ErrorKind, Metadata};

/// S3 or GCS.
pub(super) trait XmlApi: Cloud {
    /// GCS has conditions of its own, and departs from S3 in some replies to writes.
    const IS_GCS: bool;

    fn client(&self) -> &Client;
}

#[derive(Debug)]
pub(super) struct Bucket<C> {
    cloud: C,
    name: String,
    namespace: String,
    reader: Reader,
    /// Whether it lists versions, once that has been tried.
    lists_versions: OnceLock<bool>,
}

impl<C> Bucket<C> {
    /// Stored caches know the bucket by `endpoint` and `name`, so neither may change its spelling.
    pub(super) fn new(cloud: C, endpoint: &str, name: &str) -> Self {
        Self {
            cloud,
            name: name.to_owned(),
            namespace: format!("{endpoint}/{name}"),
            reader: Reader::default(),
            lists_versions: OnceLock::new(),
        }
    }
}

#[async_trait]
impl<C: XmlApi> Backend for Bucket<C> {
    fn namespace(&self) -> Option<String> {
        Some(self.namespace.clone())
    }

    fn can_list_from_any_key(&self) -> bool {
        true
    }

    fn routes(&self) -> Option<&Routes> {
        Some(&self.cloud.client().routes)
    }

    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        self.reader.head(&self.cloud, key).await
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        self.reader.get(&self.cloud, key, request).await
    }

    async fn find_version(&self, key: &str, etag: &str) -> Result<Option<String>, Failure> {
        if C::IS_GCS { Ok(None) } else { listing::find_version(&self.cloud, key, etag).await }
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        if request.with_version_ids && !C::IS_GCS && self.lists_versions.get() != Some(&false) {
            match listing::page_of_versions(&self.cloud, request).await {
                Ok(page) if *self.lists_versions.get_or_init(|| true) => return Ok(page),
                Ok(_) => {}
                // The two kinds of listing have different tokens, so there is no way back once one has begun.
                Err(failure) if is_passing(&failure) || *self.lists_versions.get_or_init(|| false) => {
                    return Err(failure);
                }
                Err(failure) if failure.error.kind() == ErrorKind::Denied => {
                    tracing::warn!(
                        "without s3:ListBucketVersions on {}, a lock holds no version ids",
                        self.name
                    );
                }
                Err(_) => {}
            }
        }
        listing::page(&self.cloud, request).await
    }

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Ok(self)
    }
}

fn is_passing(failure: &Failure) -> bool {
    failure.error.kind() == ErrorKind::Unavailable
}
