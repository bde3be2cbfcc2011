//! Gets the credentials of an identity, with the AWS SDK's clients.
//!
//! The SDK's errors can quote a token or a program's output, so they are not passed on.

use std::error::Error as StdError;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;
use std::time::SystemTime;

use aws_config::credential_process::CredentialProcessProvider;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::login::LoginCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::sso::SsoCredentialsProvider;
use aws_config::{BehaviorVersion, Region, imds};
use aws_credential_types::Credentials as Keys;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_sts::error::{ConnectorError, ProvideErrorMetadata, SdkError};

use super::identity::{Identity, Role, Sso};
use super::missing;
use crate::backend::cloud::check_endpoint;
use crate::backend::cloud::credentials::METADATA_TIME;
use crate::{Error, ErrorKind, Result};

/// STS gives these with the status 400, but they pass.
const BUSY: [&str; 4] =
    ["Throttling", "ThrottlingException", "RequestLimitExceeded", "IDPCommunicationError"];
const DEFAULT_SESSION_NAME: &str = "tensorweir";

impl Identity {
    /// `region` is where STS is asked.
    pub(super) async fn fetch(&self, region: &str) -> Result<Keys> {
        match self {
            Self::Variables(keys) | Self::File(keys) => Ok(keys.clone()),
            Self::Role { role, source } => role.assume(Box::pin(source.fetch(region)).await?, region).await,
            Self::WebToken { role, token_file } => role.assume_with_token(token_file, region).await,
            Self::Sso(sso) => use_login(sso.provider(), "aws sso login", &sso.profile).await,
            Self::Login { session, profile } => {
                let config =
                    ProviderConfig::without_region().with_region(Some(Region::new(region.to_owned())));
                let provider = LoginCredentialsProvider::builder(session).configure(&config).build();
                use_login(provider, "aws login", profile).await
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
                let failure = "no AWS credentials were found";
                let asked = tokio::time::timeout(METADATA_TIME, ask(instance(endpoint.as_deref())?, failure));
                asked.await.unwrap_or_else(|_| Err(missing(failure)))
            }
        }
    }
}

async fn ask(provider: impl ProvideCredentials, failure: &str) -> Result<Keys> {
    provider.provide_credentials().await.map_err(|_| missing(failure))
}

/// The credentials of a login that `command` made for `profile`.
async fn use_login(provider: impl ProvideCredentials, command: &str, profile: &str) -> Result<Keys> {
    provider.provide_credentials().await.map_err(|error| {
        let mut causes = std::iter::successors(Some(&error as &dyn StdError), |&error| error.source());
        if causes.any(|cause| cause.is::<ConnectorError>()) {
            return Error::new(ErrorKind::Unavailable, "cannot reach AWS to get the login's credentials");
        }
        let advice = format!("run `{command} --profile {}`", profile.escape_debug());
        Error::new(
            ErrorKind::Denied,
            format!("the AWS login has expired, is missing or was refused; {advice}"),
        )
    })
}

/// Asks on the terminal, as botocore does, since stdin and stdout may be a job's data.
async fn ask_for_code(serial: &str) -> Result<String> {
    let prompt = format!("Enter MFA code for {}: ", serial.escape_debug());
    let ask = move || {
        let (mut terminal, mut code) =
            (File::options().read(true).write(true).open("/dev/tty")?, String::new());
        terminal.write_all(prompt.as_bytes())?;
        BufReader::new(terminal).read_line(&mut code)?;
        io::Result::Ok(code.trim().to_owned())
    };
    // Not one of the runtime's threads, which it would wait for at exit.
    let (sender, answer) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || sender.send(ask()))?;
    answer.await.ok().and_then(Result::ok).ok_or_else(|| {
        let advice = "run `eval \"$(aws configure export-credentials --format env)\"` first";
        Error::new(ErrorKind::Denied, format!("mfa_serial needs a terminal to ask for the code; {advice}"))
    })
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
        let code = match &self.mfa_serial {
            Some(serial) => Some(ask_for_code(serial).await?),
            None => None,
        };
        let request = (self.sts(Some(source), region)?.assume_role())
            .role_arn(&self.arn)
            .role_session_name(self.session_name.as_deref().unwrap_or(DEFAULT_SESSION_NAME))
            .set_external_id(self.external_id.clone())
            .set_serial_number(self.mfa_serial.clone())
            .set_token_code(code)
            .set_duration_seconds(self.duration_seconds);
        self.granted(request.send().await.map_err(|error| self.failed(&error))?.credentials)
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
        self.granted(request.send().await.map_err(|error| self.failed(&error))?.credentials)
    }

    /// A client of our own, since the SDK's providers cannot be told an endpoint.
    fn sts(&self, source: Option<Keys>, region: &str) -> Result<aws_sdk_sts::Client> {
        let mut config = aws_sdk_sts::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(region.to_owned()))
            .retry_config(RetryConfig::standard());
        if let Some(endpoint) = &self.sts_endpoint {
            config = config.endpoint_url(check_endpoint("the STS endpoint", endpoint)?);
        } else {
            config = config.use_fips(self.hosts.is_fips).use_dual_stack(self.hosts.is_dual_stack);
        }
        if let Some(source) = source {
            config = config.credentials_provider(source);
        }
        Ok(aws_sdk_sts::Client::from_conf(config.build()))
    }

    fn granted(&self, reply: Option<aws_sdk_sts::types::Credentials>) -> Result<Keys> {
        let reply = reply.ok_or_else(|| self.error(ErrorKind::Denied, None))?;
        let expiry = SystemTime::try_from(reply.expiration).ok();
        Ok(Keys::new(reply.access_key_id, reply.secret_access_key, Some(reply.session_token), expiry, "STS"))
    }

    fn failed(&self, error: &SdkError<impl ProvideErrorMetadata>) -> Error {
        let is_outage = match error.raw_response().map(|reply| reply.status().as_u16()) {
            Some(status) => {
                status == 429 || status >= 500 || error.code().is_some_and(|code| BUSY.contains(&code))
            }
            None => !matches!(error, SdkError::ConstructionFailure(_)),
        };
        self.error(if is_outage { ErrorKind::Unavailable } else { ErrorKind::Denied }, error.code())
    }

    fn error(&self, kind: ErrorKind, code: Option<&str>) -> Error {
        let (role, code) = (&self.arn, code.unwrap_or("no valid reply").escape_debug());
        let what = if kind == ErrorKind::Denied { "STS" } else { "STS is down or busy, and" };
        Error::new(kind, format!("{what} gave no credentials for the role {role:?}: {code}"))
    }
}
