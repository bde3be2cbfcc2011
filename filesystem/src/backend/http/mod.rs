//! Any web server, read-only. A key is the path and query string of a URL.

mod config;
pub(super) mod redirects;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, Method, StatusCode};
use reqwest::Response;
use url::Url;

pub use self::config::HttpConfig;
use self::redirects::Redirects;
use super::client::{Client, Pool, Refusal, Request, Roots, body, parse_url, reply};
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest};
use crate::route::Routes;
use crate::{Attributes, Error, ErrorKind, Metadata, Result};

/// What the servers of one scheme share.
#[derive(Debug)]
pub(crate) struct Http {
    scheme: &'static str,
    max_unsized: u64,
    pool: Arc<Pool>,
}

impl Http {
    pub(crate) fn new(scheme: &'static str, config: &HttpConfig) -> Self {
        let pool = Arc::new(Pool::new(scheme == "https", Roots::System, config.max_redirects));
        Self { scheme, max_unsized: config.max_unsized, pool }
    }

    /// `headers` go with each request to this server, and to no other that it redirects to.
    pub(crate) fn server(
        &self,
        authority: &str,
        headers: &BTreeMap<String, String>,
    ) -> Result<Arc<dyn Backend>> {
        let mut own = Request::default();
        headers.iter().try_for_each(|(name, value)| own.set(name, value))?;
        own.headers.values_mut().for_each(|value| value.set_sensitive(true));
        let root =
            Url::parse(&format!("{}://{authority}/", self.scheme)).ok().filter(|url| url.path() == "/");
        Ok(Arc::new(Server {
            root: root.ok_or_else(|| invalid("the URL's host or port is not valid"))?,
            client: Client::new(&self.pool),
            max_unsized: self.max_unsized,
            headers: own.headers,
            redirects: Redirects::new(),
            refuses_conditions: AtomicBool::new(false),
        }))
    }
}

#[derive(Debug)]
struct Server {
    root: Url,
    client: Client,
    max_unsized: u64,
    headers: HeaderMap,
    redirects: Redirects<Url>,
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
        // The HTTP client holds less than the parser does.
        let fits = |url: &Url| url.as_str().parse::<http::Uri>().is_ok();
        parse_url(&url).ok().filter(fits).ok_or_else(|| invalid("the URL is not valid"))
    }

    async fn send(&self, url: &Url, mut request: Request) -> Result<Response, Failure> {
        if url.origin() == self.root.origin() {
            for (name, value) in &self.headers {
                // Those that say which bytes are wanted stay ours.
                request.headers.entry(name).or_insert_with(|| value.clone());
            }
        }
        request.set(ACCEPT_ENCODING, "identity")?;
        let response = self.client.send(url.clone(), request).await?;
        if response.url() != url
            && response.status().is_success()
            && let Some(etag) = reply::version(response.headers(), 0).strong_etag()
        {
            self.redirects.note(url.as_str(), etag, response.url().clone());
        }
        Ok(response)
    }

    /// The answer to a HEAD, if it can be relied on. Signed URLs refuse the method, and scripts answer it with
    /// fewer headers or a length of zero.
    async fn ask(&self, url: &Url) -> Result<Option<Metadata>, Failure> {
        let response = self.send(url, Request::new(Method::HEAD)).await?;
        if matches!(response.status().as_u16(), 429 | 503) {
            return Err(Refusal::from_head(&response).into());
        }
        let size = reply::length(response.headers()).filter(|&size| size > 0 && response.status() == 200);
        Ok(size.map(|size| describe(response.headers(), size)).filter(|file| file.strong_etag().is_some()))
    }

    /// Drops the condition and then the range while the server objects. The caller checks what comes back, so
    /// neither is needed for the bytes to be right.
    async fn download(&self, url: &Url, request: &GetRequest) -> Result<GetReply, Failure> {
        let etag = request.if_match.as_deref().filter(|_| !self.refuses_conditions.load(Ordering::Relaxed));
        let ranged = |etag: Option<&str>| {
            Request::get(&GetRequest {
                if_match: etag.map(str::to_owned),
                ..GetRequest::new(request.range.clone())
            })
        };
        let mut response = self.send(url, ranged(etag)?).await?;
        if etag.is_some() && matches!(response.status().as_u16(), 400 | 403 | 405 | 412 | 501) {
            response = self.send(url, ranged(None)?).await?;
            if response.status().is_success() && reply::version(response.headers(), 0).strong_etag() == etag {
                self.refuses_conditions.store(true, Ordering::Relaxed);
            }
        }
        // Byte 0 is out of range only in an empty file, whose ETag a 416 does not give.
        let status = response.status().as_u16();
        if matches!(status, 400 | 501) || (status == 416 && request.range.start == 0) {
            response = self.send(url, Request::new(Method::GET)).await?;
        }
        if response.status() == StatusCode::PARTIAL_CONTENT {
            let (range, size) = reply::part(response.headers())?;
            if let Some(size) = self.size(url, &response, size).await? {
                return Ok(GetReply::new(describe(response.headers(), size), range, body(response)));
            }
            response = self.send(url, Request::new(Method::GET)).await?;
        }
        self.whole(url, response).await
    }

    async fn whole(&self, url: &Url, response: Response) -> Result<GetReply, Failure> {
        match response.status().as_u16() {
            200 | 203 => {}
            status @ ..400 => return Err(refused(format!("the server sent no file (HTTP {status})")).into()),
            _ => return Err(Refusal::from_head(&response).into()),
        }
        if let Some(size) = self.size(url, &response, reply::length(response.headers())).await? {
            return Ok(GetReply::new(describe(response.headers(), size), 0..size, body(response)));
        }
        let mut version = describe(response.headers(), 0);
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
        response: &Response,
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
    fn routes(&self) -> Option<&Routes> {
        Some(&self.client.routes)
    }

    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        let url = self.url(key)?;
        match self.ask(&url).await? {
            Some(version) => Ok(version),
            None => Ok(self.download(&url, &GetRequest::new(0..1)).await?.metadata),
        }
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        let url = self.url(key)?;
        if let Some(target) = request.if_match.as_ref().and_then(|etag| self.redirects.get(url.as_str(), etag))
            // Its signature may have expired, and then the server gives a new one.
            && let Ok(reply) = self.download(&target, request).await
            && reply.metadata.etag == request.if_match
        {
            return Ok(reply);
        }
        self.download(&url, request).await
    }

    async fn list(&self, _: &ListRequest) -> Result<ListPage, Failure> {
        Err(Error::new(ErrorKind::Unsupported, "HTTP has no listings; name each file by its own URL").into())
    }
}

fn describe(headers: &HeaderMap, size: u64) -> Metadata {
    let attributes = Attributes {
        content_type: reply::text(headers, CONTENT_TYPE).map(str::to_owned),
        content_encoding: reply::text(headers, CONTENT_ENCODING).map(str::to_owned),
        ..Attributes::default()
    };
    Metadata { attributes: Some(Arc::new(attributes)), ..reply::version(headers, size) }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message.into())
}

fn refused(message: String) -> Error {
    Error::new(ErrorKind::Refused, message)
}
