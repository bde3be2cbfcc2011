//! Where S3 is and who we are there.

use std::fmt;

use crate::builder::variable;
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
}

impl S3Config {
    /// Reads the `AWS_*` variables. Without keys there, the first request looks where the AWS CLI would.
    pub fn from_env() -> Result<Self> {
        let keys = match (variable("AWS_ACCESS_KEY_ID")?, variable("AWS_SECRET_ACCESS_KEY")?) {
            (Some(id), Some(secret)) => Some((id, secret)),
            _ => None,
        };
        Ok(Self {
            endpoint: variable("AWS_ENDPOINT_URL_S3")?.or(variable("AWS_ENDPOINT_URL")?),
            region: variable("AWS_REGION")?.or(variable("AWS_DEFAULT_REGION")?),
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

    /// The endpoint in its one spelling. The HTTP client would panic on one that is malformed.
    pub(super) fn checked_endpoint(&self) -> Result<Option<String>> {
        let Some(endpoint) = &self.endpoint else { return Ok(None) };
        let usable = url::Url::parse(endpoint).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https")
                && !url.authority().contains('@')
                && url.query().or(url.fragment()).is_none()
        });
        // It is not repeated in the message, as it may hold a password.
        let rule = "the S3 endpoint (AWS_ENDPOINT_URL) must look like http://host:port or https://host";
        let url = usable.ok_or_else(|| Error::new(ErrorKind::Invalid, rule))?;
        Ok(Some(url.as_str().trim_end_matches('/').to_owned()))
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
