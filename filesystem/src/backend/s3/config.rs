//! Where S3 is and who we are there.

use std::fmt;

use super::profile::Profile;
use crate::backend::remote::check_endpoint;
use crate::environment::variable;
use crate::{Error, ErrorKind, Result};

/// Settings for `s3://` URLs. The default is AWS itself, with no credentials.
#[derive(Clone, Default)]
pub struct S3Config {
    pub(super) endpoint: Option<String>,
    pub(super) region: Option<String>,
    pub(super) keys: Option<(String, String)>,
    pub(super) session_token: Option<String>,
    /// Whether profiles, roles and metadata services may be asked when there are no keys.
    pub(super) ambient_credentials: bool,
    /// A profile that cannot be parsed may name an endpoint, so AWS itself is not assumed.
    broken_profile: bool,
}

impl S3Config {
    /// Reads the `AWS_*` variables, and the profile's region and endpoint. Without keys in the variables, the
    /// first request looks where the AWS CLI would.
    pub fn from_env() -> Result<Self> {
        let keys = match (variable("AWS_ACCESS_KEY_ID")?, variable("AWS_SECRET_ACCESS_KEY")?) {
            (Some(id), Some(secret)) => Some((id, secret)),
            _ => None,
        };
        let profile = Profile::from_env();
        let broken_profile = profile.is_none();
        let profile = profile.unwrap_or_default();
        Ok(Self {
            broken_profile,
            endpoint: variable("AWS_ENDPOINT_URL_S3")?.or(variable("AWS_ENDPOINT_URL")?).or(profile.endpoint),
            region: variable("AWS_REGION")?.or(variable("AWS_DEFAULT_REGION")?).or(profile.region),
            keys,
            session_token: variable("AWS_SESSION_TOKEN")?,
            ambient_credentials: true,
        })
    }

    /// An S3-compatible server, such as `http://127.0.0.1:9000`. Buckets are addressed by path.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { endpoint: Some(url.into()), ..self }
    }

    /// The region to sign for. On AWS each bucket's own is discovered, and this is the fallback.
    pub fn region(self, region: impl Into<String>) -> Self {
        Self { region: Some(region.into()), ..self }
    }

    /// Static credentials.
    pub fn keys(self, id: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { keys: Some((id.into(), secret.into())), session_token: None, ..self }
    }

    /// The token that goes with temporary [`keys`](Self::keys); set it after them.
    pub fn session_token(self, token: impl Into<String>) -> Self {
        Self { session_token: Some(token.into()), ..self }
    }

    pub(super) fn checked_endpoint(&self) -> Result<Option<String>> {
        match &self.endpoint {
            Some(endpoint) => check_endpoint("the S3 endpoint (AWS_ENDPOINT_URL)", endpoint).map(Some),
            None if self.broken_profile => {
                Err(Error::new(ErrorKind::Invalid, "the AWS config or credentials file cannot be parsed"))
            }
            None => Ok(None),
        }
    }
}

impl fmt::Debug for S3Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoint = self.checked_endpoint();
        f.debug_struct("S3Config")
            .field("endpoint", &endpoint)
            .field("region", &self.region)
            .finish_non_exhaustive()
    }
}
