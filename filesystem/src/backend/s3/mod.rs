//! Amazon S3 and servers like it.

mod config;
mod credentials;
mod profile;
mod signature;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::{Method, StatusCode};
use parking_lot::Mutex;
use reqwest::Response;
use tokio::sync::OnceCell;

pub use self::config::S3Config;
use self::credentials::Aws;
use super::client::{Client, Pool, Request, parse_url};
use super::cloud::credentials::Credentials;
use super::cloud::{self, Cloud, check_name};
use super::xml_api::{Bucket, XmlApi};
use super::{Backend, Failure};
use crate::{Error, ErrorKind, Result};

const AWS: &str = "https://s3.amazonaws.com";
const DEFAULT_REGION: &str = "us-east-1";
/// Less than a request may take, so that there is time left to fall back on the configured region.
const DISCOVERY_TIME: Duration = Duration::from_secs(5);

/// What the buckets of one filesystem share.
#[derive(Debug)]
pub(crate) struct S3 {
    config: S3Config,
    /// `None` where requests are unsigned.
    credentials: Option<Arc<Credentials<Aws>>>,
    pool: Arc<Pool>,
}

impl S3 {
    pub(crate) fn new(config: S3Config, anonymous: bool) -> Self {
        let endpoint = config.checked_endpoint().ok().flatten();
        Self {
            pool: cloud::pool(endpoint.as_deref(), config.ca_bundle.clone()),
            credentials: (!anonymous).then(|| Arc::new(Credentials::new(Aws::new(config.clone())))),
            config,
        }
    }

    /// Settings are checked here, so that bad ones do not stand in the way of other schemes.
    pub(crate) fn bucket(&self, name: &str) -> Result<Arc<dyn Backend>> {
        check_name("bucket", name, "-._")?;
        let endpoint = self.config.checked_endpoint()?.unwrap_or_else(|| AWS.to_owned());
        let cloud = S3Bucket {
            client: Client::for_bucket(&self.pool, format!("{endpoint}/{name}")),
            credentials: self.credentials.clone(),
            name: name.to_owned(),
            config: self.config.clone(),
            address: OnceCell::new(),
        };
        Ok(Arc::new(Bucket::new(cloud, &endpoint, name)))
    }
}

#[derive(Debug)]
struct S3Bucket {
    client: Client,
    credentials: Option<Arc<Credentials<Aws>>>,
    name: String,
    config: S3Config,
    /// The first may be a guess, which S3 corrects in its refusal.
    address: OnceCell<Mutex<Arc<Address>>>,
}

/// Where a bucket's requests go, and which region they are signed for.
#[derive(Debug)]
struct Address {
    url: String,
    region: String,
}

impl S3Bucket {
    async fn locate(&self) -> Result<Mutex<Arc<Address>>> {
        let configured = self.config.region.clone();
        let region = match self.config.may_discover_region() {
            true => self.discover_region().await.or_else(|error| configured.ok_or(error))?,
            false => configured.unwrap_or_else(|| DEFAULT_REGION.to_owned()),
        };
        self.address_in(&region).map(Mutex::new)
    }

    fn address_in(&self, region: &str) -> Result<Arc<Address>> {
        Ok(Arc::new(Address { url: self.config.bucket_url(&self.name, region)?, region: region.to_owned() }))
    }

    async fn discover_region(&self) -> Result<String> {
        // AWS's certificate does not cover a host name with more dots.
        let url = match self.name.contains('.') {
            true => format!("{AWS}/{}", self.name),
            false => format!("https://{}.s3.amazonaws.com", self.name),
        };
        ask_region(&self.client, &url).await
    }
}

/// S3 names a bucket's region to anyone who asks at its `url`, even while it denies access.
async fn ask_region(client: &Client, url: &str) -> Result<String> {
    let unknown = |cause: &str| {
        Error::new(
            ErrorKind::Unavailable,
            format!("cannot find the bucket's region (set AWS_REGION): {cause}"),
        )
    };
    let head = client.send(parse_url(url)?, Request::new(Method::HEAD));
    let response = match tokio::time::timeout(DISCOVERY_TIME, head).await {
        Ok(Ok(response)) => response,
        // Such as a CA bundle that cannot be read, which no region would help.
        Ok(Err(failure)) if failure.error.kind() == ErrorKind::Invalid => return Err(failure.error),
        Ok(Err(failure)) => return Err(unknown(&failure.error.to_string())),
        Err(_) => return Err(unknown("AWS did not answer")),
    };
    if response.status() == StatusCode::NOT_FOUND {
        return Err(Error::new(ErrorKind::NotFound, "bucket not found"));
    }
    named_region(&response).map(str::to_owned).ok_or_else(|| unknown("the reply names none"))
}

fn named_region(response: &Response) -> Option<&str> {
    response.headers().get("x-amz-bucket-region")?.to_str().ok().filter(|region| !region.is_empty())
}

#[async_trait]
impl Cloud for S3Bucket {
    const PREFIX: &str = "x-amz-";
    const VERSION_HEADER: &str = "x-amz-version-id";
    const VERSION_PARAMETER: &str = "versionId";

    async fn send(&self, target: &str, mut request: Request) -> Result<Response, Failure> {
        // Before the region, so that missing credentials fail the same with and without a network.
        let keys = match &self.credentials {
            Some(credentials) => Some(credentials.get().await?),
            None => None,
        };
        // Boxed, so that the future of every later request stays small.
        let known = self.address.get_or_try_init(|| Box::pin(self.locate())).await?;
        let address = Arc::clone(&known.lock());
        let url = parse_url(&[&address.url, target].concat())?;
        if self.config.requester_pays {
            request.set("x-amz-request-payer", "requester")?;
        }
        if let Some(keys) = keys {
            signature::sign(&url, &mut request, Arc::unwrap_or_clone(keys), &address.region)?;
        }
        let response = self.client.send(url, request).await?;
        match named_region(&response).filter(|_| matches!(response.status().as_u16(), 301 | 400)) {
            // The caller's retry goes there.
            Some(region) if region != address.region => {
                *known.lock() = self.address_in(region)?;
                let message =
                    format!("the bucket is in the region {region}; check AWS_REGION and the endpoint");
                Err(Error::new(ErrorKind::Unavailable, message).into())
            }
            _ => Ok(response),
        }
    }
}

impl XmlApi for S3Bucket {
    const IS_GCS: bool = false;

    fn client(&self) -> &Client {
        &self.client
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_region_is_read_from_any_reply_that_names_one() {
        for (head, region) in [
            ("403 X\r\nx-amz-bucket-region: eu-west-1", Ok("eu-west-1")),
            ("301 X\r\nx-amz-bucket-region: us-west-2", Ok("us-west-2")),
            ("404 X", Err(ErrorKind::NotFound)),
            ("500 X", Err(ErrorKind::Unavailable)),
        ] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            std::thread::spawn(move || {
                let (socket, _) = listener.accept().unwrap();
                BufReader::new(&socket).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(&socket, "HTTP/1.1 {head}\r\n\r\n").unwrap();
            });
            let found = ask_region(&Client::new(&cloud::pool(Some(&url), None)), &url).await;
            assert_eq!(found.as_deref().map_err(Error::kind), region);
        }
    }
}
