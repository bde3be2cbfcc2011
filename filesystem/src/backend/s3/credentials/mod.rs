//! The credentials of an identity, renewed before they end.

mod fetch;
mod identity;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

pub(super) use self::identity::Identity;
use super::{DEFAULT_REGION, S3Config};
use crate::{Error, ErrorKind, Result};

const SEARCH_TIME: Duration = Duration::from_secs(4);
/// How long before their end credentials are renewed.
const MARGIN: Duration = Duration::from_secs(300);
/// How often renewal is tried within that margin.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);

/// The credentials of all buckets of a filesystem.
pub(super) struct Credentials {
    config: S3Config,
    current: Mutex<Option<Lease>>,
}

struct Lease {
    credential: Arc<AwsCredential>,
    expiry: Option<SystemTime>,
    asked: SystemTime,
}

impl Lease {
    fn lasts(&self, time: Duration) -> bool {
        self.expiry.is_none_or(|expiry| SystemTime::now() + time < expiry)
    }

    fn is_due(&self) -> bool {
        let paused = self.asked.elapsed().is_ok_and(|time| time < RENEWAL_PAUSE);
        !self.lasts(if paused { Duration::ZERO } else { MARGIN })
    }
}

impl Credentials {
    pub(super) fn new(config: S3Config) -> Self {
        Self { config, current: Mutex::new(None) }
    }

    pub(super) async fn get(&self) -> Result<Arc<AwsCredential>> {
        // Waiting for another caller's search counts too, so that nobody queues behind many failures.
        let deadline = tokio::time::Instant::now() + SEARCH_TIME;
        let mut current = self.current.lock().await;
        if let Some(lease) = current.as_ref().filter(|lease| !lease.is_due()) {
            return Ok(Arc::clone(&lease.credential));
        }
        let found = tokio::time::timeout_at(deadline, self.search()).await;
        let lease = match found.unwrap_or_else(|_| Err(missing("no AWS credentials were found in time"))) {
            Ok(lease) => lease,
            Err(error) => {
                let old = current.take().filter(|lease| lease.lasts(Duration::ZERO)).ok_or(error)?;
                Lease { asked: SystemTime::now(), ..old }
            }
        };
        Ok(Arc::clone(&current.insert(lease).credential))
    }

    async fn search(&self) -> Result<Lease> {
        if let Some((id, secret)) = &self.config.keys {
            return lease(id, secret, self.config.session_token.as_deref(), None);
        }
        let identity = self.config.ambient.clone().ok_or_else(|| missing("no AWS credentials are set"))??;
        let region = self.config.region.as_deref().unwrap_or(DEFAULT_REGION);
        // The SDK's logs can quote a token or a program's output.
        let found = Box::pin(identity.fetch(region)).with_subscriber(NoSubscriber::default()).await?;
        lease(found.access_key_id(), found.secret_access_key(), found.session_token(), found.expiry())
    }
}

fn lease(id: &str, secret: &str, token: Option<&str>, expiry: Option<SystemTime>) -> Result<Lease> {
    // These two are sent as headers.
    if id.chars().chain(token.unwrap_or_default().chars()).any(|c| !c.is_ascii() || c.is_ascii_control()) {
        let message = "the AWS access key or session token holds a line break or another stray character";
        return Err(Error::new(ErrorKind::Denied, message));
    }
    let credential = AwsCredential {
        key_id: id.to_owned(),
        secret_key: secret.to_owned(),
        token: token.map(str::to_owned),
    };
    Ok(Lease { credential: Arc::new(credential), expiry, asked: SystemTime::now() })
}

fn missing(cause: &str) -> Error {
    let hint = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or use --anonymous for a public bucket";
    Error::new(ErrorKind::Denied, format!("{cause}; {hint}"))
}

#[async_trait]
impl CredentialProvider for Credentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.get()
            .await
            .map_err(|error| object_store::Error::Generic { store: "S3", source: Box::new(error) })
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
