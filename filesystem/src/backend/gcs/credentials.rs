//! Access tokens, from Google's own crate. Its errors can quote a key file, so they are not passed on.

use std::error::Error as StdError;
use std::path::{Path, PathBuf};

use google_cloud_auth::credentials::{
    AccessTokenCredentials, external_account, external_account_authorized_user, impersonated, mds,
    service_account, user_account,
};
use google_cloud_auth::errors::CredentialsError;
use parking_lot::Mutex;
use serde_json::Value;

use crate::backend::cloud::credentials::{Grant, Issuer, METADATA_TIME};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Default)]
pub(super) enum Identity {
    #[default]
    Missing,
    /// Emulators take unsigned requests, and are not to be handed real tokens.
    Emulator,
    Token(String),
    File(PathBuf),
    MetadataServer,
}

pub(super) struct Google {
    identity: Identity,
    /// The source that gave the last token, and renews it by itself. One that has failed would keep its error.
    source: Mutex<Option<AccessTokenCredentials>>,
    has_had_token: Mutex<bool>,
}

impl Google {
    pub(super) fn new(identity: Identity) -> Self {
        Self { identity, source: Mutex::default(), has_had_token: Mutex::default() }
    }

    async fn ask_metadata_server(&self, source: &AccessTokenCredentials) -> Result<String> {
        let is_outage = match tokio::time::timeout(METADATA_TIME, source.access_token()).await {
            Ok(Ok(token)) => return Ok(token.token),
            Ok(Err(error)) => error.is_transient() && !is_unreachable(&error),
            Err(_) => false,
        };
        // Silence means that this is not Google's cloud, unless the server has answered before.
        Err(if is_outage || *self.has_had_token.lock() {
            outage()
        } else {
            missing("came from the metadata server")
        })
    }
}

impl Issuer for Google {
    type Credential = String;

    async fn issue(&self) -> Result<Grant<String>> {
        let known = self.source.lock().take();
        let (token, source) = match &self.identity {
            Identity::Missing | Identity::Emulator => return Err(missing("are set")),
            Identity::Token(token) => return Ok(Grant::until(token.trim().to_owned(), None)),
            Identity::File(path) => {
                let source = known.map_or_else(|| read(path), Ok)?;
                let token = source.access_token().await.map_err(|error| match error.is_transient() {
                    true => outage(),
                    false => missing("came from signing in with the credentials file"),
                })?;
                (token.token, source)
            }
            Identity::MetadataServer => {
                let source =
                    known.map_or_else(|| mds::Builder::default().build_access_token_credentials(), Ok);
                let source = source.map_err(|_| missing("came from the metadata server"))?;
                (self.ask_metadata_server(&source).await?, source)
            }
        };
        (*self.source.lock(), *self.has_had_token.lock()) = (Some(source), true);
        Ok(Grant::briefly(token))
    }
}

fn read(path: &Path) -> Result<AccessTokenCredentials> {
    let text =
        std::fs::read_to_string(path).map_err(|error| unusable(&format!("cannot be read ({error})")))?;
    let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
    let built = match json["type"].as_str() {
        Some("service_account") => service_account::Builder::new(json).build_access_token_credentials(),
        Some("authorized_user") => user_account::Builder::new(json).build_access_token_credentials(),
        Some("external_account") => external_account::Builder::new(json).build_access_token_credentials(),
        Some("external_account_authorized_user") => {
            external_account_authorized_user::Builder::new(json).build_access_token_credentials()
        }
        Some("impersonated_service_account") => {
            impersonated::Builder::new(json).build_access_token_credentials()
        }
        _ => return Err(unusable("is not a key, a login, an external account or an impersonation in JSON")),
    };
    built.map_err(|_| unusable("lacks a field that its type needs"))
}

fn is_unreachable(error: &CredentialsError) -> bool {
    let causes = std::iter::successors(Some(error as &dyn StdError), |&error| error.source());
    causes.filter_map(|cause| cause.downcast_ref::<reqwest::Error>()).any(|cause| cause.status().is_none())
}

fn outage() -> Error {
    Error::new(ErrorKind::Unavailable, "the service that issues Google credentials is down or busy")
}

fn missing(cause: &str) -> Error {
    let hint = "set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`";
    Error::new(
        ErrorKind::Denied,
        format!("no Google credentials {cause}; {hint}, or use --anonymous for public data"),
    )
}

/// The path is left out, because people put the key itself in the variable.
fn unusable(why: &str) -> Error {
    let file = "the Google credentials file (GOOGLE_APPLICATION_CREDENTIALS, or gcloud's own)";
    Error::new(ErrorKind::Denied, format!("{file} {why}; replace it, or use --anonymous for public data"))
}
