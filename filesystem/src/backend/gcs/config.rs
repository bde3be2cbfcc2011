//! Where Google Cloud Storage is and who we are there.

use std::fmt;
use std::path::{Path, PathBuf};

use super::credentials::Identity;
use crate::Result;
use crate::backend::cloud::check_endpoint;
use crate::environment::variable;

/// Settings for `gs://` URLs. The default is Google itself, with no credentials.
#[derive(Clone, Default)]
pub struct GcsConfig {
    endpoint: Option<String>,
    pub(super) identity: Identity,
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

    /// A service account's key, an external account, or what `gcloud auth application-default login` writes.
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
