//! The resolver that gives each file the version that its origin had at most the stat TTL ago.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tensorweir_cache::{Activity, Check, Span};
use tensorweir_monitoring::Registry;

use super::metrics::{Finding, Method, Metrics};
use super::resolver::{Lookup, Purpose, Resolved, Resolver};
use super::table::Hit;
use super::{Evidence, Interest, Known, Stamp, State, Status, Versions, file_key, renewal};
use crate::flights::Flights;
use crate::location::as_directory;
use crate::origin::Object;
use crate::stale::or_stale;
use crate::{ErrorKind, Metadata, Result};

pub(crate) struct LiveOrigin {
    versions: Arc<Versions>,
    /// How long after the TTL a version is still used if its origin is down.
    stale_if_error: Duration,
    /// The requests under way, by URL.
    requests: Flights<Arc<str>, Request, Arc<Metadata>>,
    metrics: Metrics,
}

#[derive(Clone, Copy)]
struct Request {
    began: Stamp,
    is_get: bool,
}

/// How to learn a version that cannot be taken from the table.
#[derive(Debug, Clone, PartialEq)]
enum Decision {
    /// These bytes will be needed and are in no tier, so the GET for them tells the version too.
    Download(Range<u64>),
    /// Another node may have the bytes. A GET of one byte proves the right to them, and tells the version.
    ProveAccess,
    /// A listing could tell enough. If none pays, or it does not, a HEAD.
    ListOrHead,
    Head,
}

#[async_trait]
impl Resolver for LiveOrigin {
    fn resolve_now(&self, lookup: &Lookup<'_>) -> Option<Resolved> {
        let Lookup { object, purpose, .. } = *lookup;
        let versions = &self.versions;
        let (bucket, now) = (versions.bucket(&object.origin), versions.timeline.now());
        let oldest = now.oldest_within(lookup.max_age());
        let Hit { known, renewal } =
            bucket.table.trust(object.public_key(), oldest, evidence_for(purpose))?;
        let mut age = now.since(known.status.at);
        if known.version.is_dir {
            // Its row only shows that no file hides it. Whether it has contents is up to theirs.
            age = age.max(versions.age_of_contents(object)?);
        }
        if let Some(renewer) = &bucket.renewal {
            renewer.note_hit();
        }
        // A reader who has yet to fetch the file would have needed no check of its own.
        let needs_get =
            lookup.first_read.is_some() && known.status.is_file() && !known.status.is_worth_saving();
        if let Some(interest) = renewal.filter(|_| !needs_get) {
            let finding = if interest == Interest::Neighbour { Finding::New } else { Finding::Unchanged };
            self.metrics.checked(Method::Listing, finding);
            renewal::note_saving(versions, object);
        }
        Some(Resolved { version: known.version, age })
    }

    async fn resolve(&self, lookup: &Lookup<'_>) -> Result<Resolved> {
        let Lookup { fs, object, .. } = *lookup;
        let (versions, cache) = (&self.versions, &self.versions.cache);
        if fs.is_awaited() {
            fs.shared.warmer.note_readers_runtime();
        }
        // Deciding takes time only where it looks at the disk.
        let activity = if cache.has_disk() { Activity::DiskWait } else { Activity::OriginWait };
        let deciding = fs.is_awaited().then(|| fs.meter().begin(activity));
        versions.load(object).await;
        if let Some(resolved) = self.resolve_from_table(lookup).await {
            return Ok(resolved);
        }
        let row =
            versions.table(object).row(object.public_key()).filter(|row| row.status.state != State::Removed);
        let decision = self.decide(lookup, row.as_ref()).await;
        drop(deciding);

        // A name that was only found missing is no more likely to be in a listing than an unknown one.
        let is_known = row.as_ref().is_some_and(|row| row.status.is_file() || row.status.is_wanted());
        let previous = row.filter(|row| row.status.is_file() && row.version.strong_etag().is_some());
        let only_checks = matches!(decision, Decision::ListOrHead | Decision::Head);
        let wait = Wait::begin(lookup, previous.as_ref().filter(|_| only_checks).map(|row| &row.version));
        let check = async {
            if decision == Decision::ListOrHead {
                // Nothing tells whether a listing will reach an unknown key, so its lookup does not wait for one.
                renewal::request(versions, lookup, is_known).await;
                if let Some(resolved) = self.resolve_from_table(lookup).await {
                    return Ok(resolved);
                }
                renewal::note_head(versions, object);
            }
            self.ask_once(lookup, decision).await
        };
        let stale = previous.filter(|row| self.may_stand_in(row, lookup)).map(|row| row.version.into());
        let outcome = or_stale(&object.origin, stale, check).await;
        wait.end(outcome.as_ref().ok().map(|resolved| &*resolved.version));
        outcome
    }

    fn is_folder_in_outage(&self, Lookup { object, .. }: &Lookup<'_>) -> bool {
        let below =
            |oldest| self.versions.table(object).check_below(&as_directory(object.public_key()), oldest);
        self.oldest_in_outage(object).and_then(below).is_some()
    }

    async fn revalidate(&self, lookup: &Lookup<'_>) -> Result<Arc<Metadata>> {
        let (versions, object) = (&self.versions, lookup.object);
        let (asked, previous) = (versions.timeline.tick(), versions.last_known(object));
        let wait = Wait::begin(lookup, previous.as_ref());
        let outcome = object.head().await.map(Arc::new);
        wait.end(outcome.as_deref().ok());
        if is_missing(&outcome) {
            versions.evict(object);
        }
        self.record(lookup, previous, &outcome, asked);
        outcome
    }
}

impl LiveOrigin {
    pub(crate) fn new(
        versions: Arc<Versions>,
        stale_if_error: Duration,
        registry: &Registry,
    ) -> Result<Self> {
        let metrics = Metrics::new(registry, versions.cache.name())?;
        Ok(Self { versions, stale_if_error, requests: Flights::default(), metrics })
    }

    /// As `resolve_now`, but a listed version will also do for a read if its bytes are cached.
    async fn resolve_from_table(&self, lookup: &Lookup<'_>) -> Option<Resolved> {
        let (table, key) = (self.versions.table(lookup.object), lookup.object.public_key());
        if lookup.purpose == Purpose::Read
            && let Some(Known { version, status }) = table.file(key)
            && status.evidence == Evidence::Listing
            && (version.size == 0 || lookup.fs.shared.holds_bytes(lookup.object, &version).await)
        {
            table.confirm(key, &version);
        }
        self.resolve_now(lookup)
    }

    async fn decide(&self, lookup: &Lookup<'_>, row: Option<&Known>) -> Decision {
        let (&Lookup { object, purpose, .. }, cache) = (lookup, &self.versions.cache);
        let file = row.filter(|row| row.status.is_file());
        let is_download_useless = row.is_some_and(|row| match file_key(object, &row.version) {
            Some(key) => {
                row.version.size == 0
                    || cache.cached_bytes(&key) > 0
                    || lookup.fs.shared.cached_writes.is_waiting(&object.url, &key)
            }
            // A file that cannot be cached, or a folder.
            None => file.is_some() || purpose == Purpose::Stat,
        });
        if let Some(first) = lookup.first_read.as_ref().filter(|_| !is_download_useless) {
            let others_may_have_it = object.origin.may_share() && cache.is_sharing().await;
            if others_may_have_it && file.is_none_or(|file| file.status.evidence == Evidence::Listing) {
                return Decision::ProveAccess;
            }
            let a_tier_may_have_it = others_may_have_it
                || object.origin.may_persist()
                    && cache.may_hold(object.namespace(), object.public_key()).await;
            if !a_tier_may_have_it {
                let length = (first.end != u64::MAX).then(|| first.end.saturating_sub(first.start));
                return Decision::Download(cache.first_fetch(first.start, length));
            }
        }
        // No bytes are wanted, or a tier may have them. So only the version is asked for.
        let listing_suffices = match file {
            Some(file) => {
                file.version.strong_etag().is_some() && file.status.evidence >= evidence_for(purpose)
            }
            // Bytes on disk may turn out to be of the listed version.
            None => purpose == Purpose::Stat || purpose == Purpose::Read && lookup.first_read.is_some(),
        };
        if listing_suffices { Decision::ListOrHead } else { Decision::Head }
    }

    /// Makes the request that was decided on, or shares one that is under way.
    async fn ask_once(&self, lookup: &Lookup<'_>, decision: Decision) -> Result<Resolved> {
        let (versions, object) = (&self.versions, lookup.object);
        let oldest = versions.timeline.now().oldest_within(versions.ttl_of(object));
        let is_get = matches!(decision, Decision::Download(_) | Decision::ProveAccess);
        // An answer must be young enough for this caller too, and must not hide a write that has ended.
        let is_recent =
            |began| began >= oldest && !versions.table(object).has_news_since(object.public_key(), began);
        let begin = || Request { began: versions.timeline.tick(), is_get };
        let ask = async |Request { began: asked, .. }| {
            if let Some(resolved) = self.resolve_now(lookup).filter(|resolved| !resolved.version.is_dir) {
                return Ok(resolved.version);
            }
            let previous = versions.last_known(object);
            let outcome = match &decision {
                Decision::Download(range) => lookup.fs.download(object, range.clone()).await,
                Decision::ProveAccess => lookup.fs.shared.rights.learn_version(object).await,
                Decision::ListOrHead | Decision::Head => object.head().await.map(Arc::new),
            };
            self.metrics.checked(Method::Request, self.record(lookup, previous, &outcome, asked));
            outcome
        };
        let may_join = |theirs: &Request| is_recent(theirs.began);
        let (mut outcome, answered) = self.requests.share(&object.url, may_join, begin, ask).await;
        // An archived object refuses another caller's GET, but would have answered this one's HEAD.
        if answered.is_get
            && !is_get
            && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::Denied)
        {
            let may_join = |theirs: &Request| may_join(theirs) && !theirs.is_get;
            (outcome, _) = self.requests.share(&object.url, may_join, begin, ask).await;
        }
        if is_missing(&outcome)
            && lookup.purpose == Purpose::Stat
            && matches!(decision, Decision::Download(_))
        {
            // What was taken for a file is probably a folder, and a listing would tell of its siblings too.
            renewal::request(versions, lookup, false).await;
        }
        outcome.map(Resolved::from)
    }

    /// Enters the answer to a request that began when `previous` was known.
    fn record(
        &self,
        Lookup { fs, object, purpose, .. }: &Lookup<'_>,
        previous: Option<Arc<Metadata>>,
        outcome: &Result<Arc<Metadata>>,
        asked: Stamp,
    ) -> Finding {
        let (versions, finding) = (&self.versions, Finding::of(previous.as_deref(), outcome));
        // A local directory is no file, and has no version.
        let file = outcome.as_ref().ok().filter(|version| !version.is_dir);
        if let Some(version) = file {
            let news = Status::new(asked, State::File, Evidence::Request, Interest::Asked);
            versions.learn(versions.table(object), object.public_key(), version, news);
            versions.save_soon(&object.origin);
        }
        match (previous, finding) {
            (Some(old), Finding::Changed) if file.is_some() => versions.drop_blocks(object, &old),
            (Some(old), Finding::Changed | Finding::Deleted) => versions.discard(object, &old),
            (None, _) if is_missing(outcome) && *purpose == Purpose::Stat && object.origin.may_list() => {
                let news = Status::new(asked, State::Folder, Evidence::Listing, Interest::Neighbour);
                versions.learn(versions.table(object), object.public_key(), &Metadata::directory(), news);
            }
            _ => {}
        }
        fs.meter().account().count(|all| match finding {
            Finding::Unchanged => all.reads.unchanged_checks += 1.0,
            Finding::Changed => all.reads.changed_checks += 1.0,
            _ => {}
        });
        finding
    }

    /// Whether `row` may be used while its origin is down.
    fn may_stand_in(&self, row: &Known, &Lookup { object, purpose, .. }: &Lookup<'_>) -> bool {
        let is_young =
            row.checked().zip(self.oldest_in_outage(object)).is_some_and(|(at, oldest)| at >= oldest);
        is_young && row.status.evidence >= evidence_for(purpose)
    }

    fn oldest_in_outage(&self, object: &Object) -> Option<Stamp> {
        let age = self.versions.ttl_of(object).saturating_add(self.stale_if_error);
        (!self.stale_if_error.is_zero()).then(|| self.versions.timeline.now().oldest_within(age))
    }
}

fn is_missing(outcome: &Result<Arc<Metadata>>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

fn evidence_for(purpose: Purpose) -> Evidence {
    match purpose {
        Purpose::Stat => Evidence::Listing,
        Purpose::Read => Evidence::CachedBytes,
        Purpose::Serve => Evidence::Request,
    }
}

/// A wait for an origin to tell a version.
enum Wait {
    Uncounted,
    Origin { _span: Span },
    Check(Check, Arc<Metadata>),
}

impl Wait {
    /// Counts a reader's wait, which is a revalidation if it only confirms the `known` version.
    fn begin(lookup: &Lookup<'_>, known: Option<&Arc<Metadata>>) -> Self {
        let sheet = lookup.fs.meter();
        match known {
            _ if !lookup.fs.is_awaited() => Self::Uncounted,
            Some(known) if known.strong_etag().is_some() => {
                Self::Check(sheet.begin_check(), Arc::clone(known))
            }
            _ => Self::Origin { _span: sheet.begin(Activity::OriginWait) },
        }
    }

    fn end(self, found: Option<&Metadata>) {
        if let Self::Check(check, known) = self
            && found.is_some_and(|found| !found.contradicts(&known))
        {
            check.confirm();
        }
    }
}
