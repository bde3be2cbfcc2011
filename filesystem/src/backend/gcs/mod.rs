//! Google Cloud Storage, through its XML API.

mod config;
mod credentials;

use std::sync::Arc;

use async_trait::async_trait;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION};
use http::{HeaderMap, Method};
use reqwest::Response;

pub use self::config::GcsConfig;
use self::credentials::Google;
use super::client::{Client, Pool, Request, parse_url, reply};
use super::cloud::credentials::Credentials;
use super::cloud::{self, Cloud, check_name};
use super::xml_api::{Bucket, XmlApi};
use super::{Backend, Failure};
use crate::{Error, ErrorKind, Result};

const GOOGLE: &str = "https://storage.googleapis.com";

/// What the buckets of one filesystem share.
#[derive(Debug)]
pub(crate) struct Gcs {
    config: GcsConfig,
    credentials: Option<Arc<Credentials<Google>>>,
    pool: Arc<Pool>,
}

impl Gcs {
    pub(crate) fn new(config: GcsConfig, anonymous: bool) -> Self {
        let is_signed = !anonymous && !config.is_emulator();
        Self {
            credentials: is_signed.then(|| Arc::new(Credentials::new(Google::new(config.identity.clone())))),
            pool: cloud::pool(config.checked_endpoint().ok().flatten().as_deref(), None),
            config,
        }
    }

    /// Settings are checked here, so that bad ones do not stand in the way of other schemes.
    pub(crate) fn bucket(&self, name: &str) -> Result<Arc<dyn Backend>> {
        check_name("bucket", name, "-._")?;
        let endpoint = self.config.checked_endpoint()?.unwrap_or_else(|| GOOGLE.to_owned());
        let cloud = GcsBucket {
            client: Client::new(&self.pool),
            url: format!("{endpoint}/{name}"),
            credentials: self.credentials.clone(),
        };
        Ok(Arc::new(Bucket::new(cloud, &endpoint, name)))
    }
}

#[derive(Debug)]
struct GcsBucket {
    client: Client,
    url: String,
    /// `None` where requests are unsigned.
    credentials: Option<Arc<Credentials<Google>>>,
}

#[async_trait]
impl Cloud for GcsBucket {
    const PREFIX: &str = "x-goog-";
    const VERSION_HEADER: &str = "x-goog-generation";
    const VERSION_PARAMETER: &str = "generation";

    async fn send(&self, target: &str, mut request: Request) -> Result<Response, Failure> {
        if let Some(credentials) = &self.credentials {
            request.set(AUTHORIZATION, format!("Bearer {}", credentials.get().await?))?;
        }
        // Otherwise GCS unpacks a gzip-encoded object, ignores ranges of it, and gives it no size and no ETag.
        // A listing, which has no path, must not come compressed.
        if matches!(request.method, Method::GET | Method::HEAD) && target.starts_with('/') {
            request.set(ACCEPT_ENCODING, "gzip")?;
        }
        self.client.send(parse_url(&[&self.url, target].concat())?, request).await
    }

    /// A large gzip-encoded object comes in chunks, with no `Content-Length`.
    fn size(headers: &HeaderMap) -> Result<Option<u64>> {
        if let Some(length) = reply::length(headers) {
            return Ok(Some(length));
        }
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        if text("x-goog-stored-content-encoding") == Some("gzip") && text("content-encoding") != Some("gzip")
        {
            let message = "GCS sends this object only unpacked; set its Cache-Control to no-transform";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(text("x-goog-stored-content-length").and_then(|length| length.parse().ok()))
    }
}

impl XmlApi for GcsBucket {
    const IS_GCS: bool = true;

    fn client(&self) -> &Client {
        &self.client
    }
}
