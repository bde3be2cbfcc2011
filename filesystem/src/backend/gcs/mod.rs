//! Google Cloud Storage, through its XML API.

mod config;
mod wire;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use object_store::StaticCredentialProvider;
use object_store::gcp::{
    GcpCredential, GcpCredentialProvider, GoogleCloudStorage, GoogleCloudStorageBuilder,
};

pub use self::config::GcsConfig;
use self::wire::Wire;
use super::remote::{check_name, client_options, no_retries};
use super::search::Search;
use super::store::StoreBackend;
use super::transport::{Connector, Probe};
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest, WriteBackend};
use crate::{Metadata, Result};

const GOOGLE: &str = "https://storage.googleapis.com";
const HINT: &str = "set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`";

/// What the buckets of one filesystem share.
#[derive(Debug)]
pub(crate) struct Gcs {
    config: GcsConfig,
    anonymous: bool,
    idle_timeout: Duration,
    credentials: OnceLock<GcpCredentialProvider>,
}

impl Gcs {
    pub(crate) fn new(config: GcsConfig, anonymous: bool, idle_timeout: Duration) -> Self {
        Self {
            anonymous: anonymous || config.is_emulator(),
            config,
            idle_timeout,
            credentials: OnceLock::new(),
        }
    }

    /// Settings are checked here, so that bad ones do not stand in the way of other schemes.
    pub(crate) fn bucket(&self, name: &str) -> Result<Arc<dyn Backend>> {
        check_name("bucket", name, "-._")?;
        let endpoint = self.config.checked_endpoint()?.unwrap_or_else(|| GOOGLE.to_owned());
        let store = GoogleCloudStorageBuilder::new()
            .with_bucket_name(name)
            .with_base_url(&endpoint)
            .with_client_options(client_options(Some(&endpoint), self.idle_timeout))
            .with_http_connector(Wire(Connector))
            .with_retry(no_retries())
            .with_credentials(self.credentials()?)
            .with_skip_signature(self.anonymous)
            .build()
            .map_err(|error| Probe::default().explain(&error).error)?;
        Ok(Arc::new(Bucket { store: StoreBackend::new(store), url: format!("{endpoint}/{name}") }))
    }

    fn credentials(&self) -> Result<GcpCredentialProvider> {
        if self.anonymous {
            // `object_store` wants a token for some writes even so. `Wire` drops this one.
            return Ok(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: String::new() })));
        }
        if let Some(search) = self.credentials.get() {
            return Ok(Arc::clone(search));
        }
        let search = Search::new("Google", HINT, self.config.source()?.into_iter().collect());
        Ok(Arc::clone(self.credentials.get_or_init(|| Arc::new(search))))
    }
}

/// A bucket, known by its endpoint as well as its name.
#[derive(Debug)]
struct Bucket {
    store: StoreBackend<GoogleCloudStorage>,
    url: String,
}

#[async_trait]
impl Backend for Bucket {
    fn namespace(&self) -> Option<String> {
        Some(self.url.clone())
    }

    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        self.store.head(key).await
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        self.store.get(key, request).await
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        self.store.list(request).await
    }

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        self.store.writable().await
    }
}
