//! Reads over the socket. A client names many ranges, and copies their bytes straight out of the cache's memory.

use std::iter::Enumerate;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;
use std::{io, vec};

use bytes::Bytes;
use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt};
use tensorweir_filesystem::{Error, ErrorKind, File, FileSystem, Result, display_url};
use tensorweir_monitoring::jobs::Activity;
use tokio::time::{Instant, timeout_at};

use super::protocol::{Connection, Frame, Item, Reply, Request, Version};

/// How many of a request's items are read at once.
const PARALLEL: usize = 128;
/// A frame ends once it has this many bytes, which bounds what one client keeps from being evicted.
const FRAME_BYTES: usize = 8 << 20;
const FRAME_PARTS: usize = 4096;
/// How long a frame that is not full waits for more. A frame for each piece would cost a round trip each.
const FRAME_DELAY: Duration = Duration::from_millis(2);

/// The next bytes of an item, and whether it ends with them.
type Piece = (usize, Result<(Bytes, bool)>);

/// Sends all `items`, frame by frame.
pub(super) async fn send(
    connection: &mut Connection,
    fs: &FileSystem,
    items: Vec<Item>,
    version: Option<Version>,
) -> io::Result<()> {
    let mut reads = Reads {
        fs,
        version: version.map(Arc::from),
        items: items.into_iter().enumerate(),
        running: SelectAll::new(),
        unfinished: 0,
    };
    reads.unfinished = reads.items.len();
    while reads.unfinished > 0 {
        let Outgoing { mut frame, bytes, loans, .. } = connection.unless_interrupted(reads.gather()).await?;
        (frame.length, frame.needs_release) = (bytes.len(), reads.unfinished > 0 || !loans.is_empty());

        // If this task is dropped because the node is ending, the client may still be copying. So only its word or
        // its end lets the memory be used again.
        let loans = ManuallyDrop::new(loans);
        let outcome = exchange(connection, fs, frame, &bytes).await;
        drop(ManuallyDrop::into_inner(loans));
        outcome?;
    }
    Ok(())
}

/// A frame that is being put together.
#[derive(Default)]
struct Outgoing {
    frame: Frame,
    /// What is not in shareable memory: small pieces, and all once readers have borrowed too much.
    bytes: Vec<u8>,
    loans: Vec<Bytes>,
    size: usize,
}

/// The items of one request.
struct Reads<'a> {
    fs: &'a FileSystem,
    version: Option<Arc<Version>>,
    /// Those that have not been begun.
    items: Enumerate<vec::IntoIter<Item>>,
    running: SelectAll<BoxStream<'static, Piece>>,
    unfinished: usize,
}

impl Reads<'_> {
    async fn gather(&mut self) -> Outgoing {
        let (mut outgoing, mut deadline) = (Outgoing::default(), None);
        while self.unfinished > 0 && !outgoing.is_full() {
            let next = match self.begin_more() {
                Some(piece) => Some(piece),
                None if outgoing.is_empty() => {
                    let _blocked = self.fs.meter().begin(Activity::Blocked);
                    self.running.next().await
                }
                None => {
                    let deadline = *deadline.get_or_insert_with(|| Instant::now() + FRAME_DELAY);
                    let _blocked = self.fs.meter().begin(Activity::Blocked);
                    timeout_at(deadline, self.running.next()).await.ok().flatten()
                }
            };
            let Some((item, piece)) = next else { break };
            self.unfinished -= usize::from(is_last(&piece));
            match piece {
                Ok((piece, is_last)) => outgoing.add(self.fs, item, piece, is_last),
                Err(error) => outgoing.frame.failures.push((item, error.into())),
            }
        }
        outgoing
    }

    /// Begins items while there is room, until one has a piece at once. A hit then costs no future of its own.
    fn begin_more(&mut self) -> Option<Piece> {
        while self.running.len() < PARALLEL {
            let (index, (url, start, end)) = self.items.next()?;
            let (first_read, version) = (known_range(start, end), self.version.clone());
            let opened = match version.as_ref().and_then(|version| version.to_metadata()) {
                Some(exact) => self.fs.reopen(&url, exact).ok(),
                None => self.fs.open_now(&url, first_read.clone()),
            };
            let Some(file) = opened else {
                // A task, since nothing here is polled while the client works on a frame, and other readers may
                // come to share its request.
                let fs = self.fs.clone();
                let (task, opened) = async move { fs.open_for(&url, first_read).await }.remote_handle();
                tokio::spawn(task);
                let pieces = opened.map(move |file| pieces(&file?, start, end, version.as_deref()));
                self.running.push(pieces.try_flatten_stream().map(move |piece| (index, piece)).boxed());
                continue;
            };
            let mut pieces = match pieces(&file, start, end, version.as_deref()) {
                Ok(pieces) => pieces,
                Err(error) => return Some((index, Err(error))),
            };
            let first = pieces.next().now_or_never().flatten();
            if !first.as_ref().is_some_and(is_last) {
                self.running.push(pieces.map(move |piece| (index, piece)).boxed());
            }
            if let Some(first) = first {
                return Some((index, first));
            }
        }
        None
    }
}

fn is_last(piece: &Result<(Bytes, bool)>) -> bool {
    piece.as_ref().map_or(true, |&(_, is_last)| is_last)
}

impl Outgoing {
    fn add(&mut self, fs: &FileSystem, item: usize, piece: Bytes, is_last: bool) {
        self.size += piece.len();
        if let Some(place) = fs.blocks().locate(&piece) {
            self.frame.parts.push((item, Some(place.segment), place.offset, piece.len(), is_last));
            self.loans.push(piece);
        } else {
            self.frame.parts.push((item, None, self.bytes.len(), piece.len(), is_last));
            self.bytes.extend_from_slice(&piece);
        }
    }

    fn is_empty(&self) -> bool {
        self.frame.parts.is_empty() && self.frame.failures.is_empty()
    }

    fn is_full(&self) -> bool {
        self.size >= FRAME_BYTES || self.frame.parts.len() + self.frame.failures.len() >= FRAME_PARTS
    }
}

/// Sends a frame, and waits until the client has done with it.
async fn exchange(
    connection: &mut Connection,
    fs: &FileSystem,
    frame: Frame,
    bytes: &[u8],
) -> io::Result<()> {
    let needs_release = frame.needs_release;
    connection.send_with(&Reply::Frame(frame), bytes).await?;
    if !needs_release {
        return Ok(());
    }
    loop {
        match connection.receive().await? {
            Some(Request::Release) => return Ok(()),
            Some(Request::Segment { index }) => {
                connection.send_file(fs.blocks().open_segment(index)?.as_fd()).await?;
            }
            _ => return Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }
}

/// The pieces of a slice of `file`. The last is marked, or is an error.
fn pieces(
    file: &File,
    start: i64,
    end: Option<i64>,
    version: Option<&Version>,
) -> Result<impl Stream<Item = Result<(Bytes, bool)>> + Unpin + use<>> {
    // Without a strong ETag, the file has been opened anew, and its time is all that tells.
    if version
        .is_some_and(|version| version.to_metadata().is_none() && *version != Version::of(file.metadata()))
    {
        let error = Error::new(ErrorKind::Changed, "the file has changed since it was opened");
        return Err(error.context(display_url(file.url())));
    }
    let size = file.size();
    let offset =
        |index: i64| u64::try_from(index).map_or(size.saturating_add_signed(index), |at| at.min(size));
    let range = offset(start)..end.map_or(size, offset).max(offset(start));

    let mut left = range.end - range.start;
    let nothing = stream::iter((left == 0).then(|| Ok(Bytes::new())));
    Ok(nothing.chain(file.stream(range)).map_ok(move |piece| {
        left = left.saturating_sub(piece.len() as u64);
        (piece, left == 0)
    }))
}

/// The range, as far as it can be told without the file's size.
pub(super) fn known_range(start: i64, end: Option<i64>) -> Option<Range<u64>> {
    Some(u64::try_from(start).ok()?..end.and_then(|end| u64::try_from(end).ok()).unwrap_or(u64::MAX))
}
