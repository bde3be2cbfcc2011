//! Which listings of one bucket have been made or are under way, and which to make next.
//!
//! Each group of files is listed from its start. If that page ends too soon, because of files that nobody knew of,
//! the next listing starts where it ended, and so on: a group has a chain of listings.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::demand::{Demand, PAGE, just_before};
use crate::backend::{ListPage, ListRequest};
use crate::versions::Table;
use crate::{ErrorKind, Result};

const PARALLEL: usize = 16;
/// How many groups are listed ahead of a fast reader that goes in order.
const AHEAD: usize = 7;
/// No pace is expected to last longer than this.
const HORIZON: Duration = Duration::from_secs(300);
const PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(600);
const PAUSE_WHEN_FAILED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct RenewalPlan {
    demand: Demand,
    /// By the name after which they start.
    listings: HashMap<String, Listing>,
    /// Each job holds a clone.
    running: Arc<()>,
    paused_until: Option<Instant>,
    /// Whether the last listing succeeded. Until one has, they go one at a time.
    works: bool,
    /// How many groups the readers were last found to be spread over.
    spread: usize,
    /// How long listings take.
    latency: Duration,
}

struct Listing {
    began: Instant,
    prefix: String,
    /// `None` until it has succeeded.
    end: Option<End>,
    /// Closed when the request has ended.
    done: watch::Receiver<()>,
}

struct End {
    /// The greatest key of the page.
    last: String,
    /// Whether no more keys have the prefix.
    is_final: bool,
}

impl Listing {
    fn is_running(&self) -> bool {
        self.done.has_changed().is_ok()
    }

    /// Whether it got as far as `key`, which sorts after its start.
    fn reaches(&self, key: &str) -> bool {
        key.starts_with(&self.prefix)
            && self.end.as_ref().is_some_and(|end| end.is_final || *key <= *end.last)
    }

    /// Where the next listing of its chain starts. That always lies further on, so every chain ends.
    fn next(&self, start: &str) -> Option<&str> {
        self.end.as_ref().map(|end| end.last.as_str()).filter(|&last| last > start)
    }
}

/// A listing to be made, and handed to [`RenewalPlan::finish`].
pub(super) struct Job {
    pub(super) request: ListRequest,
    _done: watch::Sender<()>,
    _running: Arc<()>,
}

impl RenewalPlan {
    /// The listing to begin for a key that needs a check, and the end of the one that should hold it. One that
    /// began over `max_age` ago is of no use.
    pub(super) fn for_key(
        &mut self,
        key: &str,
        table: &Table,
        ttl: Duration,
        max_age: Duration,
    ) -> (Option<Job>, Option<watch::Receiver<()>>) {
        self.demand.note(key);
        let Some((folder, _)) = self.worth_listing(table, ttl).filter(|(folder, _)| key.starts_with(folder))
        else {
            return (None, None);
        };
        let start = self
            .demand
            .group_of(key)
            .map_or_else(|| just_before(key), |group| self.demand.starts[group].clone());
        let mut after = start.max(folder.clone());
        while let Some(listing) = self.listings.get(&after) {
            match listing.next(&after).filter(|&next| next < key && !listing.reaches(key)) {
                _ if listing.is_running() => return (None, Some(listing.done.clone())),
                Some(next) => after = next.to_owned(),
                // It has been listed, and must have changed or gone.
                None if listing.reaches(key) && listing.began.elapsed() <= max_age => return (None, None),
                None => break,
            }
        }
        let job = self.begin(&folder, &after);
        let done = job.as_ref().and(self.listings.get(&after)).map(|listing| listing.done.clone());
        (job, done)
    }

    /// The listings that readers will soon need, or `None` if listing does not pay.
    pub(super) fn ahead(&mut self, table: &Table, ttl: Duration) -> Option<Vec<Job>> {
        let (folder, mut groups) = self.worth_listing(table, ttl)?;
        if let [last] | [_, last] = groups[..] {
            // The readers go in order. Those who will get through further groups within the TTL are met there.
            let further = AHEAD.min(self.expected(ttl) as usize / (2 * PAGE));
            groups.extend((last + 1..self.demand.starts.len()).take(further));
        }
        // Early enough for a slow listing, and for one that has to wait its turn.
        let due_age = ttl - (ttl / 5).max(self.latency * 3).min(ttl / 2);
        let mut due = Vec::new();
        for group in groups {
            let (start, end) = (&self.demand.starts[group], self.demand.starts.get(group + 1));
            let mut after = start.as_str().max(&folder);
            let is_inside =
                |after: &str| after.starts_with(&folder) && end.is_none_or(|end| after < end.as_str());
            // Only lookups add to a chain, since nothing else shows that its further files are wanted.
            while is_inside(after) && due.len() < PARALLEL {
                let listing = self.listings.get(after);
                if listing.is_none_or(|listing| !listing.is_running() && listing.began.elapsed() > due_age) {
                    due.push(after.to_owned());
                }
                match listing.and_then(|listing| listing.next(after)) {
                    Some(next) if self.listings.contains_key(next) => after = next,
                    _ => break,
                }
            }
        }
        Some(due.iter().map_while(|after| self.begin(&folder, after)).collect())
    }

    /// How long until [`ahead`](Self::ahead) should be asked again.
    pub(super) fn pause(&self) -> Duration {
        self.latency.clamp(Duration::from_millis(20), Duration::from_millis(200))
    }

    /// Notes that a listing has spared `key` a HEAD, and says whether more might pay.
    pub(super) fn note_saving(&mut self, key: &str, ttl: Duration) -> bool {
        self.demand.note(key);
        self.demand.settle(true);
        Demand::pays(self.expected(ttl), self.spread)
    }

    pub(super) fn note_head(&mut self) {
        self.demand.settle(false);
        // One slow listing must not rule out all others for good.
        self.latency = self.latency.mul_f64(0.9995);
    }

    pub(super) fn finish(&mut self, job: Job, outcome: Result<ListPage>) {
        let ListRequest { prefix, start_after, .. } = &job.request;
        let Some(listing) = self.listings.get_mut(start_after.as_ref().unwrap_or(prefix)) else { return };
        let took = listing.began.elapsed();
        self.latency = if self.works { (self.latency * 3 + took) / 4 } else { took };
        self.works = outcome.is_ok();
        match outcome {
            Ok(page) => {
                let last = page.objects.into_iter().map(|(key, _)| key).max().unwrap_or_default();
                listing.end = Some(End { last, is_final: page.next.is_none() });
            }
            Err(error) => {
                tracing::debug!("checking files one by one, as a listing failed: {error}");
                let is_passing = error.kind() == ErrorKind::Unavailable;
                let until = Instant::now() + if is_passing { PAUSE_WHEN_FAILED } else { PAUSE_WHEN_REFUSED };
                self.paused_until = self.paused_until.max(Some(until));
            }
        }
    }

    /// How many checks to expect while a page that is asked for now can be used.
    fn expected(&self, ttl: Duration) -> f64 {
        let is_paused = self.paused_until.is_some_and(|until| Instant::now() < until);
        if is_paused { 0.0 } else { self.demand.expected(ttl.saturating_sub(self.latency).min(HORIZON)) }
    }

    /// The readers' folder and groups, if they ask often enough to pay for listing those.
    fn worth_listing(&mut self, table: &Table, ttl: Duration) -> Option<(String, Vec<usize>)> {
        let expected = Some(self.expected(ttl)).filter(|&expected| Demand::pays(expected, 1))?;
        self.demand.survey(table);
        let folder = self.demand.folder().to_owned();
        let groups = self.demand.groups(&folder);
        self.spread = groups.len();
        Demand::pays(expected, groups.len()).then_some((folder, groups))
    }

    fn begin(&mut self, folder: &str, after: &str) -> Option<Job> {
        let running = Arc::strong_count(&self.running) - 1;
        if running >= if self.works { PARALLEL } else { 1 } || !self.demand.pay() {
            return None;
        }
        // Each survey may move the starts, and leave listings that no chain leads to.
        if self.listings.len() > 4 * self.demand.starts.len() + 1000 {
            self.listings.retain(|_, listing| listing.is_running());
        }
        let (sender, done) = watch::channel(());
        let listing = Listing { began: Instant::now(), prefix: folder.to_owned(), end: None, done };
        self.listings.insert(after.to_owned(), listing);
        let start_after = (after != folder).then(|| after.to_owned());
        let request = ListRequest { start_after, limit: Some(PAGE), ..ListRequest::new(folder) };
        Some(Job { request, _done: sender, _running: Arc::clone(&self.running) })
    }
}
