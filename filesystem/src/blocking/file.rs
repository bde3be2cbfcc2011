//! An open file with a position.

use std::fmt;
use std::io::{self, BufRead, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt};

use super::runtime::IoRuntime;
use crate::{ByteStream, Metadata, Result};

/// One version of a file, read through [`Read`], [`BufRead`] and [`Seek`]. It needs no buffer around it.
///
/// The [`io::Error`] of a failed read converts back to an [`Error`](crate::Error) with its kind.
pub struct File {
    inner: crate::File,
    position: u64,
    /// The bytes at `position`.
    buffered: Bytes,
    /// The bytes after those, once reading has begun.
    chunks: Option<ByteStream>,
    runtime: Arc<IoRuntime>,
}

impl File {
    pub(super) fn new(inner: crate::File, position: u64, runtime: Arc<IoRuntime>) -> Self {
        Self { inner, position, buffered: Bytes::new(), chunks: None, runtime }
    }

    /// The URL, as it was given.
    pub fn url(&self) -> &str {
        self.inner.url()
    }

    /// The size in bytes.
    pub fn size(&self) -> u64 {
        self.inner.size()
    }

    /// The version that was opened.
    pub fn metadata(&self) -> &Metadata {
        self.inner.metadata()
    }

    /// The async file, which holds the same version.
    pub fn inner(&self) -> &crate::File {
        &self.inner
    }

    /// The next bytes without copying them, or `None` at the end. After an error, a call tries again.
    pub fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        self.fill()?;
        self.position += self.buffered.len() as u64;
        Ok(Some(std::mem::take(&mut self.buffered)).filter(|chunk| !chunk.is_empty()))
    }

    /// The pieces of [`stream_frugally`](crate::File::stream_frugally). The position stays as it is.
    pub fn read_frugally(&self, range: Range<u64>) -> impl Iterator<Item = Result<Bytes>> {
        let mut pieces = self.runtime.block_on(async { self.inner.stream_frugally(range) });
        std::iter::from_fn(move || self.runtime.block_on(pieces.next()))
    }

    fn fill(&mut self) -> Result<()> {
        while self.buffered.is_empty() && self.position < self.size() {
            // An empty slice would still hold its block while the next is awaited.
            self.buffered = Bytes::new();
            let chunk = self.runtime.block_on(async {
                let rest = self.position..self.inner.size();
                self.chunks.get_or_insert_with(|| self.inner.stream(rest).boxed()).try_next().await
            });
            match chunk.inspect_err(|_| self.chunks = None)? {
                Some(chunk) => self.buffered = chunk,
                None => break,
            }
        }
        Ok(())
    }
}

impl Read for File {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for File {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.fill()?;
        Ok(&self.buffered)
    }

    fn consume(&mut self, count: usize) {
        let count = count.min(self.buffered.len());
        self.buffered.advance(count);
        self.position += count as u64;
    }
}

impl Seek for File {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let target = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::Current(delta) => self.position.checked_add_signed(delta),
            SeekFrom::End(delta) => self.size().checked_add_signed(delta),
        };
        let target =
            target.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "seek out of range"))?;
        match target.checked_sub(self.position) {
            Some(ahead) if ahead <= self.buffered.len() as u64 => self.consume(ahead as usize),
            _ => (self.position, self.buffered, self.chunks) = (target, Bytes::new(), None),
        }
        Ok(target)
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File")
            .field("url", &self.url())
            .field("position", &self.position)
            .finish_non_exhaustive()
    }
}
