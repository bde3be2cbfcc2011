//! Credentials that are fetched once for all requests, and renewed before they end.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::instrument::WithSubscriber;
use tracing::subscriber::NoSubscriber;

use crate::backend::Failure;
use crate::{Error, ErrorKind, Result};

/// How long a metadata service gets to answer. Away from its cloud, its address swallows packets.
pub(in crate::backend) const METADATA_TIME: Duration = Duration::from_secs(4);
/// How long any other source gets, which may be a program that asks its user.
const SEARCH_TIME: Duration = Duration::from_secs(120);
/// How long before their end credentials are renewed.
const MARGIN: Duration = Duration::from_secs(300);
/// A source that has answered, or has refused, is left alone for this long.
const PAUSE: Duration = Duration::from_secs(10);
/// The same for one that is down or busy, whose callers back off by themselves.
const OUTAGE_PAUSE: Duration = Duration::from_millis(200);

/// Where one cloud's credentials come from.
pub(in crate::backend) trait Issuer: Send + Sync + 'static {
    type Credential: Send + Sync + 'static;

    /// An error is `Unavailable` if it may pass by itself. It must not quote a secret.
    fn issue(&self) -> impl Future<Output = Result<Grant<Self::Credential>>> + Send;

    /// Whether what was last issued has been replaced at its source. Every request asks this.
    fn has_changed(&self) -> bool {
        false
    }
}

pub(in crate::backend) struct Grant<C> {
    credential: Arc<C>,
    renewal: Option<SystemTime>,
    expiry: Option<SystemTime>,
}

impl<C> Grant<C> {
    pub(in crate::backend) fn until(credential: C, expiry: Option<SystemTime>) -> Self {
        let renewal = expiry.map(|expiry| expiry.checked_sub(MARGIN).unwrap_or(expiry));
        Self { credential: Arc::new(credential), renewal, expiry }
    }

    /// For a source that renews its token minutes before the end, and does not say when that is.
    #[cfg(any(feature = "azure", feature = "gcp"))]
    pub(in crate::backend) fn briefly(credential: C) -> Self {
        let after = |seconds| SystemTime::now().checked_add(Duration::from_secs(seconds));
        Self { credential: Arc::new(credential), renewal: after(30), expiry: after(120) }
    }
}

/// The credentials of all buckets that have the same settings.
pub(in crate::backend) struct Credentials<I: Issuer> {
    issuer: Arc<I>,
    state: Arc<Mutex<State<I::Credential>>>,
}

type Search<C> = Shared<BoxFuture<'static, Result<Arc<C>>>>;

struct State<C> {
    grant: Option<Grant<C>>,
    /// The latest, which may have ended.
    search: Option<Search<C>>,
    /// No other search starts before this. `None` while one is under way.
    pause_end: Option<Instant>,
}

impl<I: Issuer> Credentials<I> {
    pub(in crate::backend) fn new(issuer: I) -> Self {
        let state = State { grant: None, search: None, pause_end: None };
        Self { issuer: Arc::new(issuer), state: Arc::new(Mutex::new(state)) }
    }

    pub(in crate::backend) async fn get(&self) -> Result<Arc<I::Credential>, Failure> {
        let has_changed = self.issuer.has_changed();
        let search = {
            let mut state = self.state.lock();
            if has_changed {
                (state.grant, state.search) = (None, None);
            }
            let now = SystemTime::now();
            let has_come = |time: Option<SystemTime>| time.is_some_and(|time| time <= now);
            match state.grant.as_ref().filter(|grant| !has_come(grant.expiry)) {
                Some(grant) => {
                    let credential = Arc::clone(&grant.credential);
                    if has_come(grant.renewal) {
                        // It goes on in the background, while the old ones still serve.
                        drop(self.search(&mut state));
                    }
                    return Ok(credential);
                }
                None => self.search(&mut state),
            }
        };
        // If the store has never answered either, the settings are probably wrong, and retries end soon.
        search.await.map_err(|error| match error.kind() {
            ErrorKind::Unavailable => Failure::unreachable(error),
            _ => error.into(),
        })
    }

    /// The search that is under way or has only just ended, or else a new one.
    fn search(&self, state: &mut State<I::Credential>) -> Search<I::Credential> {
        let is_current = |search: &&Search<_>| match state.pause_end {
            Some(end) => Instant::now() < end,
            // One whose runtime has stopped has ended without saying so.
            None => search.peek().is_none(),
        };
        if let Some(search) = state.search.as_ref().filter(is_current) {
            return search.clone();
        }
        let (issuer, shared) = (Arc::clone(&self.issuer), Arc::clone(&self.state));
        // A task of its own outlives the timeout of the request that began it, so a slow program runs only once.
        let task = tokio::spawn(async move {
            // The logs of the clouds' crates can quote a token or a program's output.
            let issued = issuer.issue().with_subscriber(NoSubscriber::default());
            let outcome = tokio::time::timeout(SEARCH_TIME, issued).await.unwrap_or_else(|_| {
                Err(Error::new(ErrorKind::Denied, "the source of the credentials gave none in two minutes"))
            });
            let is_outage = outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable);
            let mut state = shared.lock();
            state.pause_end = Some(Instant::now() + if is_outage { OUTAGE_PAUSE } else { PAUSE });
            Ok(Arc::clone(&state.grant.insert(outcome?).credential))
        });
        let cut_short =
            |_| Err(Error::new(ErrorKind::Unavailable, "the search for credentials was cut short"));
        state.pause_end = None;
        state.search.insert(task.map(move |ended| ended.unwrap_or_else(cut_short)).boxed().shared()).clone()
    }
}

impl<I: Issuer> fmt::Debug for Credentials<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    /// Takes half a minute, and gives the number of the call, which is good for one minute.
    #[derive(Default)]
    struct Slow(AtomicU32);

    impl Issuer for Slow {
        type Credential = u32;

        async fn issue(&self) -> Result<Grant<u32>> {
            let call = self.0.fetch_add(1, Relaxed);
            tokio::time::sleep(Duration::from_secs(30)).await;
            Ok(Grant::until(call, Some(SystemTime::now() + Duration::from_secs(60))))
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_source_is_asked_once_and_renewal_holds_up_nobody() {
        let credentials = Credentials::new(Slow::default());
        let get = async || tokio::time::timeout(Duration::from_secs(12), credentials.get()).await.ok();
        assert!(get().await.is_none() && get().await.is_none());
        assert_eq!(*get().await.unwrap().unwrap(), 0);

        tokio::time::sleep(PAUSE).await;
        assert_eq!(*get().await.unwrap().unwrap(), 0);
        tokio::time::sleep(Duration::from_secs(31)).await;
        assert_eq!(*get().await.unwrap().unwrap(), 1);
    }
}
