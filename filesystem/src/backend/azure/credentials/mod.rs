//! A key, a signature, or a token from the places where azure-identity looks for one, in its order.
//!
//! Azure's Rust crate has no such chain and no `MSI_ENDPOINT`, and needs OpenSSL for certificates.

mod certificate;
mod token;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use object_store::azure::{AzureAccessKey, AzureCredential, split_sas};

use self::token::{Proof, Source};
use crate::backend::client::{Client, Pool, Roots};
use crate::backend::cloud::credentials::{Grant, Issuer};
use crate::backend::cloud::{check_endpoint, check_name};
use crate::environment::variable;
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(super) enum Identity {
    Key(String),
    Sas(String),
    /// The places to ask for a token. An error in their variables waits until one is needed.
    Chain(Result<Vec<Source>>),
}

impl Default for Identity {
    fn default() -> Self {
        Self::Chain(Ok(Vec::new()))
    }
}

pub(super) struct Entra {
    identity: Identity,
    client: Client,
    /// The place in the chain that gave the first token. A job keeps the identity that it started with.
    chosen: OnceLock<usize>,
}

impl Entra {
    pub(super) fn new(identity: Identity) -> Self {
        let client = Client::new(&Arc::new(Pool::new(false, Roots::System, 0)));
        Self { identity, client, chosen: OnceLock::new() }
    }

    async fn search(&self, chain: &[Source]) -> Result<Grant<AzureCredential>> {
        if let Some(&chosen) = self.chosen.get() {
            let silent = || format!("{} did not renew the Azure token", chain[chosen].name());
            let token = chain[chosen].ask(&self.client).await?;
            return token.ok_or_else(|| Error::new(ErrorKind::Unavailable, silent()));
        }
        for (place, source) in chain.iter().enumerate() {
            // One that is there and fails must not give way to another identity.
            if let Some(token) = source.ask(&self.client).await? {
                self.chosen.get_or_init(|| place);
                return Ok(token);
            }
        }
        let asked = chain.iter().map(Source::name).collect::<Vec<_>>().join(" or ");
        let cause = if asked.is_empty() { "are set".to_owned() } else { format!("came from {asked}") };
        let hint = "set AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_KEY or AZURE_STORAGE_SAS_TOKEN, run \
                    `az login`, or use --anonymous for public data";
        Err(denied(format!("no Azure credentials {cause}; {hint}")))
    }
}

impl Issuer for Entra {
    type Credential = AzureCredential;

    async fn issue(&self) -> Result<Grant<AzureCredential>> {
        let credential = match &self.identity {
            Identity::Chain(chain) => return self.search(chain.as_ref().map_err(Error::clone)?).await,
            Identity::Key(key) => AzureCredential::AccessKey(
                AzureAccessKey::try_new(key.trim())
                    .map_err(|_| denied("the Azure account key is not base64"))?,
            ),
            Identity::Sas(token) => AzureCredential::SASToken(
                split_sas(token).map_err(|_| denied("the Azure SAS token is not a query string"))?,
            ),
        };
        Ok(Grant::until(credential, None))
    }
}

/// The sources that the variables name and `AZURE_TOKEN_CREDENTIALS` allows.
pub(super) fn chain_from_env() -> Result<Vec<Source>> {
    let only = variable("AZURE_TOKEN_CREDENTIALS")?.map(|only| only.trim().to_ascii_lowercase());
    let path = |name| Ok::<_, Error>(variable(name)?.map(PathBuf::from));
    let secret = variable("AZURE_CLIENT_SECRET")?.map(Proof::Secret);
    let own_proof = secret.or(path("AZURE_CLIENT_CERTIFICATE_PATH")?.map(Proof::Certificate));
    let all = [
        (principal(own_proof)?, ["prod", "environmentcredential"]),
        (
            principal(path("AZURE_FEDERATED_TOKEN_FILE")?.map(Proof::Federated))?,
            ["prod", "workloadidentitycredential"],
        ),
        (Some(managed_identity()?), ["prod", "managedidentitycredential"]),
        (Some(Source::Cli), ["dev", "azureclicredential"]),
    ];
    let allowed =
        all.into_iter().filter(|(_, names)| only.as_deref().is_none_or(|only| names.contains(&only)));
    Ok(allowed.filter_map(|(source, _)| source).collect())
}

fn principal(proof: Option<Proof>) -> Result<Option<Source>> {
    let (Some(proof), Some(tenant), Some(client_id)) =
        (proof, variable("AZURE_TENANT_ID")?, variable("AZURE_CLIENT_ID")?)
    else {
        return Ok(None);
    };
    check_name("tenant", &tenant, "-.")?;
    let host = variable("AZURE_AUTHORITY_HOST")?.unwrap_or_else(|| "login.microsoftonline.com".to_owned());
    let authority = if host.contains("://") { host } else { format!("https://{host}") };
    let url = format!("{}/{tenant}/oauth2/v2.0/token", check_endpoint("AZURE_AUTHORITY_HOST", &authority)?);
    Ok(Some(Source::Principal { url, client_id, proof }))
}

/// Each of Azure's hosts announces its service in other variables, and speaks a dialect of its own.
fn managed_identity() -> Result<Source> {
    let client_id = variable("AZURE_CLIENT_ID")?;
    let endpoint = |name| variable(name)?.map(|url| check_endpoint(name, &url)).transpose();
    if let (Some(url), Some(secret)) = (endpoint("IDENTITY_ENDPOINT")?, variable("IDENTITY_HEADER")?) {
        return Ok(Source::AppService { url, secret, client_id });
    }
    Ok(match (endpoint("MSI_ENDPOINT")?, variable("MSI_SECRET")?) {
        (Some(url), Some(secret)) => Source::MachineLearning { url, secret, client_id },
        (Some(url), None) => Source::CloudShell { url },
        (None, _) => {
            let host = endpoint("AZURE_POD_IDENTITY_AUTHORITY_HOST")?
                .unwrap_or_else(|| "http://169.254.169.254".into());
            Source::Instance { url: format!("{host}/metadata/identity/oauth2/token"), client_id }
        }
    })
}

fn denied(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Denied, message)
}
