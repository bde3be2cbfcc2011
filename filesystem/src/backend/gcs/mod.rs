//! Google Cloud Storage, through its XML API.

mod config;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use http::header::ACCEPT_ENCODING;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::gcp::{GcpCredential, GoogleCloudStorage, GoogleCloudStorageBuilder};
use object_store::{ClientOptions, HeaderValue};

pub use self::config::GcsConfig;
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
    credentials: OnceLock<Arc<Search<GcpCredential>>>,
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
            .with_http_connector(StoredBytes(Connector))
            .with_retry(no_retries())
            .with_credentials(self.credentials()?)
            .with_skip_signature(self.anonymous)
            .build()
            .map_err(|error| Probe::default().explain(&error).error)?;
        Ok(Arc::new(Bucket { store: StoreBackend::new(store), url: format!("{endpoint}/{name}") }))
    }

    fn credentials(&self) -> Result<Arc<Search<GcpCredential>>> {
        if let Some(search) = self.credentials.get() {
            return Ok(Arc::clone(search));
        }
        let source = if self.anonymous { None } else { self.config.source()? };
        let search = Search::new("Google", HINT, source.into_iter().collect());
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

/// Asks for objects as they are stored. Otherwise GCS unpacks a gzip-encoded one, ignores ranges of it, and
/// gives it no size and another ETag than its listing.
#[derive(Debug)]
struct StoredBytes<T>(T);

impl HttpConnector for StoredBytes<Connector> {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(StoredBytes(self.0.connect(options)?)))
    }
}

#[async_trait]
impl HttpService for StoredBytes<HttpClient> {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // A listing, which has a query string, must not come compressed.
        if matches!(*request.method(), Method::GET | Method::HEAD) && request.uri().query().is_none() {
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        self.0.execute(request).await
    }
}
