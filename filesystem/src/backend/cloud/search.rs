//! Looks for credentials in several places, for a bounded time and without repeating what they say.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use object_store::{CredentialProvider, RetryConfig};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::{Error, ErrorKind, Result};

const SEARCH_TIME: Duration = Duration::from_secs(4);
/// Sources renew a token at least four minutes before its end.
const REUSE_TIME: Duration = Duration::from_secs(30);

/// A place to look, with its name for messages.
pub(in crate::backend) type Source<C> = (&'static str, Arc<dyn CredentialProvider<Credential = C>>);

/// The credentials of all buckets of one cloud.
pub(in crate::backend) struct Search<C> {
    cloud: &'static str,
    hint: &'static str,
    sources: Vec<Source<C>>,
    found: Mutex<Option<Found<C>>>,
}

struct Found<C> {
    credential: Arc<C>,
    source: usize,
    at: Instant,
}

impl<C> Search<C> {
    pub(in crate::backend) fn new(cloud: &'static str, hint: &'static str, sources: Vec<Source<C>>) -> Self {
        Self { cloud, hint, sources, found: Mutex::new(None) }
    }

    pub(in crate::backend) async fn get(&self) -> Result<Arc<C>> {
        // Waiting for another caller's search counts too, so that nobody queues behind many failures.
        let deadline = Instant::now() + SEARCH_TIME;
        let mut found = self.found.lock().await;
        if let Some(found) = found.as_ref().filter(|found| found.at.elapsed() < REUSE_TIME) {
            return Ok(Arc::clone(&found.credential));
        }
        // A job keeps the identity that it started with.
        let chosen = found.as_ref().map(|found| found.source);
        let mut asked = Vec::new();
        for (source, (name, provider)) in self.sources.iter().enumerate() {
            if chosen.is_some_and(|chosen| chosen != source) {
                continue;
            }
            // A source's errors and logs can quote a key file or a token, so neither is passed on.
            let answer = provider.get_credential().with_subscriber(NoSubscriber::default());
            if let Ok(Ok(credential)) = timeout_at(deadline, answer).await {
                *found = Some(Found { credential: Arc::clone(&credential), source, at: Instant::now() });
                return Ok(credential);
            }
            asked.push(*name);
        }
        let (Self { cloud, hint, .. }, asked) = (self, asked.join(" or "));
        if chosen.is_some() {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!("{asked} did not renew the {cloud} token"),
            ));
        }
        let cause = if asked.is_empty() { "are set".to_owned() } else { format!("came from {asked}") };
        let message = format!("no {cloud} credentials {cause}; {hint}, or use --anonymous for public data");
        Err(Error::new(ErrorKind::Denied, message))
    }
}

/// For the sources that `object_store` makes. Retries are made above the back ends.
pub(in crate::backend) fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

impl<C> fmt::Debug for Search<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Search").field("cloud", &self.cloud).finish_non_exhaustive()
    }
}
