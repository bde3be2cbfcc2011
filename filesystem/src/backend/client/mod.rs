//! HTTP for the back ends that talk to a server: sending one request, and what its reply or its failure means.

mod pool;
mod refusal;
pub(super) mod reply;
pub(super) mod xml;

use std::error::Error as StdError;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, IF_MATCH, LOCATION, RANGE, VIA};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use reqwest::Response;
use url::{Position, Url};

pub(super) use self::pool::{Pool, Roots};
pub(super) use self::refusal::Refusal;
use super::{Failure, GetRequest, Payload};
use crate::route::Routes;
use crate::{ByteStream, Error, ErrorKind, Result};

/// How much of a server's own words an error repeats.
const MAX_MESSAGE: usize = 300;

/// A request but for its URL, which a back end adds when it signs and sends it.
#[derive(Default)]
pub(super) struct Request {
    pub(super) method: Method,
    /// All values are printable ASCII, as signers need them to be.
    pub(super) headers: HeaderMap,
    pub(super) body: Payload,
}

impl Request {
    pub(super) fn new(method: Method) -> Self {
        Self { method, ..Self::default() }
    }

    /// A GET of a range, of one version if it names one.
    pub(super) fn get(GetRequest { range, if_match, .. }: &GetRequest) -> Result<Self> {
        let mut request = Self::new(Method::GET);
        request.set(RANGE, format!("bytes={}-{}", range.start, range.end.saturating_sub(1)))?;
        if let Some(etag) = if_match {
            request.set(IF_MATCH, format!("\"{etag}\""))?;
        }
        Ok(request)
    }

    /// A request that changes something. Clouds want its length even if that is zero.
    pub(super) fn with_body(method: Method, body: Payload) -> Self {
        let headers = HeaderMap::from_iter([(CONTENT_LENGTH, body.content_length().into())]);
        Self { method, headers, body }
    }

    /// Sets a header. An error does not repeat its value, which may be a secret.
    pub(super) fn set(&mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Result<()> {
        let (name, value) = (name.as_ref(), value.as_ref());
        let invalid =
            || Error::new(ErrorKind::Invalid, format!("the header {name:?} must be printable ASCII"));
        let header = HeaderName::try_from(name).map_err(|_| invalid())?;
        let value = HeaderValue::try_from(value).ok().filter(|_| value.is_ascii()).ok_or_else(invalid)?;
        let too_many = |_| Error::new(ErrorKind::Invalid, "the request has too many headers");
        self.headers.try_insert(header, value).map(drop).map_err(too_many)
    }
}

/// Sends the requests of one bucket or web server.
#[derive(Debug)]
pub(super) struct Client {
    pool: Arc<Pool>,
    pub(super) routes: Routes,
    /// What routes know the bucket as, since its requests may name it in the host.
    bucket_url: Option<String>,
}

impl Client {
    pub(super) fn new(pool: &Arc<Pool>) -> Self {
        Self { pool: Arc::clone(pool), routes: Routes::default(), bucket_url: None }
    }

    pub(super) fn for_bucket(pool: &Arc<Pool>, url: String) -> Self {
        Self { bucket_url: Some(url), ..Self::new(pool) }
    }

    /// Makes one attempt, and gives the reply whatever its status.
    pub(super) async fn send(&self, url: Url, request: Request) -> Result<Response, Failure> {
        let Request { method, mut headers, body } = request;
        let route = self.routes.find(self.bucket_url.as_deref().unwrap_or(url.as_str()));
        if let Some(route) = &route {
            // No cloud's signature covers this header.
            headers.extend(route.via().try_into().ok().map(|names| (VIA, names)));
        }
        let response = self.follow_redirects(url, Request { method, headers, body }).await?;
        match route {
            Some(route) if response.status() == StatusCode::LOOP_DETECTED => Err(route.note_loop().into()),
            _ => Ok(response),
        }
    }

    async fn follow_redirects(&self, mut url: Url, mut request: Request) -> Result<Response, Failure> {
        for _ in 0..=self.pool.max_redirects {
            let response = self.send_once(url.clone(), &request).await?;
            // A write is signed for one URL, and its conditions must not be lost on the way to another.
            let Some(target) = redirect_target(&response).filter(|_| request.method.is_safe()) else {
                return Ok(response);
            };
            if target.origin() != url.origin() {
                request.headers = without_credentials(&request.headers);
            }
            url = target;
        }
        Err(Error::new(ErrorKind::Refused, "cannot follow the server's redirect: too many redirects").into())
    }

    /// Gives a redirect as it is.
    pub(super) async fn send_once(&self, url: Url, request: &Request) -> Result<Response, Failure> {
        let mut sent = reqwest::Request::new(request.method.clone(), url);
        *sent.headers_mut() = request.headers.clone();
        if request.body.content_length() > 0 {
            let pieces = stream::iter(request.body.clone()).map(Ok::<_, Error>);
            *sent.body_mut() = Some(reqwest::Body::wrap_stream(pieces));
        }
        self.pool.client()?.execute(sent).await.map_err(no_reply)
    }
}

pub(super) fn redirect_target(response: &Response) -> Option<Url> {
    let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
    let location = response.headers().get(LOCATION).filter(|_| is_redirect)?;
    response.url().join(str::from_utf8(location.as_bytes()).ok()?).ok()
}

/// Any header may be a credential, so another server gets only those that say which bytes are wanted.
fn without_credentials(headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| [RANGE, IF_MATCH, ACCEPT_ENCODING, VIA].contains(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

pub(super) fn parse_url(url: &str) -> Result<Url> {
    Url::parse(url).map_err(|_| Error::new(ErrorKind::Invalid, "the URL is not valid"))
}

/// The chunks of a reply, as the connection read them.
pub(super) fn body(response: Response) -> ByteStream {
    response.bytes_stream().map_err(broken).boxed()
}

/// The whole body of a reply, which may be `limit` bytes long.
pub(super) async fn text(mut response: Response, limit: usize) -> Result<String> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if bytes.len() + chunk.len() > limit {
            return Err(corrupt("the reply is too long"));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into()))
}

pub(super) fn corrupt(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Corrupt, message)
}

fn no_reply(error: reqwest::Error) -> Failure {
    if error.is_builder() {
        let message = format!("cannot follow the server's redirect: {}", cause(error));
        return Error::new(ErrorKind::Refused, message).into();
    }
    let Some(url) = error.url().filter(|_| error.is_connect() || error.is_timeout()) else {
        return Failure::unreachable(broken(error));
    };
    let server = url[Position::BeforeHost..Position::AfterPort].to_owned();
    let message = format!("cannot reach {server}: {}", cause(error));
    Failure::unreachable(Error::new(ErrorKind::Unavailable, message))
}

fn broken(error: reqwest::Error) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the connection failed: {}", cause(error)))
}

/// Only the innermost cause: those around it can quote a URL with its query string.
fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn StdError), |&error| error.source());
    one_line(&causes.last().map(ToString::to_string).unwrap_or_default())
}

fn one_line(text: &str) -> String {
    text.trim().chars().take(MAX_MESSAGE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
