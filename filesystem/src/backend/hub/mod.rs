//! Repositories on the Hugging Face Hub, read-only. A file's ETag is its hash, and its version id a commit.

mod config;
mod listing;
mod place;

use std::sync::Arc;

use async_trait::async_trait;
use http::header::{ACCEPT_ENCODING, AUTHORIZATION, ETAG};
use http::{Method, StatusCode};
use parking_lot::Mutex;
use reqwest::Response;
use url::Url;

pub use self::config::HubConfig;
use self::place::Place;
use super::client::{
    Client, Pool, Refusal, Request, Roots, body, corrupt, parse_url, redirect_target, reply,
};
use super::http::redirects::Redirects;
use super::{Backend, Failure, GetReply, GetRequest, ListPage, ListRequest};
use crate::{Error, ErrorKind, Metadata, Result};

const MAX_REDIRECTS: usize = 10;
const NO_ENTRY: &str = "not found";

/// What all repositories of one filesystem share.
#[derive(Debug)]
pub(crate) struct Hub {
    config: HubConfig,
    endpoint: String,
    pool: Arc<Pool>,
}

impl Hub {
    pub(crate) fn new(mut config: HubConfig, anonymous: bool) -> Self {
        config.token = config.token.filter(|_| !anonymous);
        let endpoint =
            config.endpoint.as_deref().unwrap_or("https://huggingface.co").trim_end_matches('/').to_owned();
        let pool = Arc::new(Pool::new(!endpoint.starts_with("http://"), Roots::System, MAX_REDIRECTS));
        Self { config, endpoint, pool }
    }

    pub(crate) fn owner(&self, name: &str) -> Result<Arc<dyn Backend>> {
        let root =
            Url::parse(&self.endpoint).ok().filter(|url| url.has_host() && !url.authority().contains('@'));
        Ok(Arc::new(Owner {
            root: root
                .ok_or_else(|| Error::new(ErrorKind::Invalid, "HF_ENDPOINT must look like https://host"))?,
            name: name.to_owned(),
            config: self.config.clone(),
            client: Client::new(&self.pool),
            found: Redirects::new(),
            unfinished: Mutex::new(None),
        }))
    }
}

/// The repositories below the first segment of a URL.
#[derive(Debug)]
struct Owner {
    root: Url,
    name: String,
    config: HubConfig,
    client: Client,
    found: Redirects<Found>,
    unfinished: Mutex<Option<listing::Unfinished>>,
}

/// A version of a file, and a URL that gives no other.
#[derive(Clone)]
struct Found {
    version: Metadata,
    url: Url,
}

impl Owner {
    fn url(&self, path: &str) -> Result<Url> {
        parse_url(&[self.root.as_str().trim_end_matches('/'), path].concat())
    }

    fn request(&self, method: Method, url: &Url) -> Result<Request> {
        self.prepare(Request::new(method), url)
    }

    /// Large files come from other hosts, which are not told the token.
    fn prepare(&self, mut request: Request, url: &Url) -> Result<Request> {
        if let Some(token) = self.config.token.as_ref().filter(|_| url.origin() == self.root.origin()) {
            request.set(AUTHORIZATION, format!("Bearer {token}"))?;
        }
        request.set(ACCEPT_ENCODING, "identity")?;
        Ok(request)
    }

    async fn find(&self, key: &str, commit: Option<&str>) -> Result<Found, Failure> {
        let mut place = Place::parse(&self.name, key)?;
        if place.path.is_empty() || place.path.ends_with('/') {
            return Err(Error::new(ErrorKind::NotFound, NO_ENTRY).into());
        }
        place.revision = commit.map_or(place.revision, str::to_owned);
        let response = self.ask(self.url(&place.file())?).await?;
        let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
        let elsewhere = redirect_target(&response);
        // The length of a redirect is that of its own body.
        let own_length = reply::length(response.headers()).filter(|_| elsewhere.is_none());
        let size = header("x-linked-size").and_then(|size| size.parse().ok()).or(own_length);
        // A proxy that compresses makes an ETag weak, but it is the file's hash all the same.
        let etag =
            header("x-linked-etag").or(header(ETAG.as_str())).map(|etag| etag.trim_start_matches("W/"));
        let (Some(size), Some(etag), Some(commit)) = (size, etag, header("x-repo-commit")) else {
            return Err(corrupt("the reply lacks the file's size, hash or commit; check HF_ENDPOINT").into());
        };
        place.revision = commit.to_owned();
        let version = Metadata {
            version_id: Some(commit.to_owned()),
            attributes: Some(Arc::default()),
            ..Metadata::file(size, Some(etag))
        };
        let found = Found { url: elsewhere.map_or_else(|| self.url(&place.file()), Ok)?, version };
        self.found.note(key, found.version.etag.as_deref().unwrap_or_default(), found.clone());
        Ok(found)
    }

    /// The reply that describes a file: a success, or the redirect to where a large one is stored.
    async fn ask(&self, mut url: Url) -> Result<Response, Failure> {
        for _ in 0..MAX_REDIRECTS {
            let response = self.client.send_once(url.clone(), &self.request(Method::HEAD, &url)?).await?;
            match redirect_target(&response) {
                Some(_) if response.headers().contains_key("x-linked-size") => return Ok(response),
                Some(target) => url = target,
                None => return check(response),
            }
        }
        Err(Error::new(ErrorKind::Refused, "cannot follow the server's redirect: too many redirects").into())
    }

    async fn download(
        &self,
        Found { version, url }: Found,
        request: &GetRequest,
    ) -> Result<GetReply, Failure> {
        if request.range.start >= version.size {
            return Err(Error::new(ErrorKind::OutOfRange, "the range starts past the end").into());
        }
        let ranged = self.prepare(Request::get(&GetRequest::new(request.range.clone()))?, &url)?;
        let response = check(self.client.send(url, ranged).await?)?;
        let (range, size) = match response.status() {
            StatusCode::PARTIAL_CONTENT => reply::part(response.headers())?,
            _ => (0..version.size, reply::length(response.headers())),
        };
        if size.is_some_and(|size| size != version.size) {
            return Err(corrupt("the download has another size than the Hub gave").into());
        }
        Ok(GetReply::new(version, range, body(response)))
    }
}

fn check(response: Response) -> Result<Response, Failure> {
    let code = response.headers().get("x-error-code").and_then(|code| code.to_str().ok());
    let (kind, message) = match (response.status().as_u16(), code) {
        (..300, _) => return Ok(response),
        (_, Some("GatedRepo")) => {
            (ErrorKind::Denied, "the repository is gated; accept its terms and set HF_TOKEN")
        }
        // The Hub does not tell a stranger which of the two it is.
        (401, _) | (_, Some("RepoNotFound")) => {
            (ErrorKind::Denied, "the repository does not exist or is private; check its name and HF_TOKEN")
        }
        (_, Some("RevisionNotFound")) => (ErrorKind::NotFound, "the repository has no such revision"),
        (404, _) => (ErrorKind::NotFound, NO_ENTRY),
        _ => return Err(Refusal::from_head(&response).into()),
    };
    Err(Error::new(kind, message).into())
}

#[async_trait]
impl Backend for Owner {
    fn namespace(&self) -> Option<String> {
        Some(format!("hf+{}/{}", self.root.as_str().trim_end_matches('/'), self.name))
    }

    fn has_cheap_listings(&self) -> bool {
        false
    }

    async fn head(&self, key: &str) -> Result<Metadata, Failure> {
        Ok(self.find(key, None).await?.version)
    }

    async fn get(&self, key: &str, request: &GetRequest) -> Result<GetReply, Failure> {
        if let Some(found) = request.if_match.as_ref().and_then(|etag| self.found.get(key, etag)) {
            match self.download(found, request).await {
                // Its signature has expired.
                Err(failure)
                    if matches!(
                        failure.error.kind(),
                        ErrorKind::Denied | ErrorKind::NotFound | ErrorKind::Invalid
                    ) => {}
                outcome => return outcome,
            }
        }
        self.download(self.find(key, request.version_id.as_deref()).await?, request).await
    }

    async fn list(&self, request: &ListRequest) -> Result<ListPage, Failure> {
        self.page(request).await
    }
}
