//! Gets the credentials of an identity, with the AWS SDK's clients.
//!
//! The SDK's errors can quote a token or a program's output, so they are not passed on.

use std::path::Path;
use std::time::SystemTime;

use aws_config::credential_process::CredentialProcessProvider;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::retry::RetryConfig;
use aws_config::sso::SsoCredentialsProvider;
use aws_config::{BehaviorVersion, Region, imds};
use aws_credential_types::Credentials as Keys;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_sts::error::ProvideErrorMetadata;

use super::identity::{Identity, Role, Sso};
use super::missing;
use crate::backend::cloud::check_endpoint;
use crate::{Error, ErrorKind, Result};

const DEFAULT_SESSION_NAME: &str = "tensorweir";

impl Identity {
    /// `region` is where STS is asked.
    pub(super) async fn fetch(&self, region: &str) -> Result<Keys> {
        match self {
            Self::Keys(keys) => Ok(keys.clone()),
            Self::Role { role, source } => role.assume(Box::pin(source.fetch(region)).await?, region).await,
            Self::WebToken { role, token_file } => role.assume_with_token(token_file, region).await,
            Self::Sso(sso) => {
                ask(sso.provider(), "SSO gave no AWS credentials (`aws sso login` signs in)").await
            }
            Self::Process(command) => {
                let provider = CredentialProcessProvider::new(command.clone());
                ask(provider, "the profile's credential_process gave no AWS credentials").await
            }
            Self::Container => {
                ask(EcsCredentialsProvider::builder().build(), "the container's role gave no AWS credentials")
                    .await
            }
            Self::Instance(endpoint) => {
                ask(instance(endpoint.as_deref())?, "no AWS credentials were found").await
            }
        }
    }
}

async fn ask(provider: impl ProvideCredentials, failure: &str) -> Result<Keys> {
    provider.provide_credentials().await.map_err(|_| missing(failure))
}

fn instance(endpoint: Option<&str>) -> Result<ImdsCredentialsProvider> {
    let mut client = imds::Client::builder();
    if let Some(endpoint) = endpoint {
        let invalid =
            |_| Error::new(ErrorKind::Invalid, "the endpoint of the EC2 metadata service is not a URL");
        client = client.endpoint(endpoint).map_err(invalid)?;
    }
    Ok(ImdsCredentialsProvider::builder().imds_client(client.build()).build())
}

impl Sso {
    fn provider(&self) -> SsoCredentialsProvider {
        let mut builder = SsoCredentialsProvider::builder()
            .account_id(&self.account)
            .role_name(&self.role)
            .start_url(&self.start_url)
            .region(Region::new(self.region.clone()));
        builder.set_session_name(self.session.clone());
        builder.build()
    }
}

impl Role {
    async fn assume(&self, source: Keys, region: &str) -> Result<Keys> {
        let request = (self.sts(Some(source), region)?.assume_role())
            .role_arn(&self.arn)
            .role_session_name(self.session_name.as_deref().unwrap_or(DEFAULT_SESSION_NAME))
            .set_external_id(self.external_id.clone())
            .set_duration_seconds(self.duration_seconds);
        self.granted(request.send().await.map_err(|error| self.refused(error.code()))?.credentials)
    }

    async fn assume_with_token(&self, token_file: &Path, region: &str) -> Result<Keys> {
        // Read each time, since Kubernetes replaces it.
        let token = std::fs::read_to_string(token_file).map_err(|error| {
            Error::new(ErrorKind::Denied, format!("the web identity token {token_file:?}: {error}"))
        })?;
        let request = (self.sts(None, region)?.assume_role_with_web_identity())
            .role_arn(&self.arn)
            .role_session_name(self.session_name.as_deref().unwrap_or(DEFAULT_SESSION_NAME))
            .web_identity_token(token);
        self.granted(request.send().await.map_err(|error| self.refused(error.code()))?.credentials)
    }

    /// A client of our own, since the SDK's providers cannot be told an endpoint.
    fn sts(&self, source: Option<Keys>, region: &str) -> Result<aws_sdk_sts::Client> {
        let mut config = aws_sdk_sts::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(region.to_owned()))
            .retry_config(RetryConfig::standard());
        if let Some(endpoint) = &self.sts_endpoint {
            config = config.endpoint_url(check_endpoint("the STS endpoint", endpoint)?);
        }
        if let Some(source) = source {
            config = config.credentials_provider(source);
        }
        Ok(aws_sdk_sts::Client::from_conf(config.build()))
    }

    fn granted(&self, reply: Option<aws_sdk_sts::types::Credentials>) -> Result<Keys> {
        let reply = reply.ok_or_else(|| self.refused(None))?;
        let expiry = SystemTime::try_from(reply.expiration).ok();
        Ok(Keys::new(reply.access_key_id, reply.secret_access_key, Some(reply.session_token), expiry, "STS"))
    }

    fn refused(&self, code: Option<&str>) -> Error {
        let code = code.unwrap_or("no valid reply").escape_debug();
        Error::new(ErrorKind::Denied, format!("STS gave no credentials for the role {:?}: {code}", self.arn))
    }
}
