//! Checking many files with one listing, where that is better than a HEAD for each.
//!
//! A lookup that needs a check may start the listing that holds its key, and wait for that. While readers keep
//! coming, a task lists their pages again before they expire, so that nobody waits.

mod demand;
mod plan;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep, timeout};

use self::plan::{Job, RenewalPlan};
use super::{Evidence, Interest, Lookup, Stamp, State, Status, Table, Versions};
use crate::Metadata;
use crate::backend::{ListPage, ListRequest};
use crate::origin::{Object, Origin};

/// A lookup waits no longer for a listing, and then asks by itself.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
/// Readers who have been silent for this long, or for half the TTL, have stopped.
const IDLE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Renewal {
    plan: Mutex<RenewalPlan>,
    /// Whether the table has answered a lookup since the task that renews ahead last looked.
    was_hit: AtomicBool,
    /// Held by that task.
    task: Arc<tokio::sync::Mutex<()>>,
}

impl Renewal {
    pub(super) fn note_hit(&self) {
        // Read first, so that warm readers do not fight over the cache line.
        if !self.was_hit.load(Relaxed) {
            self.was_hit.store(true, Relaxed);
        }
    }
}

/// Starts the listing that would answer `lookup`, if that pays, and `waits` for it.
pub(super) async fn request(versions: &Arc<Versions>, lookup: &Lookup<'_>, waits: bool) {
    let (object, origin, ttl) = (lookup.object, &lookup.object.origin, versions.ttl_of(lookup.object));
    let bucket = versions.bucket(origin);
    let Some(renewal) = bucket.renewal.as_ref().filter(|_| !origin.is_throttling() && !ttl.is_zero()) else {
        return;
    };
    let (job, done) = renewal.plan.lock().for_key(object.key(), &bucket.table, ttl, lookup.max_age());
    if let Some(job) = job {
        start(job, versions, origin);
    }
    if let Some(mut done) = done.filter(|_| waits) {
        _ = timeout(ttl.min(LONGEST_WAIT), done.changed()).await;
    }
}

/// Notes that `object` needs a HEAD after all.
pub(super) fn note_head(versions: &Versions, object: &Object) {
    if let Some(renewal) = &versions.bucket(&object.origin).renewal {
        renewal.plan.lock().note_head();
    }
}

/// Notes that a listing has spared `object` a request, which is the sign to keep listing.
pub(super) fn note_saving(versions: &Arc<Versions>, object: &Object) {
    let Some(renewal) = &versions.bucket(&object.origin).renewal else { return };
    let ttl = versions.ttl_of(object);
    let pays = renewal.plan.lock().note_saving(object.key(), ttl);
    if pays
        && let Ok(turn) = Arc::clone(&renewal.task).try_lock_owned()
        && let Ok(runtime) = Handle::try_current()
    {
        let task = renew_ahead(Arc::downgrade(versions), Arc::clone(&object.origin), ttl);
        runtime.spawn(async move {
            task.await;
            drop(turn);
        });
    }
}

/// Lists the readers' pages before they are needed, until the readers stop or that no longer pays.
async fn renew_ahead(versions: Weak<Versions>, origin: Arc<Origin>, ttl: Duration) -> Option<()> {
    let mut last_hit = Instant::now();
    loop {
        let pause = {
            let versions = versions.upgrade()?;
            let bucket = versions.bucket(&origin);
            let renewal = bucket.renewal.as_ref().filter(|_| !origin.is_throttling())?;
            if renewal.was_hit.swap(false, Relaxed) {
                last_hit = Instant::now();
            } else if last_hit.elapsed() > IDLE.min(ttl / 2) {
                return None;
            }
            let mut plan = renewal.plan.lock();
            plan.ahead(&bucket.table, ttl)?.into_iter().for_each(|job| start(job, &versions, &origin));
            plan.pause()
        };
        sleep(pause).await;
    }
}

/// In a task of its own, since others wait for it even if the lookup that began it is cancelled.
fn start(job: Job, versions: &Arc<Versions>, origin: &Arc<Origin>) {
    let (began, versions, origin) = (versions.timeline.tick(), Arc::downgrade(versions), Arc::clone(origin));
    tokio::spawn(async move {
        let outcome = origin.list_once(&job.request).await;
        let versions = versions.upgrade()?;
        let bucket = versions.bucket(&origin);
        if let Ok(page) = &outcome {
            enter(&versions, &bucket.table, &job.request, page, began);
        }
        bucket.renewal.as_ref().map(|renewal| renewal.plan.lock().finish(job, outcome))
    });
}

/// Enters the files of `page` in the table, and the folders that it proves.
fn enter(versions: &Versions, table: &Table, request: &ListRequest, page: &ListPage, began: Stamp) {
    let news = |state| Status {
        is_renewed: true,
        ..Status::new(began, state, Evidence::Listing, Interest::Neighbour)
    };
    let mut objects: Vec<_> = page.objects.iter().collect();
    let was_sorted = objects.is_sorted_by_key(|(key, _)| key);
    objects.sort_unstable_by_key(|(key, _)| key);
    let mut previous = "";
    for (key, version) in &objects {
        for (slash, _) in key.match_indices('/').filter(|&(slash, _)| !previous.starts_with(&key[..=slash])) {
            // A file of the folder's name would hide it. The page rules that out only if it spans that name, and
            // a store that sorts in its own way spans other names than it seems to.
            let name = &key[..slash];
            let is_spanned = was_sorted
                && name.starts_with(&request.prefix)
                && request.start_after.as_deref().is_none_or(|after| after < name);
            if is_spanned
                && !name.ends_with('/')
                && objects.binary_search_by_key(&name, |(key, _)| key).is_err()
            {
                versions.learn(table, name, &Metadata::directory(), news(State::Folder));
            }
        }
        if version.strong_etag().is_some() {
            versions.learn(table, key, version, news(State::File));
        }
        previous = key;
    }
}
