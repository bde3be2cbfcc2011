//! Where S3 is and who we are there.

use std::fmt;
use std::path::PathBuf;

use super::credentials::Identity;
use super::profile::{self, Hosts, Profiles};
use crate::backend::cloud::{check_endpoint, check_name};
use crate::environment::variable;
use crate::{Addressing, Error, Result, SourceConfig};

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
    /// The profile, if the settings name one.
    pub(super) profile: Option<String>,
    pub(super) ca_bundle: Option<PathBuf>,
    pub(super) addressing: Addressing,
    pub(super) requester_pays: bool,
    pub(super) hosts: Hosts,
    /// A profile that cannot be parsed may name an endpoint, so AWS itself is not assumed.
    broken_profile: bool,
    /// What is wrong with the environment. It waits for the first bucket, so that other schemes still work.
    mistake: Option<Error>,
}

impl S3Config {
    /// Reads the `AWS_*` variables and the files in `~/.aws`, and chooses the endpoint and the identity as
    /// botocore would. Nothing is sent before the first request.
    pub fn from_env() -> Result<Self> {
        Ok(Self::read_env(None).unwrap_or_else(|error| Self { mistake: Some(error), ..Self::default() }))
    }

    /// These settings, changed by those of `source`.
    pub(crate) fn for_source(&self, source: &SourceConfig, requester_pays: bool) -> Result<Self> {
        let base = match &source.profile {
            Some(profile) => Self::read_env(Some(profile))?,
            None => self.clone(),
        };
        Ok(Self {
            endpoint: source.endpoint.clone().or(base.endpoint),
            region: source.region.clone().or(base.region),
            addressing: source.addressing_style.unwrap_or(base.addressing),
            requester_pays: source.requester_pays.unwrap_or(requester_pays),
            ..base
        })
    }

    fn read_env(profile: Option<&str>) -> Result<Self> {
        let profiles = Profiles::load(profile)?;
        let ca_bundle = profiles.setting("AWS_CA_BUNDLE", "ca_bundle")?;
        Ok(Self {
            endpoint: profiles.endpoint("s3")?,
            region: variable("AWS_REGION")?.or(profiles.setting("AWS_DEFAULT_REGION", "region")?),
            ambient: Some(Identity::from_env(&profiles)),
            ca_bundle: ca_bundle.map(|path| profile::expand_home(path.as_ref())),
            profile: profile.map(str::to_owned),
            addressing: profiles
                .s3_setting("addressing_style")
                .map(str::parse)
                .transpose()?
                .unwrap_or_default(),
            hosts: profiles.hosts()?,
            broken_profile: profiles.is_broken,
            ..Self::default()
        })
    }

    /// An S3-compatible server, such as `http://127.0.0.1:9000`.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { endpoint: Some(url.into()), ..self }
    }

    /// The region to sign for. On AWS each bucket's own is discovered, and this is the fallback.
    pub fn region(self, region: impl Into<String>) -> Self {
        Self { region: Some(region.into()), ..self }
    }

    /// Whether a bucket is named in the host or in the path.
    pub fn addressing(self, addressing: Addressing) -> Self {
        Self { addressing, ..self }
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
        let Some(domain) = partition_domain(region) else { return Ok(None) };
        check_name("region", region, "-")?;
        Ok(Some(format!("https://s3.{region}.{domain}")))
    }

    /// Whether AWS may be asked for a bucket's region, which takes a request to its global host.
    pub(super) fn may_discover_region(&self) -> bool {
        let is_main_partition = self.region.as_deref().and_then(partition_domain).is_none();
        self.endpoint.is_none() && is_main_partition && self.hosts == Hosts::default()
    }

    /// What the URLs of a bucket in `region` start with.
    pub(super) fn bucket_url(&self, bucket: &str, region: &str) -> Result<String> {
        check_name("region", region, "-_")?;
        let endpoint = self.checked_endpoint()?.filter(|_| self.endpoint.is_some()).unwrap_or_else(|| {
            let fips = if self.hosts.is_fips { "-fips" } else { "" };
            let dual_stack = if self.hosts.is_dual_stack { ".dualstack" } else { "" };
            format!(
                "https://s3{fips}{dual_stack}.{region}.{}",
                partition_domain(region).unwrap_or("amazonaws.com")
            )
        });
        // A wildcard certificate does not cover a name with dots.
        let is_label = bucket.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let is_virtual = match self.addressing {
            Addressing::Auto => self.endpoint.is_none() && is_label,
            Addressing::Path => false,
            // As in botocore, an address has no subdomains.
            Addressing::Virtual => url::Url::parse(&endpoint).is_ok_and(|url| url.domain().is_some()),
        };
        Ok(match is_virtual {
            true => endpoint.replacen("://", &format!("://{bucket}."), 1),
            false => format!("{endpoint}/{bucket}"),
        })
    }
}

fn partition_domain(region: &str) -> Option<&'static str> {
    PARTITIONS.iter().find(|(start, _)| region.starts_with(start)).map(|&(_, domain)| domain)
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

    #[test]
    fn a_bucket_has_the_url_that_botocore_gives_it() {
        let aws = S3Config::default;
        let with = |is_fips, is_dual_stack| S3Config { hosts: Hosts { is_fips, is_dual_stack }, ..aws() };
        let other = |endpoint| aws().endpoint(endpoint).addressing(Addressing::Virtual);
        for (config, bucket, url) in [
            (aws(), "b-1", "https://b-1.s3.us-west-2.amazonaws.com"),
            (aws(), "b.1", "https://s3.us-west-2.amazonaws.com/b.1"),
            (aws().addressing(Addressing::Path), "b-1", "https://s3.us-west-2.amazonaws.com/b-1"),
            (with(true, false), "b-1", "https://b-1.s3-fips.us-west-2.amazonaws.com"),
            (with(false, true), "b-1", "https://b-1.s3.dualstack.us-west-2.amazonaws.com"),
            (with(true, true), "b-1", "https://b-1.s3-fips.dualstack.us-west-2.amazonaws.com"),
            (aws().endpoint("https://store.test"), "b-1", "https://store.test/b-1"),
            (other("https://store.test:9000"), "b-1", "https://b-1.store.test:9000"),
            (other("http://127.0.0.1:9000"), "b-1", "http://127.0.0.1:9000/b-1"),
        ] {
            assert_eq!(config.bucket_url(bucket, "us-west-2").unwrap(), url);
        }
    }
}
