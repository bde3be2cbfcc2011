//! The pages of a long listing, fetched side by side.
//!
//! A store's token leads only to the next page, so a million keys take a thousand round trips in a row. This guesses
//! where later pages begin, and asks for those too. A guess is used only from a key on that the listing has already
//! reached, so a wrong one costs requests and never a key.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, timeout_at};

use super::guess::later_keys;
use crate::Result;
use crate::backend::{ListPage, ListRequest};
use crate::origin::Origin;

/// How many requests the first round and the later ones make beside the one that is needed next.
const FIRST_ROUND: usize = 8;
const MAX_ROUND: usize = 32;
const MAX_PAGES_AHEAD: usize = 96;
/// Guessing stops for as long as there have been more requests than this for each page's worth of keys.
const MAX_REQUESTS_PER_PAGE: usize = 3;
/// Guesses get this many times as long again as the needed page took.
const GRACE: u32 = 4;
/// The keys' spacing is averaged over this many pages.
const RECENT_PAGES: usize = 16;
/// A store that sends fewer keys to a page has its reasons.
const LEAST_PAGE: usize = 100;

pub(super) struct Pages {
    origin: Arc<Origin>,
    /// For the next page. `None` after the last.
    request: Option<ListRequest>,
    /// The last key that has been given.
    cursor: String,
    ahead: Vec<Ahead>,
    /// The first key of each recent page, and how many keys had come before it.
    recent: VecDeque<(String, usize)>,
    /// Keys of one page, which show what names are made of.
    sample: Vec<String>,
    keys: usize,
    guesses: usize,
}

/// A page that lies further on.
struct Ahead {
    /// The key that it follows, if it was asked for by a token.
    follows: Option<String>,
    page: ListPage,
    is_continued: bool,
}

impl Pages {
    pub(super) fn new(origin: Arc<Origin>, first: ListRequest) -> Self {
        let (cursor, ahead, recent, sample) = Default::default();
        Self { origin, request: Some(first), cursor, ahead, recent, sample, keys: 0, guesses: 0 }
    }

    /// The next keys in the store's order. The last page has no token.
    pub(super) async fn next(&mut self) -> Result<Option<ListPage>> {
        let Some(request) = self.request.take() else { return Ok(None) };
        let page = match self.take_ahead() {
            Some(page) => page,
            None => self.round(&request).await?,
        };
        if let (Some((first, _)), Some((last, _))) = (page.objects.first(), page.objects.last()) {
            self.recent.truncate(RECENT_PAGES - 1);
            self.recent.push_front((first.clone(), self.keys));
            self.cursor.clone_from(last);
            self.keys += page.objects.len();
        }
        if page.objects.len() > self.sample.len() {
            self.sample = page.objects.iter().map(|(key, _)| key.clone()).collect();
        }
        self.request = page.next.clone().map(|token| ListRequest { token: Some(token), ..request });
        Ok(Some(page))
    }

    /// What follows the cursor in a page that has been fetched already.
    fn take_ahead(&mut self) -> Option<ListPage> {
        let cursor = &self.cursor;
        self.ahead.retain(|ahead| ahead.last_key() > cursor.as_str());
        let (index, start) =
            self.ahead.iter().enumerate().find_map(|(index, ahead)| Some((index, ahead.after(cursor)?)))?;
        let mut page = self.ahead.swap_remove(index).page;
        page.objects.drain(..start);
        Some(page)
    }

    /// Fetches the page that is needed, and others beside it.
    async fn round(&mut self, needed: &ListRequest) -> Result<ListPage> {
        let (others, origin) =
            (self.other_requests(&ListRequest { token: None, ..needed.clone() }), &*self.origin);
        self.guesses += others.len();
        let others = others.into_iter().map(|(follows, request)| async move {
            let page = origin.list_once(&request).await.ok()?;
            let is_usable = page.objects.iter().all(|(key, _)| key.starts_with(&request.prefix));
            is_usable.then_some(Ahead { follows, page, is_continued: false })
        });
        let (mut others, mut arrived, began) =
            (FuturesUnordered::from_iter(others), Vec::new(), Instant::now());
        let mut page = pin!(origin.list(needed));
        let page = loop {
            tokio::select! {
                page = &mut page => break page?,
                Some(other) = others.next() => arrived.extend(other),
            }
        };
        // A guess that stalls must not hold up the listing, and none is needed after the last page.
        let deadline =
            Instant::now() + if page.next.is_some() { GRACE * began.elapsed() } else { Duration::ZERO };
        while let Ok(Some(other)) = timeout_at(deadline, others.next()).await {
            arrived.extend(other);
        }
        for other in arrived {
            // Guesses that fall between the same two keys bring the same page.
            if self.ahead.iter().all(|known| known.last_key() != other.last_key() || other.follows.is_some())
            {
                self.ahead.push(other);
            }
        }
        Ok(page)
    }

    /// Those that close the gaps between the pages ahead, and then guesses beyond them.
    fn other_requests(&mut self, first_request: &ListRequest) -> Vec<(Option<String>, ListRequest)> {
        let page_size = self.sample.len();
        if page_size < LEAST_PAGE || !self.origin.can_list_from_any_key() || self.origin.is_throttling() {
            return Vec::new();
        }
        let pages = self.keys / page_size;
        let count =
            (FIRST_ROUND + pages).min(MAX_ROUND).min(MAX_PAGES_AHEAD.saturating_sub(self.ahead.len()));
        let count =
            count.min((FIRST_ROUND + (MAX_REQUESTS_PER_PAGE - 1) * pages).saturating_sub(self.guesses));

        self.ahead.sort_by(|a, b| a.last_key().cmp(b.last_key()));
        let mut requests = Vec::new();
        for index in 0..self.ahead.len().saturating_sub(1) {
            let (last, next) = (self.ahead[index].last_key().to_owned(), self.ahead[index].page.next.clone());
            let has_gap = self.ahead[index + 1..].iter().all(|later| later.after(&last).is_none());
            if has_gap && next.is_some() && requests.len() < count && !self.ahead[index].is_continued {
                self.ahead[index].is_continued = true;
                requests.push((Some(last), ListRequest { token: next, ..first_request.clone() }));
            }
        }

        let furthest = self.ahead.last();
        if let Some((first, before)) = self.recent.back()
            && furthest.is_none_or(|furthest| furthest.page.next.is_some())
        {
            // A little under a page apart, so that each overlaps the one before.
            let step = 0.9 * page_size as f64 / (self.keys - before) as f64;
            let from = furthest.map_or(self.cursor.as_str(), Ahead::last_key);
            // The page at the cursor is being fetched anyway, and that after the furthest is not.
            let next = furthest.map(|it| {
                (Some(from.to_owned()), ListRequest { token: it.page.next.clone(), ..first_request.clone() })
            });
            let starts = later_keys(&self.sample, first..&self.cursor, from, step)
                .take_while(|key| key.starts_with(&first_request.prefix));
            let guesses =
                starts.map(|key| (None, ListRequest { start_after: Some(key), ..first_request.clone() }));
            requests.extend(next.into_iter().chain(guesses).take(count - requests.len()));
        }
        requests
    }
}

impl Ahead {
    fn last_key(&self) -> &str {
        self.page.objects.last().map_or("", |(key, _)| key)
    }

    /// Where the keys begin that directly follow `key`, if this page shows that.
    fn after(&self, key: &str) -> Option<usize> {
        if self.follows.as_deref() == Some(key) {
            return Some(0);
        }
        Some(self.page.objects.binary_search_by(|(other, _)| other.as_str().cmp(key)).ok()? + 1)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use futures::TryStreamExt;
    use tensorweir_monitoring::Registry;
    use tokio::time::Instant;

    use crate::{FileSystem, MemoryBackend};

    #[tokio::test(start_paused = true)]
    async fn a_long_listing_has_every_key_once_in_fewer_round_trips() {
        const KEYS: usize = 60_000;
        const LATENCY: Duration = Duration::from_millis(30);
        let mut rng = fastrand::Rng::with_seed(1);
        let synsets: Vec<_> = (0..KEYS / 1300 + 1).map(|_| rng.u32(1_000_000..15_000_000)).collect();
        type Layout<'a> = (&'a mut dyn FnMut(usize) -> String, f64);
        // With the least gain of each.
        let layouts: [Layout<'_>; 6] = [
            (&mut |at| format!("part-{at:08}.jpg"), 6.0),
            (&mut |at| format!("class{:04}/{at}.jpg", at % 1000), 5.0),
            (&mut |at| format!("{at}.jpg"), 2.0),
            (&mut |at| format!("{:032x}", fastrand::Rng::with_seed(at as u64).u128(..)), 5.0),
            (&mut |at| format!("n{0:08}/n{0:08}_{at}.JPEG", synsets[at / 1300]), 1.5),
            (&mut |at| format!("{}é/{}", rng.char(..), at * at), 0.95),
        ];
        for (name, gain) in layouts {
            let store = Arc::new(MemoryBackend::new().with_delay(LATENCY, 0));
            let mut keys: Vec<_> = (0..KEYS).map(|at| format!("photos/{}", name(at))).collect();
            keys.iter()
                .map(String::as_str)
                .chain(["photo", "photos0"])
                .for_each(|key| store.insert(key, "x"));
            keys.sort();
            let fs = FileSystem::builder().registry(Registry::new()).scheme("t", move |_| Ok(store.clone()));
            let (fs, began) = (fs.build().unwrap(), Instant::now());

            let found = fs.walk("t://b/photos").map_ok(|entry| entry.url["t://b/".len()..].to_owned());
            assert!(found.try_collect::<Vec<_>>().await.unwrap() == keys, "{}", keys[0]);
            let (rounds, requests) =
                (began.elapsed().div_duration_f64(LATENCY), fs.snapshot().origin_requests);
            assert!(
                rounds * gain <= 60.0 && requests <= 200,
                "{}: {rounds} rounds, {requests} requests",
                keys[0]
            );
        }
    }
}
