//! The signature table of one bucket: pages of rows, sorted by key.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

use super::Stamp;
use super::page::{Page, StoredPage};
use super::row::{Evidence, Interest, Known, State, Status};
use crate::Metadata;

/// How many pages are compared when one has to give up rows.
const SAMPLES: usize = 4;

/// What all tables of a filesystem hold together.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) rows: AtomicUsize,
    pub(super) shown: AtomicUsize,
    pub(super) bytes: AtomicUsize,
}

pub(super) struct Table {
    /// Never empty, and the first starts at the empty key. Only adding or removing a page needs the write lock.
    slots: RwLock<Vec<Slot>>,
    totals: Arc<Totals>,
    /// How many files it has, with those that are still on disk.
    files: AtomicUsize,
}

/// A page, for the keys from `start` up to that of the next.
struct Slot {
    start: Box<str>,
    page: Box<Mutex<Page>>,
}

/// A row that may be trusted.
pub(super) struct Hit {
    pub(super) known: Known,
    /// Set on the first use after a renewal, which has then saved a request.
    pub(super) renewal: Option<Interest>,
}

/// A page, as renewal sees it.
pub(super) struct Stretch<'a> {
    pub(super) first_key: &'a str,
    pub(super) files: usize,
    pub(super) wanted: usize,
}

impl Table {
    pub(super) fn new(totals: Arc<Totals>) -> Self {
        let table = Self { slots: RwLock::default(), totals, files: AtomicUsize::new(0) };
        table.add_page(&mut table.slots.write(), 0, "", Page::default());
        table
    }

    pub(super) fn files(&self) -> usize {
        self.files.load(Relaxed)
    }

    pub(super) fn pages(&self) -> usize {
        self.slots.read().len()
    }

    /// The last known version of the file `key`, however old.
    pub(super) fn file(&self, key: &str) -> Option<Known> {
        self.row(key).filter(|known| known.status.is_file())
    }

    pub(super) fn row(&self, key: &str) -> Option<Known> {
        self.with_page(key, |page| page.find(key).map(|index| page.known(index)))
    }

    /// The row of `key` if it was checked at `oldest` or later, and has the `evidence`. Every warm request comes here.
    pub(super) fn trust(&self, key: &str, oldest: Stamp, evidence: Evidence) -> Option<Hit> {
        let slots = self.slots.read();
        let mut page = slots[position(&slots, key)].page.lock();
        let index = page.find(key)?;
        let status = page.status(index);
        if status.at < oldest || status.evidence < evidence {
            return None;
        }
        let known = page.known(index);
        // Without a strong ETag, a row only records that the file cannot be cached.
        if !(status.state == State::Folder
            || status.state == State::File && known.version.strong_etag().is_some())
        {
            return None;
        }
        if status.is_renewed || status.interest != Interest::Asked {
            let used = Status { interest: Interest::Asked, is_renewed: false, ..status };
            self.edit(&mut page, |page| page.set_status(index, used));
        }
        Some(Hit { known, renewal: status.is_renewed.then_some(status.interest) })
    }

    /// When some file below `folder` was checked, if one was at `oldest` or later.
    pub(super) fn check_below(&self, folder: &str, oldest: Stamp) -> Option<Stamp> {
        let (mut found, mut budget) = (None, 1000);
        self.scan(folder, |page, index| {
            let status = page.status(index);
            budget -= 1;
            if budget == 0 || !page.key(index).starts_with(folder) {
                return ControlFlow::Break(());
            }
            found = (status.state == State::File && status.at >= oldest).then_some(status.at);
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        found
    }

    /// Whether `version` of `key` was checked at `oldest` or later.
    pub(super) fn has_checked(&self, key: &str, version: &Metadata, oldest: Stamp) -> bool {
        let slots = self.slots.read();
        let page = slots[position(&slots, key)].page.lock();
        page.find(key).is_some_and(|index| {
            let status = page.status(index);
            status.state == State::File
                && status.at >= oldest
                && !page.known(index).version.contradicts(version)
        })
    }

    /// Whether the answer to a request for `key` that began `at` may be out of date, as after a write.
    pub(super) fn has_news_since(&self, key: &str, at: Stamp) -> bool {
        self.with_page(key, |page| match page.find(key).map(|index| page.status(index)) {
            Some(status) => status.at >= at,
            None => page.floor >= at,
        })
    }

    pub(super) fn learn(&self, key: &str, version: &Metadata, news: Status) {
        let is_full = self.with_page(key, |page| {
            page.learn(key, version, news);
            page.is_full()
        });
        if is_full {
            self.split(key);
        }
    }

    /// Notes that the cache holds bytes of `version`, if that is still the row's.
    pub(super) fn confirm(&self, key: &str, version: &Metadata) {
        self.with_page(key, |page| {
            let Some(index) = page.find(key) else { return };
            let Known { version: known, status } = page.known(index);
            if status.is_file() && !known.contradicts(version) {
                page.set_status(
                    index,
                    Status { evidence: status.evidence.max(Evidence::CachedBytes), ..status },
                );
            }
        });
    }

    /// Forgets everything, and refuses the answers to requests that began before `now`.
    pub(super) fn clear(&self, now: Stamp) {
        let mut slots = self.slots.write();
        slots.drain(..).for_each(|slot| self.count(&slot.page.lock(), -1));
        let mut page = Page::default();
        page.floor = now;
        self.add_page(&mut slots, 0, "", page);
    }

    /// Drops a few rows, unwanted ones first.
    ///
    /// Among the wanted it picks at random. An epoch asks for each file once, so dropping the least recently used
    /// would drop each just before it is needed, as soon as the dataset is one file too large.
    pub(super) fn thin(&self) {
        let mut slots = self.slots.write();
        let spare = |&at: &usize| {
            let page = slots[at].page.lock();
            page.len() - page.counts().wanted
        };
        let at = (0..SAMPLES).map(|_| fastrand::usize(..slots.len())).max_by_key(spare).unwrap_or(0);
        let has_spare = spare(&at) > 0;
        let page = slots[at].page.get_mut();
        let (share, victim) = (page.len().clamp(1, 8), fastrand::usize(..page.len().clamp(1, 8)));
        self.edit(page, |page| {
            page.drop_rows(
                |index, status| if has_spare { !status.is_wanted() } else { index % share == victim },
            );
        });
        // One whose record is still to be read looks empty, but stands for its files in the stored index.
        if page.len() == 0 && page.unread.is_none() && at > 0 {
            let empty = slots.remove(at).page.into_inner();
            self.count(&empty, -1);
            let before = slots[at - 1].page.get_mut();
            before.floor = before.floor.max(empty.floor);
        }
    }

    /// Shows the dashboard's files from `start` on, in order. `visit` must not call this table.
    pub(super) fn visit_shown(&self, start: &str, mut visit: impl FnMut(&str) -> ControlFlow<()>) {
        self.scan(start, |page, index| {
            if page.status(index).is_shown() { visit(page.key(index)) } else { ControlFlow::Continue(()) }
        });
    }

    /// Describes each page, in order.
    pub(super) fn survey(&self, mut visit: impl FnMut(Stretch<'_>)) {
        self.each_page("", |start, page| {
            let (counts, stored) = (page.counts(), stored_files(page));
            let first_wanted = (0..page.len()).find(|&index| page.status(index).is_wanted());
            let first_key = first_wanted.filter(|_| stored == 0).map_or(start, |index| page.key(index));
            visit(Stretch { first_key, files: counts.files.max(stored), wanted: counts.wanted.max(stored) });
            ControlFlow::Continue(())
        });
    }

    /// Makes a page begin where a stored one does, so that its record is read when one of its keys is needed.
    pub(super) fn add_stored(&self, stored: StoredPage) {
        let mut slots = self.slots.write();
        let mut at = position(&slots, &stored.start);
        if slots[at].start != stored.start {
            let upper = self.edit(slots[at].page.get_mut(), |page| page.split_off(page.seek(&stored.start)));
            at += 1;
            self.add_page(&mut slots, at, &stored.start, upper);
        }
        self.edit(slots[at].page.get_mut(), |page| page.unread = Some(stored));
    }

    pub(super) fn with_page<T>(&self, key: &str, work: impl FnOnce(&mut Page) -> T) -> T {
        let slots = self.slots.read();
        self.edit(&mut slots[position(&slots, key)].page.lock(), work)
    }

    /// Shows the page of `key` and those after it, with their starts. Others wait for one page at most.
    pub(super) fn each_page(&self, key: &str, mut visit: impl FnMut(&str, &mut Page) -> ControlFlow<()>) {
        let mut key = key.to_owned();
        loop {
            let slots = self.slots.read();
            let at = position(&slots, &key);
            let flow = self.edit(&mut slots[at].page.lock(), |page| visit(&slots[at].start, page));
            match slots.get(at + 1).filter(|_| flow.is_continue()) {
                Some(next) => (*next.start).clone_into(&mut key),
                None => return,
            }
        }
    }

    fn scan(&self, from: &str, mut visit: impl FnMut(&Page, usize) -> ControlFlow<()>) {
        self.each_page(from, |_, page| {
            (page.seek(from)..page.len()).try_for_each(|index| visit(page, index))
        });
    }

    fn split(&self, key: &str) {
        let mut slots = self.slots.write();
        let at = position(&slots, key);
        let upper = self.edit(slots[at].page.get_mut(), |page| {
            // Writes leave a row each. Where they fill half a page, its floor can do their job.
            let is_removed = |status: Status| status.state == State::Removed;
            if (0..page.len()).filter(|&index| is_removed(page.status(index))).count() > page.len() / 2 {
                page.drop_rows(|_, status| is_removed(status));
            }
            page.is_full().then(|| page.split_off(page.len() / 2))
        });
        if let Some(upper) = upper {
            let start = upper.key(0).to_owned();
            self.add_page(&mut slots, at + 1, &start, upper);
        }
    }

    fn add_page(&self, slots: &mut Vec<Slot>, at: usize, start: &str, page: Page) {
        self.count(&page, 1);
        slots.insert(at, Slot { start: start.into(), page: Box::new(Mutex::new(page)) });
    }

    /// Changes a page, and the totals with it.
    fn edit<T>(&self, page: &mut Page, work: impl FnOnce(&mut Page) -> T) -> T {
        let before = self.shares(page);
        let outcome = work(page);
        for ((total, old), (_, new)) in before.into_iter().zip(self.shares(page)) {
            if new != old {
                total.fetch_add(new.wrapping_sub(old), Relaxed);
            }
        }
        outcome
    }

    fn count(&self, page: &Page, sign: isize) {
        for (total, share) in self.shares(page) {
            total.fetch_add(share.wrapping_mul(sign.cast_unsigned()), Relaxed);
        }
    }

    /// Each total, with what `page` adds to it.
    fn shares(&self, page: &Page) -> [(&AtomicUsize, usize); 4] {
        [
            (&self.totals.rows, page.len()),
            (&self.totals.shown, page.counts().shown),
            (&self.totals.bytes, page.bytes()),
            (&self.files, page.counts().files.max(stored_files(page))),
        ]
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.slots.read().iter().for_each(|slot| self.count(&slot.page.lock(), -1));
    }
}

/// The index of the slot that holds `key`.
fn position(slots: &[Slot], key: &str) -> usize {
    slots[1..].partition_point(|slot| *slot.start <= *key)
}

fn stored_files(page: &Page) -> usize {
    page.unread.as_ref().map_or(0, |stored| stored.files as usize)
}
