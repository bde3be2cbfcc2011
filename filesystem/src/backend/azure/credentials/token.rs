//! Asking one source for a token. What a source says can hold a secret, so only its status is passed on.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, UNIX_EPOCH};

use http::Method;
use http::header::CONTENT_TYPE;
use object_store::azure::AzureCredential;
use serde_json::Value;
use tokio::process::Command;
use url::form_urlencoded::Serializer;

use super::{certificate, denied};
use crate::backend::client::{self, Client, Request, parse_url};
use crate::backend::cloud::credentials::{Grant, METADATA_TIME};
use crate::{Error, ErrorKind, Result};

const RESOURCE: &str = "https://storage.azure.com";
const MAX_REPLY: usize = 1 << 20;

type Token = Grant<AzureCredential>;

#[derive(Clone)]
pub(in crate::backend::azure) enum Source {
    Principal { url: String, client_id: String, proof: Proof },
    AppService { url: String, secret: String, client_id: Option<String> },
    MachineLearning { url: String, secret: String, client_id: Option<String> },
    CloudShell { url: String },
    Instance { url: String, client_id: Option<String> },
    Cli,
}

/// How a service principal shows who it is. Files are read each time, since they are renewed in place.
#[derive(Clone)]
pub(in crate::backend::azure) enum Proof {
    Secret(String),
    Certificate(PathBuf),
    Federated(PathBuf),
}

impl Source {
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Principal { proof: Proof::Federated(_), .. } => "the workload identity",
            Self::Principal { .. } => "the service principal",
            Self::Cli => "the Azure CLI",
            _ => "a managed identity",
        }
    }

    /// `None` if this machine has no such identity.
    pub(super) async fn ask(&self, client: &Client) -> Result<Option<Token>> {
        let get = |url: &str, version, id: (&str, &Option<String>), header: (&str, &str)| {
            let mut query = Serializer::new(String::new());
            query.extend_pairs([("api-version", version), ("resource", RESOURCE)]);
            query.extend_pairs(id.1.as_ref().map(|value| (id.0, value)));
            let mut request = Request::new(Method::GET);
            request.set(header.0, header.1).map(|()| (format!("{url}?{}", query.finish()), request))
        };
        let (url, request) = match self {
            Self::Cli => return Ok(ask_cli().await),
            Self::Principal { url, client_id, proof } => (url.clone(), sign_in(url, client_id, proof)?),
            Self::AppService { url, secret, client_id } => {
                get(url, "2019-08-01", ("client_id", client_id), ("x-identity-header", secret))?
            }
            Self::MachineLearning { url, secret, client_id } => {
                get(url, "2017-09-01", ("clientid", client_id), ("secret", secret))?
            }
            Self::Instance { url, client_id } => {
                get(url, "2018-02-01", ("client_id", client_id), ("metadata", "true"))?
            }
            Self::CloudShell { url } => {
                let mut request = form(&[("resource", RESOURCE)])?;
                request.set("metadata", "true")?;
                (url.clone(), request)
            }
        };
        self.exchange(client, &url, &request).await
    }

    async fn exchange(&self, client: &Client, url: &str, request: &Request) -> Result<Option<Token>> {
        // No variable announces the instance's service, so it may well not be there.
        let is_guess = matches!(self, Self::Instance { .. });
        let failed =
            |kind, why: &str| Error::new(kind, format!("{} gave no Azure credentials: {why}", self.name()));
        let limit = if is_guess { METADATA_TIME } else { Duration::from_secs(30) };
        let response = match tokio::time::timeout(limit, client.send_once(parse_url(url)?, request)).await {
            Ok(Ok(response)) => response,
            _ if is_guess => return Ok(None),
            Ok(Err(failure)) => return Err(failed(failure.error.kind(), &failure.error.to_string())),
            Err(_) => return Err(failed(ErrorKind::Unavailable, "no reply")),
        };
        let status = response.status();
        let reply = serde_json::from_str(&client::text(response, MAX_REPLY).await?).unwrap_or_default();
        match (status.as_u16(), token(&reply, "access_token")) {
            (200, Some(token)) => Ok(Some(token)),
            // A proxy that cannot reach the address sends a 5xx too, but no JSON.
            (500.., _) if is_guess && !reply.is_object() => Ok(None),
            (408 | 410 | 429 | 500.., _) => Err(failed(ErrorKind::Unavailable, &format!("HTTP {status}"))),
            _ if is_guess => Ok(None),
            _ => Err(failed(ErrorKind::Denied, &format!("HTTP {status}"))),
        }
    }
}

fn sign_in(url: &str, client_id: &str, proof: &Proof) -> Result<Request> {
    let read = |path, what| std::fs::read(path).map_err(|error| denied(format!("{what} {path:?}: {error}")));
    let scope = format!("{RESOURCE}/.default");
    let mut fields = vec![("grant_type", "client_credentials"), ("client_id", client_id), ("scope", &scope)];
    let assertion = match proof {
        Proof::Secret(secret) => {
            fields.push(("client_secret", secret));
            return form(&fields);
        }
        Proof::Certificate(path) => certificate::assertion(&read(path, "the certificate")?, client_id, url)?,
        Proof::Federated(path) => {
            String::from_utf8_lossy(&read(path, "the federated token")?).trim().to_owned()
        }
    };
    fields.push(("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"));
    fields.push(("client_assertion", &assertion));
    form(&fields)
}

fn form(fields: &[(&str, &str)]) -> Result<Request> {
    let body = Serializer::new(String::new()).extend_pairs(fields).finish();
    let mut request = Request::with_body(Method::POST, body.into());
    request.set(CONTENT_TYPE, "application/x-www-form-urlencoded")?;
    Ok(request)
}

/// `None` if the CLI is missing or nobody is logged in.
async fn ask_cli() -> Option<Token> {
    let mut command = Command::new(if cfg!(windows) { "az.cmd" } else { "az" });
    command.args(["account", "get-access-token", "--output", "json", "--resource", RESOURCE]);
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await.ok()?;
    token(&serde_json::from_slice(&output.stdout).ok()?, "accessToken")
}

fn token(reply: &Value, field: &str) -> Option<Token> {
    let credential = AzureCredential::BearerToken(reply[field].as_str()?.to_owned());
    // Some of the services send their numbers as text.
    let seconds = |name: &str| {
        reply[name].as_u64().or_else(|| reply[name].as_str()?.parse().ok()).map(Duration::from_secs)
    };
    let expiry = match seconds("expires_on") {
        Some(time) => UNIX_EPOCH.checked_add(time),
        None => seconds("expires_in").and_then(|left| std::time::SystemTime::now().checked_add(left)),
    };
    Some(if expiry.is_some() { Grant::until(credential, expiry) } else { Grant::briefly(credential) })
}
