//! The credentials of an identity, renewed before they end.

mod fetch;
mod identity;

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials as Keys;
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
    keys: Keys,
    asked: SystemTime,
}

impl Lease {
    fn lasts(&self, time: Duration) -> bool {
        self.keys.expiry().is_none_or(|expiry| SystemTime::now() + time < expiry)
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

    pub(super) async fn get(&self) -> Result<Keys> {
        // Waiting for another caller's search counts too, so that nobody queues behind many failures.
        let deadline = tokio::time::Instant::now() + SEARCH_TIME;
        let mut current = self.current.lock().await;
        if let Some(lease) = current.as_ref().filter(|lease| !lease.is_due()) {
            return Ok(lease.keys.clone());
        }
        let found = tokio::time::timeout_at(deadline, self.search()).await;
        let lease = match found.unwrap_or_else(|_| Err(missing("no AWS credentials were found in time"))) {
            Ok(lease) => lease,
            Err(error) => {
                let old = current.take().filter(|lease| lease.lasts(Duration::ZERO)).ok_or(error)?;
                Lease { asked: SystemTime::now(), ..old }
            }
        };
        Ok(current.insert(lease).keys.clone())
    }

    async fn search(&self) -> Result<Lease> {
        if let Some((id, secret)) = &self.config.keys {
            return lease(Keys::new(id, secret, self.config.session_token.clone(), None, "static"));
        }
        let identity = self.config.ambient.clone().ok_or_else(|| missing("no AWS credentials are set"))??;
        let region = self.config.region.as_deref().unwrap_or(DEFAULT_REGION);
        // The SDK's logs can quote a token or a program's output.
        lease(Box::pin(identity.fetch(region)).with_subscriber(NoSubscriber::default()).await?)
    }
}

fn lease(keys: Keys) -> Result<Lease> {
    // These two are sent as headers.
    let mut sent = keys.access_key_id().chars().chain(keys.session_token().unwrap_or_default().chars());
    if sent.any(|c| !c.is_ascii() || c.is_ascii_control()) {
        let message = "the AWS access key or session token holds a line break or another stray character";
        return Err(Error::new(ErrorKind::Denied, message));
    }
    Ok(Lease { keys, asked: SystemTime::now() })
}

fn missing(cause: &str) -> Error {
    let hint = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or use --anonymous for a public bucket";
    Error::new(ErrorKind::Denied, format!("{cause}; {hint}"))
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
