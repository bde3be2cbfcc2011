//! Checking many files with one listing, where that is cheaper than a HEAD for each.
//!
//! Pages are kept beside the stat cache, and a file moves over only when it is opened. So the stat cache holds no
//! file that nobody wanted, and what each listing saved is known exactly.

mod demand;
mod metrics;
mod page;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use tensorweir_cache::ExpiringLru;
use tokio::time::{Instant, timeout};

pub(crate) use self::metrics::{Finding, Method, Metrics};
use self::plan::Job;
pub(crate) use self::plan::Plan;
use crate::Metadata;
use crate::origin::{Object, Origin};

/// An open waits no longer for a listing, and then asks by itself.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Headers give the time of a write in whole seconds, and listings more exactly.
const TIME_PRECISION: Duration = Duration::from_secs(1);

/// The stat cache's entries, by URL.
pub(crate) type Entries = ExpiringLru<Arc<str>, Arc<Metadata>>;

pub(crate) struct Renewal {
    pub(crate) entries: Arc<Entries>,
    pub(crate) ttl: Duration,
    /// How many listed files are kept for each origin.
    pub(crate) most_rows: usize,
}

impl Renewal {
    /// The version of `object` by a listing, now also in the stat cache. `None` means that it needs a HEAD:
    /// listing would not pay, or did not confirm `previous`.
    pub(crate) async fn renew(
        &self,
        object: &Object,
        previous: Option<Arc<Metadata>>,
    ) -> Option<Arc<Metadata>> {
        let plan = object.origin.plan.as_ref().filter(|_| !self.ttl.is_zero())?;
        let mut found = {
            let mut plan = plan.lock();
            plan.demand.note(object.key());
            plan.look_up(object.key(), self.ttl)
        };
        if found.is_none() {
            // Nothing tells whether a page will reach an unknown file, so its open does not wait.
            self.list(object, previous.is_some()).await;
            found = plan.lock().look_up(object.key(), self.ttl);
        }
        // Whoever opened the file at the same time has counted the saving.
        if let Some(version) = self.entries.get(&object.url) {
            return Some(version);
        }
        let version = found.and_then(|(listed, began)| self.adopt(object, previous, listed?, began));
        plan.lock().settle(version.is_some());
        version
    }

    fn adopt(
        &self,
        object: &Object,
        previous: Option<Arc<Metadata>>,
        listed: Metadata,
        began: Instant,
    ) -> Option<Arc<Metadata>> {
        let version = match previous {
            Some(previous) => is_untouched(&previous, &listed).then_some(previous)?,
            None => Arc::new(listed),
        };
        // This is declined if the process may have written the file since the listing began.
        self.entries.insert_observed(Arc::clone(&object.url), version, began.into_std());
        self.entries.get(&object.url)
    }

    async fn list(&self, object: &Object, waits: bool) -> Option<()> {
        let plan = object.origin.plan.as_ref().filter(|_| !object.origin.is_throttling())?;
        if plan.lock().claim_survey(self.ttl) {
            let (entries, origin) = (Arc::clone(&self.entries), Arc::clone(&object.origin));
            tokio::task::spawn_blocking(move || survey(&entries, &origin)).await.ok()?;
        }
        let (jobs, done) = plan.lock().decide(object.key(), self.ttl);
        for job in jobs {
            // A task of its own, since others wait for it even if this open is cancelled.
            tokio::spawn(run(job, Arc::clone(&object.origin), self.ttl, self.most_rows));
        }
        timeout(self.ttl.min(LONGEST_WAIT), done.filter(|_| waits)?.changed()).await.ok().map(drop)
    }
}

async fn run(job: Job, origin: Arc<Origin>, ttl: Duration, most_rows: usize) {
    let outcome = origin.list_once(&job.request).await;
    if let Some(plan) = &origin.plan {
        plan.lock().finish(job, outcome, ttl, most_rows);
    }
}

/// Divides the files that are known of `origin` into groups of about a page.
fn survey(entries: &Entries, origin: &Origin) {
    let (root, mut urls) = (origin.root(), Vec::new());
    entries.for_each(|url, _, _| urls.extend(url.starts_with(root).then(|| Arc::clone(url))));
    urls.sort_unstable();
    let starts = demand::starts(urls.iter().map(|url| &url[root.len()..]));
    if let Some(plan) = &origin.plan {
        plan.lock().demand.starts = starts;
    }
}

/// A write of the same bytes keeps the ETag, but may have changed the attributes.
fn is_untouched(known: &Metadata, listed: &Metadata) -> bool {
    let is_same_time = |(a, b): (std::time::SystemTime, std::time::SystemTime)| {
        a.duration_since(b).unwrap_or_else(|earlier| earlier.duration()) <= TIME_PRECISION
    };
    !known.contradicts(listed) && known.modified.zip(listed.modified).is_none_or(is_same_time)
}
