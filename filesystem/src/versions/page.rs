//! A few hundred rows with neighbouring keys, packed so that a row takes no allocation of its own.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::fast::FixedState;

use super::Stamp;
use super::row::{Known, State, Status, Update, weigh};
use crate::store::Description;
use crate::{Attributes, Metadata};

const MOST_ROWS: usize = 256;
/// With long keys or attributes, a page is split sooner, so that it fits a record of the disk tier.
const MOST_BYTES: usize = 512 << 10;
/// Room is added for this many rows at a time. Doubling would waste a third of the table.
const GROWTH: usize = 16;
/// How many versions are replaced before what they left behind is cleared away.
const MOST_GARBAGE: usize = 64;
const NO_TIME: u64 = u64::MAX;

#[derive(Default)]
pub(super) struct Page {
    /// Sorted by key.
    rows: Vec<Row>,
    /// A byte of each key's hash. Searching these touches less memory than bisecting the keys.
    tags: Vec<u8>,
    /// The key, the ETag and the version id of each row.
    text: String,
    /// Shared by the rows, since the files of a dataset mostly have the same.
    extras: Vec<Extras>,
    extras_bytes: usize,
    garbage: usize,
    counts: Counts,
    /// The latest stamp of the rows that were dropped. Older news of a key that has no row may be out of date.
    pub(super) floor: Stamp,
    /// How many of its rows differ from its record on disk.
    pub(super) unsaved: usize,
    /// The record on disk that has yet to be read for these keys.
    pub(super) unread: Option<StoredPage>,
}

/// A page's entry in the index on disk.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct StoredPage {
    pub(super) start: Box<str>,
    pub(super) files: u32,
}

#[derive(Clone, Copy)]
struct Row {
    size: u64,
    /// Nanoseconds since 1970.
    modified: u64,
    status: Status,
    text_start: u32,
    key_length: u16,
    etag_length: u16,
    id_length: u16,
    extras: u16,
}

/// The parts of a version that are not packed.
#[derive(Clone, PartialEq)]
struct Extras {
    attributes: Option<Arc<Attributes>>,
    description: Option<Arc<Description>>,
    /// A time that does not fit the row.
    modified: Option<SystemTime>,
}

/// How many rows there are of each kind.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) struct Counts {
    pub(super) files: usize,
    pub(super) shown: usize,
    pub(super) wanted: usize,
}

impl Counts {
    fn add(&mut self, status: Status, sign: isize) {
        let step = |count: usize, applies: bool| count.wrapping_add_signed(sign * isize::from(applies));
        self.files = step(self.files, status.is_file());
        self.shown = step(self.shown, status.is_shown());
        self.wanted = step(self.wanted, status.is_wanted());
    }
}

impl Page {
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn counts(&self) -> Counts {
        self.counts
    }

    /// The memory that it takes.
    pub(super) fn bytes(&self) -> usize {
        let rows = self.rows.capacity() * size_of::<Row>() + self.tags.capacity();
        let extras = self.extras.capacity() * size_of::<Extras>() + self.extras_bytes;
        size_of::<Self>() + rows + self.text.capacity() + extras
    }

    pub(super) fn is_full(&self) -> bool {
        self.len() > MOST_ROWS || (self.len() > 1 && self.bytes() > MOST_BYTES)
    }

    pub(super) fn find(&self, key: &str) -> Option<usize> {
        memchr::memchr_iter(tag(key), &self.tags).find(|&index| self.key(index) == key)
    }

    /// The index of the first row from `key` on.
    pub(super) fn seek(&self, key: &str) -> usize {
        self.rows.partition_point(|row| self.key_of(row) < key)
    }

    pub(super) fn key(&self, index: usize) -> &str {
        self.key_of(&self.rows[index])
    }

    pub(super) fn status(&self, index: usize) -> Status {
        self.rows[index].status
    }

    pub(super) fn set_status(&mut self, index: usize, status: Status) {
        let old = std::mem::replace(&mut self.rows[index].status, status);
        self.counts.add(old, -1);
        self.counts.add(status, 1);
        self.unsaved += usize::from(old.is_worth_saving() != status.is_worth_saving());
    }

    pub(super) fn known(&self, index: usize) -> Known {
        Known { version: Arc::new(self.version(index)), status: self.status(index) }
    }

    /// Takes in the `news` that `key` has `version`, unless it is out of date.
    pub(super) fn learn(&mut self, key: &str, version: &Metadata, news: Status) {
        let Some(index) = self.find(key) else {
            if self.floor == Stamp::EARLIER_PROCESS || news.at > self.floor {
                self.insert(key, version, news);
            }
            return;
        };
        let known = self.known(index);
        match weigh(&known, version, news) {
            Update::Ignore => {}
            Update::Status(status) => self.set_status(index, status),
            Update::Replace(status) if *known.version == *version => self.set_status(index, status),
            Update::Replace(status) => {
                self.remove(index);
                self.insert(key, version, status);
            }
        }
    }

    /// Drops the rows that are `unwanted`, by index and status.
    pub(super) fn drop_rows(&mut self, mut unwanted: impl FnMut(usize, Status) -> bool) {
        let (dropped, kept): (Vec<_>, Vec<_>) =
            (0..self.len()).partition(|&at| unwanted(at, self.status(at)));
        self.floor = dropped.iter().map(|&index| self.status(index).at).fold(self.floor, Stamp::max);
        *self = self.copy(kept.into_iter());
    }

    /// Moves the rows from `index` on to a page of their own.
    pub(super) fn split_off(&mut self, index: usize) -> Self {
        let mut upper = self.copy(index..self.len());
        // Its rows belong in another record now. The old one may keep them, since they do no harm there.
        upper.unsaved = upper.rows.iter().filter(|row| row.status.is_worth_saving()).count();
        *self = self.copy(0..index);
        upper
    }

    fn copy(&self, indices: impl Iterator<Item = usize>) -> Self {
        let mut copy = Self { floor: self.floor, unread: self.unread.clone(), ..Self::default() };
        for index in indices {
            copy.insert(self.key(index), &self.version(index), self.status(index));
        }
        copy.rows.shrink_to_fit();
        copy.tags.shrink_to_fit();
        copy.text.shrink_to_fit();
        Self { unsaved: self.unsaved, ..copy }
    }

    fn key_of(&self, row: &Row) -> &str {
        &self.text[row.text_start as usize..][..row.key_length.into()]
    }

    fn version(&self, index: usize) -> Metadata {
        let row = &self.rows[index];
        let after_key = &self.text[row.text_start as usize + usize::from(row.key_length)..];
        let (etag, after_etag) = after_key.split_at(row.etag_length.into());
        let id = &after_etag[..row.id_length.into()];
        let Extras { attributes, description, modified } = self.extras[usize::from(row.extras)].clone();
        let packed_time = (row.modified != NO_TIME).then(|| UNIX_EPOCH + Duration::from_nanos(row.modified));
        Metadata {
            size: row.size,
            modified: packed_time.or(modified),
            etag: (!etag.is_empty()).then(|| etag.to_owned()),
            version_id: (!id.is_empty()).then(|| id.to_owned()),
            is_dir: row.status.state == State::Folder,
            attributes,
            description,
        }
    }

    fn remove(&mut self, index: usize) {
        self.set_status(index, Status::removed(Stamp::EARLIER_PROCESS));
        self.rows.remove(index);
        self.tags.remove(index);
        self.garbage += 1;
        if self.garbage > MOST_GARBAGE {
            *self = self.copy(0..self.len());
        }
    }

    fn insert(&mut self, key: &str, version: &Metadata, status: Status) {
        let etag = version.etag.as_deref().unwrap_or_default();
        let id = version.version_id.as_deref().unwrap_or_default();
        let (Ok(key_length), Ok(etag_length), Ok(id_length), Ok(text_start)) =
            (key.len().try_into(), etag.len().try_into(), id.len().try_into(), self.text.len().try_into())
        else {
            // No store has such names. The file is asked about each time.
            self.floor = self.floor.max(status.at);
            return;
        };
        if self.rows.len() == self.rows.capacity() {
            self.rows.reserve_exact(GROWTH);
            self.tags.reserve_exact(GROWTH);
        }
        let length = key.len() + etag.len() + id.len();
        if self.text.capacity() - self.text.len() < length {
            self.text.reserve_exact(length * GROWTH.min(self.len() + 1));
        }
        self.text.extend([key, etag, id]);

        let since_1970 = version.modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let modified = since_1970.and_then(|time| time.as_nanos().try_into().ok()).unwrap_or(NO_TIME);
        let extras = self.share(Extras {
            attributes: version.attributes.clone(),
            description: version.description.clone(),
            modified: version.modified.filter(|_| modified == NO_TIME),
        });
        // Listings and copies come in order.
        let is_last = self.rows.last().is_none_or(|last| self.key_of(last) < key);
        let index = if is_last { self.len() } else { self.seek(key) };
        let row = Row {
            size: version.size,
            modified,
            status,
            text_start,
            key_length,
            etag_length,
            id_length,
            extras,
        };
        self.rows.insert(index, row);
        self.tags.insert(index, tag(key));
        self.counts.add(status, 1);
        // A wrapped store's description has no stored form.
        let is_news = status.at != Stamp::EARLIER_PROCESS && version.description.is_none();
        self.unsaved += usize::from(is_news && status.is_worth_saving());
    }

    /// The index of `extras`, which are added if they are new.
    fn share(&mut self, extras: Extras) -> u16 {
        // A dataset has a few kinds, or else each file has its own, and then a longer search is in vain.
        let index = self.extras.iter().take(8).position(|known| *known == extras).unwrap_or_else(|| {
            self.extras_bytes += extras.heap_bytes();
            self.extras.push(extras);
            self.extras.len() - 1
        });
        // There are no more than rows and garbage.
        index as u16
    }
}

impl Extras {
    /// An estimate.
    fn heap_bytes(&self) -> usize {
        /// A node of a `BTreeMap` of strings, or a wrapped store's description.
        const NODE: usize = 550;
        let attributes = self.attributes.as_deref().map_or(0, |attributes| {
            let headers = attributes.headers().into_iter().flatten().map(String::len);
            let user = attributes
                .user
                .iter()
                .chain(&attributes.s3_headers)
                .map(|(name, value)| name.len() + value.len());
            size_of::<Attributes>()
                + (attributes.user.len().div_ceil(8) + attributes.s3_headers.len().div_ceil(8)) * NODE
                + headers.chain(user).sum::<usize>()
        });
        attributes + self.description.as_ref().map_or(0, |_| NODE)
    }
}

fn tag(key: &str) -> u8 {
    (FixedState::default().hash_one(key) >> 56) as u8
}
