//! Azure Blob Storage.

mod config;
mod credentials;
mod listing;
mod names;
mod write;

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use http::HeaderMap;
use http::header::{AUTHORIZATION, DATE};
use object_store::azure::{AzureAuthorizer, AzureCredential};
use object_store::client::{HttpRequest, HttpRequestBody};
use reqwest::Response;

pub use self::config::AzureConfig;
use self::credentials::Entra;
use self::write::Uploads;
use super::client::{Client, Pool, Request, parse_url};
use super::cloud::credentials::Credentials;
use super::cloud::{self, Cloud, Reader, check_name, push_parameter};
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest, WriteBackend};
use crate::route::Routes;
use crate::{Error, ErrorKind, Metadata, Result};

const API_VERSION: &str = "2023-11-03";

/// What the containers of one filesystem share.
#[derive(Debug)]
pub(crate) struct Azure {
    config: AzureConfig,
    credentials: Option<Arc<Credentials<Entra>>>,
    pool: Arc<Pool>,
}

impl Azure {
    pub(crate) fn new(config: AzureConfig, anonymous: bool) -> Self {
        let pool = cloud::pool(config.checked_endpoint().ok().as_deref(), None);
        let credentials =
            (!anonymous).then(|| Arc::new(Credentials::new(Entra::new(config.identity.clone()))));
        Self { config, credentials, pool }
    }

    /// Settings are checked here, so that bad ones do not stand in the way of other schemes.
    pub(crate) fn container(&self, name: &str) -> Result<Arc<dyn Backend>> {
        if let Some((name, host)) = name.rsplit_once('@') {
            return Self::new(self.config.for_host(host)?, self.credentials.is_none()).container(name);
        }
        // Azure's own containers are named like `$web`.
        check_name("container", name.strip_prefix('$').unwrap_or(name), "-")?;
        Ok(Arc::new(Container {
            client: Client::new(&self.pool),
            url: format!("{}/{name}", self.config.checked_endpoint()?),
            account: self.config.checked_account()?.to_owned(),
            credentials: self.credentials.clone(),
            reader: Reader::default(),
            uploads: Uploads::default(),
        }))
    }
}

/// A container, known by its account as well as its name.
#[derive(Debug)]
struct Container {
    client: Client,
    url: String,
    account: String,
    /// `None` where requests are unsigned.
    credentials: Option<Arc<Credentials<Entra>>>,
    reader: Reader,
    uploads: Uploads,
}

impl Container {
    fn authorize(&self, url: &mut String, request: &mut Request, credential: &AzureCredential) -> Result<()> {
        match credential {
            AzureCredential::BearerToken(token) => request.set(AUTHORIZATION, format!("Bearer {token}"))?,
            AzureCredential::SASToken(parameters) => {
                parameters.iter().for_each(|(name, value)| push_parameter(url, name, value));
            }
            AzureCredential::AccessKey(_) => {
                // The signature covers the body's length, which is among the headers, but not its bytes.
                let unsignable = || Error::new(ErrorKind::Invalid, "cannot sign the request");
                let mut head = HttpRequest::new(HttpRequestBody::empty());
                *head.method_mut() = request.method.clone();
                *head.uri_mut() = url.parse().map_err(|_| unsignable())?;
                *head.headers_mut() = std::mem::take(&mut request.headers);
                let authorizer = AzureAuthorizer::new(credential, &self.account);
                authorizer.try_authorize(&mut head).map_err(|_| unsignable())?;
                request.headers = head.into_parts().0.headers;
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Cloud for Container {
    const PREFIX: &str = "x-ms-";
    const VERSION_HEADER: &str = "x-ms-version-id";
    const VERSION_PARAMETER: &str = "versionid";

    async fn send(&self, target: &str, mut request: Request) -> Result<Response, Failure> {
        let mut url = [&self.url, target].concat();
        request.set("x-ms-version", API_VERSION)?;
        request.set(DATE, httpdate::fmt_http_date(SystemTime::now()))?;
        if let Some(credentials) = &self.credentials {
            self.authorize(&mut url, &mut request, &*credentials.get().await?)?;
        }
        self.client.send(parse_url(&url)?, request).await
    }

    fn encode_name(name: &str) -> String {
        names::encode(name)
    }

    fn decode_name(name: &str) -> String {
        names::decode(name)
    }

    /// Only an account with a hierarchical namespace sends this header.
    fn is_folder(headers: &HeaderMap) -> bool {
        headers.get("x-ms-resource-type").is_some_and(|kind| kind != "file")
    }
}

#[async_trait]
impl Backend for Container {
    fn namespace(&self) -> Option<String> {
        Some(self.url.clone())
    }

    fn routes(&self) -> Option<&Routes> {
        Some(&self.client.routes)
    }

    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        self.reader.head(self, key).await
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        self.reader.get(self, key, request).await
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        listing::page(self, request).await
    }

    async fn writable(&self) -> Result<&dyn WriteBackend, Failure> {
        Ok(self)
    }
}
