//! Keeping what is written, so that a job which resumes does not download its own checkpoint.
//!
//! Blocks are filed under a version, and the origin tells that only at the end. So a copy of the bytes waits in a
//! scratch file, and goes into the cache afterwards. It takes free room, or that of earlier writes which nobody has
//! read, and so pushes out no dataset.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use dashmap::DashMap;
use futures::{StreamExt, TryStreamExt, stream};
use lru::LruCache;
use parking_lot::Mutex;
use tensorweir_cache::{CachedFile, FileKey};
use tokio::time::Instant;

use super::Target;
use super::scratch::{Scratch, ScratchSpace, Share};
use crate::backend::Payload;
use crate::{ByteStream, Metadata, Result};

/// Each copy holds an open file.
const MAX_WAITING: usize = 256;
const MAX_UPLOADS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
/// An older write that is not among these is evicted like any other file.
const MAX_UNREAD: usize = 1024;
const READ_BYTES: u64 = 1 << 20;

type Waiting = (FileKey, Arc<Copy>);

pub(crate) struct CachedWrites {
    is_on: bool,
    /// By URL, the copies that are not in the cache yet. Reads are served from them meanwhile.
    waiting: Mutex<HashMap<Arc<str>, Waiting>>,
    /// By URL, what has been written and not opened since.
    unread: DashMap<Arc<str>, (Instant, FileKey)>,
    has_written: AtomicBool,
    /// By their ids, the uploads of the endpoint's clients.
    uploads: Mutex<LruCache<String, Parts>>,
    /// One copy goes in at a time, so that two do not count on the same room.
    turn: tokio::sync::Mutex<()>,
}

/// The parts of an upload, which come in any order.
struct Parts {
    url: Arc<str>,
    copy: Copy,
    /// By number, the ETag and the place in the scratch file.
    places: BTreeMap<u32, (String, Range<u64>)>,
}

/// The bytes of an object in a scratch file.
pub(super) struct Copy {
    file: Scratch,
    /// The stretches of the file that make up the object, in order.
    extents: Vec<Range<u64>>,
    shares: Vec<Share>,
}

impl Copy {
    pub(super) fn new(file: Scratch, length: u64, shares: Vec<Share>) -> Self {
        Self { file, extents: Vec::from_iter(Some(0..length)), shares }
    }

    fn len(&self) -> u64 {
        self.extents.iter().map(|extent| extent.end - extent.start).sum()
    }

    /// Makes room for `length` more bytes at the end, unless files that are being written may need it.
    fn extend(&mut self, space: &Arc<ScratchSpace>, length: u64) -> Option<Range<u64>> {
        let whole = self.extents.first_mut()?;
        if self.shares.is_empty() {
            self.shares.push(space.share());
        }
        self.shares.first_mut()?.grow_to(whole.end + length).ok().filter(|()| !space.is_half_full())?;
        whole.end += length;
        Some(whole.end - length..whole.end)
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let (mut pieces, mut start) = (Vec::new(), 0);
        for extent in &self.extents {
            let end = start + (extent.end - extent.start);
            let (from, to) = (range.start.max(start), range.end.min(end));
            if from < to {
                pieces
                    .push(self.file.read(extent.start + (from - start)..extent.start + (to - start)).await?);
            }
            start = end;
        }
        Ok(if pieces.len() == 1 { pieces.swap_remove(0) } else { pieces.concat().into() })
    }
}

async fn write_at(file: Scratch, mut offset: u64, payload: Payload) -> Option<()> {
    let write = move || {
        payload.iter().try_for_each(|piece| {
            offset += piece.len() as u64;
            file.write(offset - piece.len() as u64, piece)
        })
    };
    tokio::task::spawn_blocking(write).await.ok()?.ok()
}

impl CachedWrites {
    pub(crate) fn new(is_on: bool) -> Self {
        let (waiting, unread, has_written, turn) = Default::default();
        Self { is_on, waiting, unread, has_written, uploads: Mutex::new(LruCache::sparse(MAX_UPLOADS)), turn }
    }

    /// Every open comes here.
    pub(crate) fn note_read(&self, url: &str) {
        if self.has_written.load(Relaxed) && self.unread.contains_key(url) {
            self.unread.remove(url);
        }
    }

    pub(crate) fn is_waiting(&self, url: &str, key: &FileKey) -> bool {
        self.waiting_copy(url, key).is_some()
    }

    /// `range` of a version whose copy is still on its way into the cache.
    pub(crate) fn read(&self, url: &str, key: &FileKey, range: Range<u64>) -> Option<ByteStream> {
        let copy = self.waiting_copy(url, key)?;
        let read = move |start: u64| {
            let copy = Arc::clone(&copy);
            async move { copy.read(start..range.end.min(start + READ_BYTES)).await }
        };
        Some(stream::iter(range.step_by(READ_BYTES as usize)).then(read).boxed())
    }

    fn waiting_copy(&self, url: &str, key: &FileKey) -> Option<Arc<Copy>> {
        let waiting = self.has_written.load(Relaxed).then(|| self.waiting.lock())?;
        waiting.get(url).filter(|(known, _)| known == key).map(|(_, copy)| Arc::clone(copy))
    }

    fn take_oldest_unread(&self) -> Option<FileKey> {
        let url = Arc::clone(self.unread.iter().min_by_key(|entry| entry.value().0)?.key());
        self.unread.remove(&url).map(|(_, (_, key))| key)
    }

    pub(super) fn forget_upload(&self, id: &str) {
        self.uploads.lock().pop(id);
    }
}

impl Target {
    /// Whether an object of `length` bytes could be kept. A local file is as near as the cache is.
    pub(super) fn may_cache(&self, length: u64) -> bool {
        let cache = &self.shared.cache;
        let most =
            if cache.has_disk() { cache.disk_budget().unwrap_or(0) } else { cache.memory_budget() / 2 };
        self.shared.cached_writes.is_on && self.object.origin.may_share() && length <= most
    }

    pub(super) fn empty_copy(&self) -> Option<Copy> {
        self.may_cache(0).then(|| Some(Copy::new(Scratch::new().ok()?, 0, Vec::new())))?
    }

    /// `copy` with `payload` at its end, if it can still be kept.
    pub(super) async fn add_to_copy(&self, copy: Option<Copy>, payload: &Payload) -> Option<Copy> {
        let length = payload.content_length() as u64;
        let mut copy = copy.filter(|copy| self.may_cache(copy.len() + length))?;
        let place = copy.extend(&self.shared.scratch, length)?;
        write_at(copy.file.clone(), place.start, payload.clone()).await.map(|()| copy)
    }

    /// A copy of `version`, if that takes no download.
    pub(super) async fn copy_from_cache(&self, version: &Metadata) -> Option<Arc<Copy>> {
        let file = self.shared.cached(self.object.clone(), Arc::new(version.clone()));
        let file = file.filter(|_| self.may_cache(version.size))?;
        if let Some(copy) = self.shared.cached_writes.waiting_copy(&self.object.url, file.key()) {
            return Some(copy);
        }
        if self.shared.cache.cached_bytes(file.key()).max(file.bytes_on_disk().await) < version.size {
            return None;
        }
        let (mut pieces, mut copy) = (file.stream(0..version.size).once(), self.empty_copy()?);
        while let Some(piece) = pieces.try_next().await.ok()? {
            let place = copy.extend(&self.shared.scratch, piece.len() as u64)?;
            copy.file.write(place.start, &piece).ok()?;
        }
        Some(Arc::new(copy))
    }

    /// Keeps a part that the origin has taken as `etag`.
    pub(super) async fn copy_part(&self, id: &str, number: u32, etag: &str, payload: Payload) -> Option<()> {
        let (uploads, length) = (&self.shared.cached_writes.uploads, payload.content_length() as u64);
        let (file, place) = {
            let mut uploads = uploads.lock();
            if !uploads.contains(id) {
                let parts = Parts {
                    url: Arc::clone(&self.object.url),
                    copy: self.empty_copy()?,
                    places: BTreeMap::new(),
                };
                uploads.put(id.to_owned(), parts);
            }
            let parts = uploads.get_mut(id).filter(|parts| parts.url == self.object.url)?;
            let copy = Some(&mut parts.copy).filter(|copy| self.may_cache(copy.len() + length))?;
            (copy.file.clone(), copy.extend(&self.shared.scratch, length)?)
        };
        write_at(file.clone(), place.start, payload).await?;
        // The upload may have been forgotten meanwhile, and begun again in another file.
        let mut uploads = uploads.lock();
        let parts = uploads.get_mut(id).filter(|parts| parts.copy.file.is(&file))?;
        parts.places.insert(number, (etag.to_owned(), place));
        Some(())
    }

    /// The object that these parts make, if all of them came this way.
    pub(super) fn copy_of_parts(&self, id: &str, chosen: &[(u32, String)]) -> Option<Copy> {
        let Parts { url, copy, places } = self.shared.cached_writes.uploads.lock().pop(id)?;
        let place =
            |(number, etag): &(u32, String)| Some(places.get(number).filter(|it| it.0 == *etag)?.1.clone());
        let extents = chosen.iter().map(place).collect::<Option<_>>()?;
        (url == self.object.url).then_some(Copy { extents, ..copy })
    }

    /// Has `copy` kept as the version that the origin has just given this `etag`.
    pub(super) fn cache(&self, etag: Option<&str>, copy: Option<impl Into<Arc<Copy>>>) {
        let Some(copy) = copy.map(Into::into) else { return };
        let version = Arc::new(Metadata::file(copy.len(), etag));
        let file = self.shared.cached(self.object.clone(), Arc::clone(&version));
        let Some(file) = file.filter(|_| version.size > 0 && self.may_cache(version.size)) else { return };
        let (writes, url) = (&self.shared.cached_writes, &self.object.url);
        {
            let mut waiting = writes.waiting.lock();
            if waiting.len() >= MAX_WAITING {
                return;
            }
            waiting.insert(Arc::clone(url), (file.key().clone(), Arc::clone(&copy)));
        }
        writes.has_written.store(true, Relaxed);
        self.shared.versions.note_written(&self.object, &version);
        let (target, guard) = (self.clone(), self.shared.write_budget.unfinished.begin());
        tokio::spawn(async move {
            let _guard = guard;
            if let Err(error) = target.fill(&file, &version, &copy).await {
                tracing::debug!("a write is not cached: {error}");
            }
            let mut waiting = target.shared.cached_writes.waiting.lock();
            if waiting.get(&target.object.url).is_some_and(|(_, latest)| Arc::ptr_eq(latest, &copy)) {
                waiting.remove(&target.object.url);
            }
        });
    }

    async fn fill(&self, file: &CachedFile, version: &Metadata, copy: &Copy) -> Result<()> {
        let (writes, cache) = (&self.shared.cached_writes, &self.shared.cache);
        let _turn = writes.turn.lock().await;
        // A checkpoint is often renamed as soon as it is written.
        let is_current =
            || self.shared.versions.last_known(&self.object).is_some_and(|now| !now.contradicts(version));
        while is_current() && !file.has_room() {
            let Some(oldest) = writes.take_oldest_unread() else { return Ok(()) };
            cache.remove(&oldest);
            cache.flush().await;
        }
        if writes.unread.len() >= MAX_UNREAD {
            writes.take_oldest_unread();
        }
        writes.unread.insert(Arc::clone(&self.object.url), (Instant::now(), file.key().clone()));
        let block = cache.block_size();
        for start in (0..version.size).step_by(block as usize) {
            if !is_current() {
                cache.remove(file.key());
                return Ok(());
            }
            file.store(start, copy.read(start..version.size.min(start + block)).await?).await;
        }
        // The copy serves reads until the disk can.
        cache.flush().await;
        Ok(())
    }
}
