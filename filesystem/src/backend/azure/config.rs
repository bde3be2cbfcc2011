//! Which storage account is meant and who we are there.

use std::fmt;

use super::credentials::{Identity, chain_from_env};
use crate::backend::cloud::{check_endpoint, check_name};
use crate::environment::variable;
use crate::{Error, ErrorKind, Result};

/// The domains of Azure's clouds.
const SUFFIXES: [&str; 3] = ["core.windows.net", "core.chinacloudapi.cn", "core.usgovcloudapi.net"];

/// Azurite's account and its published key.
const DEVELOPMENT: &str = "AccountName=devstoreaccount1;BlobEndpoint=http://127.0.0.1:10000/devstoreaccount1;\
    AccountKey=Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

/// Settings for `az://container/blob` URLs. The default has neither an account nor credentials.
#[derive(Clone, Default)]
pub struct AzureConfig {
    account: Option<String>,
    endpoint: Option<String>,
    protocol: Option<String>,
    suffix: Option<String>,
    pub(super) identity: Identity,
    /// For other accounts, to which a key or a signature means nothing.
    chain: Identity,
}

impl AzureConfig {
    /// Reads the Azure CLI's variables: `AZURE_STORAGE_CONNECTION_STRING`, or else `AZURE_STORAGE_ACCOUNT` with
    /// `AZURE_STORAGE_KEY` or `AZURE_STORAGE_SAS_TOKEN`. Without a key or token, the first request tries a
    /// service principal, a workload identity, a managed identity and the CLI's login.
    pub fn from_env() -> Result<Self> {
        let key = variable("AZURE_STORAGE_KEY")?.or(variable("AZURE_STORAGE_ACCOUNT_KEY")?);
        let identity = match (key, variable("AZURE_STORAGE_SAS_TOKEN")?) {
            (Some(key), _) => Identity::Key(key),
            (None, Some(token)) => Identity::Sas(token),
            (None, None) => Identity::Chain(chain_from_env()),
        };
        let config = Self {
            account: variable("AZURE_STORAGE_ACCOUNT")?.or(variable("AZURE_STORAGE_ACCOUNT_NAME")?),
            endpoint: variable("AZURE_STORAGE_SERVICE_ENDPOINT")?,
            identity,
            chain: Identity::Chain(chain_from_env()),
            ..Self::default()
        };
        Ok(config.connection_string(&variable("AZURE_STORAGE_CONNECTION_STRING")?.unwrap_or_default()))
    }

    /// Takes the settings that a connection string holds, and keeps the others.
    pub fn connection_string(self, text: &str) -> Self {
        let settings = text.split(';').filter_map(|setting| setting.split_once('='));
        settings.fold(self, |config, (name, value)| {
            let value = value.trim().to_owned();
            match name.trim().to_ascii_lowercase().as_str() {
                "accountname" => config.account(value),
                "accountkey" => config.key(value),
                "sharedaccesssignature" => config.sas_token(value),
                "blobendpoint" => config.endpoint(value),
                "defaultendpointsprotocol" => Self { protocol: Some(value), ..config },
                "endpointsuffix" => Self { suffix: Some(value), ..config },
                "usedevelopmentstorage" if value.eq_ignore_ascii_case("true") => {
                    config.connection_string(DEVELOPMENT)
                }
                _ => config,
            }
        })
    }

    /// The storage account.
    pub fn account(self, name: impl Into<String>) -> Self {
        Self { account: Some(name.into()), ..self }
    }

    /// The account's blob service, such as `http://127.0.0.1:10000/devstoreaccount1`.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { endpoint: Some(url.into()), ..self }
    }

    /// The account's shared key, in base64.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { identity: Identity::Key(key.into()), ..self }
    }

    /// A shared access signature, with or without its leading `?`.
    pub fn sas_token(self, token: impl Into<String>) -> Self {
        Self { identity: Identity::Sas(token.into()), ..self }
    }

    /// The settings for the account at the `host` of an `abfss://` URL, such as `name.dfs.core.windows.net`.
    pub(super) fn for_host(&self, host: &str) -> Result<Self> {
        let host = host.to_ascii_lowercase();
        let (account, suffix) = host.split_once(".dfs.").or(host.split_once(".blob.")).unwrap_or((&host, ""));
        // A token is good for every account, so it must not go to any host that a URL names.
        if !SUFFIXES.contains(&suffix) && self.suffix.as_deref() != Some(suffix) {
            let message =
                "the host must be like ACCOUNT.dfs.core.windows.net; set EndpointSuffix for another cloud";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let own = match &self.account {
            Some(configured) if configured.eq_ignore_ascii_case(account) => self.clone(),
            None => Self { identity: self.identity.clone(), ..Self::default() },
            Some(_) => Self { identity: self.chain.clone(), ..Self::default() },
        };
        Ok(Self { suffix: Some(suffix.to_owned()), ..own }.account(account))
    }

    /// Empty if it is not needed: beside an endpoint, only a shared key signs with it.
    pub(super) fn checked_account(&self) -> Result<&str> {
        match &self.account {
            Some(account) => check_name("storage account", account, "-").map(|()| account.as_str()),
            None if self.endpoint.is_some() && !matches!(self.identity, Identity::Key(_)) => Ok(""),
            None => Err(Error::new(
                ErrorKind::Invalid,
                "no Azure storage account is set; set AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT \
                 with credentials or --anonymous",
            )),
        }
    }

    pub(super) fn checked_endpoint(&self) -> Result<String> {
        let protocol = self.protocol.as_deref().unwrap_or("https");
        let suffix = self.suffix.as_deref().unwrap_or(SUFFIXES[0]);
        let usual = format!("{protocol}://{}.blob.{suffix}", self.checked_account()?);
        check_endpoint("the Azure blob endpoint", self.endpoint.as_ref().unwrap_or(&usual))
    }
}

impl fmt::Debug for AzureConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AzureConfig").field("endpoint", &self.checked_endpoint()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_only_to_its_own_account() {
        let config = AzureConfig::default().account("a").key("a2V5");
        let [own, other] = ["a.dfs.core.windows.net", "B.blob.core.chinacloudapi.cn"]
            .map(|host| config.for_host(host).unwrap());
        assert!(matches!((&own.identity, &other.identity), (Identity::Key(_), Identity::Chain(_))));
        assert_eq!(other.checked_endpoint().unwrap(), "https://b.blob.core.chinacloudapi.cn");
        assert!(config.for_host("a.dfs.elsewhere.test").is_err());
    }

    #[test]
    fn connection_strings_give_endpoints() {
        for (text, endpoint) in [
            ("AccountName=a;AccountKey=c2VjcmV0==", "https://a.blob.core.windows.net"),
            ("DefaultEndpointsProtocol=http; accountname=a;EndpointSuffix=x.cn;", "http://a.blob.x.cn"),
            ("BlobEndpoint=https://b.example/;SharedAccessSignature=sv=1&sig=c2VjcmV0", "https://b.example"),
            ("UseDevelopmentStorage=true", "http://127.0.0.1:10000/devstoreaccount1"),
        ] {
            let config = AzureConfig::default().connection_string(text);
            assert_eq!(config.checked_endpoint().unwrap(), endpoint);
            assert!(!format!("{config:?}").contains("c2VjcmV0"));
        }
        for text in
            ["nonsense", "BlobEndpoint=https://b.example;AccountKey=a", "BlobEndpoint=https://b/?sig=1"]
        {
            assert!(AzureConfig::default().connection_string(text).checked_endpoint().is_err(), "{text}");
        }
    }
}
