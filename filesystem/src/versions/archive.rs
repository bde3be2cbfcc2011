//! Keeps a bucket's table in the disk tier, so that a restart costs a listing for many files, not a HEAD for each.
//!
//! Each page is a record, named by its first key, and an index lists the pages. A page is read when one of its keys
//! is first needed. No time of a check is stored, so nothing from here is trusted before the origin has confirmed
//! it. That also makes a lost, old or overwritten record cost only time, so processes need not agree on anything.

use std::collections::HashSet;
use std::ops::ControlFlow;

use prost::Message;
use tensorweir_cache::BlockCache;
use tokio::sync::{Mutex, OnceCell};

use super::Stamp;
use super::format::{IndexRecord, PageRecord, index_name, page_name};
use super::page::StoredPage;
use super::row::{Interest, State, Status};
use super::table::Table;

/// The index is cut into records of about this many bytes.
const INDEX_PART: usize = 512 << 10;
/// Enough for some hundred million files.
const MOST_INDEX_PARTS: u32 = 256;

pub(super) struct Archive {
    namespace: String,
    opened: OnceCell<()>,
    /// Held while a page is read, so that readers who need the same one read it once.
    reading: Mutex<()>,
    /// Held while saving.
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The starts in the index when it was last read or written. Any others there are another process's.
    indexed: HashSet<Box<str>>,
    /// Where the next partial save begins, so that every page has its turn.
    resume: String,
}

impl Archive {
    pub(super) fn new(namespace: &str) -> Self {
        let (opened, reading, progress) = Default::default();
        Self { namespace: namespace.to_owned(), opened, reading, progress }
    }

    /// Brings into `table` what is stored of `key` and its neighbours, unless that has been done.
    pub(super) async fn load(&self, cache: &BlockCache, table: &Table, key: &str) {
        self.open(cache, table).await;
        let unread = || table.with_page(key, |page| page.unread.clone());
        if unread().is_none() {
            return;
        }
        let _reading = self.reading.lock().await;
        let Some(stored) = unread() else { return };
        let bytes = cache.load_record(&page_name(&self.namespace, &stored.start)).await;
        let record = bytes.and_then(|bytes| PageRecord::decode(bytes).ok()).unwrap_or_default();
        for (key, version, evidence) in record.unpack() {
            table.learn(
                &key,
                &version,
                Status::new(Stamp::EARLIER_PROCESS, State::Doubted, evidence, Interest::Stored),
            );
        }
        // The page may have been split since the index was read.
        table.each_page(&stored.start, |start, page| {
            let was_waiting = page.unread.take_if(|unread| *unread == stored).is_some();
            if was_waiting || start <= key { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    }

    /// Writes up to `most` of the pages that have changed, and says whether any are left.
    pub(super) async fn save(&self, cache: &BlockCache, table: &Table, most: usize) -> bool {
        self.open(cache, table).await;
        let mut progress = self.progress.lock().await;
        if dirty_pages(table).is_empty() {
            return false;
        }
        self.read_index(cache, table, &mut progress).await;
        // A record that is about to be overwritten is read first. That may split pages, so they are found anew.
        let choose = |resume: &str| {
            let mut starts = dirty_pages(table);
            let done = starts.partition_point(|start| start.as_str() <= resume);
            starts.rotate_left(done);
            starts.truncate(most);
            starts
        };
        for start in choose(&progress.resume) {
            self.load(cache, table, &start).await;
        }
        for start in choose(&progress.resume) {
            let record = table.with_page(&start, |page| {
                page.unread.is_none().then(|| {
                    page.is_dirty = false;
                    let rows = (0..page.len()).filter(|&index| page.status(index).is_worth_saving());
                    PageRecord::pack(rows.map(|index| (page.key(index), page.known(index))))
                })
            });
            if let Some(record) = record {
                cache.save_record(&page_name(&self.namespace, &start), record.encode_to_vec().into()).await;
            }
            progress.resume = start;
        }
        self.write_index(cache, table, &mut progress).await;
        !dirty_pages(table).is_empty()
    }

    async fn open(&self, cache: &BlockCache, table: &Table) {
        let read = async || self.read_index(cache, table, &mut *self.progress.lock().await).await;
        self.opened.get_or_init(read).await;
    }

    async fn read_index(&self, cache: &BlockCache, table: &Table, progress: &mut Progress) {
        for part in 0..MOST_INDEX_PARTS {
            let bytes = cache.load_record(&index_name(&self.namespace, part)).await;
            let record = bytes.and_then(|bytes| IndexRecord::decode(bytes).ok()).unwrap_or_default();
            for stored in record.pages().filter(|stored| progress.indexed.insert(stored.start.clone())) {
                table.add_stored(stored);
            }
            if !record.has_more {
                return;
            }
        }
    }

    async fn write_index(&self, cache: &BlockCache, table: &Table, progress: &mut Progress) {
        let mut pages = Vec::new();
        table.each_page("", |start, page| {
            let has_rows = (0..page.len()).any(|index| page.status(index).is_worth_saving());
            let own = has_rows.then(|| StoredPage { start: start.into(), files: page.counts().files as u32 });
            pages.extend(page.unread.clone().or(own));
            ControlFlow::Continue(())
        });
        pages.dedup();
        progress.indexed = pages.iter().map(|stored| stored.start.clone()).collect();

        let mut pages = pages.into_iter().peekable();
        for part in 0..MOST_INDEX_PARTS {
            let (mut record, mut bytes) = (IndexRecord::default(), 0);
            while let Some(stored) = pages.next_if(|_| bytes < INDEX_PART) {
                bytes += stored.start.len() + 16;
                record.push(stored);
            }
            record.has_more = pages.peek().is_some();
            cache.save_record(&index_name(&self.namespace, part), record.encode_to_vec().into()).await;
            if !record.has_more {
                return;
            }
        }
    }
}

fn dirty_pages(table: &Table) -> Vec<String> {
    let mut starts = Vec::new();
    table.each_page("", |start, page| {
        starts.extend(page.is_dirty.then(|| start.to_owned()));
        ControlFlow::Continue(())
    });
    starts
}
