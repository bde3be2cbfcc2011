//! A key, a signature, or the places where Azure's libraries look for a token.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::azure::{
    AzureAccessKey, AzureConfigKey, AzureCredential, AzureCredentialProvider, MicrosoftAzureBuilder,
    split_sas,
};
use object_store::{CredentialProvider, StaticCredentialProvider};

use crate::backend::cloud::search::{Source, no_retries};
use crate::backend::cloud::{check_endpoint, check_name};
use crate::environment::variable;
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Default)]
pub(super) enum Identity {
    #[default]
    Missing,
    Key(String),
    Sas(String),
    Ambient(Ambient),
}

impl Identity {
    pub(super) fn sources(&self) -> Result<Vec<Source<AzureCredential>>> {
        let malformed = |message| Error::new(ErrorKind::Denied, message);
        let credential = match self {
            Self::Missing => return Ok(Vec::new()),
            Self::Ambient(ambient) => return ambient.sources(),
            Self::Key(key) => AzureCredential::AccessKey(
                AzureAccessKey::try_new(key.trim())
                    .map_err(|_| malformed("the Azure account key is not base64"))?,
            ),
            Self::Sas(token) => AzureCredential::SASToken(
                split_sas(token).map_err(|_| malformed("the Azure SAS token is not a query string"))?,
            ),
        };
        Ok(vec![("the settings", Arc::new(StaticCredentialProvider::new(credential)))])
    }
}

#[derive(Clone)]
pub(super) struct Ambient {
    settings: Vec<(AzureConfigKey, String)>,
    /// `dev`, `prod` or the name of one source, in lower case.
    only: Option<String>,
}

impl Ambient {
    pub(super) fn from_env() -> Result<Self> {
        let mut settings = Vec::new();
        for (key, name) in [
            (AzureConfigKey::AuthorityId, "AZURE_TENANT_ID"),
            (AzureConfigKey::ClientId, "AZURE_CLIENT_ID"),
            (AzureConfigKey::ClientSecret, "AZURE_CLIENT_SECRET"),
            (AzureConfigKey::FederatedTokenFile, "AZURE_FEDERATED_TOKEN_FILE"),
            (AzureConfigKey::AuthorityHost, "AZURE_AUTHORITY_HOST"),
            (AzureConfigKey::MsiEndpoint, "IDENTITY_ENDPOINT"),
        ] {
            settings.extend(variable(name)?.map(|value| (key, value)));
        }
        Ok(Self {
            settings,
            only: variable("AZURE_TOKEN_CREDENTIALS")?.map(|only| only.to_ascii_lowercase()),
        })
    }

    fn sources(&self) -> Result<Vec<Source<AzureCredential>>> {
        // `object_store` makes token providers only as part of a store, so each comes from one that is dropped.
        let mut builder = MicrosoftAzureBuilder::new().with_account("unused").with_container_name("unused");
        for (key, value) in &self.settings {
            let value = match key {
                AzureConfigKey::AuthorityHost => check_endpoint("AZURE_AUTHORITY_HOST", value)?,
                AzureConfigKey::MsiEndpoint => check_endpoint("IDENTITY_ENDPOINT", value)?,
                AzureConfigKey::AuthorityId => check_name("tenant", value, "-.").map(|()| value.clone())?,
                _ => value.clone(),
            };
            builder = builder.with_config(*key, value);
        }
        let source = |name, kind: &str, choices: [&str; 2]| {
            if self.only.as_deref().is_some_and(|only| !choices.contains(&only)) {
                return None;
            }
            // This fails when a setting that the kind needs is absent.
            let store = builder.clone().with_retry(no_retries()).with_credential_type(kind).build().ok()?;
            Some((name, store.credentials().clone()))
        };
        // A principal that is named and refused must not give way to another identity.
        let principal = source("the service principal", "client_secret", ["prod", "environmentcredential"])
            .or_else(|| {
                source("the workload identity", "workload_identity", ["prod", "workloadidentitycredential"])
            });
        if let Some(principal) = principal {
            return Ok(vec![principal]);
        }
        // The CLI comes first, because away from Azure the metadata address uses up the time.
        let cli = source("the Azure CLI", "azure_cli", ["dev", "azureclicredential"])
            .map(|(name, cli)| (name, Arc::new(OwnThread(cli)) as AzureCredentialProvider));
        let managed = source("a managed identity", "managed_identity", ["prod", "managedidentitycredential"]);
        Ok(cli.into_iter().chain(managed).collect())
    }
}

/// The CLI's provider blocks until `az` ends, which would stall a runtime thread and outlast any timeout.
#[derive(Debug)]
struct OwnThread(AzureCredentialProvider);

#[async_trait]
impl CredentialProvider for OwnThread {
    type Credential = AzureCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AzureCredential>> {
        let (provider, (sender, answer)) = (Arc::clone(&self.0), tokio::sync::oneshot::channel());
        let ask = move || drop(sender.send(futures::executor::block_on(provider.get_credential())));
        let failed = |source| object_store::Error::Generic { store: "Azure", source };
        std::thread::Builder::new().spawn(ask).map_err(|error| failed(error.into()))?;
        answer.await.map_err(|error| failed(error.into()))?
    }
}
