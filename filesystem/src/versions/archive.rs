//! Keeps a bucket's table in the disk tier, so that a restart costs a listing for many files, not a HEAD for each.
//!
//! Each page is a record, named by its first key, and an index lists the pages. A page is read when one of its keys
//! is first needed. No time of a check is stored, so nothing from here is trusted before the origin has confirmed
//! it. That also makes a lost, old or overwritten record cost only time, so processes need not agree on anything.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures::{StreamExt, stream};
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
/// How many records wait for the disk at once, which then writes them together.
const PARALLEL: usize = 32;

pub(super) struct Archive {
    namespace: String,
    opened: OnceCell<()>,
    /// Held while a page is read, so that readers who need the same one read it once.
    reading: Mutex<()>,
    /// The starts in the index when it was last read or written. Any others there are another process's.
    /// Held while saving.
    indexed: Mutex<Starts>,
    /// Whether the table has learnt anything since the task that saves it last looked.
    pub(super) has_news: AtomicBool,
    /// Held by that task.
    pub(super) task: Arc<Mutex<()>>,
}

type Starts = HashSet<Box<str>>;

/// Which pages to write.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Save {
    Changed,
    /// A cold, shuffled epoch changes every page all the time. Waiting until half of a page is new keeps the
    /// records that it supersedes, which take room from blocks, in proportion to the table.
    HalfNew,
}

impl Archive {
    pub(super) fn new(namespace: &str) -> Self {
        let (opened, reading, indexed, has_news, task) = Default::default();
        Self { namespace: namespace.to_owned(), opened, reading, indexed, has_news, task }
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
        for (key, version, evidence) in self.read_page(cache, &stored.start).await.unpack() {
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

    /// The starts of the stored pages that may hold keys with this prefix.
    pub(super) async fn pages_below(&self, cache: &BlockCache, table: &Table, prefix: &str) -> Vec<Box<str>> {
        self.open(cache, table).await;
        let indexed = self.indexed.lock().await;
        let before = indexed.iter().filter(|start| &***start < prefix).max();
        before.into_iter().chain(indexed.iter().filter(|start| start.starts_with(prefix))).cloned().collect()
    }

    pub(super) async fn read_page(&self, cache: &BlockCache, start: &str) -> PageRecord {
        let bytes = cache.load_record(&page_name(&self.namespace, start)).await;
        bytes.and_then(|bytes| PageRecord::decode(bytes).ok()).unwrap_or_default()
    }

    pub(super) async fn save(&self, cache: &BlockCache, table: &Table, which: Save) {
        if unsaved_pages(table, which).is_empty() {
            return;
        }
        self.open(cache, table).await;
        let mut indexed = self.indexed.lock().await;
        self.read_index(cache, table, &mut indexed).await;
        // A record that is about to be overwritten is read first. That may split pages, so they are found anew.
        for start in unsaved_pages(table, which) {
            self.load(cache, table, &start).await;
        }
        let write = |start: String| async move {
            let record = table.with_page(&start, |page| {
                page.unread.is_none().then(|| {
                    page.unsaved = 0;
                    let rows = (0..page.len()).filter(|&index| page.status(index).is_worth_saving());
                    PageRecord::pack(rows.map(|index| (page.key(index), page.known(index))))
                })
            });
            if let Some(record) = record {
                cache.save_record(&page_name(&self.namespace, &start), record.encode_to_vec().into()).await;
            }
        };
        stream::iter(unsaved_pages(table, which)).for_each_concurrent(PARALLEL, write).await;
        self.write_index(cache, table, &mut indexed).await;
    }

    async fn open(&self, cache: &BlockCache, table: &Table) {
        let read = async || self.read_index(cache, table, &mut *self.indexed.lock().await).await;
        self.opened.get_or_init(read).await;
    }

    async fn read_index(&self, cache: &BlockCache, table: &Table, indexed: &mut Starts) {
        for part in 0..MOST_INDEX_PARTS {
            let bytes = cache.load_record(&index_name(&self.namespace, part)).await;
            let record = bytes.and_then(|bytes| IndexRecord::decode(bytes).ok()).unwrap_or_default();
            for stored in record.pages().filter(|stored| indexed.insert(stored.start.clone())) {
                table.add_stored(stored);
            }
            if !record.has_more {
                return;
            }
        }
    }

    async fn write_index(&self, cache: &BlockCache, table: &Table, indexed: &mut Starts) {
        let mut pages = Vec::new();
        table.each_page("", |start, page| {
            let has_rows = (0..page.len()).any(|index| page.status(index).is_worth_saving());
            let own = has_rows.then(|| StoredPage { start: start.into(), files: page.counts().files as u32 });
            pages.extend(page.unread.clone().or(own));
            ControlFlow::Continue(())
        });
        pages.dedup();
        *indexed = pages.iter().map(|stored| stored.start.clone()).collect();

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

fn unsaved_pages(table: &Table, which: Save) -> Vec<String> {
    let mut starts = Vec::new();
    table.each_page("", |start, page| {
        let is_due = page.unsaved > 0 && (which == Save::Changed || page.unsaved * 2 >= page.counts().wanted);
        starts.extend(is_due.then(|| start.to_owned()));
        ControlFlow::Continue(())
    });
    starts
}
