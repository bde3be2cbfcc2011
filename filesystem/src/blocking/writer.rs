//! A file being written by synchronous code.

use std::io::{self, Write};
use std::sync::Arc;

use super::runtime::IoRuntime;
use crate::{Error, ErrorKind, Metadata, Result};

/// A new version of a file, which nobody sees until [`finish`](Self::finish); `flush` does nothing. It needs
/// no buffer around it. Dropping it aborts, and waits for that.
#[derive(Debug)]
#[must_use = "nothing is written until `finish` is called"]
pub struct Writer {
    /// `None` only while being consumed.
    inner: Option<crate::Writer>,
    runtime: Arc<IoRuntime>,
}

impl Writer {
    pub(super) fn new(inner: crate::Writer, runtime: &Arc<IoRuntime>) -> Self {
        Self { inner: Some(inner), runtime: Arc::clone(runtime) }
    }

    /// The size of the file so far.
    pub fn position(&self) -> u64 {
        self.inner.as_ref().map_or(0, crate::Writer::position)
    }

    /// See [`crate::Writer::finish`].
    pub fn finish(mut self) -> Result<Metadata> {
        self.runtime.block_on(self.inner.take().ok_or_else(closed)?.finish())
    }

    /// See [`crate::Writer::abort`].
    pub fn abort(mut self) -> Result<()> {
        self.discard()
    }

    fn discard(&mut self) -> Result<()> {
        self.inner.take().map_or(Ok(()), |inner| self.runtime.block_on(inner.abort()))
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.runtime.block_on(self.inner.as_mut().ok_or_else(closed)?.write_slice(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        // The runtime may stop with this writer, before a task could abort the upload.
        if let Err(error) = self.discard() {
            tracing::warn!("{error}");
        }
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::FailedPrecondition, "the writer is closed")
}
