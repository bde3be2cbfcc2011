//! Any web server, read-only. A key is the path and query string of a URL.

mod config;
mod reply;

use std::error::Error as StdError;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, IF_MATCH, RANGE};
use http::{Method, Request, StatusCode};
use object_store::client::{HttpClient, HttpError, HttpErrorKind, HttpRequestBody, HttpResponse};
use url::Url;

pub use self::config::HttpConfig;
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest, transport};
use crate::{ByteStream, Error, ErrorKind, Metadata, Result, route};

/// What the servers of one scheme share.
#[derive(Debug)]
pub(crate) struct Http {
    scheme: &'static str,
    config: HttpConfig,
    idle_timeout: Duration,
    client: OnceLock<Result<HttpClient>>,
}

impl Http {
    pub(crate) fn new(scheme: &'static str, config: HttpConfig, idle_timeout: Duration) -> Self {
        Self { scheme, config, idle_timeout, client: OnceLock::new() }
    }

    pub(crate) fn server(&self, authority: &str) -> Result<Arc<dyn Backend>> {
        let root =
            Url::parse(&format!("{}://{authority}/", self.scheme)).ok().filter(|url| url.path() == "/");
        let client =
            self.client.get_or_init(|| self.config.client(self.scheme == "https", self.idle_timeout));
        Ok(Arc::new(Server {
            root: root.ok_or_else(|| invalid("the URL's host or port is not valid"))?,
            client: client.clone()?,
            max_unsized: self.config.max_unsized,
            refuses_conditions: AtomicBool::new(false),
        }))
    }
}

#[derive(Debug)]
struct Server {
    root: Url,
    client: HttpClient,
    max_unsized: u64,
    refuses_conditions: AtomicBool,
}

impl Server {
    /// Refuses what a URL parser would turn into another path.
    fn url(&self, key: &str) -> Result<Url> {
        let key = key.split('#').next().unwrap_or(key);
        let (path, query) = key.split_at(key.find('?').unwrap_or(key.len()));
        let is_dots = |segment| {
            matches!(&*std::borrow::Cow::from(percent_encoding::percent_decode_str(segment)), b"." | b"..")
        };
        if key.contains(char::is_control) || path.split('/').any(is_dots) {
            return Err(invalid("an HTTP URL cannot hold a control character or a '.' or '..' segment"));
        }
        let url = format!("{}{}{query}", self.root, path.replace('\\', "%5C")).replace(' ', "%20");
        Url::parse(&url).map_err(|_| invalid("the URL is not valid"))
    }

    async fn send(
        &self,
        method: Method,
        url: &Url,
        range: Option<&Range<u64>>,
        etag: Option<&str>,
    ) -> Result<HttpResponse, Failure> {
        let mut request =
            Request::builder().method(method).uri(url.as_str()).header(ACCEPT_ENCODING, "identity");
        if let Some(range) = range {
            request = request.header(RANGE, format!("bytes={}-{}", range.start, range.end.saturating_sub(1)));
        }
        if let Some(etag) = etag {
            request = request.header(IF_MATCH, format!("\"{etag}\""));
        }
        let request = request.body(HttpRequestBody::empty()).map_err(|_| invalid("the URL is not valid"))?;
        route::send(&self.client, request).await.map_err(|error| Failure::unreachable(explain(&error)))
    }

    /// The answer to a HEAD, if it can be relied on. Signed URLs refuse the method, and scripts answer it with
    /// fewer headers or a length of zero.
    async fn ask(&self, url: &Url) -> Result<Option<Metadata>, Failure> {
        let response = self.send(Method::HEAD, url, None, None).await?;
        if matches!(response.status().as_u16(), 429 | 503) {
            return Err(transport::refusal(&response));
        }
        let size = reply::length(response.headers()).filter(|&size| size > 0 && response.status() == 200);
        Ok(size
            .map(|size| reply::version(response.headers(), size))
            .filter(|file| file.strong_etag().is_some()))
    }

    /// Drops the condition and then the range while the server objects. The caller checks what comes back, so
    /// neither is needed for the bytes to be right.
    async fn download(&self, url: &Url, request: &GetRequest) -> Result<GetReply, Failure> {
        let etag = request.if_match.as_deref().filter(|_| !self.refuses_conditions.load(Ordering::Relaxed));
        let mut response = self.send(Method::GET, url, Some(&request.range), etag).await?;
        if etag.is_some() && matches!(response.status().as_u16(), 400 | 403 | 405 | 412 | 501) {
            response = self.send(Method::GET, url, Some(&request.range), None).await?;
            if response.status().is_success() && reply::version(response.headers(), 0).strong_etag() == etag {
                self.refuses_conditions.store(true, Ordering::Relaxed);
            }
        }
        // Byte 0 is out of range only in an empty file, whose ETag a 416 does not give.
        let status = response.status().as_u16();
        if matches!(status, 400 | 501) || (status == 416 && request.range.start == 0) {
            response = self.send(Method::GET, url, None, None).await?;
        }
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let (range, size) = reply::part(response.headers())?;
            if let Some(size) = self.size(url, &response, size).await? {
                return Ok(GetReply::new(reply::version(response.headers(), size), range, body(response)));
            }
            response = self.send(Method::GET, url, None, None).await?;
        }
        self.whole(url, response).await
    }

    async fn whole(&self, url: &Url, response: HttpResponse) -> Result<GetReply, Failure> {
        match response.status().as_u16() {
            200 | 203 => {}
            status @ ..400 => return Err(refused(format!("the server sent no file (HTTP {status})")).into()),
            _ => return Err(transport::refusal(&response)),
        }
        if let Some(size) = self.size(url, &response, reply::length(response.headers())).await? {
            return Ok(GetReply::new(reply::version(response.headers(), size), 0..size, body(response)));
        }
        let mut version = reply::version(response.headers(), 0);
        let (mut chunks, mut bytes) = (body(response), Vec::new());
        while let Some(chunk) = chunks.try_next().await? {
            version.size += chunk.len() as u64;
            if version.size > self.max_unsized {
                let limit = crate::format_size(self.max_unsized);
                let message = format!("the server gives no Content-Length, and the file is over {limit}");
                return Err(Error::new(ErrorKind::Unsupported, message).into());
            }
            bytes.extend_from_slice(&chunk);
        }
        let range = 0..version.size;
        Ok(GetReply::new(version, range, stream::iter([Ok(bytes.into())]).boxed()))
    }

    /// The size that `response` stated, or else that a HEAD states for the same version.
    async fn size(
        &self,
        url: &Url,
        response: &HttpResponse,
        stated: Option<u64>,
    ) -> Result<Option<u64>, Failure> {
        if stated.is_some() {
            return Ok(stated);
        }
        let sent = reply::version(response.headers(), 0);
        if sent.strong_etag().is_none() {
            return Ok(None);
        }
        Ok(self.ask(url).await?.filter(|file| file.etag == sent.etag).map(|file| file.size))
    }
}

#[async_trait]
impl Backend for Server {
    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        let url = self.url(key)?;
        match self.ask(&url).await? {
            Some(version) => Ok(version),
            None => Ok(self.download(&url, &GetRequest { range: 0..1, if_match: None }).await?.metadata),
        }
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        self.download(&self.url(key)?, request).await
    }

    async fn list(&self, _: &ListRequest) -> Result<ListPage, Failure> {
        Err(Error::new(ErrorKind::Unsupported, "HTTP has no listings; name each file by its own URL").into())
    }
}

fn body(response: HttpResponse) -> ByteStream {
    response.into_body().bytes_stream().map_err(|error| explain(&error)).boxed()
}

/// Only the innermost cause is shown: those around it can quote a URL with its query string.
fn explain(error: &HttpError) -> Error {
    let causes = || std::iter::successors(Some(error as &(dyn StdError + 'static)), |&error| error.source());
    if let Some(ours) = causes().find_map(|cause| cause.downcast_ref::<Error>()) {
        return ours.clone();
    }
    let cause = causes().last().map(ToString::to_string).unwrap_or_default();
    let client = causes().find_map(|cause| cause.downcast_ref::<reqwest::Error>());
    if client.is_some_and(|error| error.is_redirect() || error.is_builder()) {
        return refused(format!("cannot follow the server's redirect: {cause}"));
    }
    let what =
        if error.kind() == HttpErrorKind::Connect { "cannot connect" } else { "the connection failed" };
    Error::new(ErrorKind::Unavailable, format!("{what}: {cause}"))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message.into())
}

fn refused(message: String) -> Error {
    Error::new(ErrorKind::Refused, message)
}
