//! A file that is written in any order, for a mount.
//!
//! Its bytes lie in a scratch file, cut into the parts of an upload. While it is written in order, each part is sent
//! as soon as it is full. One that changes afterwards is sent again at the end, and one that has not been touched
//! is taken from the old version only then. So the same code serves a stream, a patch and an append.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use tokio::sync::OwnedSemaphorePermit;

use super::cached::Copy;
use super::scratch::{Scratch, Share, no_room};
use super::upload::{Upload, part_range};
use super::{MAX_PARTS, Target};
use crate::backend::Payload;
use crate::filesystem::named;
use crate::origin::Object;
use crate::{Condition, Error, ErrorKind, File, FileSystem, Metadata, Result, WriteOptions, display_url};

const MIB: u64 = 1 << 20;

/// Nobody else sees its changes before [`publish`](Self::publish), and dropping it discards them.
///
/// An error is `OutOfRange` if it is about room. After a change has failed, the file can only be dropped.
pub struct StagedFile {
    fs: FileSystem,
    url: String,
    target: Target,
    /// Their condition is that the origin still has what it had when the file was opened or last published.
    options: WriteOptions,
    /// The version that gives the bytes of the parts that are not staged, up to `old_length`. Zeros follow.
    old: Option<Metadata>,
    old_length: u64,
    size: u64,
    scratch: Scratch,
    /// The parts that the scratch file has, by index.
    staged: BTreeMap<u32, Share>,
    /// The parts that have been handed to the upload as they are now. Those that are not staged too were dropped to
    /// make room, and can be neither read nor changed.
    sent: BTreeSet<u32>,
    upload: Option<Upload>,
    /// Where the last write ended. A part is sent early only by a write that goes on from there.
    cursor: u64,
    is_dirty: bool,
}

impl FileSystem {
    /// Starts to change the file `url`, of which the origin has the version `old`, or none.
    #[doc(hidden)]
    pub fn stage(&self, url: &str, old: Option<Metadata>) -> Result<StagedFile> {
        let target = self.keyed_target(url)?;
        target.object.refuse_if_locked()?;
        let size = old.as_ref().map_or(0, |old| old.size);
        let attributes = old.as_ref().and_then(|old| old.attributes.as_deref().cloned()).unwrap_or_default();
        Ok(StagedFile {
            fs: self.clone(),
            url: url.to_owned(),
            target,
            options: WriteOptions::default().attributes(attributes).condition(replacing(old.as_ref())),
            is_dirty: old.is_none(),
            old,
            old_length: size,
            size,
            scratch: Scratch::new()?,
            staged: BTreeMap::new(),
            sent: BTreeSet::new(),
            upload: None,
            cursor: size,
        })
    }
}

impl StagedFile {
    /// Its size with the changes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether it has changes that are not published.
    pub fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    /// The version that the origin has under its name, as far as this knows.
    pub fn published(&self) -> Option<&Metadata> {
        self.old.as_ref()
    }

    /// Whether all its bytes can still be sent under another name.
    pub fn can_move(&self) -> bool {
        !self.sent.iter().any(|&index| self.is_dropped(index))
    }

    /// Gives it another name, at which the origin has `there`. If it had a version, that must have been moved there.
    pub fn move_to(&mut self, url: &str, there: Option<Metadata>) -> Result<()> {
        (self.target, self.url) = (self.fs.keyed_target(url)?, url.to_owned());
        self.options.condition = replacing(there.as_ref());
        self.old = self.old.take().and(there);
        self.upload = None;
        self.sent.clear();
        Ok(())
    }

    /// Shows on the dashboard why its changes are being discarded.
    pub fn note_failure(&self, error: &Error) {
        self.target.object.note_failure(error);
    }

    /// The bytes of `range`, cut at the end of the file.
    pub async fn read(&self, range: Range<u64>) -> Result<Vec<Bytes>> {
        let mut pieces = Vec::new();
        for (index, range) in parts_of(range.start..range.end.min(self.size)) {
            self.refuse_if_dropped(index)?;
            let from_old = range.start..range.end.min(self.old_length).max(range.start);
            match self.old_file().filter(|_| !self.staged.contains_key(&index) && !from_old.is_empty()) {
                Some(old) => pieces.extend([
                    old.read(from_old.clone()).await?,
                    self.scratch.read(from_old.end..range.end).await?,
                ]),
                None => pieces.push(self.scratch.read(range).await?),
            }
        }
        Ok(pieces)
    }

    /// Writes `bytes` at `offset`. This waits only while earlier parts are still being sent.
    pub async fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let end = check_size(offset.saturating_add(bytes.len() as u64))?;
        for (index, range) in parts_of(offset..end) {
            self.stage_part(index, range.end).await?;
        }
        self.scratch.write(offset, bytes)?;
        let appends = offset == self.cursor && end > self.size;
        (self.size, self.cursor, self.is_dirty) = (self.size.max(end), end, true);
        for (index, range) in parts_of(offset..end) {
            if appends && range.end == part_range(index).end {
                self.send(index).await?;
            }
        }
        Ok(())
    }

    /// Cuts the file, or fills it up with zeros.
    pub fn truncate(&mut self, size: u64) -> Result<()> {
        if size == 0 {
            // An encoding or a media type was that of the old bytes.
            self.options.attributes = Default::default();
        }
        if check_size(size)? >= self.size {
            (self.is_dirty, self.size) = (self.is_dirty || size > self.size, size);
            return Ok(());
        }
        let is_kept = |index: &u32| part_range(*index).start < size;
        // Not every store can leave out a part that it has been sent, so the upload starts over.
        if self.upload.as_ref().is_some_and(|upload| upload.extent() > size) {
            self.sent
                .iter()
                .filter(|index| is_kept(index))
                .try_for_each(|&index| self.refuse_if_dropped(index))?;
            self.upload = None;
            self.sent.clear();
        }
        self.staged.retain(|index, _| is_kept(index));
        self.scratch.cut(size)?;
        (self.size, self.old_length, self.cursor, self.is_dirty) =
            (size, self.old_length.min(size), size, true);
        Ok(())
    }

    /// Replaces the origin's version with this one, and returns once the origin has it. It fails with `Changed` or
    /// `AlreadyExists` if someone else has written there meanwhile. Afterwards the file may be changed again.
    pub async fn publish(&mut self) -> Result<()> {
        if !self.is_dirty {
            return Ok(());
        }
        let url = self.url.clone();
        let written = named(&url, self.send_all()).await?;
        let is_whole = self.can_move();
        let attributes = Some(Arc::new(self.options.attributes.clone()));
        let next = self.fs.stage(&url, Some(Metadata { attributes, ..written.clone() }))?;
        let Self { target, scratch, staged, size, .. } = std::mem::replace(self, next);
        target.cache(
            written.etag.as_deref(),
            is_whole.then(|| Copy::new(scratch, size, staged.into_values().collect())),
        );
        Ok(())
    }

    async fn send_all(&mut self) -> Result<Metadata> {
        let (options, size) = (self.options.clone(), self.size);
        if self.upload.is_none() && size <= part_range(0).end {
            self.stage_part(0, size).await?;
            let payload = self.payload(0..size).await?;
            let put = move |object: Object| async move {
                match object.put(payload.clone(), &options).await {
                    Err(error) if error.kind() == ErrorKind::Unsupported => {
                        check_by_asking(&object, &options.condition).await?;
                        object.put(payload, &options.condition(Condition::Always)).await
                    }
                    outcome => outcome,
                }
            };
            return self.target.change(put).await;
        }
        for (index, range) in parts_of(0..size) {
            if !self.sent.contains(&index) {
                self.stage_part(index, range.end).await?;
                self.send(index).await?;
            }
        }
        let mut upload =
            self.upload.take().ok_or_else(|| Error::new(ErrorKind::Invalid, "nothing was sent"))?;
        let complete = move |object: Object| async move {
            match upload.complete(&options.condition).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    check_by_asking(&object, &options.condition).await?;
                    upload.complete(&Condition::Always).await
                }
                outcome => outcome,
            }
        };
        Ok(Metadata::file(size, self.target.change(complete).await?.as_deref()))
    }

    /// Makes a part ready to be changed, with room for its bytes up to the file's offset `end`.
    async fn stage_part(&mut self, index: u32, end: u64) -> Result<()> {
        self.refuse_if_dropped(index)?;
        if self.sent.remove(&index) {
            // Its old bytes must not arrive after the new.
            self.wait_for_parts().await?;
        }
        let part = part_range(index);
        let (known, from_old) =
            (self.staged.remove(&index), part.start..part.end.min(self.old_length).max(part.start));
        let is_new = known.is_none();
        let mut share = known.unwrap_or_else(|| self.target.shared.scratch.share());
        let needed = end.max(from_old.end) - part.start;
        if share.grow_to(needed).is_err() {
            self.wait_for_parts().await?;
            self.drop_sent_parts();
            share.grow_to(needed)?;
        }
        if let Some(old) = self.old_file().filter(|_| is_new && !from_old.is_empty()) {
            let (mut offset, mut pieces) = (from_old.start, old.stream_once(from_old));
            while let Some(piece) = pieces.try_next().await? {
                self.scratch.write(offset, &piece)?;
                offset += piece.len() as u64;
            }
        }
        self.staged.insert(index, share);
        Ok(())
    }

    async fn send(&mut self, index: u32) -> Result<()> {
        let part = part_range(index);
        let payload = self.payload(part.start..part.end.min(self.size));
        let upload = match &mut self.upload {
            Some(upload) => upload,
            none => none.insert(Upload::begin(&self.target, &self.options).await?),
        };
        upload.send(index, payload).await?;
        self.sent.insert(index);
        if self.target.shared.scratch.is_half_full() {
            self.drop_sent_parts();
        }
        Ok(())
    }

    /// Reads `range` once there is memory for it, which it holds until the last piece is dropped.
    fn payload(&self, range: Range<u64>) -> impl Future<Output = Result<Payload>> + Send + use<> {
        let (scratch, budget) = (self.scratch.clone(), self.target.shared.write_budget.clone());
        async move {
            let (memory, mut pieces) =
                (Arc::new(budget.reserve_for_part(range.end - range.start).await), Vec::new());
            // In pieces, since the writer waits while the scratch file is read.
            for start in range.clone().step_by(MIB as usize) {
                let bytes = scratch.read(start..range.end.min(start + MIB)).await?;
                pieces.push(Bytes::from_owner(Piece { bytes, _memory: Arc::clone(&memory) }));
            }
            Ok(pieces.into_iter().collect())
        }
    }

    async fn wait_for_parts(&mut self) -> Result<()> {
        match &mut self.upload {
            Some(upload) => upload.wait_until_sending(0).await,
            None => Ok(()),
        }
    }

    /// All but the first, since many formats go back to their header at the end.
    fn drop_sent_parts(&mut self) {
        let Self { upload: Some(upload), staged, sent, scratch, .. } = self else { return };
        let has_arrived = |index| index > 0 && sent.contains(&index) && upload.has_arrived(index);
        staged.retain(|&index, _| !(has_arrived(index) && scratch.punch(part_range(index))));
    }

    fn is_dropped(&self, index: u32) -> bool {
        self.sent.contains(&index) && !self.staged.contains_key(&index)
    }

    fn refuse_if_dropped(&self, index: u32) -> Result<()> {
        if !self.is_dropped(index) {
            return Ok(());
        }
        let message =
            "went back to bytes that were uploaded and not kept, for lack of room; raise --write-disk";
        Err(no_room(format!("{}: {message}", display_url(&self.url))))
    }

    fn old_file(&self) -> Option<File> {
        let version = Arc::new(self.old.clone()?);
        Some(self.fs.in_background().open_version(&self.url, self.target.object.clone(), version))
    }
}

impl fmt::Debug for StagedFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StagedFile").field("url", &self.url).field("size", &self.size).finish_non_exhaustive()
    }
}

struct Piece {
    bytes: Bytes,
    _memory: Arc<Option<OwnedSemaphorePermit>>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn replacing(old: Option<&Metadata>) -> Condition {
    match old.map(Metadata::strong_etag) {
        None => Condition::IfAbsent,
        Some(Some(etag)) => Condition::IfMatch(etag.to_owned()),
        Some(None) => Condition::Always,
    }
}

/// For a store that takes no conditions. It misses only a write that comes between this and ours.
async fn check_by_asking(object: &Object, condition: &Condition) -> Result<()> {
    match object.head().await {
        Err(error) if error.kind() == ErrorKind::NotFound => condition.check(None),
        found => condition.check(Some(&found?)),
    }
}

fn check_size(size: u64) -> Result<u64> {
    const LARGEST: u64 = 5 << 40;
    if size <= LARGEST { Ok(size) } else { Err(no_room("a file is limited to 5 TiB".to_owned())) }
}

/// The parts that `range` touches, each with its share of the range.
fn parts_of(range: Range<u64>) -> impl Iterator<Item = (u32, Range<u64>)> {
    let (mut first, mut beyond) = (0, MAX_PARTS);
    while first < beyond {
        let middle = first.midpoint(beyond);
        (first, beyond) =
            if part_range(middle).end <= range.start { (middle + 1, beyond) } else { (first, middle) };
    }
    let overlap = move |index| {
        let part = part_range(index);
        (index, part.start.max(range.start)..part.end.min(range.end))
    };
    (first..MAX_PARTS).map(overlap).take_while(|(_, overlap)| !overlap.is_empty())
}
