//! Azure Blob Storage.

mod config;
mod credentials;
mod listing;
mod write;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::azure::{AzureCredential, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector};

pub use self::config::AzureConfig;
use super::remote::{check_name, client_options, no_retries};
use super::search::Search;
use super::store::StoreBackend;
use super::transport::{Connector, Probe};
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest, WriteBackend};
use crate::{Metadata, Result};

const HINT: &str =
    "set AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, run `az login`";

/// What the containers of one filesystem share.
#[derive(Debug)]
pub(crate) struct Azure {
    config: AzureConfig,
    anonymous: bool,
    idle_timeout: Duration,
    credentials: OnceLock<Arc<Search<AzureCredential>>>,
}

impl Azure {
    pub(crate) fn new(config: AzureConfig, anonymous: bool, idle_timeout: Duration) -> Self {
        Self { config, anonymous, idle_timeout, credentials: OnceLock::new() }
    }

    /// Settings are checked here, so that bad ones do not stand in the way of other schemes.
    pub(crate) fn container(&self, name: &str) -> Result<Arc<dyn Backend>> {
        // Azure's own containers are named like `$web`.
        check_name("container", name.strip_prefix('$').unwrap_or(name), "-")?;
        let endpoint = self.config.checked_endpoint()?;
        let (account, credentials) = (self.config.checked_account()?, self.credentials()?);
        let explain = |error| Probe::default().explain(&error).error;
        let client =
            Connector.connect(&client_options(Some(&endpoint), self.idle_timeout)).map_err(explain)?;
        let store = MicrosoftAzureBuilder::new()
            .with_account(account)
            .with_container_name(name)
            .with_endpoint(endpoint.clone())
            .with_http_connector(Connected(client.clone()))
            .with_retry(no_retries())
            .with_credentials(credentials.clone())
            .with_skip_signature(self.anonymous)
            .build()
            .map_err(explain)?;
        Ok(Arc::new(Container {
            store: StoreBackend::new(store),
            url: format!("{endpoint}/{name}"),
            client,
            account: account.to_owned(),
            credentials: (!self.anonymous).then_some(credentials),
        }))
    }

    fn credentials(&self) -> Result<Arc<Search<AzureCredential>>> {
        if let Some(search) = self.credentials.get() {
            return Ok(Arc::clone(search));
        }
        let sources = if self.anonymous { Vec::new() } else { self.config.identity.sources()? };
        Ok(Arc::clone(self.credentials.get_or_init(|| Arc::new(Search::new("Azure", HINT, sources)))))
    }
}

/// Lets `object_store` share the connections of a container's own requests.
#[derive(Debug)]
struct Connected(HttpClient);

impl HttpConnector for Connected {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

/// A container, known by its account as well as its name.
#[derive(Debug)]
struct Container {
    store: StoreBackend<MicrosoftAzure>,
    url: String,
    client: HttpClient,
    account: String,
    /// `None` where requests are unsigned.
    credentials: Option<Arc<Search<AzureCredential>>>,
}

#[async_trait]
impl Backend for Container {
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
        listing::page(&self.store, request).await
    }

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Ok(self)
    }
}
