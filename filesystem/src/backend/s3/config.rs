//! Where S3 is and who we are there.

use std::fmt;
use std::path::PathBuf;

use super::credentials::Identity;
use super::profile::{self, Profiles};
use crate::backend::cloud::{check_endpoint, check_name};
use crate::environment::variable;
use crate::{Error, Result};

/// The parts of AWS that have buckets of their own, by how their regions start, each with its domain.
const PARTITIONS: [(&str, &str); 3] =
    [("cn-", "amazonaws.com.cn"), ("eusc-", "amazonaws.eu"), ("us-gov-", "amazonaws.com")];

/// Settings for `s3://` URLs. The default is AWS itself, with no credentials.
#[derive(Clone, Default)]
pub struct S3Config {
    pub(super) endpoint: Option<String>,
    pub(super) region: Option<String>,
    pub(super) keys: Option<(String, String)>,
    pub(super) session_token: Option<String>,
    /// Whom the environment names, for when there are no keys. An error in that waits until credentials are needed.
    pub(super) ambient: Option<Result<Identity>>,
    pub(super) ca_bundle: Option<PathBuf>,
    /// A profile that cannot be parsed may name an endpoint, so AWS itself is not assumed.
    broken_profile: bool,
    /// What is wrong with the environment. It waits for the first bucket, so that other schemes still work.
    mistake: Option<Error>,
}

impl S3Config {
    /// Reads the `AWS_*` variables and the files in `~/.aws`, and chooses the endpoint and the identity as
    /// botocore would. Nothing is sent before the first request.
    pub fn from_env() -> Result<Self> {
        Ok(Self::read_env().unwrap_or_else(|error| Self { mistake: Some(error), ..Self::default() }))
    }

    fn read_env() -> Result<Self> {
        let profiles = Profiles::from_env()?;
        let ca_bundle = profiles.setting("AWS_CA_BUNDLE", "ca_bundle")?;
        Ok(Self {
            endpoint: profiles.endpoint("s3")?,
            region: variable("AWS_REGION")?.or(profiles.setting("AWS_DEFAULT_REGION", "region")?),
            ambient: Some(Identity::from_env(&profiles)),
            ca_bundle: ca_bundle.map(|path| profile::expand_home(path.as_ref())),
            broken_profile: profiles.is_broken,
            ..Self::default()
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
        if let Some(error) = &self.mistake {
            return Err(error.clone());
        }
        match &self.endpoint {
            Some(endpoint) => {
                check_endpoint("the S3 endpoint (AWS_ENDPOINT_URL_S3 or AWS_ENDPOINT_URL)", endpoint)
                    .map(Some)
            }
            None if self.broken_profile => Err(profile::unparsable()),
            None => self.partition_endpoint(),
        }
    }

    /// Discovery sees only AWS's main partition, where the same name may be someone else's bucket.
    fn partition_endpoint(&self) -> Result<Option<String>> {
        let region = self.region.as_deref().unwrap_or_default();
        let Some((_, domain)) = PARTITIONS.iter().find(|(start, _)| region.starts_with(start)) else {
            return Ok(None);
        };
        check_name("region", region, "-")?;
        Ok(Some(format!("https://s3.{region}.{domain}")))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_partitions_have_endpoints_of_their_own() {
        for (region, endpoint) in [
            ("us-east-1", None),
            ("cn-north-1", Some("https://s3.cn-north-1.amazonaws.com.cn")),
            ("us-gov-west-1", Some("https://s3.us-gov-west-1.amazonaws.com")),
            ("eusc-de-east-1", Some("https://s3.eusc-de-east-1.amazonaws.eu")),
        ] {
            assert_eq!(S3Config::default().region(region).checked_endpoint().unwrap().as_deref(), endpoint);
        }
        assert!(S3Config::default().region("cn-x.example/").checked_endpoint().is_err());
    }
}
