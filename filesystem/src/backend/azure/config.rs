//! Which storage account is meant and who we are there.

use std::fmt;

use super::credentials::{Ambient, Identity};
use crate::backend::cloud::{check_endpoint, check_name};
use crate::environment::variable;
use crate::{Error, ErrorKind, Result};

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
}

impl AzureConfig {
    /// Reads the Azure CLI's variables: `AZURE_STORAGE_CONNECTION_STRING`, or else `AZURE_STORAGE_ACCOUNT` with
    /// `AZURE_STORAGE_KEY` or `AZURE_STORAGE_SAS_TOKEN`. Without a key or token, the first request tries a
    /// service principal, the CLI's login and a managed identity.
    pub fn from_env() -> Result<Self> {
        let key = variable("AZURE_STORAGE_KEY")?.or(variable("AZURE_STORAGE_ACCOUNT_KEY")?);
        let identity = match (key, variable("AZURE_STORAGE_SAS_TOKEN")?) {
            (Some(key), _) => Identity::Key(key),
            (None, Some(token)) => Identity::Sas(token),
            (None, None) => Identity::Ambient(Ambient::from_env()?),
        };
        let config = Self {
            account: variable("AZURE_STORAGE_ACCOUNT")?.or(variable("AZURE_STORAGE_ACCOUNT_NAME")?),
            endpoint: variable("AZURE_STORAGE_SERVICE_ENDPOINT")?,
            identity,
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
        let suffix = self.suffix.as_deref().unwrap_or("core.windows.net");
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
