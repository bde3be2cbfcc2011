//! Amazon S3 and servers like it.

mod config;
mod credentials;
mod profile;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::aws::{AmazonS3, AmazonS3Builder, resolve_bucket_region};
use tokio::sync::OnceCell;

pub use self::config::S3Config;
use self::credentials::Credentials;
use super::remote::{check_name, client_options, no_retries};
use super::store::StoreBackend;
use super::transport::{Connector, Probe};
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest};
use crate::{Error, ErrorKind, Metadata, Result};

const DEFAULT_REGION: &str = "us-east-1";

/// What the buckets of one filesystem share.
#[derive(Debug, Clone)]
pub(crate) struct S3 {
    config: S3Config,
    credentials: Arc<Credentials>,
    anonymous: bool,
    idle_timeout: Duration,
}

impl S3 {
    pub(crate) fn new(config: S3Config, anonymous: bool, idle_timeout: Duration) -> Self {
        Self { credentials: Arc::new(Credentials::new(config.clone())), config, anonymous, idle_timeout }
    }

    /// Settings are checked here, so that bad ones do not stand in the way of other schemes.
    pub(crate) fn bucket(&self, name: &str) -> Result<Arc<dyn Backend>> {
        check_name("bucket", name, "-._")?;
        let endpoint = self.config.checked_endpoint()?;
        Ok(Arc::new(Bucket { s3: self.clone(), name: name.to_owned(), endpoint, store: OnceCell::new() }))
    }
}

#[derive(Debug)]
struct Bucket {
    s3: S3,
    name: String,
    endpoint: Option<String>,
    store: OnceCell<StoreBackend<AmazonS3>>,
}

impl Bucket {
    async fn store(&self) -> Result<&StoreBackend<AmazonS3>, Failure> {
        // Before the region, so that missing credentials fail the same with and without a network.
        if !self.s3.anonymous && !self.store.initialized() {
            self.s3.credentials.get().await?;
        }
        self.store.get_or_try_init(|| self.connect()).await
    }

    async fn connect(&self) -> Result<StoreBackend<AmazonS3>, Failure> {
        let options = self.s3.config.trust(client_options(self.endpoint.as_deref(), self.s3.idle_timeout))?;
        let region = self.region(&options).await?;
        check_name("region", &region, "-_")?;
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(&self.name)
            .with_region(region)
            .with_client_options(options)
            .with_http_connector(Connector)
            .with_disable_bulk_delete(true)
            .with_retry(no_retries())
            .with_credentials(self.s3.credentials.clone())
            .with_skip_signature(self.s3.anonymous);
        if let Some(endpoint) = &self.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        Ok(StoreBackend::new(builder.build().map_err(|error| Probe::default().explain(&error))?))
    }

    async fn region(&self, options: &ClientOptions) -> Result<String> {
        let configured = self.s3.config.region.clone();
        if self.endpoint.is_some() {
            return Ok(configured.unwrap_or_else(|| DEFAULT_REGION.to_owned()));
        }
        resolve_bucket_region(&self.name, options).await.or_else(|error| {
            configured.ok_or_else(|| {
                // The error's type is private to `object_store`.
                if error.to_string().ends_with("not found") {
                    return Error::new(ErrorKind::NotFound, "bucket not found");
                }
                let cause = Probe::default().explain(&error).error;
                Error::new(
                    ErrorKind::Unavailable,
                    format!("cannot find the bucket's region (set AWS_REGION): {cause}"),
                )
            })
        })
    }
}

#[async_trait]
impl Backend for Bucket {
    fn namespace(&self) -> Option<String> {
        Some(format!("{}/{}", self.endpoint.as_deref().unwrap_or("https://s3.amazonaws.com"), self.name))
    }

    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        self.store().await?.head(key).await
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        self.store().await?.get(key, request).await
    }

    async fn writable(&self) -> Result<&dyn super::WriteBackend, Failure> {
        self.store().await?.writable().await
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        self.store().await?.list(request).await
    }
}
