//! A lock's files in one bucket, packed so that a million take little more than their text.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::{Source, SourceKind};
use crate::Metadata;
use crate::backend::{ListPage, ListRequest, Pager};
use crate::location::as_directory;

/// One large text would have to be copied as it grows, and for a moment be there twice.
const CHUNK_ROWS: usize = 1024;
const PAGE_KEYS: usize = 1000;

#[derive(Debug)]
pub(crate) struct LockedBucket {
    /// `scheme://bucket/`
    pub(super) root: String,
    /// What all its keys begin with. A file's *name* is the rest of its key.
    pub(super) folder: String,
    /// The keys that the lock speaks for: these, and all that begin with one of `prefixes`. No prefix begins with
    /// another.
    keys: BTreeSet<String>,
    prefixes: BTreeSet<String>,
    /// Sorted by name. All but the last are full.
    chunks: Vec<Chunk>,
}

#[derive(Debug, Default)]
struct Chunk {
    /// The name, the ETag and the version id of each file.
    text: String,
    rows: Vec<PackedRow>,
}

#[derive(Debug)]
struct PackedRow {
    size: u64,
    start: u32,
    name_length: u16,
    etag_length: u16,
}

/// One file.
#[derive(Debug, Clone, Copy)]
pub(super) struct Row<'a> {
    pub(super) name: &'a str,
    pub(super) size: u64,
    pub(super) etag: &'a str,
    /// Empty where the store keeps no versions.
    pub(super) version_id: &'a str,
}

/// What a lock says of a key.
pub(crate) enum Answer {
    File(Metadata),
    Folder,
    Absent,
}

impl LockedBucket {
    /// An empty one for `sources`, which are all in the bucket `root`.
    pub(super) fn new<'a>(root: &str, sources: impl Iterator<Item = &'a Source>) -> Self {
        let mut scopes: Vec<_> =
            sources.map(|source| (source.scope().get(root.len()..).unwrap_or(""), source.kind)).collect();
        scopes.sort_unstable();
        let (first, last) = (scopes.first().map_or("", |it| it.0), scopes.last().map_or("", |it| it.0));
        let mut folders = first.match_indices('/').map(|(slash, _)| &first[..=slash]);
        let folder = folders.rfind(|folder| last.starts_with(folder)).unwrap_or("").to_owned();

        let (mut keys, mut prefixes) = (BTreeSet::new(), BTreeSet::<String>::new());
        for (scope, kind) in scopes {
            if kind == SourceKind::File {
                keys.insert(scope.to_owned());
            } else if prefixes.last().is_none_or(|shorter| !scope.starts_with(shorter)) {
                prefixes.insert(scope.to_owned());
            }
        }
        Self { root: root.to_owned(), folder, keys, prefixes, chunks: Vec::new() }
    }

    pub(super) fn folder_url(&self) -> String {
        [&*self.root, &self.folder].concat()
    }

    pub(super) fn len(&self) -> usize {
        self.chunks.last().map_or(0, |last| (self.chunks.len() - 1) * CHUNK_ROWS + last.rows.len())
    }

    /// Adds a file, or says what is wrong with it. Its texts are far shorter than 64 KiB.
    pub(super) fn push(&mut self, row: Row<'_>) -> Result<(), &'static str> {
        if row.name.is_empty() || row.name.split('/').any(|segment| segment == "..") {
            return Err("the key leads out of the lock's folder");
        } else if !self.covers(&[&self.folder, row.name].concat()) {
            return Err("the key belongs to none of the lock's sources");
        } else if self.len().checked_sub(1).is_some_and(|last| self.row(last).name >= row.name) {
            return Err("the keys are not sorted, or one is there twice");
        }
        if self.len().is_multiple_of(CHUNK_ROWS) {
            if let Some(full) = self.chunks.last_mut() {
                full.text = full.text.as_str().into();
            }
            self.chunks.push(Chunk::default());
        }
        if let Some(Chunk { text, rows }) = self.chunks.last_mut() {
            let (name_length, etag_length) = (row.name.len() as u16, row.etag.len() as u16);
            rows.push(PackedRow { size: row.size, start: text.len() as u32, name_length, etag_length });
            text.extend([row.name, row.etag, row.version_id]);
        }
        Ok(())
    }

    /// The files from the one at `index` on.
    pub(super) fn rows(&self, index: usize) -> impl Iterator<Item = Row<'_>> {
        (index..self.len()).map(|index| self.row(index))
    }

    /// Whether the lock alone says if there is such a file.
    pub(crate) fn covers(&self, key: &str) -> bool {
        self.keys.contains(key) || self.is_within_prefix(key)
    }

    /// Whether any key that it covers begins with `prefix`.
    pub(crate) fn touches(&self, prefix: &str) -> bool {
        let has_longer = |scopes: &BTreeSet<String>| {
            let mut later = scopes.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
            later.next().is_some_and(|scope| scope.starts_with(prefix))
        };
        self.is_within_prefix(prefix) || has_longer(&self.prefixes) || has_longer(&self.keys)
    }

    /// `None` for a key that is left to the origin.
    pub(crate) fn find(&self, key: &str) -> Option<Answer> {
        if let Some(name) = key.strip_prefix(&self.folder)
            && let Some(row) =
                self.rows(self.count_while(|other| other < name)).next().filter(|row| row.name == name)
        {
            return Some(Answer::File(row.metadata()));
        }
        if self.has_key_with_prefix(&as_directory(key)) {
            return Some(Answer::Folder);
        }
        self.covers(key).then_some(Answer::Absent)
    }

    /// What a store with just these files would answer.
    pub(crate) fn list(&self, request: &ListRequest) -> ListPage {
        let mut pager = Pager::new(request, PAGE_KEYS);
        let mut index =
            self.count_keys_while(request.prefix.as_str().max(pager.position()), |key, bound| key < bound);
        while let Some(row) = self.rows(index).next() {
            let key = [&self.folder, row.name].concat();
            if !key.starts_with(&request.prefix) || pager.offer(&key, || row.metadata()).is_break() {
                break;
            }
            index = match pager.rolled_up(&key) {
                // Past all of that folder at once, so that a page costs the same however much lies below it.
                Some(folder) => {
                    self.count_keys_while(folder, |key, folder| key < folder || key.starts_with(folder))
                }
                None => index + 1,
            };
        }
        pager.finish()
    }

    fn is_within_prefix(&self, key: &str) -> bool {
        let mut earlier = self.prefixes.range::<str, _>((Bound::Unbounded, Bound::Included(key)));
        earlier.next_back().is_some_and(|prefix| key.starts_with(prefix))
    }

    fn has_key_with_prefix(&self, prefix: &str) -> bool {
        let first = self.rows(self.count_keys_while(prefix, |key, bound| key < bound)).next();
        first.is_some_and(|row| [&self.folder, row.name].concat().starts_with(prefix))
    }

    /// How many of the first keys pass a comparison with the key `bound`.
    fn count_keys_while(&self, bound: &str, passes: fn(&str, &str) -> bool) -> usize {
        match bound.strip_prefix(&self.folder) {
            Some(bound) => self.count_while(|name| passes(name, bound)),
            // It differs from them all within their folder, so they all compare alike.
            None => self.len() * usize::from(passes(&self.folder, bound)),
        }
    }

    fn count_while(&self, passes: impl Fn(&str) -> bool) -> usize {
        let after = self.chunks.partition_point(|chunk| passes(chunk.name(&chunk.rows[0])));
        let Some(last) = after.checked_sub(1) else { return 0 };
        let chunk = &self.chunks[last];
        last * CHUNK_ROWS + chunk.rows.partition_point(|row| passes(chunk.name(row)))
    }

    fn row(&self, index: usize) -> Row<'_> {
        let (Chunk { text, rows }, index) = (&self.chunks[index / CHUNK_ROWS], index % CHUNK_ROWS);
        let (row, end) = (&rows[index], rows.get(index + 1).map_or(text.len(), |next| next.start as usize));
        let (name, rest) = text[row.start as usize..end].split_at(row.name_length.into());
        let (etag, version_id) = rest.split_at(row.etag_length.into());
        Row { name, size: row.size, etag, version_id }
    }
}

impl Chunk {
    fn name(&self, row: &PackedRow) -> &str {
        &self.text[row.start as usize..][..row.name_length.into()]
    }
}

impl Row<'_> {
    pub(super) fn metadata(self) -> Metadata {
        let version_id = (!self.version_id.is_empty()).then(|| self.version_id.to_owned());
        Metadata { version_id, ..Metadata::file(self.size, Some(self.etag)) }
    }
}
