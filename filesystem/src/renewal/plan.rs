//! Which pages of one origin are known or under way, and which to list next.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::demand::{Demand, PRICE, just_before};
use super::page::Page;
use crate::backend::{ListPage, ListRequest};
use crate::{ErrorKind, Metadata, Result};

const PAGE: usize = 1000;
const MOST_PAGES: usize = 8192;
const PARALLEL: usize = 16;
/// How many pages are listed ahead of a fast reader that goes in order.
const AHEAD: usize = 7;
/// No pace is expected to last longer than this.
const HORIZON: Duration = Duration::from_secs(300);
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
const PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(600);
const PAUSE_WHEN_FAILED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Plan {
    pub(super) demand: Demand,
    /// By the name after which they start.
    listings: BTreeMap<String, Listing>,
    surveyed: Option<Instant>,
    paused_until: Option<Instant>,
    /// Whether the last listing succeeded. Until one has, they go one at a time.
    works: bool,
    /// How long listings take.
    latency: Duration,
}

struct Listing {
    began: Instant,
    page: Option<Page>,
    /// Closed when the request has ended.
    done: watch::Receiver<()>,
}

impl Listing {
    fn is_running(&self) -> bool {
        self.done.has_changed().is_ok()
    }

    fn fresh_page(&self, ttl: Duration) -> Option<&Page> {
        self.page.as_ref().filter(|page| self.began.elapsed() <= ttl && !page.rows.is_empty())
    }
}

/// A listing to be made, and handed to [`Plan::finish`].
pub(super) struct Job {
    pub(super) request: ListRequest,
    _done: watch::Sender<()>,
}

impl Plan {
    fn before(&self, key: &str) -> Option<(&String, &Listing)> {
        self.listings.range::<str, _>((Bound::Unbounded, Bound::Excluded(key))).next_back()
    }

    /// What a page that can still be trusted has under `key`, and when its listing began.
    pub(super) fn look_up(&self, key: &str, ttl: Duration) -> Option<(Option<Metadata>, Instant)> {
        let (_, listing) = self.before(key)?;
        let page = listing.fresh_page(ttl).filter(|page| page.reaches(key))?;
        Some((page.version(key), listing.began))
    }

    /// How many checks to expect while a page that is asked for now can be used.
    fn expected(&self, ttl: Duration) -> f64 {
        let is_paused = self.paused_until.is_some_and(|until| Instant::now() < until);
        if is_paused { 0.0 } else { self.demand.expected(ttl.saturating_sub(self.latency).min(HORIZON)) }
    }

    /// Whether the caller should find out where groups start.
    pub(super) fn claim_survey(&mut self, ttl: Duration) -> bool {
        let is_due =
            self.surveyed.is_none_or(|at| at.elapsed() > SURVEY_INTERVAL) && self.expected(ttl) >= PRICE;
        if is_due {
            self.surveyed = Some(Instant::now());
        }
        is_due
    }

    /// The listings that are worth making for `key`, and the end of the one that should hold it.
    pub(super) fn decide(&mut self, key: &str, ttl: Duration) -> (Vec<Job>, Option<watch::Receiver<()>>) {
        let group = self.demand.groups_before(key);
        let start = group.checked_sub(1).map(|index| &self.demand.starts[index]);
        let after = match self.before(key).filter(|(after, _)| start.is_none_or(|start| *after >= start)) {
            Some((_, listing)) if listing.is_running() => return (Vec::new(), Some(listing.done.clone())),
            Some((_, Listing { page: Some(page @ Page { last: Some(last), .. }), .. }))
                if !page.reaches(key) && last.as_str() < key =>
            {
                last.clone()
            }
            Some((after, _)) => after.clone(),
            None => start.cloned().unwrap_or_else(|| just_before(key)),
        };
        let (expected, spread) = (self.expected(ttl), self.demand.spread());
        if self.demand.starts.is_empty() || expected < PRICE * spread as f64 {
            return (Vec::new(), None);
        }
        let folder = self.demand.folder(key);
        let Some(job) = self.begin(folder, after.max(folder.to_owned()), ttl) else {
            return (Vec::new(), None);
        };
        let mut jobs = vec![job];
        let ahead = if spread <= 2 { AHEAD.min(expected as usize / (2 * PAGE)) } else { 0 };
        for start in self.demand.starts[group..].iter().take(ahead).cloned().collect::<Vec<_>>() {
            jobs.extend(start.starts_with(folder).then(|| self.begin(folder, start, ttl)).flatten());
        }
        (jobs, self.before(key).map(|(_, listing)| listing.done.clone()))
    }

    fn begin(&mut self, folder: &str, after: String, ttl: Duration) -> Option<Job> {
        let is_needless = |known: &Listing| {
            known.is_running() || known.fresh_page(ttl).is_some_and(|page| page.is_of(folder))
        };
        let running = self.listings.values().filter(|listing| listing.is_running()).count();
        if running >= if self.works { PARALLEL } else { 1 }
            || self.listings.get(&after).is_some_and(is_needless)
            || !self.demand.pay()
        {
            return None;
        }
        if self.listings.len() >= MOST_PAGES {
            self.listings.retain(|_, listing| listing.is_running());
        }
        let (sender, done) = watch::channel(());
        self.listings.insert(after.clone(), Listing { began: Instant::now(), page: None, done });
        let start_after = Some(after).filter(|after| after != folder);
        let request = ListRequest { start_after, limit: Some(PAGE), ..ListRequest::new(folder) };
        Some(Job { request, _done: sender })
    }

    pub(super) fn finish(&mut self, job: Job, outcome: Result<ListPage>, ttl: Duration, most_rows: usize) {
        let ListRequest { prefix, start_after, .. } = job.request;
        let Some(listing) = self.listings.get_mut(start_after.as_ref().unwrap_or(&prefix)) else { return };
        let took = listing.began.elapsed();
        self.latency = if self.works { (self.latency * 3 + took) / 4 } else { took };
        self.works = outcome.is_ok();
        match outcome {
            Ok(listed) => listing.page = Some(Page::new(prefix, listed)),
            Err(error) => {
                tracing::debug!("checking files one by one, as a listing failed: {error}");
                let is_passing = error.kind() == ErrorKind::Unavailable;
                let until = Instant::now() + if is_passing { PAUSE_WHEN_FAILED } else { PAUSE_WHEN_REFUSED };
                self.paused_until = self.paused_until.max(Some(until));
            }
        }
        self.trim(ttl, most_rows);
    }

    /// Drops the rows that have expired, and the oldest of too many.
    fn trim(&mut self, ttl: Duration, most_rows: usize) {
        let pages =
            self.listings.values_mut().filter_map(|listing| Some((listing.began, listing.page.as_mut()?)));
        let mut pages: Vec<_> = pages.filter(|(_, page)| !page.rows.is_empty()).collect();
        pages.sort_unstable_by_key(|(began, _)| *began);
        let mut rows = 0;
        for (began, page) in pages.into_iter().rev() {
            rows += page.rows.len();
            if rows > most_rows || began.elapsed() > ttl {
                page.rows = Vec::new();
            }
        }
    }

    /// Notes whether a listing spared a file its HEAD.
    pub(super) fn settle(&mut self, saved: bool) {
        self.demand.settle(saved);
        if !saved {
            // One slow listing must not rule out all others for good.
            self.latency = self.latency.mul_f64(0.999);
        }
    }
}
