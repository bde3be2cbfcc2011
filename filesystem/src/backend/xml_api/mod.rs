//! A bucket that speaks S3's API, as Google Cloud Storage also does under the name "XML API".

mod listing;
mod write;

use async_trait::async_trait;

use super::client::Client;
use super::cloud::{Cloud, Reader};
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest, WriteBackend};
use crate::Metadata;
use crate::route::Routes;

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
}

impl<C> Bucket<C> {
    /// Stored caches know the bucket by `endpoint` and `name`, so neither may change its spelling.
    pub(super) fn new(cloud: C, endpoint: &str, name: &str) -> Self {
        Self {
            cloud,
            name: name.to_owned(),
            namespace: format!("{endpoint}/{name}"),
            reader: Reader::default(),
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

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        listing::page(&self.cloud, request).await
    }

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Ok(self)
    }
}
