//! The stat cache: which version each object had when its origin was last asked.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tensorweir_cache::{Activity, BlockCache, Check, FileKey, Span, SystemClock};
use tensorweir_monitoring::Registry;
use tokio::runtime::Handle;
use tokio::time::Instant;

use crate::background::is_awaited;
use crate::location::as_directory;
use crate::origin::Object;
use crate::renewal::{Entries, Finding, Method, Metrics, Renewal};
use crate::stale::or_stale;
use crate::{ErrorKind, Metadata, Result};

/// Keeps the block cache in step: a version that is known to be gone loses its blocks.
pub(crate) struct Versions {
    entries: Arc<Entries>,
    renewal: Renewal,
    /// How long after the TTL a version is still used if its origin is down.
    stale_if_error: Duration,
    metrics: Metrics,
    blocks: BlockCache,
    /// What an open waits for while it finds out whether its file is stored.
    deciding: Activity,
    /// Where a version was last asked for.
    runtime: Mutex<Option<Handle>>,
}

/// A wait for an origin to tell a version.
pub(crate) enum Wait {
    Uncounted,
    Origin { _span: Span },
    Check(Check, Arc<Metadata>),
}

impl Wait {
    pub(crate) fn end(self, found: Option<&Metadata>) {
        if let Self::Check(check, known) = self
            && found.is_some_and(|found| !found.contradicts(&known))
        {
            check.confirm();
        }
    }
}

impl Versions {
    pub(crate) fn new(
        ttl: Duration,
        stale_if_error: Duration,
        entries: Option<u64>,
        blocks: BlockCache,
        registry: &Registry,
    ) -> Result<Self> {
        let tiers = blocks.snapshot();
        let deciding = if tiers.disk.is_some() { Activity::DiskWait } else { Activity::OriginWait };
        let usual = (tiers.memory.capacity_bytes / 2048).max(1 << 17);
        let most = entries.unwrap_or(usual).min(1 << 22) as usize;
        let entries = Entries::new(ttl, most, Arc::new(SystemClock));
        let entries = Arc::new(entries.indexing(|version| !version.is_dir));
        let renewal = Renewal { entries: Arc::clone(&entries), ttl, most_rows: most };
        Ok(Self {
            entries,
            renewal,
            stale_if_error,
            metrics: Metrics::new(registry, blocks.name())?,
            blocks,
            deciding,
            runtime: Mutex::default(),
        })
    }

    /// The version that may still be trusted, or else what `ask` finds when given the last known one.
    /// Concurrent callers share one `ask`.
    pub(crate) async fn current<F>(
        &self,
        object: &Object,
        ask: impl FnOnce(Option<Arc<Metadata>>) -> F + Send,
    ) -> Result<Arc<Metadata>>
    where
        F: Future<Output = Result<Arc<Metadata>>> + Send,
    {
        self.current_if(object, |_| true, |previous| std::future::ready(previous.is_some()), ask).await
    }

    /// As [`current`](Self::current), but what is known must also `suffice`. Given the last known version,
    /// `only_checks` says whether `ask` would download nothing, so that a listing could save its request.
    pub(crate) async fn current_if<F, G>(
        &self,
        object: &Object,
        suffice: impl Fn(&Metadata) -> bool + Send + Sync,
        only_checks: impl FnOnce(Option<Arc<Metadata>>) -> G + Send,
        ask: impl FnOnce(Option<Arc<Metadata>>) -> F + Send,
    ) -> Result<Arc<Metadata>>
    where
        F: Future<Output = Result<Arc<Metadata>>> + Send,
        G: Future<Output = bool> + Send,
    {
        // Without a validator, an entry only records that the file cannot be cached.
        let usable = |version: &Arc<Metadata>| version.strong_etag().is_some() && suffice(version);
        if let Some(version) = self.entries.get(&object.url).filter(usable) {
            return Ok(version);
        }
        let previous = self.last_known(object);
        // Deciding takes time only where it looks at the disk.
        let deciding = is_awaited().then(|| self.blocks.timesheet().begin(self.deciding));
        let only_checks = Box::pin(only_checks(previous.clone())).await;
        drop(deciding);
        let wait = self.begin_wait(previous.clone().filter(|known| only_checks && usable(known)));
        // A listing gives no attributes, and so suffices only if a bare version does.
        let may_list = only_checks && previous.as_ref().map_or_else(|| suffice(&Metadata::default()), usable);
        let check = async {
            let listed = if may_list { self.renewal.renew(object, previous.clone()).await } else { None };
            match listed.filter(usable) {
                Some(version) => {
                    let outcome = Ok(version);
                    self.metrics.checked(Method::Listing, finding(previous.as_deref(), &outcome));
                    outcome
                }
                None => self.entries.get_or_compute_if(&object.url, usable, || self.check(object, ask)).await,
            }
        };
        let outcome = Box::pin(or_stale(&object.origin, self.stale(&object.url).filter(usable), check)).await;
        wait.end(outcome.as_deref().ok());
        outcome
    }

    /// The last known version, if it may be used while its origin is down.
    fn stale(&self, url: &Arc<str>) -> Option<Arc<Metadata>> {
        let (version, age) = self.entries.peek(url).filter(|_| !self.stale_if_error.is_zero())?;
        (age <= self.ttl().saturating_add(self.stale_if_error)).then_some(version)
    }

    /// Whether `object` may be taken for a directory while its origin is down, because a file in it may be used.
    pub(crate) fn is_stale_directory(&self, object: &Object) -> bool {
        if self.stale_if_error.is_zero() {
            return false;
        }
        let (prefix, mut inside) = (Arc::from(as_directory(&object.url)), Vec::new());
        self.entries.visit_keys(Some(&prefix), |url| {
            inside.extend(url.starts_with(&*prefix).then(|| Arc::clone(url)));
            ControlFlow::Break(())
        });
        inside.iter().any(|url| self.stale(url).is_some())
    }

    /// Whether the origin has shown `version` to be current in a request that began after `time`.
    pub(crate) fn was_checked_since(&self, object: &Object, version: &Metadata, time: Instant) -> bool {
        self.entries.peek_since(&object.url, time.into_std()).is_some_and(|known| !known.contradicts(version))
    }

    /// Counts the caller's wait for a version, which is a revalidation if it only confirms the `known` one.
    pub(crate) fn begin_wait(&self, known: Option<Arc<Metadata>>) -> Wait {
        let sheet = self.blocks.timesheet();
        match known {
            _ if !is_awaited() => Wait::Uncounted,
            Some(known) if known.strong_etag().is_some() => Wait::Check(sheet.begin_check(), known),
            _ => Wait::Origin { _span: sheet.begin(Activity::OriginWait) },
        }
    }

    /// How long a version is trusted.
    pub(crate) fn ttl(&self) -> Duration {
        self.renewal.ttl
    }

    async fn check<F>(
        &self,
        object: &Object,
        ask: impl FnOnce(Option<Arc<Metadata>>) -> F,
    ) -> Result<Arc<Metadata>>
    where
        F: Future<Output = Result<Arc<Metadata>>>,
    {
        if is_awaited() {
            *self.runtime.lock() = Handle::try_current().ok();
        }
        let previous = self.last_known(object);
        let outcome = ask(previous.clone()).await;
        let finding = finding(previous.as_deref(), &outcome);
        self.metrics.checked(Method::Request, finding);
        match (previous, finding) {
            (Some(old), Finding::Changed) => self.drop_blocks(object, &old),
            (Some(old), Finding::Deleted) => self.discard(object, &old),
            _ => {}
        }
        outcome
    }

    pub(crate) fn last_known(&self, object: &Object) -> Option<Arc<Metadata>> {
        self.entries.peek(&object.url).map(|(version, _)| version)
    }

    /// Notes what was true at `observed`, unless something newer is known or the object was written since.
    pub(crate) fn observe(&self, object: &Object, mut version: Metadata, observed: Instant) {
        let old = self.last_known(object);
        if let Some(same) = old.as_ref().filter(|old| !old.contradicts(&version)) {
            version.attributes = version.attributes.or_else(|| same.attributes.clone());
        }
        let version = Arc::new(version);
        self.entries.insert_observed(Arc::clone(&object.url), Arc::clone(&version), observed.into_std());
        // If that was declined, either of the two may be the newer, and the next open must ask.
        if let Some(old) = old.filter(|old| old.contradicts(&version))
            && !self.entries.remove_if(&object.url, |known| !known.contradicts(&old))
        {
            self.drop_blocks(object, &old);
        }
    }

    /// Forgets every version, and the answers that are on their way.
    pub(crate) fn forget_all(&self) {
        self.entries.clear();
    }

    /// Notes that `version` is gone, so that the next open asks. Another version that is known may be older
    /// still, and an answer on its way may be this one, so both are forgotten. The other keeps its blocks.
    pub(crate) fn discard(&self, object: &Object, version: &Metadata) {
        self.entries.remove(&object.url);
        self.drop_blocks(object, version);
    }

    /// Forgets whatever is known of `object`. No answer to a request that began earlier brings it back.
    pub(crate) fn evict(&self, object: &Object) {
        let known = self.last_known(object);
        self.entries.remove(&object.url);
        if let Some(version) = known {
            self.drop_blocks(object, &version);
        }
    }

    pub(crate) fn cached_bytes(&self, object: &Object, version: &Metadata) -> u64 {
        file_key(object, version).map_or(0, |key| self.blocks.cached_bytes(&key))
    }

    /// The versions by URL, with those of files indexed.
    pub(crate) fn entries(&self) -> &Entries {
        &self.entries
    }

    /// The runtime that readers use, once one has asked an origin.
    pub(crate) fn runtime(&self) -> Option<Handle> {
        self.runtime.lock().clone()
    }

    fn drop_blocks(&self, object: &Object, version: &Metadata) {
        if let Some(key) = file_key(object, version) {
            self.blocks.remove(&key);
        }
    }
}

fn finding(previous: Option<&Metadata>, outcome: &Result<Arc<Metadata>>) -> Finding {
    match (previous, outcome) {
        (Some(old), Ok(new)) if new.contradicts(old) => Finding::Changed,
        (Some(_), Ok(_)) => Finding::Unchanged,
        (Some(_), Err(error)) if error.kind() == ErrorKind::NotFound => Finding::Deleted,
        (None, Ok(_)) => Finding::New,
        (_, Err(_)) => Finding::Error,
    }
}

/// What the blocks of `version` are filed under, if it can be cached.
pub(crate) fn file_key(object: &Object, version: &Metadata) -> Option<FileKey> {
    Some(FileKey::new(object.namespace(), object.public_key(), version.signature()?))
}
