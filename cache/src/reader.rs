//! A range of a file as a stream.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures::Stream;

use crate::cursor::{Cursor, Piece};
use crate::error::Result;
use crate::open_file::OpenFile;

/// The size of the pieces that are copied out when blocks cannot be lent. A stalled reader keeps a few.
const COPY_PIECE: usize = 32 << 10;

/// What a [frugal](Reader::frugal) reader may hold in the cache, however small its file is.
const FRUGAL_BYTES: u64 = 16 << 20;

/// The bytes of a range of a [`CachedFile`](crate::CachedFile). It ends after an error.
///
/// Pieces share their block's memory, and keep its share of the budget until they are dropped. Once
/// readers hold a quarter of the budget in that way, further pieces are small copies.
pub struct Reader {
    file: OpenFile,
    cursor: Cursor,
    /// Whether each block leaves memory once it has been read.
    drops_behind: bool,
}

impl Reader {
    pub(crate) fn new(file: OpenFile, range: Range<u64>) -> Self {
        Self { cursor: Cursor::new(&file, range), file, drops_behind: false }
    }

    /// For a program that will not read these bytes again. Each block leaves memory once it has been read, so the
    /// next reuses its pages instead of faulting new ones in. The other tiers still get it.
    #[must_use]
    pub fn once(self) -> Self {
        Self { drops_behind: true, ..self }
    }

    /// For a program that keeps the file in memory of its own. As [`once`](Self::once), and read-ahead stays within
    /// an eighth of the file. A file of up to 16 MiB is cached as usual.
    #[must_use]
    pub fn frugal(mut self) -> Self {
        if self.file.size() <= FRUGAL_BYTES {
            return self;
        }
        // An origin that cannot seek would send the start of the file again for each smaller request.
        if self.file.fetcher.can_seek() {
            let least = FRUGAL_BYTES.max(2 * self.file.engine.block_size);
            self.cursor.limit_read_ahead(least.max(self.file.size() / 8));
        }
        self.once()
    }
}

impl Stream for Reader {
    type Item = Result<Bytes>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { file, cursor, drops_behind } = self.get_mut();
        if cursor.is_done() {
            return Poll::Ready(None);
        }
        let piece = ready!(cursor.poll_piece(file, cx)).map(|piece| match piece {
            Piece::Direct(bytes) => bytes,
            Piece::Cached(block, part) => {
                let lent = (part.len() > COPY_PIECE).then(|| block.lend(part.clone())).flatten();
                let copy = || {
                    Bytes::copy_from_slice(&block.bytes()[part.start..part.end.min(part.start + COPY_PIECE)])
                };
                let bytes = lent.unwrap_or_else(copy);
                cursor.consume(file, &block, part.start..part.start + bytes.len());
                if *drops_behind && cursor.rest.start == block.key.range.end {
                    file.engine.memory.remove_block(&block);
                }
                bytes
            }
        });
        Poll::Ready(Some(piece))
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("file", &self.file.key).field("rest", &self.cursor.rest).finish()
    }
}
