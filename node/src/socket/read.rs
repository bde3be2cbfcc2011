//! Reads over the socket. A client names many ranges, and copies their bytes straight out of the cache's memory.

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use tensorweir_filesystem::{Error, ErrorKind, File, FileSystem, Result, display_url};
use tokio::time::{Instant, timeout_at};

use super::files::version_of;
use super::protocol::{Connection, Frame, Item, Reply, Request};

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
    version: Option<String>,
) -> io::Result<()> {
    let (mut unfinished, version) = (items.len(), version.map(Arc::<str>::from));
    let readers = items.into_iter().enumerate().map(|(index, item)| read(fs, index, item, version.clone()));
    let mut pieces = stream::iter(readers).flatten_unordered(PARALLEL).boxed();
    while unfinished > 0 {
        let Outgoing { mut frame, bytes, loans, .. } =
            connection.unless_interrupted(gather(fs, &mut pieces, &mut unfinished)).await?;
        (frame.length, frame.needs_release) = (bytes.len(), unfinished > 0 || !loans.is_empty());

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

async fn gather(fs: &FileSystem, pieces: &mut BoxStream<'_, Piece>, unfinished: &mut usize) -> Outgoing {
    let (mut outgoing, mut deadline) = (Outgoing::default(), None);
    while *unfinished > 0 && !outgoing.is_full() {
        let next = match deadline {
            None => pieces.next().await,
            Some(deadline) => timeout_at(deadline, pieces.next()).await.ok().flatten(),
        };
        let Some((item, piece)) = next else { break };
        deadline.get_or_insert_with(|| Instant::now() + FRAME_DELAY);
        *unfinished -= usize::from(piece.as_ref().map_or(true, |&(_, is_last)| is_last));
        match piece {
            Ok((piece, is_last)) => outgoing.add(fs, item, piece, is_last),
            Err(error) => outgoing.frame.failures.push((item, error.into())),
        }
    }
    outgoing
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

/// The pieces of one item. The last is marked, or is an error.
fn read(fs: &FileSystem, index: usize, item: Item, version: Option<Arc<str>>) -> BoxStream<'static, Piece> {
    let pieces = open(fs.clone(), item, version).map_ok(|(file, range)| {
        let mut left = range.end - range.start;
        let nothing = stream::iter((left == 0).then(|| Ok(Bytes::new())));
        nothing.chain(file.stream(range)).map(move |piece| {
            let piece = piece?;
            left = left.saturating_sub(piece.len() as u64);
            Ok((piece, left == 0))
        })
    });
    pieces.try_flatten_stream().map(move |piece| (index, piece)).boxed()
}

async fn open(
    fs: FileSystem,
    (url, start, end): Item,
    version: Option<Arc<str>>,
) -> Result<(File, Range<u64>)> {
    let mut opening = async move { fs.open_for(&url, known_range(start, end)).await }.boxed();
    let file = match futures::poll!(&mut opening) {
        Poll::Ready(file) => file?,
        Poll::Pending => {
            // Pieces are not polled while the client works on a frame, and other readers may share this request.
            let (task, outcome) = opening.remote_handle();
            tokio::spawn(task);
            outcome.await?
        }
    };
    if version.is_some_and(|version| *version != version_of(file.metadata())) {
        let error = Error::new(ErrorKind::Changed, "the file has changed since it was opened");
        return Err(error.context(display_url(file.url())));
    }
    let size = file.size();
    let offset =
        |index: i64| u64::try_from(index).map_or(size.saturating_add_signed(index), |at| at.min(size));
    let range = offset(start)..end.map_or(size, offset).max(offset(start));
    Ok((file, range))
}

/// The range, as far as it can be told without the file's size.
pub(super) fn known_range(start: i64, end: Option<i64>) -> Option<Range<u64>> {
    Some(u64::try_from(start).ok()?..end.and_then(|end| u64::try_from(end).ok()).unwrap_or(u64::MAX))
}
