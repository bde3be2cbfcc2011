//! Asks a dashboard's API, and says plainly what went wrong.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use serde_json::Value;

use crate::exit::Usage;
use crate::options::{TOKEN_VARIABLE, secret};

const DEFAULT_PORT: u16 = 7420;
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 16 << 20;

/// The dashboard's root, ending in `/`. A path is kept, since a proxy may serve it under one.
pub(super) fn parse_address(text: &str) -> Result<Url, String> {
    let wrong = || "ADDRESS must be HOST:PORT or an http(s) URL, such as 127.0.0.1:7420".to_owned();
    let authority = text.split('/').next().unwrap_or_default();
    let url = match text {
        _ if text.contains("://") => text.to_owned(),
        // A URL would take a lone port for an IPv4 address.
        _ if authority.bytes().all(|byte| byte.is_ascii_digit()) => return Err(wrong()),
        _ if authority.contains(':') && !authority.ends_with(']') => format!("http://{text}"),
        _ => format!("http://{authority}:{DEFAULT_PORT}{}", &text[authority.len()..]),
    };
    let mut url =
        Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme())).ok_or_else(wrong)?;
    if url.password().is_some() || !url.username().is_empty() {
        return Err(format!(
            "ADDRESS must hold no password, since other users can read it; set {TOKEN_VARIABLE}"
        ));
    }
    url.set_query(None);
    url.set_fragment(None);
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    Ok(url)
}

pub(super) struct Client {
    http: reqwest::Client,
    root: Url,
    has_token: bool,
}

impl Client {
    pub(super) fn new(root: Url) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        if let Some(token) = secret(TOKEN_VARIABLE) {
            let mut value = HeaderValue::from_str(&format!("Bearer {token}"))
                .map_err(|_| Usage(format!("{TOKEN_VARIABLE} holds a control character")))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let has_token = !headers.is_empty();
        let mut builder =
            reqwest::Client::builder().default_headers(headers).redirect(Policy::none()).timeout(TIMEOUT);
        if is_this_machine(&root) {
            builder = builder.no_proxy();
        }
        if root.scheme() == "http" {
            // Plain HTTP works in a container that has no certificates.
            builder = builder.tls_certs_only([]);
        }
        Ok(Self { http: builder.build().context("cannot set up an HTTP client")?, root, has_token })
    }

    pub(super) fn address(&self) -> &str {
        self.root.as_str()
    }

    pub(super) fn is_foreign(&self) -> anyhow::Error {
        anyhow!("what listens at {} is not a Tensorweir dashboard", self.root)
    }

    pub(super) async fn get(&self, path: &str) -> anyhow::Result<Value> {
        let root = &self.root;
        let request = self.http.get(format!("{root}api/v1/{path}"));
        let mut reply = request.send().await.map_err(|error| self.explain(error))?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(|error| self.explain(error))? {
            ensure!(body.len() + chunk.len() <= MAX_REPLY_BYTES, self.is_foreign());
            body.extend(chunk);
        }
        let json: Value = serde_json::from_slice(&body).unwrap_or_default();
        match (reply.status(), json["error"].as_str()) {
            (StatusCode::OK, _) if json.is_object() => Ok(json),
            (StatusCode::UNAUTHORIZED, _) if self.has_token => {
                bail!("{root} refused the token in {TOKEN_VARIABLE}")
            }
            (StatusCode::UNAUTHORIZED, _) => bail!("{root} asks for a token: set {TOKEN_VARIABLE}"),
            (status, Some(reason)) => bail!("{root} answered {status}: {reason:.300}"),
            (status, None) if status.is_server_error() => bail!("{root} answered {status}"),
            (status, None) => bail!("{}: it answered {status}", self.is_foreign()),
        }
    }

    fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        let (root, is_connect, is_timeout) = (&self.root, error.is_connect(), error.is_timeout());
        let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
        if is_timeout {
            anyhow!("no answer from {root} within {} s", TIMEOUT.as_secs())
        } else if is_connect {
            anyhow!("cannot connect to {root}: {cause}. Is the job running, with --listen?")
        } else {
            anyhow!("{}: {cause}", self.is_foreign())
        }
    }
}

/// A proxy would reach its own loopback, and see the token on the way.
fn is_this_machine(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback() || ip.is_unspecified(),
        Err(_) => host.rsplit('.').next() == Some("localhost"),
    }
}
