//! Where Google Cloud Storage is and who we are there.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::StaticCredentialProvider;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};

use crate::backend::cloud::check_endpoint;
use crate::backend::cloud::search::{Source, no_retries};
use crate::environment::variable;
use crate::{Error, ErrorKind, Result};

/// Settings for `gs://` URLs. The default is Google itself, with no credentials.
#[derive(Clone, Default)]
pub struct GcsConfig {
    endpoint: Option<String>,
    identity: Identity,
}

#[derive(Clone, Default)]
enum Identity {
    #[default]
    Missing,
    /// Emulators take unsigned requests, and are not to be handed real tokens.
    Emulator,
    Token(String),
    File(PathBuf),
    MetadataServer,
}

impl GcsConfig {
    /// Looks where Google's libraries do: `STORAGE_EMULATOR_HOST`, `GOOGLE_APPLICATION_CREDENTIALS`, gcloud's
    /// default file and, unless `NO_GCE_CHECK` is `true`, the metadata server.
    pub fn from_env() -> Result<Self> {
        if let Some(host) = variable("STORAGE_EMULATOR_HOST")? {
            let endpoint = if host.contains("://") { host } else { format!("http://{host}") };
            return Ok(Self { endpoint: Some(endpoint), identity: Identity::Emulator });
        }
        let identity = if let Some(path) = variable("GOOGLE_APPLICATION_CREDENTIALS")? {
            Identity::File(path.into())
        } else if let Some(path) = gcloud_file() {
            Identity::File(path)
        } else if variable("NO_GCE_CHECK")?.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            Identity::Missing
        } else {
            Identity::MetadataServer
        };
        Ok(Self { endpoint: None, identity })
    }

    /// A server that speaks the XML API, such as `http://127.0.0.1:4443`.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { endpoint: Some(url.into()), ..self }
    }

    /// A service account's key, or the file that `gcloud auth application-default login` writes.
    pub fn credentials_file(self, path: impl Into<PathBuf>) -> Self {
        Self { identity: Identity::File(path.into()), ..self }
    }

    /// An OAuth access token, which is never renewed.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { identity: Identity::Token(token.into()), ..self }
    }

    pub(super) fn is_emulator(&self) -> bool {
        matches!(self.identity, Identity::Emulator)
    }

    pub(super) fn checked_endpoint(&self) -> Result<Option<String>> {
        let check = |endpoint| check_endpoint("the GCS endpoint (STORAGE_EMULATOR_HOST)", endpoint);
        self.endpoint.as_deref().map(check).transpose()
    }

    /// `object_store` makes token providers only as part of a store, so each comes from one that is dropped.
    pub(super) fn source(&self) -> Result<Option<Source<GcpCredential>>> {
        let builder = GoogleCloudStorageBuilder::new().with_bucket_name("unused").with_retry(no_retries());
        let provider = |builder: GoogleCloudStorageBuilder| Some(builder.build().ok()?.credentials().clone());
        Ok(match &self.identity {
            Identity::Missing | Identity::Emulator => None,
            Identity::Token(token) => {
                let credential = GcpCredential { bearer: token.trim().to_owned() };
                Some(("the token", Arc::new(StaticCredentialProvider::new(credential))))
            }
            Identity::File(path) => {
                std::fs::File::open(path).map_err(|error| unusable(&format!("cannot be read ({error})")))?;
                // The parser's error may quote the file.
                let provider = provider(builder.with_application_credentials(path.to_string_lossy()))
                    .ok_or_else(|| unusable("holds neither a service account's key nor a user's login"))?;
                Some(("signing in with the credentials file", provider))
            }
            Identity::MetadataServer => provider(builder).map(|provider| ("the metadata server", provider)),
        })
    }
}

/// The path is left out, because people put the key itself in the variable.
fn unusable(why: &str) -> Error {
    let file = "the Google credentials file (GOOGLE_APPLICATION_CREDENTIALS, or gcloud's own)";
    Error::new(ErrorKind::Denied, format!("{file} {why}; replace it, or use --anonymous for public data"))
}

fn gcloud_file() -> Option<PathBuf> {
    let (home, folder) = if cfg!(windows) { ("APPDATA", "gcloud") } else { ("HOME", ".config/gcloud") };
    let chosen = std::env::var_os("CLOUDSDK_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    let folder = chosen.or_else(|| Some(Path::new(&std::env::var_os(home)?).join(folder)))?;
    Some(folder.join("application_default_credentials.json")).filter(|path| path.exists())
}

impl fmt::Debug for GcsConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GcsConfig").field("endpoint", &self.checked_endpoint()).finish_non_exhaustive()
    }
}
