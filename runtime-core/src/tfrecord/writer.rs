//! Frames payloads as records.

use std::io::Write;

use super::checksum;
use crate::Result;

/// Writes a TFRecord file.
///
/// It does not buffer, so wrap a file in a `BufWriter`. For a compressed file, write to a gzip or
/// zlib encoder.
#[derive(Debug)]
pub struct RecordWriter<W> {
    sink: W,
}

impl<W: Write> RecordWriter<W> {
    /// Writes to `sink`, which may already hold records.
    pub fn new(sink: W) -> Self {
        Self { sink }
    }

    /// Appends one record.
    pub fn write(&mut self, payload: &[u8]) -> Result<()> {
        let length = (payload.len() as u64).to_le_bytes();
        for part in [&length, checksum(&length).as_slice(), payload, &checksum(payload)] {
            self.sink.write_all(part)?;
        }
        Ok(())
    }

    /// Flushes the sink and hands it back.
    pub fn finish(mut self) -> Result<W> {
        self.sink.flush()?;
        Ok(self.sink)
    }
}
